//! The daemon's log.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;
use weir_lab::Process;

use super::rig::{self, Rig, eventually};
use crate::WEIR;

const UNROUTED: u64 = 3000;

/// Each of the extra tenant's prefixes lacks a route, which is worth a line.
fn make_noisy(rig: &Rig) {
    let prefixes: Vec<_> = (0..UNROUTED).map(|n| format!("2001:db8:ffff:{n:x}::/64")).collect();
    let tenant = format!("[[tenant]]\nname = 'lost'\nlink = '1gbit'\nprefixes = {prefixes:?}");
    let config = rig::config("").replace("'60s'", "'300ms'\nio = 'af_packet'") + &tenant;
    rig.write("weir.toml", &config);
}

fn start_json(rig: &Rig) -> Process {
    let arguments = ["run", "/run/weir.toml", "--log-format", "JSON"];
    Process::spawn("weir", rig.gate().command(WEIR).args(arguments)).unwrap()
}

fn lines(daemon: &Process) -> Vec<Value> {
    daemon.log().lines().map(|line| line.parse().unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

#[test]
#[ignore = "needs root"]
fn every_line_is_json_and_those_of_a_noisy_place_are_written_or_counted() {
    let rig = Rig::new("");
    make_noisy(&rig);
    let mut daemon = start_json(&rig);
    daemon.wait_for(&[r#""message":"ready","workers":1"#]).unwrap();
    let is_noise = |text: &Value| text.as_str().is_some_and(|text| text.starts_with("no route leads"));
    let written = || lines(&daemon).iter().filter(|line| is_noise(&line["message"])).count() as u64;
    eventually("each line is written or counted", || {
        let reports = lines(&daemon).into_iter().filter(|line| is_noise(&line["like"]));
        written() + reports.map(|line| line["suppressed"].as_u64().unwrap()).sum::<u64>() == UNROUTED
    });
    assert!((100..UNROUTED / 2).contains(&written()));

    rig.json("reload");
    daemon.signal(Signal::SIGSTOP).unwrap();
    daemon.wait_for(&["a worker has stopped"]).unwrap();
    assert!(lines(&daemon).iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
}

#[test]
#[ignore = "needs root"]
fn a_failure_to_start_is_a_line_of_json_too() {
    let rig = Rig::new("unknown = 1");
    let mut daemon = start_json(&rig);
    assert!(daemon.wait_for(&["never"]).unwrap_err().to_string().contains("exit status: 2"));
    let [line] = &lines(&daemon)[..] else { panic!("{}", daemon.log()) };
    assert!(line["level"] == "ERROR" && line["message"].as_str().unwrap().contains("weir.toml:"), "{line}");
}

#[test]
#[ignore = "needs root"]
fn a_daemon_whose_log_nobody_reads_goes_on_and_later_writes_what_it_kept() {
    let rig = Rig::new("");
    let mut command = rig.gate().command(WEIR);
    let (reader, mut pipe) = std::io::pipe().unwrap();
    let room = nix::fcntl::fcntl(&pipe, nix::fcntl::FcntlArg::F_GETPIPE_SZ).unwrap();
    std::io::Write::write_all(&mut pipe, &vec![b'\n'; room as usize]).unwrap();
    let mut daemon =
        command.args(["run", "/run/weir.toml"]).stdout(Stdio::null()).stderr(pipe).spawn().unwrap();
    drop(command);
    eventually("the daemon answers", || rig.ctl("status").status == Some(0));
    rig.json("reload");
    eventually("packets pass", || rig.reaches() == [true, true]);
    assert!(BufReader::new(reader).lines().any(|line| line.unwrap().contains("reloaded")));
    daemon.kill().unwrap();
    daemon.wait().unwrap();
}
