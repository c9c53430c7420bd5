//! The doctor's verdict against what the daemon then does.

use serde_json::Value;
use weir_lab::Process;

use super::{CONFIG, Line};
use crate::Run;

fn examine(line: &Line, status: i32) -> Value {
    Run::of(&mut line.weir(&format!("doctor {CONFIG} --json"))).json(status)
}

fn starts(line: &Line) -> bool {
    let mut daemon = Process::spawn("weir", &mut line.weir(&format!("run {CONFIG}"))).unwrap();
    daemon.wait_for(&["ready"]).is_ok() && daemon.stop().is_ok()
}

/// Returns its fix.
#[track_caller]
fn finding<'a>(report: &'a Value, level: &str, subject: &str, text: &str) -> &'a str {
    let fits = |found: &&Value| {
        found["level"] == level
            && found["subject"] == subject
            && found["text"].as_str().unwrap().contains(text)
    };
    let found = report["findings"].as_array().unwrap().iter().find(fits);
    found.unwrap_or_else(|| panic!("no {level} {subject} {text}: {report:#}"))["fix"]
        .as_str()
        .unwrap_or_default()
}

#[test]
#[ignore = "needs root"]
fn it_fails_exactly_the_machines_on_which_the_gate_does_not_start() {
    let tunnel = "grantor = '198.18.2.2'\nsource = '198.18.9.9'\nkey_file = 'key'";
    let cases = [
        ("io = 'af_xdp'", "", "true", ("ok", "front", "driver veth, queues 1, MTU 1500, LRO off")),
        ("io = 'af_xdp'", "", "ip link set back mtu 20000", ("failure", "back", "MTU of 20000")),
        ("io = 'auto'", "", "ip link set back mtu 20000", ("warning", "back", "MTU of 20000")),
        ("", "", "ip link del back", ("failure", "back", "no interface")),
        ("outbound = ['gone']", "", "true", ("failure", "outbound", "no interface")),
        ("cpus = [1023]", "", "true", ("failure", "workers", "CPU 1023")),
        ("", tunnel, "true", ("failure", "tunnels", "198.18.9.9")),
    ];
    for (network, tenant, change, (level, subject, text)) in cases {
        let line = Line::new();
        line.configure(network, tenant);
        Run::of(&mut line.weir("keygen /run/key")).text();
        line.middle().run(change).unwrap();
        finding(&examine(&line, i32::from(level == "failure")), level, subject, text);
        assert_eq!(starts(&line), level != "failure", "{network} {change}");
    }
}

#[test]
#[ignore = "needs root"]
fn its_fixes_work() {
    let line = Line::new();
    let host = line.middle();
    line.configure("io = 'af_packet'", "");
    host.run("ethtool -K front gro on").unwrap();
    host.set("net/ipv4/conf/back/rp_filter", "1").unwrap();
    host.set("net/ipv4/conf/back/forwarding", "0").unwrap();
    host.set("net/ipv6/conf/all/forwarding", "0").unwrap();

    let report = examine(&line, 0);
    finding(&report, "ok", "back", "rp_filter 1");
    for (subject, text) in
        [("front", "GRO"), ("back", "reverse path"), ("forwarding", "IPv4"), ("forwarding", "IPv6")]
    {
        host.run(finding(&report, "warning", subject, text).split('`').nth(1).unwrap()).unwrap();
    }
    let report = examine(&line, 0);
    let mut findings = report["findings"].as_array().unwrap().iter();
    assert!(findings.all(|found| found["level"] == "ok" || found["subject"] == "huge pages"), "{report:#}");
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_learns_all_but_the_keys() {
    let line = Line::new();
    line.configure("", "grantor = '198.18.2.2'\nkey_file = 'key'");
    Run::of(&mut line.weir("keygen /run/key")).text();
    let report = Run::of(&mut line.weir_as_user("", &format!("doctor {CONFIG} --json"))).json(0);
    finding(&report, "warning", "configuration", "/run/key");
    finding(&report, "warning", "capabilities", "CAP_NET_ADMIN");
    finding(&report, "ok", "front", "native XDP, without zero-copy");

    let report = Run::of(&mut line.weir_as_user("--bounding-set -net_raw", "doctor --json")).json(1);
    finding(&report, "failure", "capabilities", "CAP_NET_RAW");
}
