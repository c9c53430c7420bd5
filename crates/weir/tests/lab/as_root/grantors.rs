//! Several grantors and their loss, as in `docs/restarts.md`.

use std::collections::BTreeMap;
use std::net::{IpAddr, UdpSocket};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use weir_lab::config::{Delivery, Enforcement, Grant, Policy};
use weir_lab::{Crowd, Daemon, Design, Family, Farm, Site};

use super::{eventually, share_turn, side_by_side};
use crate::WEIR;

/// The router adds to this port the number, from 1, of the grantor that a datagram comes from.
const PORT: u16 = 9_000;
const BY_GATE: u16 = 0;
const FLOWS: u32 = 400;

struct Rig {
    site: Site,
    farm: Farm,
    crowd: Crowd,
    family: Family,
    /// By who delivers to them.
    receivers: Vec<UdpSocket>,
}

impl Rig {
    fn new(design: Design, weights: &[u16], policy: Policy) -> Self {
        weir_lab::acquire_privileges().unwrap();
        let (site, family) = (Site::build(design).unwrap(), design.outer);
        let mut config = site.config_with(policy);
        config.tenants[0].admission = Enforcement::Always;
        config.network.hang_timeout = Some("60s".into());
        let farm = Farm::build(&site, Path::new(WEIR), config, weights).unwrap();
        let renumber = |(link, number): (&weir_lab::Link, u16)| {
            format!("iifname {} udp dport {PORT} udp dport set {}\n", link.near.name, PORT + number)
        };
        let rules: String = farm.links.iter().zip(1..).map(renumber).collect();
        let chain = format!("chain onward {{ type filter hook forward priority filter\n{rules}}}");
        site.narrow.far.host.filter(&format!("table inet test {{\n{chain}\n}}\n")).unwrap();
        let listen = |number| {
            let address = site.server_address().socket(family, PORT + number);
            let socket = site.server().enter(|| Ok(UdpSocket::bind(address)?)).unwrap();
            socket.set_nonblocking(true).map(|()| socket).unwrap()
        };
        let receivers = (0..=weights.len() as u16).map(listen).collect();
        Self { crowd: site.add_crowd().unwrap(), site, farm, family, receivers }
    }

    /// A socket of a new flow.
    fn stranger(&mut self) -> UdpSocket {
        let from = self.crowd.stranger().unwrap().socket(self.family, 0);
        let socket = self.crowd.host.enter(|| Ok(UdpSocket::bind(from)?)).unwrap();
        socket.connect(self.site.server_address().socket(self.family, PORT)).map(|()| socket).unwrap()
    }

    /// The source, length and deliverer of each datagram that has come since this was last called.
    fn arrivals(&self) -> Vec<(IpAddr, usize, u16)> {
        let mut arrivals = Vec::new();
        for (receiver, by) in self.receivers.iter().zip(0..) {
            while let Ok((len, from)) = receiver.recv_from(&mut [0; 1_500]) {
                arrivals.push((from.ip(), len, by));
            }
        }
        arrivals
    }

    /// Who delivers each flow. Each round has its own `len`, so that no late datagram counts in the next.
    fn spread(&self, flows: &[UdpSocket], len: usize) -> Vec<u16> {
        let (source, mut heard) = (|flow: &UdpSocket| flow.local_addr().unwrap().ip(), BTreeMap::new());
        eventually("every flow is delivered", || {
            let missing: Vec<_> = flows.iter().filter(|flow| !heard.contains_key(&source(flow))).collect();
            missing.iter().take(100).for_each(|flow| _ = flow.send(&vec![0; len]).unwrap());
            let arrivals = self.arrivals().into_iter().filter(|arrival| arrival.1 == len);
            heard.extend(arrivals.map(|(from, _, by)| (from, by)));
            missing.is_empty()
        });
        flows.iter().map(|flow| heard[&source(flow)]).collect()
    }

    /// How many of 50 large datagrams arrive. A granted `marker` follows them, and may overtake the last few.
    fn volley(&self, flow: &UdpSocket, marker: &UdpSocket) -> usize {
        const LEN: usize = 1_000;
        let mut arrived = 0;
        (0..50).for_each(|_| _ = flow.send(&[0; LEN]).unwrap());
        marker.send(&[]).unwrap();
        eventually("the marker arrives", || {
            let arrivals = self.arrivals();
            arrived += arrivals.iter().filter(|arrival| arrival.1 == LEN).count();
            arrivals.iter().any(|arrival| arrival.1 == 0)
        });
        thread::sleep(Duration::from_millis(100));
        arrived + self.arrivals().iter().filter(|arrival| arrival.1 == LEN).count()
    }

    /// Waits until the gate has logged this of a grantor since `then`.
    fn await_news(&self, gate: &mut Daemon, then: Instant, grantor: usize, news: &str) {
        let text = self.farm.name(grantor) + news;
        gate.process
            .wait_for_line(&text, |time, line| (time > then && line.contains(&text)).then_some(()))
            .unwrap();
    }
}

fn tunnel(delivery: Delivery, outer: Family) -> Design {
    Design { delivery, outer, ..Design::default() }
}

fn offer() -> Policy {
    let matches = Some(format!("proto udp dport {PORT}"));
    Policy::Entries(vec![Grant { matches, ..Grant::for_all(10_000_000) }])
}

