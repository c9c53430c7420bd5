//! SEV-SNP, in the states that no public report shows.

use weir_attest::{Appraisal, Context, Level, Policy, Reason, Refusal, Report};

use crate::mock::NOW;
use crate::mock::amd::Amd;
use crate::rig::{lenient, reason};

fn judge(amd: &Amd, policy: &Policy, change: impl FnOnce(&mut [u8])) -> Result<Appraisal, Refusal> {
    let mut context = Context::at(NOW);
    context.collateral.add(&amd.chain()).unwrap();
    policy.appraise_bare(&Report::of_vendor(&amd.report(b"data", change)).unwrap(), None, &context)
}

#[test]
fn each_part_of_the_firmware_has_its_floor_on_both_layouts() {
    for (amd, parts) in [(Amd::milan(), 4), (Amd::turin(), 5)] {
        let policy = Policy { snp_versions: [3, 1, 8, 115, 2], ..amd.policy() };
        assert_eq!(judge(&amd, &policy, |_| ()).unwrap().level, Level::Cvm);
        let stated = judge(&amd, &policy, |_| ()).unwrap().facts.versions;
        assert_eq!(stated.len(), parts);
        for part in 0..parts {
            assert_eq!(stated[&format!("snp_{}", Policy::SNP_PARTS[part])], policy.snp_versions[part]);
            let mut raised = policy.clone();
            raised.snp_versions[part] += 1;
            assert_eq!(reason(judge(&amd, &raised, |_| ())), Reason::OutdatedPlatform, "{part}");
        }
        let launched_earlier = judge(&amd, &policy, |report| report[0x1f7] -= 1);
        assert_eq!(reason(launched_earlier), Reason::OutdatedPlatform);
    }
}

#[test]
fn a_guest_that_is_open_to_its_host_is_refused() {
    let amd = Amd::milan();
    assert_eq!(reason(judge(&amd, &amd.policy(), |report| report[0x0a] |= 8)), Reason::Debug);
    assert_eq!(reason(judge(&amd, &amd.policy(), |report| report[0x0a] |= 4)), Reason::UnsafeGuest);
    assert_eq!(reason(judge(&amd, &amd.policy(), |report| report[0x30] = 1)), Reason::UnsafeGuest);
    let paravisor = Policy { snp_vmpl: 1, ..amd.policy() };
    assert_eq!(judge(&amd, &paravisor, |report| report[0x30] = 1).unwrap().level, Level::Cvm);
}

#[test]
fn an_old_key_cannot_claim_new_firmware_or_another_chip() {
    let amd = Amd::milan();
    for at in [0x186, 0x1a0] {
        assert_eq!(reason(judge(&amd, &amd.policy(), |report| report[at] += 1)), Reason::WrongCollateral);
    }
    assert_eq!(judge(&amd, &amd.policy(), |report| report[0x1a0..0x1e0].fill(0)).unwrap().level, Level::Cvm);
    assert_eq!(reason(judge(&amd, &amd.policy(), |report| report[0x48] = 4)), Reason::Unsupported);
}

#[test]
fn the_chain_must_reach_a_trusted_root_unrevoked() {
    let amd = Amd::milan();
    assert_eq!(reason(judge(&amd, &lenient(), |_| ())), Reason::UnknownRoot);
    let (report, mut context) = (Report::of_vendor(&amd.report(b"", |_| ())).unwrap(), Context::at(NOW));
    assert_eq!(reason(amd.policy().appraise_bare(&report, None, &context)), Reason::MissingCollateral);
    context.collateral.add(&[amd.chain(), amd.root.revocation_list(&[&amd.signer])].concat()).unwrap();
    assert_eq!(reason(amd.policy().appraise_bare(&report, None, &context)), Reason::Revoked);
}
