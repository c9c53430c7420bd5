//! Bonds, VLAN devices, GRE and jumbo frames under QEMU, with Debian's kernel. `make test-links` runs this, and `make test`
//! does not.
//!
//! The guest has no NIC. It runs this same program, whose ignored tests build their labs in it.

mod bridged;
mod protected;
mod redundant;
mod rig;
mod routed;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

const MODULES: &str = "veth bonding 8021q sch_ingress cls_bpf cls_u32 act_mirred tun ip_gre ip6_gre";
const PROGRAMS: [&str; 6] = ["bird", "birdc", "curl", "dash", "ethtool", "mount"];
const PASSED: &str = "All tests in the guest have passed.";

/// `LINKS` may hold a part of the names of the tests to run.
#[test]
fn the_tests_pass_in_a_guest() {
    let folder = tempfile::tempdir().unwrap();
    let run = |script: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", script]).current_dir(&folder).env("MODULES", MODULES);
        shell.env("PACKAGING", Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging"));
        shell.env("WEIR", env!("CARGO_BIN_EXE_weir")).env("TESTS", env::current_exe().unwrap());
        assert!(shell.status().unwrap().success(), "{script}");
    };
    run(r#""$PACKAGING/appliance/root.sh" "$WEIR" guest"#);
    run(&format!(
        r#"PATH=$PATH:/usr/sbin:/sbin
        source "$PACKAGING/appliance/programs.sh"
        add_program guest/root "$TESTS" links
        strip guest/root/usr/bin/links
        for name in {}; do add_program guest/root "$(command -v "$name")" "$name"; done"#,
        PROGRAMS.join(" ")
    ));
    let (init, root) = (folder.path().join("guest/root/init"), folder.path().join("guest/root"));
    fs::write(root.join("filter"), env::var("LINKS").unwrap_or_default()).unwrap();
    let script = format!(
        r#"#!/usr/bin/dash
        export PATH=/usr/bin
        mount -t proc proc /proc
        mount -t sysfs sysfs /sys
        mount -t devtmpfs devices /dev
        for module in /modules/*; do insmod "$module"; done
        read -r filter </filter
        links --ignored --test-threads=1 --nocapture --color=never "$filter" && echo "{PASSED}""#
    );
    fs::write(&init, script).unwrap();
    fs::set_permissions(&init, fs::Permissions::from_mode(0o755)).unwrap();
    // The kernel panics when its first process ends, and that ends QEMU. The guest's clock counts instructions, so no
    // load on this machine can make its timers expire.
    run("(cd guest/root && find . | cpio --quiet --create --format newc --owner 0:0) >initrd
         timeout --foreground 30m qemu-system-x86_64 -machine q35 -cpu max -m 2048 -nodefaults -nic none -no-reboot \
           -icount shift=0,sleep=off -display none -serial stdio -kernel guest/vmlinuz -initrd initrd \
           -append 'console=ttyS0 loglevel=0 panic=-1 mitigations=off' </dev/null | tee console");
    let console = String::from_utf8_lossy(&fs::read(folder.path().join("console")).unwrap()).into_owned();
    assert!(console.contains(PASSED) && !console.contains(" 0 passed"));
}