fn flows_move_by_weight(design: Design) {
    let _turn = share_turn();
    let mut rig = Rig::new(design, &[1, 1, 2], offer());
    let (mut gate, mut grantors) = rig.farm.start().unwrap();
    let flows: Vec<_> = (0..FLOWS).map(|_| rig.stranger()).collect();
    let count = |spread: &[u16], grantor| spread.iter().filter(|&&by| by == grantor).count();
    // Each range reaches over five standard deviations to either side.
    let before = rig.spread(&flows, 1);
    let shares = [BY_GATE, 1, 2, 3].map(|grantor| count(&before, grantor));
    assert!(matches!(shares, [0, 50..=150, 50..=150, 145..=255]), "{shares:?}");

    let killed = Instant::now();
    drop(grantors.remove(0));
    rig.await_news(&mut gate, killed, 0, "is silent");
    let after = rig.spread(&flows, 2);
    let shares = [BY_GATE, 1, 2, 3].map(|grantor| count(&after, grantor));
    assert!(matches!(shares, [0, 0, _, 215..=320]), "{shares:?}");
    assert!(before.iter().zip(&after).all(|(before, after)| *before == 1 || before == after));

    let restarted = Instant::now();
    grantors.push(rig.farm.start_grantor(0).unwrap());
    rig.await_news(&mut gate, restarted, 0, "answers");
    assert_eq!(rig.spread(&flows, 3), before);
    assert!(gate.stop().unwrap().add_up());
}

#[test]
#[ignore = "needs root"]
fn flows_go_to_grantors_by_weight_and_only_a_dead_ones_move_over_udp() {
    flows_move_by_weight(tunnel(Delivery::Udp, Family::V4));
}

#[test]
#[ignore = "needs root"]
fn flows_go_to_grantors_by_weight_and_only_a_dead_ones_move_over_ipip_and_ipv6() {
    flows_move_by_weight(tunnel(Delivery::Ipip, Family::V6));
}

#[test]
#[ignore = "needs root"]
fn with_no_grantor_left_grants_outlast_their_lifetime_and_the_fallback_decides_for_new_flows() {
    const LIFETIME: Duration = Duration::from_secs(3);
    let _turn = share_turn();
    let policy = "local yes = weir.grant { rate = '10mbit', lifetime = '3s', renew_after = '100ms', renew_every = '100ms' }
        function decide() return yes end";
    let mut rig = Rig::new(tunnel(Delivery::Udp, Family::V4), &[1, 1], Policy::lua(policy));
    // Ten of a volley's datagrams fit, and one more each second.
    rig.farm.config.tenants[0].fallback = Some(Grant { burst: "10KB".into(), ..Grant::for_all(8_000) });
    let (mut gate, grantors) = rig.farm.start().unwrap();
    let (known, new) = (rig.stranger(), rig.stranger());
    rig.spread(std::slice::from_ref(&known), 1);
    eventually("the policy's grant is in force", || rig.volley(&known, &known) == 50);

    let killed = Instant::now();
    drop(grantors);
    (0..2).for_each(|grantor| rig.await_news(&mut gate, killed, grantor, "is silent"));
    thread::sleep(LIFETIME.saturating_sub(killed.elapsed()) + LIFETIME / 6);
    assert_eq!(rig.spread(std::slice::from_ref(&known), 2), [BY_GATE]);
    assert_eq!(rig.volley(&known, &known), 50);
    assert_eq!(rig.spread(std::slice::from_ref(&new), 3), [BY_GATE]);
    let arrived = rig.volley(&new, &known);
    assert!((1..25).contains(&arrived), "{arrived}");
}

#[test]
#[ignore = "needs root"]
fn a_gate_whose_grantor_has_never_answered_decides_by_its_own_entries_until_it_does() {
    let _turn = share_turn();
    let mut rig = Rig::new(tunnel(Delivery::Udp, Family::V6), &[1], offer());
    let (offered, other) = (rig.stranger(), rig.stranger());
    let Policy::Entries(entries) = &mut rig.farm.config.tenants[0].policy else { unreachable!() };
    entries[0].matches = Some(format!("src {}", offered.local_addr().unwrap().ip()));
    let (started, mut gate) = (Instant::now(), rig.farm.start_gate().unwrap());
    rig.await_news(&mut gate, started, 0, "is silent");
    assert_eq!(rig.spread(std::slice::from_ref(&offered), 1), [BY_GATE]);
    assert_eq!((rig.volley(&offered, &offered), rig.volley(&other, &offered)), (50, 0));

    let _grantor = rig.farm.start_grantor(0).unwrap();
    rig.await_news(&mut gate, started, 0, "answers");
    assert_eq!(rig.spread(&[offered], 2), [1]);
}

#[test]
#[ignore = "needs root"]
fn a_gate_starts_without_a_route_to_its_grantor_and_uses_it_once_there_is_one() {
    side_by_side(Family::BOTH, |family| {
        let mut rig = Rig::new(tunnel(Delivery::Udp, family), &[1], offer());
        let (flow, host) = ([rig.stranger()], rig.site.gate());
        host.run_for_both(|family| {
            format!("ip route replace unreachable {}", Farm::network(0).prefix(family))
        })
        .unwrap();
        let _grantor = rig.farm.start_grantor(0).unwrap();
        let (started, mut gate) = (Instant::now(), rig.farm.start_gate().unwrap());
        let back = rig.site.back.near.address.ip(family);
        gate.process.wait_for(&["WARN", "no route leads to grantor", &format!("starts at {back};")]).unwrap();
        rig.await_news(&mut gate, started, 0, "is silent");
        assert_eq!(rig.spread(&flow, 1), [BY_GATE]);

        host.route(Farm::network(0), rig.site.back.far.address).unwrap();
        rig.await_news(&mut gate, started, 0, "answers");
        assert_eq!(rig.spread(&flow, 2), [1]);
    });
}
