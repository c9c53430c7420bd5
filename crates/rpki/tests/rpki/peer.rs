//! Weir and rpki-client judge the same files. With `-f` it fetches nothing.

use std::fs;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use weir_rpki::testing::Rpki;
use weir_rpki::{Proof, Reason, TrustAnchor};

use crate::{HELD, KEY_FILE, alter, sha256};

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// Weir's reason to refuse, and all that rpki-client printed.
fn judge(rpki: &Rpki, checklist: Vec<u8>) -> (Option<Reason>, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    rpki.write(folder.path()).unwrap();
    fs::write(path("checklist.sig"), &checklist).unwrap();
    // Started as root, it changes to a user of its own.
    assert!(Command::new("chmod").args(["-R", "a+rX"]).arg(folder.path()).status().unwrap().success());
    let output = Command::new("rpki-client")
        .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()))
        .args(["-t".into(), path("ta.tal"), "-d".into(), path("cache"), "-f".into(), path("checklist.sig")])
        .output()
        .expect("rpki-client, which `scripts/install-deps.sh test` installs");
    let anchor = TrustAnchor::parse(&fs::read(path("ta.tal")).unwrap()).unwrap();
    let ours = Proof::gather(checklist, &path("cache")).and_then(|proof| proof.verify(&[anchor], now()));
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (ours.err().map(|refusal| refusal.reason), printed)
}

fn passed(printed: &str) -> bool {
    printed.lines().any(|line| line.split_whitespace().eq(["Validation:", "OK"]))
}

#[test]
fn both_accept_a_sound_checklist() {
    let mut inheriting = Rpki::new("198.18.0.0-198.18.2.255", KEY_FILE, now());
    inheriting.authority.resources = "inherit".into();
    for rpki in [Rpki::new(HELD, KEY_FILE, now()), inheriting] {
        let (ours, printed) = judge(&rpki, rpki.checklist());
        assert!(ours.is_none() && passed(&printed) && printed.contains("tenant.pub"), "{ours:?}\n{printed}");
    }
}

#[test]
fn both_refuse_the_same_faults() {
    type Fault = fn(&mut Rpki);
    let faults: [(Fault, Reason, &str); 8] = [
        (|rpki| rpki.signer.revoked = true, Reason::Revoked, "revoked"),
        (|rpki| rpki.authority.revoked = true, Reason::Revoked, "revoked"),
        (|rpki| rpki.signer.valid = now() - 7200..=now() - 3600, Reason::Expired, "expired"),
        (|rpki| rpki.signer.valid = now() + 3600..=now() + 7200, Reason::NotYetValid, "not yet valid"),
        (|rpki| rpki.crls_valid = now() - 7200..=now() - 3600, Reason::StaleCrl, "CRL has expired"),
        (|rpki| rpki.resources = "198.19.0.0/23".into(), Reason::Overclaim, "uncovered"),
        (|rpki| rpki.authority.resources = "198.19.0.0/25".into(), Reason::Overclaim, "not subset"),
        (|rpki| rpki.anchor.resources = "192.0.2.0/24".into(), Reason::Overclaim, "not subset"),
    ];
    for (fault, reason, words) in faults {
        let mut rpki = Rpki::new(HELD, KEY_FILE, now());
        fault(&mut rpki);
        let (ours, printed) = judge(&rpki, rpki.checklist());
        assert_eq!(ours, Some(reason));
        assert!(!passed(&printed) && printed.contains(words), "{reason:?}\n{printed}");
    }
}

#[test]
fn both_refuse_an_altered_checklist() {
    let rpki = Rpki::new(HELD, KEY_FILE, now());
    let mut checklist = rpki.checklist();
    alter(&mut checklist, &sha256(KEY_FILE));
    let (ours, printed) = judge(&rpki, checklist);
    assert_eq!(ours, Some(Reason::BadSignature));
    assert!(!passed(&printed) && printed.contains("CMS"), "{printed}");
}
