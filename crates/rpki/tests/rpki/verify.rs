use weir_rpki::Reason::*;
use weir_rpki::testing::{Rpki, Terms};
use weir_rpki::{Checklist, MAX_CERTIFICATES, MAX_CRLS, MAX_FILE_BYTES, Proof};

use crate::{KEY_FILE, NOW, alter, assert_refused, changed, rpki, sha256, verify};

type Party = fn(&mut Rpki) -> &mut Terms;
const ANCHOR: (Party, &str) = (|rpki| &mut rpki.anchor, "`anchor`");
const AUTHORITY: (Party, &str) = (|rpki| &mut rpki.authority, "`authority`");
const SIGNER: (Party, &str) = (|rpki| &mut rpki.signer, "the checklist's certificate");

fn tampered(change: impl FnOnce(&mut Proof)) -> Result<weir_rpki::Holding, weir_rpki::Refusal> {
    let mut proof = rpki().proof();
    change(&mut proof);
    proof.verify(&[rpki().trust_anchor()], NOW)
}

#[test]
fn a_sound_proof_shows_its_resources_and_files_and_no_others() {
    let holding = verify(&rpki()).unwrap();
    assert_eq!(holding.resources().to_string(), "198.19.0.0/24, 2001:db8::/48, AS64496");
    assert!(holding.lists(&sha256(KEY_FILE)) && !holding.lists(&sha256(b"another key")));
    let covers = |prefix: &str| holding.covers(&prefix.parse().unwrap());
    assert_eq!(["198.19.0.0/24", "198.19.0.255/32", "2001:db8:0:1::/64"].map(covers), [true; 3]);
    // The last has the bits of the IPv4 prefix.
    assert_eq!(["198.19.0.0/23", "198.19.1.0/32", "2001:db8::/47", "c613::/24"].map(covers), [false; 4]);
}

#[test]
fn a_checklist_proves_only_what_it_names_though_its_signer_holds_more() {
    let holding = verify(&changed(|rpki| rpki.resources = "198.19.0.0/25".into())).unwrap();
    assert!(!holding.covers(&"198.19.0.128/25".parse().unwrap()));
}

#[test]
fn adjacent_blocks_and_ranges_cover_together() {
    let held = "198.18.0.0/24 198.18.1.0-198.18.2.255 198.18.4.0/22 ffff::/17 ffff:8000::/17 AS1 AS2-AS7";
    let holding = verify(&Rpki::new(held, KEY_FILE, NOW)).unwrap();
    assert_eq!(holding.resources().to_string(), "198.18.0.0-198.18.2.255, 198.18.4.0/22, ffff::/16, AS1-AS7");
    let covers = |prefix: &str| holding.covers(&prefix.parse().unwrap());
    assert_eq!(["198.18.0.0/23", "198.18.0.0/22", "198.18.0.0/21"].map(covers), [true, false, false]);
}

#[test]
fn coverage_agrees_with_a_map_of_every_address() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let ranges: Vec<_> = (0..6).map(|_| (rng.u8(1..200), rng.u8(..50))).map(|(a, n)| a..=a + n).collect();
        let words = ranges.iter().map(|range| format!("192.0.2.{}-192.0.2.{} ", range.start(), range.end()));
        let checklist = changed(|rpki| rpki.resources = words.collect()).checklist();
        let resources = Checklist::parse(&checklist).unwrap().resources;
        for (first, host_bits) in
            (0..=255u8).flat_map(|first| (0..=first.trailing_zeros().min(7)).map(move |n| (first, n)))
        {
            let held =
                (first..=first | ((1 << host_bits) - 1)).all(|a| ranges.iter().any(|r| r.contains(&a)));
            let prefix = format!("192.0.2.{first}/{}", 32 - host_bits).parse().unwrap();
            assert_eq!(resources.covers(&prefix), held, "{prefix} in {resources}");
        }
    }
}

#[test]
fn each_certificate_is_valid_from_its_first_second_to_its_last() {
    for (party, name) in [ANCHOR, AUTHORITY, SIGNER] {
        let valid = |times| verify(&changed(|rpki| party(rpki).valid = times));
        assert_eq!(valid(NOW..=NOW).unwrap().valid_until, NOW);
        assert_refused(valid(0..=NOW - 1), Expired, &format!("{name}: it expired at 2027-01-15T07:59:59Z"));
        assert_refused(valid(NOW + 1..=NOW + 2), NotYetValid, name);
        assert!(valid(0..=253_402_300_799).is_ok());
    }
}

