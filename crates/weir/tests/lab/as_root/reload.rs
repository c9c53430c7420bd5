//! A Lua policy is replaced while granted clients upload through a gate that always enforces it.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use weir_lab::config::{Delivery, Enforcement, Grant, Policy};
use weir_lab::{Daemon, Design, Family, Host, Phase, Port, Reload, Upload};

use super::rig::{Rig, stop_after_forwarding};
use super::take_turn;

const DEADLINE: Duration = Duration::from_secs(5);
/// An upload that has not completed by then was declined: it otherwise takes some milliseconds.
const DECLINED_AFTER: Duration = Duration::from_millis(800);
const PAUSE: Duration = Duration::from_millis(30);
const LISTED_PREFIXES: u32 = 500_000;

fn declining(clients: &[Upload]) -> Policy {
    let banned: Vec<_> =
        clients.iter().map(|client| format!("'{}'", client.from.ip(client.family))).collect();
    banning(&banned.join(", "), "web")
}

/// Grants are renewed all the time, so the regular clients meet every policy.
fn banning(banned: &str, program: &str) -> Policy {
    Policy::lua(&format!(
        "local banned = weir.prefixes {{ {banned} }}
        local no = weir.decline {{ lifetime = '1m' }}
        local yes = weir.grant {{
          program = '{program}', rate = '20mbit', lifetime = '1m', renew_after = '100ms', renew_every = '100ms',
        }}
        function decide(packet) return banned:contains(packet.src) and no or yes end"
    ))
}

fn is_granted(client: &Upload) -> bool {
    client.run().unwrap().completed
}

fn is_declined(client: &Upload) -> bool {
    !is_granted(&Upload { deadline: DECLINED_AFTER, ..client.clone() })
}

/// Goes on until the other end of `stop` is dropped, as it also is by a panic.
fn keep_uploading(clients: &[Upload], stop: &Receiver<()>) -> Phase {
    let mut phase = Phase::default();
    for client in clients.iter().cycle() {
        phase.record(client.run().unwrap());
        if stop.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
            break;
        }
    }
    phase
}

/// Each probe is a client that is used once, so that it shows the present policy and no earlier decision.
/// The first policy declines them all.
fn replace_policies(daemon: &mut Daemon, probes: &[Upload]) {
    assert!(is_declined(&probes[0]));

    let broken = Policy::lua("function decide(packet)\n  return weir.grant { rate = = }\nend");
    let answer = daemon.reload(&broken).unwrap();
    assert!(matches!(&answer, Reload::Refused(line) if line.contains("policy.lua:2")), "{answer:?}");
    assert!(is_declined(&probes[1]), "the old policy stays");

    assert_eq!(daemon.reload(&declining(&probes[3..])).unwrap(), Reload::Done);
    assert!(is_granted(&probes[2]) && is_declined(&probes[3]), "the new policy decides");

    let endless = Policy::lua("function decide() while true do end end");
    assert_eq!(daemon.reload(&endless).unwrap(), Reload::Done);
    assert!(is_granted(&probes[4]), "the fallback grants");
    // The regular clients go on through a few of the policy's restarts.
    thread::sleep(Duration::from_secs(1));

    assert_eq!(daemon.reload(&declining(probes)).unwrap(), Reload::Done);
    assert!(is_declined(&probes[5]), "a good policy ends the fallback");
}

