//! What a gate leaves on its ports, and what the next one makes of it.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use weir_io::ports::{Launcher, Mode, OnFailure, Ports, Steering, detach, set_bypass, status};

use crate::namespace::{Tap, give_up_administration, ip, isolated};
use crate::packets::udp;
use crate::rig::{self, PATIENCE, TENANT};
use crate::router::{self, forwarded, has_traces, names, reactions, route, rules_and_routes};

crate::in_both_modes!(
    a_dropping_gate_leaks_nothing_while_it_restarts,
    a_restart_takes_up_new_prefixes_and_passing,
    a_port_that_is_no_longer_named_is_left_clean_but_not_another_gates,
    detaching_ends_dropping_and_the_bypass,
);

/// Sends tenants' packets all the while, and asserts that the kernel forwards none.
fn restart_without_a_leak(modes: &[Mode]) {
    route("numrxqueues 2 numtxqueues 2");
    let open = |mode| router::open(&router::options(mode, OnFailure::Drop));
    drop(open(modes[0]));
    let ([outside, inside], done) = (["outside", "inside"].map(Tap::new), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            while !done.load(SeqCst) && start.elapsed() < 3 * PATIENCE {
                outside.offer(&udp(TENANT, 80).0);
                thread::sleep(Duration::from_micros(100));
            }
        });
        for &mode in modes {
            let (ports, mut workers) = open(mode);
            rig::receive(&mut workers[0], 1);
            assert_eq!(status(&names()).unwrap().ports[0].mode, Some(ports.mode()));
            assert_eq!(rules_and_routes().contains("iif"), mode == Mode::Packet);
            assert_eq!(ip("link show front").matches("-xdp-").count(), usize::from(mode == Mode::Xdp));
        }
        done.store(true, SeqCst);
    });
    assert_eq!(inside.drain().iter().filter(|frame| frame[0] & 1 == 0).count(), 0);
}

fn a_dropping_gate_leaks_nothing_while_it_restarts(mode: Mode) {
    restart_without_a_leak(&[mode; 3]);
}

#[test]
#[ignore = "needs root"]
fn nothing_leaks_when_the_mode_changes_as_root() {
    isolated(|| restart_without_a_leak(&[Mode::Xdp, Mode::Packet, Mode::Xdp]));
}

fn a_restart_takes_up_new_prefixes_and_passing(mode: Mode) {
    route("");
    drop(router::open(&router::options(mode, OnFailure::Drop)));
    let steering = Steering { prefixes: vec!["198.19.1.0/24".parse().unwrap()], ..rig::steering() };
    let gate = Ports::open(&rig::specs(), &router::options(mode, OnFailure::Pass), &steering).unwrap();
    let new = [udp("198.19.1.9", 80)];
    assert_eq!((forwarded(), reactions(&new)[1]), (2, 0));
    drop(gate);
    assert_eq!((status(&names()).unwrap().ports[0].on_failure, reactions(&new)[1]), (OnFailure::Pass, 1));
}

fn a_port_that_is_no_longer_named_is_left_clean_but_not_another_gates(mode: Mode) {
    route("");
    let [front, back] = rig::specs();
    let run = |identity: &str, on_failure, specs: &[_]| {
        let mut options = router::options(mode, on_failure);
        options.failsafe.identity = identity.into();
        drop(Ports::open(specs, &options, &rig::steering()).unwrap());
    };
    for (identity, on_failure) in [("a", OnFailure::Pass), ("a", OnFailure::Drop), ("moved", OnFailure::Drop)]
    {
        run("a", on_failure, &rig::specs());
        run(identity, on_failure, std::slice::from_ref(&back));
        assert!(!has_traces("front"), "{identity} {on_failure:?}");
    }
    run("b", OnFailure::Drop, &[front]);
    run("moved", OnFailure::Drop, &[back]);
    assert_eq!(forwarded(), 0);
}

fn detaching_ends_dropping_and_the_bypass(mode: Mode) {
    route("");
    ip("link property add dev front altname uplink");
    let before = rules_and_routes();
    drop(router::open(&router::options(mode, OnFailure::Drop)));
    set_bypass(&names()[1..], true).unwrap();
    assert_eq!(forwarded(), 0);
    detach(&names()).unwrap();
    assert!(!has_traces("front") && !has_traces("back") && ip("link show front").contains("uplink"));
    assert_eq!((forwarded(), rules_and_routes()), (2, before));
}

#[test]
fn a_failed_start_leaves_the_ports_as_they_were() {
    isolated(|| {
        route("");
        let options = router::options(Mode::Packet, OnFailure::Drop);
        let mut unguarded = options.clone();
        unguarded.failsafe.guardian = Some(Launcher { program: "/".into(), args: Vec::new() });
        assert!(Ports::open(&rig::specs(), &unguarded, &rig::steering()).is_err());
        assert!(!has_traces("front") && forwarded() == 2);

        drop(router::open(&options));
        let (squatter, mut steering) = (UdpSocket::bind("198.18.0.1:0").unwrap(), rig::steering());
        steering.endpoints[0].udp_port = squatter.local_addr().unwrap().port();
        assert!(Ports::open(&rig::specs(), &options, &steering).is_err());
        assert_eq!(forwarded(), 0);
    });
}

#[test]
#[ignore = "needs root"]
fn a_restart_needs_no_cap_sys_admin_but_the_bypass_does_as_root() {
    isolated(|| {
        route("");
        give_up_administration();
        for _ in 0..2 {
            let (_ports, mut worker) = rig::open(Mode::Xdp);
            assert_eq!((forwarded(), rig::receive(&mut worker, 2).len()), (0, 2));
        }
        assert!(set_bypass(&names(), true).unwrap_err().to_string().contains("run this as root"));
        assert!(!status(&names()).unwrap().ports[0].bypass);
        detach(&names()).unwrap();
        assert!(!has_traces("front"));
    });
}