#[test]
fn an_expired_checklist_is_refused_as_that_even_without_a_path() {
    let proof = Proof { checklist: rpki().checklist(), ..Proof::default() };
    let refusal = proof.verify(&[], u64::MAX).unwrap_err().to_string();
    assert_eq!(refusal, "expired: the checklist's certificate: it expired at 2028-01-15T08:00:00Z");
}

#[test]
fn a_revoked_signer_or_authority_is_refused() {
    for (party, name) in [AUTHORITY, SIGNER] {
        assert_refused(verify(&changed(|rpki| party(rpki).revoked = true)), Revoked, name);
    }
}

#[test]
fn a_revocation_list_must_be_current() {
    let valid = |times| verify(&changed(|rpki| rpki.crls_valid = times));
    assert!(valid(NOW..=NOW).is_ok());
    assert_refused(valid(0..=NOW - 1), StaleCrl, "to be replaced by");
    assert_refused(valid(NOW + 1..=NOW + 2), NotYetValid, "revocation list");
}

#[test]
fn the_newest_authentic_list_counts_in_any_order() {
    let later: [fn(&mut Rpki); 2] = [|rpki| rpki.crl_number = 256, |rpki| rpki.crls_valid = NOW..=NOW];
    for make_later in later {
        let mut revoking = changed(|rpki| rpki.signer.revoked = true);
        make_later(&mut revoking);
        let mut newer = revoking.proof().crls.remove(0);
        for place in [0, 2] {
            assert_refused(tampered(|proof| proof.crls.insert(place, newer.clone())), Revoked, "checklist");
        }
        *newer.last_mut().unwrap() ^= 1;
        assert!(tampered(|proof| proof.crls.push(newer)).is_ok());
    }
}

#[test]
fn nothing_may_name_more_than_its_issuer_holds() {
    for (more, named) in [
        ("198.19.0.0-198.19.1.0 2001:db8::/48 AS64496", "198.19.0.0-198.19.1.0"),
        ("198.19.0.0/24 2001:db8::/47 AS64496", "2001:db8::/47"),
        ("198.19.0.0/24 2001:db8::/48 AS64496-AS64497", "AS64496-AS64497"),
    ] {
        let mut rpki = changed(|rpki| rpki.anchor.resources = crate::HELD.into());
        rpki.resources = more.into();
        assert_refused(verify(&rpki), Overclaim, &format!("the checklist: it names {named},"));
        rpki.signer.resources = more.into();
        assert_refused(verify(&rpki), Overclaim, SIGNER.1);
        rpki.authority.resources = more.into();
        assert_refused(verify(&rpki), Overclaim, AUTHORITY.1);
    }
}

#[test]
fn only_an_authority_inherits_and_no_more_than_its_issuer_holds() {
    let mut rpki = changed(|rpki| rpki.authority.resources = "198.19.0.0/16 inherit".into());
    assert!(verify(&rpki).is_ok());
    rpki.anchor.resources = "0.0.0.0/0 AS64496".into();
    assert_refused(verify(&rpki), Overclaim, "2001:db8::/48");
    for (party, _) in [ANCHOR, SIGNER] {
        assert_refused(
            verify(&changed(|rpki| party(rpki).resources = "inherit".into())),
            Malformed,
            "inherit",
        );
    }
    assert_refused(verify(&changed(|rpki| rpki.resources = "inherit".into())), Malformed, "inherit");
}

#[test]
fn a_path_must_end_at_one_of_the_anchors() {
    let (proof, stranger) = (rpki().proof(), changed(|rpki| rpki.other_keys = true).trust_anchor());
    assert_refused(proof.verify(&[], NOW), UnknownAnchor, "`anchor`");
    assert_refused(proof.verify(std::slice::from_ref(&stranger), NOW), UnknownAnchor, "`anchor`");
    assert!(proof.verify(&[stranger, rpki().trust_anchor()], NOW).is_ok());
}

