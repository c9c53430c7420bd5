//! `weir attest`, on swtpm and on real reports.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::desk::Desk;

const TPM: &str = "--tpm tpm/tpm.sock";

pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Desk {
    /// Returns the object that the command prints when it has started.
    fn start(&self, line: &str) -> (Running, Value) {
        let (mut running, mut said) = (Running(self.spawn(&format!("attest {line} --json"))), String::new());
        BufReader::new(running.0.stdout.as_mut().unwrap()).read_line(&mut said).unwrap();
        (running, serde_json::from_str(&said).unwrap())
    }

    /// Returns when the TPM in the folder `tpm` answers.
    pub(crate) fn start_tpm(&self) -> Running {
        let (began, tpm) = (Instant::now(), self.start("simulate tpm").0);
        while self.weir(&format!("attest identity {TPM}")).status != Some(0) {
            assert!(began.elapsed() < Duration::from_secs(120), "swtpm did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        tpm
    }

    fn with_tpm() -> (Self, Running) {
        let desk = Self::new();
        let tpm = desk.start_tpm();
        desk.write("program", "one");
        desk.measure();
        (desk, tpm)
    }

    fn measure(&self) {
        self.weir(&format!("attest measure program --event-log events {TPM}")).succeeded();
    }

    fn save(&self, line: &str, name: &str) {
        self.write(name, &self.weir(&format!("attest {line}")).succeeded().stdout);
    }

    /// The status, and the level or else the reason.
    #[track_caller]
    fn verdict(&self, line: &str) -> String {
        let run = self.weir(&format!("attest {line} --json"));
        let verdict: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
        assert_eq!(verdict["accepted"], run.status == Some(0), "{run:?}");
        format!(
            "{} {}",
            run.status.unwrap(),
            verdict["level"].as_str().or(verdict["reason"].as_str()).unwrap()
        )
    }
}

#[test]
fn an_operator_enrols_a_tpm_pins_its_state_and_verifies_its_evidence() {
    let (desk, _tpm) = Desk::with_tpm();
    for (line, file) in [
        ("keygen authority.key", "other.pub"),
        ("authority authority.key", "authority.pem"),
        ("policy --tpm-simulator tpm/roots.pem", "vendors.toml"),
        (&format!("identity {TPM}"), "identity.json"),
        ("certify identity.json --key authority.key --appraisal vendors.toml", "enrolment.json"),
        (&format!("activate enrolment.json {TPM}"), "ak.pem"),
        ("keygen holder.key", "holder.pub"),
        ("nonce", "nonce"),
    ] {
        desk.save(line, file);
    }
    let nonce = desk.read("nonce");
    let quote =
        format!("quote --nonce {nonce} --key holder.key --collateral ak.pem --event-log events {TPM}");
    desk.save(&quote, "evidence.json");
    desk.save("policy --evidence evidence.json --tpm-authority authority.pem", "appraisal.toml");

    let strict = "verify --kind tpm --evidence evidence.json --appraisal appraisal.toml";
    let verify = |more: &str| desk.verdict(&format!("{strict} --lowest-level simulated {more}"));
    assert_eq!(verify(&format!("--nonce {nonce} --key holder.pub --role gate")), "0 simulated");
    assert_eq!(desk.verdict(strict), "1 simulated");
    assert_eq!(desk.verdict("verify --evidence evidence.json"), "1 unknown_root");
    assert_eq!(desk.verdict("verify --kind snp --evidence evidence.json"), "2 wrong_kind");
    assert_eq!(verify(&format!("--nonce {}", "00".repeat(32))), "1 stale_nonce");
    assert_eq!(verify("--key other.pub"), "1 wrong_key");
    assert_eq!(verify("--role hub"), "1 wrong_role");
    desk.weir(&format!("attest {strict} --lowest-level simulated")).succeeded().said(&["any age"]);

    desk.weir("attest unpack evidence.json parts").succeeded();
    let bare =
        "verify --evidence parts/quote.msg --signature parts/quote.sig --attestation-key parts/key.pem";
    assert_eq!(desk.verdict(&format!("{bare} --pcr-values parts/quote.pcrs")), "1 simulated");
    assert_eq!(desk.verdict(&format!("{bare} --event-log events --lowest-level simulated")), "0 simulated");
    assert_eq!(desk.verdict(bare), "2 missing_collateral");
    assert_eq!(desk.verdict("verify --kind tpm --evidence events"), "1 no_quote");

    desk.write("program", "two");
    desk.measure();
    desk.save(&quote, "evidence.json");
    assert_eq!(verify(""), "1 unknown_measurement");
    assert_eq!(desk.verdict(&format!("{bare} --event-log events")), "1 log_mismatch");
}

#[test]
fn the_manuals_trial_attests_over_the_channel_and_a_sealed_file_follows_the_same_state() {
    let (desk, _tpm) = Desk::with_tpm();
    desk.weir("attest simulate tpm").refused(&["running already"]);
    let (_server, said) = desk.start(&format!("serve 127.0.0.1:0 --event-log events {TPM}"));
    desk.weir(&format!("attest measure program --pcr 11 --event-log events {TPM}")).succeeded();
    desk.save(
        "policy --evidence events --tpm-simulator tpm/roots.pem --lowest-level simulated",
        "appraisal.toml",
    );
    let connect = format!("connect {} --appraisal appraisal.toml", said["listening"].as_str().unwrap());
    assert!(!desk.read("appraisal.toml").contains("pcr11"));
    assert_eq!(desk.verdict(&connect), "0 simulated");
    desk.weir(&format!("attest {connect} --save saved.json")).succeeded().said(&["`verify` will refuse"]);
    assert_eq!(desk.weir("attest show saved.json --json").json()["claim"]["role"], "gate");

    desk.write("secret", "hush");
    desk.save(&format!("seal secret {TPM}"), "sealed");
    desk.weir(&format!("attest unseal sealed opened {TPM}")).succeeded();
    let mode = desk.path("opened").metadata().unwrap().permissions().mode();
    assert_eq!((desk.read("opened").as_str(), mode & 0o777), ("hush", 0o600));

    desk.write("program", "two");
    desk.measure();
    assert_eq!(desk.verdict(&connect), "1 unknown_measurement");
    let run = desk.weir(&format!("attest unseal sealed again {TPM}"));
    assert_eq!((run.said(&["state_changed"]).status, desk.path("again").exists()), (Some(1), false));
}

#[test]
fn unreadable_evidence_has_status_2_and_its_own_reason() {
    let desk = Desk::new();
    for (content, expected) in [
        (&b""[..], "2 truncated"),
        (b"{\"version\": 1, \"cla", "2 truncated"),
        (b"\x04\0\x02\0\x81\0\0\0 and so on", "2 truncated"),
        (b"020000000", "2 truncated"),
        (b"not evidence at all", "2 malformed"),
        (b"{\"version\": 2}", "2 unsupported"),
        (&vec![0; 5 << 20], "2 oversized"),
    ] {
        desk.write("file", content);
        assert_eq!(desk.verdict("verify --evidence file"), expected);
    }
    desk.weir("attest verify --evidence absent --json").refused(&["absent", "No such file"]);
    desk.weir("attest verify --kind sev --evidence file").refused(&["tpm, sgx, tdx, snp"]);
    desk.write("appraisal.toml", "\nlowest = 1");
    desk.weir("attest verify --evidence file --appraisal appraisal.toml")
        .refused(&["appraisal.toml:2", "`lowest`"]);
    desk.weir("attest predict file").refused(&["file", "not a 64-bit EFI program"]);
}

mod public_data {
    use super::*;

    fn desk() -> Desk {
        let (desk, data) = (Desk::new(), std::env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA"));
        for folder in ["dcap", "snp", "tpm-eventlogs"] {
            std::os::unix::fs::symlink(format!("{data}/attestation/{folder}"), desk.path(folder)).unwrap();
        }
        desk
    }

    #[test]
    #[ignore = "needs WEIR_TEST_DATA"]
    fn intels_quotes_give_their_published_results() {
        let desk = desk();
        let line = |quote: &str, at: u64| {
            let kind = &quote[..3];
            format!(
                "verify --kind {kind} --evidence dcap/{quote} --collateral dcap/{quote}_collateral.json --at {at}"
            )
        };
        let (july, march) = (1_751_328_000, 1_772_323_200);
        assert_eq!(desk.verdict(&line("tdx_quote", july)), "0 cvm");
        assert_eq!(desk.verdict(&line("sgx_quote", july)), "1 needs_hardening");
        assert_eq!(desk.verdict(&line("tdx_quote_outdated", march)), "1 outdated_platform");
        assert_eq!(desk.verdict(&line("tdx_quote", march)), "1 expired");
        assert_eq!(
            desk.verdict(&line("tdx_quote", july).replace("tdx_quote_c", "sgx_quote_c")),
            "1 wrong_collateral"
        );
        assert_eq!(desk.verdict("verify --kind tdx --evidence dcap/tdx_quote"), "2 missing_collateral");

        let status = "ConfigurationAndSWHardeningNeeded";
        desk.save("policy --evidence dcap/sgx_quote", "sgx.toml");
        desk.write(
            "sgx.toml",
            desk.read("sgx.toml") + &format!("[platform]\nintel_statuses = [\"{status}\"]"),
        );
        let accepted =
            desk.weir(&format!("attest {} --appraisal sgx.toml --json", line("sgx_quote", july))).json();
        let tcb = json!({ "status": status, "advisories": ["INTEL-SA-00289", "INTEL-SA-00615"] });
        assert_eq!(
            [&accepted["level"], &accepted["matched"], &accepted["tcb"]],
            [&json!("sgx"), &json!("first"), &tcb]
        );
        assert_eq!(
            desk.verdict(&(line("tdx_quote", july) + " --appraisal sgx.toml")),
            "1 unknown_measurement"
        );
    }

    #[test]
    #[ignore = "needs WEIR_TEST_DATA"]
    fn amds_report_is_accepted_with_its_own_vcek_however_the_chain_comes() {
        let desk = desk();
        let verify = |more| {
            desk.verdict(&format!("verify --kind snp --evidence snp/report_milan.hex --at 1751328000 {more}"))
        };
        let parts = ["cert_chain_turin", "vcek_milan.der", "vcek_turin.der", "cert_chain_milan"];
        desk.write("joined", parts.map(|name| std::fs::read(desk.path("snp").join(name)).unwrap()).concat());
        assert_eq!(verify("--collateral snp/vcek_milan.der"), "0 cvm");
        assert_eq!(verify("--collateral snp/vcek_milan.der --collateral snp/cert_chain_milan"), "0 cvm");
        assert_eq!(verify("--collateral joined"), "0 cvm");
        assert_eq!(verify("--collateral snp/vcek_turin.der snp/cert_chain_turin"), "1 wrong_collateral");
        assert_eq!(verify("--collateral snp/cert_chain_milan"), "2 missing_collateral");
        assert_eq!(verify("--collateral joined --nonce 01"), "1 stale_nonce");
        assert_eq!(verify("--collateral joined --nonce="), "2 malformed");
        desk.save("policy --evidence snp/report_milan.hex", "drafted.toml");
        assert!(
            desk.read("drafted.toml")
                .contains("snp_bootloader = 3\nsnp_firmware = 8\nsnp_microcode = 115\nsnp_tee = 0")
        );
        assert_eq!(verify("--collateral joined --appraisal drafted.toml"), "0 cvm");
        desk.write("turin.toml", "any_measurement = true\nroots.amd = \"snp/cert_chain_turin\"");
        assert_eq!(verify("--collateral joined --appraisal turin.toml"), "1 unknown_root");
        desk.write("newer.toml", "any_measurement = true\nplatform.snp_firmware = 9");
        assert_eq!(verify("--collateral joined --appraisal newer.toml"), "1 outdated_platform");
    }

    #[test]
    #[ignore = "needs WEIR_TEST_DATA"]
    fn a_bare_log_is_replayed_but_proves_nothing() {
        let (desk, log) = (desk(), "tpm-eventlogs/crypto_agile_eventlog");
        assert_eq!(desk.verdict(&format!("verify --kind tpm --evidence {log}")), "1 no_quote");
        let shown = desk.weir(&format!("attest show {log} --json")).json();
        assert_eq!(
            shown["measurements"]["pcr4"],
            "b0af298ea2ca63fe39d0f9887948f8c9ccedd1cca90b6ed20f0aa1f9cbd8504e"
        );
        assert_eq!(shown["events"].as_array().unwrap().len(), 26);
    }
}
