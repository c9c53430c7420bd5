//! SGX and TDX, in the states that no public quote shows.

use serde_json::Value;
use weir_attest::{Appraisal, Context, Kind, Level, Policy, Reason, Refusal, Report, TcbStatus};

use crate::mock::intel::Intel;
use crate::mock::{NOW, fields};
use crate::rig::{DAY, lenient, reason};

const BOTH: [Kind; 2] = [Kind::Sgx, Kind::Tdx];

fn judge(intel: &Intel, policy: &Policy, collateral: &Value, now: u64) -> Result<Appraisal, Refusal> {
    let mut context = Context::at(now);
    context.collateral.add(collateral.to_string().as_bytes()).unwrap();
    policy.appraise_bare(&Report::of_vendor(&intel.quote(b"data")).unwrap(), None, &context)
}

fn after(kind: Kind, change: impl FnOnce(&mut Intel)) -> Result<Appraisal, Refusal> {
    let mut intel = Intel::new(kind);
    change(&mut intel);
    judge(&intel, &intel.policy(), &intel.collateral(&[]), NOW)
}

#[test]
fn a_sound_platform_has_its_level() {
    assert_eq!(BOTH.map(|kind| after(kind, |_| ()).unwrap().level), [Level::Sgx, Level::Cvm]);
}

#[test]
fn debugging_is_refused() {
    assert_eq!(reason(after(Kind::Sgx, |intel| intel.body[48] |= 2)), Reason::Debug);
    assert_eq!(reason(after(Kind::Sgx, |intel| intel.quoter[48] |= 2)), Reason::Debug);
    assert_eq!(reason(after(Kind::Tdx, |intel| intel.body[120] |= 1)), Reason::Debug);
    assert_eq!(reason(after(Kind::Tdx, |intel| intel.body[120] |= 0x10)), Reason::Debug);
}

#[test]
fn a_domain_that_is_open_to_its_host_in_another_way_is_refused() {
    for (at, value) in [(123, 0x30), (123, 0), (600, 1), (121, 1), (122, 2)] {
        assert_eq!(reason(after(Kind::Tdx, |intel| intel.body[at] = value)), Reason::UnsafeGuest, "{at}");
    }
}

#[test]
fn each_outdated_part_makes_the_platform_outdated() {
    let changes: [fn(&mut Intel); _] = [
        |intel| intel.quoter[258] = 4,
        |intel| intel.quoter[258] = 3,
        |intel| intel.platform_info["tcbLevels"][0]["tcb"]["pcesvn"] = 6.into(),
        |intel| intel.platform_info["tcbLevels"][0]["tcb"]["sgxtcbcomponents"][15]["svn"] = 6.into(),
    ];
    for (kind, change) in BOTH.into_iter().flat_map(|kind| changes.map(|change| (kind, change))) {
        assert_eq!(reason(after(kind, change)), Reason::OutdatedPlatform);
    }
    // The module and another component, at launch and now.
    for at in [0, 2, 584, 599] {
        assert_eq!(reason(after(Kind::Tdx, |intel| intel.body[at] = 4)), Reason::OutdatedPlatform, "{at}");
    }
}

#[test]
fn a_policy_can_accept_a_status_but_not_a_worse_one() {
    let mut intel = Intel::new(Kind::Sgx);
    intel.platform_info["tcbLevels"][0]["tcbStatus"] = "SWHardeningNeeded".into();
    let policy =
        Policy { intel_statuses: vec![TcbStatus::SwHardeningNeeded, TcbStatus::Revoked], ..intel.policy() };
    let under = |intel: &Intel, policy| judge(intel, policy, &intel.collateral(&[]), NOW);
    let strict = intel.policy();
    assert_eq!(reason(under(&intel, &strict)), Reason::NeedsHardening);
    assert_eq!(under(&intel, &policy).unwrap().tcb.unwrap().status, TcbStatus::SwHardeningNeeded);
    for (status, refused) in [("ConfigurationNeeded", Reason::NeedsHardening), ("Revoked", Reason::Revoked)] {
        intel.quoter_info["tcbLevels"][0]["tcbStatus"] = status.into();
        assert_eq!(reason(under(&intel, &policy)), refused);
    }
}

#[test]
fn collateral_holds_only_for_its_time_and_from_the_lowest_evaluation() {
    let intel = Intel::new(Kind::Tdx);
    let (policy, collateral) = (intel.policy(), intel.collateral(&[]));
    judge(&intel, &policy, &collateral, NOW + 10 * DAY).unwrap();
    assert_eq!(reason(judge(&intel, &policy, &collateral, NOW - 1)), Reason::NotYetValid);
    for now in [NOW + 10 * DAY + 1, NOW + 31 * DAY, u64::MAX] {
        assert_eq!(reason(judge(&intel, &policy, &collateral, now)), Reason::Expired);
    }
    assert_eq!(
        reason(judge(&intel, &Policy { intel_evaluation: 18, ..policy }, &collateral, NOW)),
        Reason::Expired
    );
}

#[test]
fn every_certificate_is_checked_for_revocation() {
    let intel = Intel::new(Kind::Sgx);
    for revoked in [&intel.pck, &intel.issuer, &intel.rater] {
        assert_eq!(
            reason(judge(&intel, &intel.policy(), &intel.collateral(&[revoked]), NOW)),
            Reason::Revoked
        );
    }
    let mut unlisted = intel.collateral(&[]);
    unlisted["pck_crl"] = unlisted["root_ca_crl"].clone();
    assert_eq!(reason(judge(&intel, &intel.policy(), &unlisted, NOW)), Reason::WrongCollateral);
}

#[test]
fn only_the_trusted_root_certifies_and_only_its_own_signer_rates() {
    let intel = Intel::new(Kind::Sgx);
    assert_eq!(reason(judge(&intel, &lenient(), &intel.collateral(&[]), NOW)), Reason::UnknownRoot);
    let rated_by_a_platform = after(Kind::Sgx, |intel| intel.rater = intel.issuer.issue(fields("PCK")));
    assert_eq!(reason(rated_by_a_platform), Reason::UnknownRoot);
    for document in ["tcb_info", "qe_identity"] {
        let mut edited = intel.collateral(&[]);
        edited[document] = edited[document].as_str().unwrap().replace("OutOfDate", "UpToDate").into();
        assert_eq!(reason(judge(&intel, &intel.policy(), &edited, NOW)), Reason::BadSignature);
    }
}

#[test]
fn collateral_must_be_for_this_platform_enclave_and_module() {
    let changes: [fn(&mut Intel); _] = [
        |intel| intel.platform_info["fmspc"] = "010101010102".into(),
        |intel| intel.platform_info["id"] = "SGX".into(),
        |intel| intel.quoter[16] = 1,
        |intel| intel.quoter[49] = 1,
        |intel| intel.quoter[128] = 1,
        |intel| intel.quoter[256] = 2,
        |intel| intel.body[1] = 2,
        |intel| intel.body[64] = 1,
        |intel| intel.body[112] = 1,
    ];
    changes
        .into_iter()
        .for_each(|change| assert_eq!(reason(after(Kind::Tdx, change)), Reason::WrongCollateral));
}
