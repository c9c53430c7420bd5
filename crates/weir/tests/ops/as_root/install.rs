//! The package's life on a machine that is a folder.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::take_turn;
use crate::Run;
use crate::package::Package;

#[test]
#[ignore = "needs root"]
fn the_installed_package_starts_no_service_runs_the_demo_and_is_purged() {
    let _turn = take_turn();
    let (package, machine) = (Package::build(), TempDir::new().unwrap());
    let root = machine.path();
    fs::create_dir_all(root.join("var/lib/dpkg")).unwrap();
    let dpkg = || {
        let mut dpkg = Command::new("dpkg");
        dpkg.arg("--root").arg(root).args([
            "--log=/dev/null",
            "--force-depends",
            "--force-script-chrootless",
        ]);
        dpkg
    };
    Run::of(dpkg().arg("--install").arg(&package.file)).text();
    assert!(fs::read_to_string(root.join("etc/passwd")).unwrap().contains("weir:x:"));
    assert!(!root.join("etc/systemd").exists());

    let mut demo = Command::new(root.join("usr/bin/weir"));
    let run = Run::of(demo.args(["demo", "--seconds", "1", "--json"]).current_dir(root));
    // The demo's other checks depend on the machine's speed, and make it exit with 1 if they fail.
    let report = run.json(i32::from(run.status == Some(1)));
    assert!(report["phases"]["defended"]["completed"].as_u64() > Some(0), "{report}");
    for check in [
        "quiet, every upload completes",
        "defended, every upload completes",
        "every packet is in exactly one counter",
    ] {
        assert_eq!(report["checks"][check], true, "{report}");
    }

    fs::create_dir(root.join("var/lib/weir")).unwrap();
    fs::write(root.join("etc/weir/weir.toml"), "").unwrap();
    Run::of(dpkg().args(["--purge", "weir"])).text();
    let left = ["usr/bin/weir", "var/lib/weir", "etc/weir/weir.toml"].map(|name| root.join(name).exists());
    assert_eq!(left, [false, false, true]);
}