fn reloads_fail_no_upload(delivery: Delivery) {
    let _turn = take_turn();
    let rig = Rig::new(Design { delivery, ..Design::default() });
    let clients = rig.site.add_uploaders(9, Family::V4, DEADLINE).unwrap();
    let (regulars, probes) = clients.split_at(3);
    let mut defence = rig.defend_with(|config| {
        let tenant = &mut config.tenants[0];
        tenant.admission = Enforcement::Always;
        tenant.policy = declining(probes);
        tenant.fallback = Some(Grant { lifetime: "1m".into(), ..Grant::for_all(20_000_000) });
    });
    assert!(regulars.iter().all(is_granted));

    let load = thread::scope(|scope| {
        let (running, stop) = mpsc::channel();
        let load = scope.spawn(move || keep_uploading(regulars, &stop));
        replace_policies(defence.decider(), probes);
        drop(running);
        load.join().unwrap()
    });
    assert!(load.all_completed() && load.attempted() >= 10, "{load}");

    let totals = stop_after_forwarding(defence, load.attempted() as u64);
    let decider = totals.grantor.as_ref().unwrap_or(&totals.gate);
    assert!(decider.decisions.failed > 0, "{totals:#?}");
}

/// Stores a long list of /24s outside the lab, with `client` at its end.
fn list(host: &Host, client: &Upload) {
    let others =
        (1..LISTED_PREFIXES).map(|index| format!("{}/24\n", Ipv4Addr::from_bits((16 << 24) + (index << 9))));
    let text: String = others.chain([client.from.ip(client.family).to_string()]).collect();
    host.write("banned.txt", text.as_bytes()).unwrap();
}

/// Sends about a thousand datagrams a second until the other end of `stop` is dropped. Returns how many were
/// sent, and how many arrived.
fn keep_sending(sender: &UdpSocket, receiver: &UdpSocket, stop: &Receiver<()>) -> (u64, u64) {
    let take_all = || std::iter::from_fn(|| receiver.recv(&mut [0]).ok()).count() as u64;
    let (mut sent, mut arrived) = (0, 0);
    receiver.set_nonblocking(true).unwrap();
    while stop.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
        sender.send(&[0; 100]).unwrap();
        sent += 1;
        arrived += take_all();
    }
    receiver.set_nonblocking(false).unwrap();
    receiver.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    (sent, arrived + take_all())
}

#[test]
#[ignore = "needs root"]
fn reloading_half_a_million_prefixes_drops_no_granted_packet() {
    let _turn = take_turn();
    let rig = Rig::new(Design::default());
    let (site, probes) = (&rig.site, rig.site.add_uploaders(4, Family::V4, DEADLINE).unwrap());
    let policy = banning("'@banned.txt'", "grantedv2");
    list(site.gate(), &probes[0]);
    let mut defence = rig.defend_with(|config| {
        config.tenants[0].admission = Enforcement::Always;
        config.tenants[0].policy = policy.clone();
    });
    let open = |port: &Port| port.host.enter(|| Ok(UdpSocket::bind(port.address.socket(Family::V4, 0))?));
    let (sender, receiver) = (open(rig.client()).unwrap(), open(&site.lan.far).unwrap());
    sender.connect(receiver.local_addr().unwrap()).unwrap();
    assert!(rig.uploads(rig.client(), Family::V4), "the sender holds a grant");

    let (sent, arrived) = thread::scope(|scope| {
        let (running, stop) = mpsc::channel();
        let load = scope.spawn(move || keep_sending(&sender, &receiver, &stop));
        for probe in &probes[1..] {
            list(site.gate(), probe);
            assert_eq!(defence.gate.reload(&policy).unwrap(), Reload::Done);
            assert!(is_declined(probe), "the new list decides");
        }
        assert!(is_granted(&probes[0]), "the first list is gone");
        drop(running);
        load.join().unwrap()
    });
    assert!(sent > 100 && arrived == sent, "{arrived} of {sent}");
    let gate = stop_after_forwarding(defence, sent).gate;
    assert_eq!(gate.decisions.failed, 0, "{gate:#?}");
}

#[test]
#[ignore = "needs root"]
fn reloading_a_gate_fails_no_upload() {
    reloads_fail_no_upload(Delivery::Direct);
}

#[test]
#[ignore = "needs root"]
fn reloading_a_separate_grantor_fails_no_upload() {
    reloads_fail_no_upload(Delivery::Udp);
}
