//! What holds for all evidence, shown on an imitated TPM.

use weir_attest::files::MAX_BYTES;
use weir_attest::tpm::EventLog;
use weir_attest::{Allowed, Base64, Claim, Context, Evidence, Hex, Level, Nonce, Policy, Reason, Role};

use crate::mock::chip::{Chip, log, quote_of};
use crate::mock::{NOW, fields};
use crate::rig::{claim, flips, reason, sha256};

fn setting() -> (Policy, Claim, Evidence, Chip) {
    let (chip, claim) = (Chip::new(), claim());
    (chip.policy(), claim.clone(), chip.evidence(&claim, &log(&[(0, "firmware"), (14, "weir")])), chip)
}

#[test]
fn evidence_from_a_chip_survives_its_file_and_is_tpm_host() {
    let (policy, claim, evidence, _) = setting();
    let saved =
        format!("\u{feff}{}\r\n", serde_json::to_string_pretty(&evidence).unwrap().replace('\n', "\r\n"));
    let read = Evidence::parse(saved.as_bytes()).unwrap();
    assert_eq!(read, evidence);
    assert_eq!(policy.appraise(&read, &claim, &Context::at(NOW)).unwrap().level, Level::TpmHost);
}

#[test]
fn a_claims_digest_is_as_documented() {
    let claim = Claim { role: Role::Hub, nonce: [1; 32].into(), key: Base64(b"key".into()) };
    assert_eq!(claim.digest(), sha256(&[&b"weir-evidence-1\0hub\0\x20"[..], &[1; 32], b"key"].concat()));
}

#[test]
fn evidence_for_another_nonce_key_or_role_is_refused_even_if_it_is_relabelled() {
    let (policy, own, evidence, _) = setting();
    for (expected, refused) in [
        (Claim { nonce: Nonce::fresh(), ..own.clone() }, Reason::StaleNonce),
        (Claim { key: claim().key, ..own.clone() }, Reason::WrongKey),
        (Claim { role: Role::Agent, ..own.clone() }, Reason::WrongRole),
    ] {
        assert_eq!(reason(policy.appraise(&evidence, &expected, &Context::at(NOW))), refused);
        let relabelled = Evidence { claim: expected.clone(), ..evidence.clone() };
        assert_eq!(reason(policy.appraise(&relabelled, &expected, &Context::at(NOW))), Reason::AlteredClaim);
    }
}

#[test]
fn no_bit_of_a_quote_can_be_flipped() {
    let (policy, claim, mut evidence, _) = setting();
    let parts: [fn(&mut Evidence) -> &mut Vec<u8>; 4] = [
        |evidence| &mut quote_of(evidence).message.0,
        |evidence| &mut quote_of(evidence).signature.0,
        |evidence| &mut quote_of(evidence).attestation_key.0,
        |evidence| &mut quote_of(evidence).pcrs.get_mut(&14).unwrap().0,
    ];
    for part in parts {
        let genuine = part(&mut evidence).clone();
        let mut last = None;
        for (_, flipped) in flips(&genuine) {
            *part(&mut evidence) = flipped;
            last = Some(reason(policy.appraise(&evidence, &claim, &Context::at(NOW))));
        }
        assert_eq!(last, Some(Reason::BadSignature));
        *part(&mut evidence) = genuine;
    }
}

#[test]
fn values_cannot_be_moved_between_pcrs() {
    let (policy, claim, mut genuine, _) = setting();
    quote_of(&mut genuine).event_logs.clear();
    let (mut renumbered, mut resized) = (genuine.clone(), genuine);
    let pcrs = &mut quote_of(&mut renumbered).pcrs;
    let last = pcrs.remove(&14).unwrap();
    pcrs.insert(15, last);
    let pcrs = &mut quote_of(&mut resized).pcrs;
    pcrs.extend([(1, Hex(vec![0; 64])), (2, Hex(Vec::new()))]);
    for evidence in [renumbered, resized] {
        assert_eq!(reason(policy.appraise(&evidence, &claim, &Context::at(NOW))), Reason::BadSignature);
    }
}

#[test]
fn a_log_with_a_changed_missing_or_added_event_is_refused() {
    let (policy, claim, mut evidence, _) = setting();
    let added = [(0, "firmware"), (14, "weir"), (3, "more")];
    for events in [&[(0, "firmware"), (14, "other")][..], &[(0, "firmware")], &added, &[]] {
        quote_of(&mut evidence).event_logs = vec![Base64(log(events))];
        assert_eq!(reason(policy.appraise(&evidence, &claim, &Context::at(NOW))), Reason::LogMismatch);
    }
}