#[test]
fn a_missing_issuer_or_list_is_named() {
    for (index, issuer, subject) in [(0, AUTHORITY.1, SIGNER.1), (1, ANCHOR.1, AUTHORITY.1)] {
        assert_refused(tampered(|proof| drop(proof.certificates.remove(index))), Incomplete, subject);
        assert_refused(tampered(|proof| drop(proof.crls.remove(index))), Incomplete, issuer);
    }
}

#[test]
fn every_signature_is_checked() {
    let parts: [fn(&mut Proof) -> &mut Vec<u8>; 5] = [
        |proof| &mut proof.checklist,
        |proof| &mut proof.certificates[0],
        |proof| &mut proof.certificates[1],
        |proof| &mut proof.crls[0],
        |proof| &mut proof.crls[1],
    ];
    for part in parts {
        assert_refused(tampered(|proof| *part(proof).last_mut().unwrap() ^= 1), BadSignature, "signature");
    }
    assert_refused(tampered(|proof| alter(&mut proof.checklist, &sha256(KEY_FILE))), BadSignature, "content");
    assert_refused(tampered(|proof| alter(&mut proof.checklist, b"signer")), BadSignature, SIGNER.1);
}

#[test]
fn a_certificate_outside_the_profile_is_refused() {
    type Bytes = &'static [u8];
    let cases: [(Party, Bytes, Option<Bytes>, &str); 9] = [
        (AUTHORITY.0, b"\x55\x1d\x13", None, "not the certificate of an RPKI authority"),
        (AUTHORITY.0, b"\x55\x1d\x0f", Some(b"\x03\x02\x07\x80"), "not the certificate of an RPKI authority"),
        (AUTHORITY.0, b"\x55\x1d\x1f", None, "no URI of a revocation list"),
        (AUTHORITY.0, b"\x55\x1d\x1e", Some(b"\x30\x00"), "unknown critical extension"),
        (SIGNER.0, b"\x55\x1d\x13", Some(b"\x30\x03\x01\x01\xff"), "not an end entity's"),
        (SIGNER.0, b"\x2b\x06\x01\x05\x05\x07\x01\x0b", Some(b"\x30\x00"), "Subject Information Access"),
        (SIGNER.0, b"\x55\x1d\x25", Some(b"\x30\x00"), "extended key usage"),
        (SIGNER.0, b"\x55\x1d\x20", None, "no policy"),
        (SIGNER.0, b"\x55\x1d\x23", None, "names no issuer"),
    ];
    for (party, id, value, words) in cases {
        let rpki = changed(|rpki| party(rpki).extensions.push((id.into(), value.map(Into::into))));
        assert_refused(verify(&rpki), Malformed, words);
    }
}

#[test]
fn files_may_be_nameless_but_not_absent_doubled_or_oddly_named() {
    let listing = |names: &[&str]| {
        verify(&changed(|rpki| {
            rpki.files = names.iter().map(|&name| (name.into(), KEY_FILE.into())).collect()
        }))
    };
    assert!(listing(&[""]).unwrap().lists(&sha256(KEY_FILE)));
    assert!(listing(&["", "a", "b"]).is_ok());
    assert_refused(listing(&[]), Malformed, "no file");
    assert_refused(listing(&["a", "a"]), Malformed, "twice");
    assert_refused(listing(&["", ""]), Malformed, "twice");
    assert_refused(listing(&["../a"]), Malformed, "name");
}

#[test]
fn a_proof_is_refused_just_beyond_each_limit() {
    let certificates = |n| tampered(|proof| proof.certificates.resize(n, proof.certificates[0].clone()));
    let crls = |n| tampered(|proof| proof.crls.resize(n, proof.crls[0].clone()));
    assert!(certificates(MAX_CERTIFICATES).is_ok() && crls(MAX_CRLS).is_ok());
    assert_refused(certificates(MAX_CERTIFICATES + 1), Oversized, "12 certificates");
    assert_refused(crls(MAX_CRLS + 1), Oversized, "24 revocation lists");
    assert_refused(tampered(|proof| proof.checklist = vec![0; MAX_FILE_BYTES + 1]), Oversized, "4 MiB");
    assert_refused(tampered(|proof| proof.crls = vec![vec![0; MAX_FILE_BYTES]; 4]), Oversized, "bytes");
}
