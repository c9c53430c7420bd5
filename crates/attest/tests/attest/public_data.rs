//! Real quotes, a real report and real event logs, damaged in every place.

use weir_attest::tpm::EventLog;
use weir_attest::{Appraisal, Base64, Context, Hex, Policy, Reason, Refusal, Report, TcbStatus};

use crate::mock::NOW;
use crate::mock::chip::{Chip, quote_of};
use crate::rig::{claim, flips, lenient, reason};

const JULY_2025: u64 = 1_751_328_000;

fn read(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/attestation/{name}", std::env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA")))
        .unwrap()
}

/// Judges reports that go with this collateral.
fn judge(collateral: &str) -> impl Fn(&[u8]) -> Result<Appraisal, Refusal> {
    let policy = Policy { intel_statuses: vec![TcbStatus::ConfigurationAndSwHardeningNeeded], ..lenient() };
    let mut context = Context::at(JULY_2025);
    context.collateral.add(&read(collateral)).unwrap();
    move |bytes| policy.appraise_bare(&Report::of_vendor(bytes)?, None, &context)
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn no_flipped_bit_or_cut_changes_what_a_real_report_says() {
    let report = String::from_utf8(read("snp/report_milan.hex")).unwrap().parse::<Hex>().unwrap().0;
    for (bytes, collateral) in [
        (read("dcap/sgx_quote"), "dcap/sgx_quote_collateral.json"),
        (read("dcap/tdx_quote"), "dcap/tdx_quote_collateral.json"),
        (report, "snp/vcek_milan.der"),
    ] {
        let judge = judge(collateral);
        judge(&bytes).unwrap();
        // An odd step still reaches every bit's place.
        for (at, flipped) in flips(&bytes).step_by(7) {
            assert!(judge(&flipped).is_err() || bytes[at] == b'\n', "{collateral}: byte {at}");
        }
        let unpadded = bytes.iter().rposition(|&byte| byte != 0).unwrap();
        (0..unpadded)
            .for_each(|length| assert_eq!(reason(judge(&bytes[..length])), Reason::Truncated, "{length}"));
    }
}

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn real_logs_replay_as_in_tpm2_eventlog_and_are_held_to_their_quotes() {
    let (chip, claim) = (Chip::new(), claim());
    for name in ["crypto_agile", "sb_cert", "ubuntu_2104_shielded_vm_no_secure_boot"] {
        let (bytes, file) =
            (read(&format!("tpm-eventlogs/{name}_eventlog")), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, &bytes).unwrap();
        let printed = std::process::Command::new("tpm2_eventlog").arg(file.path()).output().unwrap().stdout;
        let printed = String::from_utf8_lossy(&printed);
        let bank =
            printed.rsplit("  sha256:\n").next().unwrap().lines().map_while(|line| line.split_once(": 0x"));
        let expected =
            bank.map(|(pcr, value)| (pcr.trim().parse().unwrap(), value.parse().unwrap())).collect();
        let log = EventLog::parse(&bytes).unwrap();
        assert_eq!(log.replay(), expected, "{name}");

        let mut evidence = chip.evidence(&claim, &bytes);
        chip.policy().appraise(&evidence, &claim, &Context::at(NOW)).unwrap();
        for event in &log.events {
            let mut changed = bytes.clone();
            changed[bytes.windows(32).position(|digest| *digest == *event.digest).unwrap()] ^= 1;
            quote_of(&mut evidence).event_logs = vec![Base64(changed)];
            assert_eq!(
                reason(chip.policy().appraise(&evidence, &claim, &Context::at(NOW))),
                Reason::LogMismatch
            );
        }
        assert_eq!(reason(EventLog::parse(&bytes[..bytes.len() - 1])), Reason::Truncated);
    }
}