#[test]
fn a_log_may_end_in_padding_and_name_the_locality_that_started_the_tpm() {
    let event =
        [&b"\0\0\0\0\x03\0\0\0\x01\0\0\0\x0b\0"[..], &[0; 32], b"\x11\0\0\0StartupLocality\0\x03"].concat();
    let (header, whole) = (log(&[]), log(&[(0, "firmware")]));
    let bytes = [&header[..], &event, &whole[header.len()..], &[0xff; 100]].concat();
    let expected = sha256(&[&[0; 31][..], &[3], &sha256(b"firmware")].concat());
    assert_eq!(*EventLog::parse(&bytes).unwrap().replay()[&0], expected);
}

#[test]
fn the_attestation_key_needs_a_current_certificate_of_its_kind_from_a_trusted_authority() {
    let (policy, claim, evidence, chip) = setting();
    let judge = |collateral: &[&[u8]], now| {
        let collateral = collateral.iter().map(|file| Base64(file.to_vec())).collect();
        reason(policy.appraise(&Evidence { collateral, ..evidence.clone() }, &claim, &Context::at(now)))
    };
    let own = chip.key.pem.as_bytes();
    let for_the_web =
        chip.authority.certify(&chip.key.key, &fields("Weir attestation key in a hardware TPM"));
    assert_eq!(judge(&[], NOW), Reason::UnknownRoot);
    assert_eq!(judge(&[Chip::new().key.pem.as_bytes()], NOW), Reason::UnknownRoot);
    assert_eq!(judge(&[for_the_web.der()], NOW), Reason::BadCertificate);
    assert_eq!(judge(&[own], u64::MAX), Reason::Expired);
    assert_eq!(judge(&[own, &chip.authority.revocation_list(&[&chip.key])], NOW), Reason::Revoked);
    assert_eq!(judge(&[own; 65], NOW), Reason::Oversized);
    assert_eq!(reason(Policy::default().appraise(&evidence, &claim, &Context::at(NOW))), Reason::UnknownRoot);
}

#[test]
fn an_entry_allows_its_measurements_in_its_role_only() {
    let (mut policy, claim, evidence, chip) = setting();
    policy.any_measurement = false;
    let judge = |policy: &Policy, evidence| policy.appraise(evidence, &claim, &Context::at(NOW));
    assert_eq!(reason(judge(&policy, &evidence)), Reason::UnknownMeasurement);
    let facts = evidence.report.facts().unwrap();
    policy.allowed.push(Allowed::exactly("agent", Some(Role::Agent), &facts));
    assert_eq!(reason(judge(&policy, &evidence)), Reason::UnknownMeasurement);
    policy.allowed.push(Allowed::exactly("gate", Some(Role::Gate), &facts));
    assert_eq!(judge(&policy, &evidence).unwrap().matched.unwrap(), "gate");

    let unquoted =
        chip.evidence_of("0-9,12,13".parse().unwrap(), &claim, &log(&[(0, "firmware"), (14, "other")]));
    assert_eq!(reason(judge(&policy, &unquoted)), Reason::UnknownMeasurement);
    policy.lowest_level = Level::TpmAppliance;
    assert_eq!(reason(judge(&policy, &evidence)), Reason::LevelTooLow);
}

#[test]
fn a_file_that_is_cut_off_too_large_or_of_a_later_version_is_told_apart() {
    let text = serde_json::to_string(&setting().2).unwrap();
    for length in 0..text.len() {
        assert_eq!(reason(Evidence::parse(&text.as_bytes()[..length])), Reason::Truncated, "{length}");
    }
    let parse = |text: String| reason(Evidence::parse(text.as_bytes()));
    assert_eq!(parse(text.clone() + &" ".repeat(MAX_BYTES)), Reason::Oversized);
    assert_eq!(parse(text.replace("\"version\":1", "\"version\":2,\"new\":0")), Reason::Unsupported);
    assert_eq!(parse(text.replace("\"version\":1", "\"version\":1,\"new\":0")), Reason::Malformed);
}

#[test]
fn the_manual_explains_every_refusal() {
    let manual = include_str!("../../../../docs/attestation.md");
    for reason in Reason::ALL {
        assert!(manual.contains(&format!("| `{reason}` |")), "{reason}");
    }
}
