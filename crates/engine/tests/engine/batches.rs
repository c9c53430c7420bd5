//! How packets fall into batches changes nothing.

use std::collections::BTreeMap;

use weir_engine::{Delivery, Enforcement, TenantSettings};

use crate::harness::*;
use crate::packets::*;

/// More than a batch has cells to group them by.
const TENANTS: usize = 300;

/// Each has a /32 and a /128, and its own rules.
fn gate(workers: usize) -> Node {
    let one = |n: usize| TenantSettings {
        name: format!("t{n}"),
        prefixes: PAIRS.map(|pair| weir_wire::Prefix::host(server(pair, n).into())).into(),
        link_bps: 1_000_000_000,
        rules: rules(&format!("allow sport {}\ndrop sport {}-4002", 4000 + n % 5, 4000 + n % 3)),
        // A packet that is pardoned is not handed over, and may overtake one that is.
        monitors: workers == 1 && n % 7 == 3,
        delivery: Delivery::Direct { mark: true },
        ..tenant(1, if n % 4 == 1 { Enforcement::Never } else { Enforcement::Always })
    };
    Node::new(settings(workers, (0..TENANTS).map(one).collect()))
}

fn server(pair: (&str, &str), n: usize) -> std::net::IpAddr {
    udp(pair).reversed().nth(n as u32).src
}

#[test]
fn a_batch_of_many_tenants_packets_ends_as_they_would_one_by_one() {
    let mut rng = fastrand::Rng::with_seed(1);
    let batch = |round: usize| {
        let tenants = [round % 40, round % 40 + 256, rng.usize(..TENANTS), rng.usize(..TENANTS)];
        let packet = |_| {
            let (pair, tenant) = (PAIRS[rng.usize(..2)], tenants[rng.usize(..=round % 4)]);
            let (sport, dport) = (rng.u16(4000..4006), if rng.u8(..8) == 0 { 19 } else { 80 });
            Udp { sport, dport, dst: server(pair, tenant), ..udp(pair).nth(rng.u32(..3)) }.frame()
        };
        (0..64).map(packet).collect::<Vec<_>>()
    };
    let batches: Vec<_> = (0..60).map(batch).collect();
    let outcome = |workers, size| {
        let mut gate = gate(workers);
        batches.iter().flat_map(|batch| batch.chunks(size)).for_each(|frames| gate.receive(frames));
        let mut by_flow = BTreeMap::<_, Vec<_>>::new();
        for frame in gate.take_sent() {
            by_flow.entry((outer(&frame).0, outer(&frame).1)).or_default().push(frame);
        }
        let counters = Vec::from_iter((0..TENANTS).map(|tenant| gate.tenant_counters(tenant)));
        (by_flow, counters, gate.counters().decisions, gate.stop())
    };
    for workers in [1, 3] {
        let singly = outcome(workers, 1);
        assert_eq!(Vec::from_iter(singly.3.iter().map(|it| it.0)), ["rule", "declined", "over_budget"]);
        assert!(outcome(workers, 64) == singly, "with {workers} workers");
    }
}
