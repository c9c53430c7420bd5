//! No input breaks it, and none makes it grow without bound.

use std::net::SocketAddr;

use fastrand::Rng;
use weir_detect::Vector;
use weir_records::{Collector, Exporter, MAX_DELAY, MAX_DRAWS, Reason};
use weir_wire::Time;

use crate::exporters::{FILES, datagrams};
use crate::rig::{FROM, Rig, exporter};
use crate::router::{Format, Packet, Router, data, download, ntp, sample};

#[test]
fn mutated_datagrams_cause_no_panic_and_no_invalid_draw() {
    let (mut rig, mut random) = (Rig::new(), Rng::with_seed(14));
    let seeds: Vec<_> = FILES.iter().flat_map(|(name, _)| datagrams(name).into_iter().take(2)).collect();
    for round in 0..15_000 {
        let mut datagram = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(1..8) {
            let at = random.usize(..datagram.len());
            let end = datagram.len().min(at + random.usize(1..9));
            match random.u8(..20) {
                0 => datagram.truncate(at + 1),
                1..4 => datagram[at..end].fill(0),
                4..7 => datagram[at..end].fill(0xff),
                7..12 => datagram[at] ^= 1 << random.u8(..8),
                _ => datagram[at] = random.u8(..),
            }
        }
        rig.send(&datagram);
        if round % 2_000 == 0 {
            rig.wait(100);
            assert!(rig.draws.iter().all(|drawn| drawn.weight.is_normal() && drawn.samples > 0.0));
        }
    }
    let counts = rig.counts();
    assert!(counts.counted > 5_000 && counts.ignored.len() >= 8, "{counts:?}");
    assert!(u128::from(counts.delay_ms) <= MAX_DELAY.as_millis() + 1_000);
}

#[test]
fn more_records_than_fit_keep_their_sum_and_spare_other_vectors() {
    let (mut rig, mut router) = (Rig::new(), Router::new(Format::V9, 1));
    router.active_ms = 1_000;
    // Each of twelve has room for 21,845.
    rig.collector
        .configure((1..=12).map(|n| Exporter { address: [198, 18, 255, n].into(), ..exporter() }).collect());
    let syns = (0..30_000).map(|client| (Packet { flags: 2, length: 40, ..download(client) }, 2));
    router.run(&mut rig, 1, |_| syns.clone().chain([(ntp("198.19.0.7"), 1)]).collect());
    rig.wait(1_000);
    assert!((MAX_DRAWS / 2..=MAX_DRAWS).contains(&rig.draws.len()));
    assert!(rig.draws.iter().any(|drawn| Vector::of(&drawn.headers) == Vector::NTP && drawn.weight < 0.11));
    rig.wait(2_000);
    assert!((58e3..62e3).contains(&rig.packets), "{}", rig.packets);
    assert_eq!(rig.incidents(), ["198.19.0.9 syn"]);
}

#[test]
fn the_oldest_templates_and_streams_make_room() {
    let (mut rig, mut router) = (Rig::new(), Router::new(Format::Ipfix, 1));
    let fields = download(1).fields(1);
    (256..=512).for_each(|id| rig.send(&router.message(0, &[router.template(id, &fields)])));
    rig.send(&router.message(0, &[data(256, &fields), data(257, &fields)]));
    assert_eq!((rig.counts().counted, rig.ignored()), (1, vec![(Reason::NoTemplate, 1)]));
    rig.wait(100);
    (1..=64).for_each(|port| rig.send_from(SocketAddr::new(FROM.ip(), port), &router.message(0, &[])));
    rig.send(&router.message(0, &[data(257, &fields)]));
    assert_eq!(rig.ignored(), [(Reason::NoTemplate, 2)]);
}

#[test]
fn thousands_of_tenants_share_the_room() {
    let mut collector = Collector::new(vec![exporter()]);
    let mut router = Router::new(Format::Sflow, 1);
    for tenant in 0..6_000 {
        let samples = [1, 100].map(|rate| sample(download(tenant), rate, 0));
        collector.receive(Time(0), FROM, &router.message(0, &samples), |_| Some(tenant));
    }
    let mut tenants = Vec::new();
    collector.release(Time(400_000_000), |_, _| {});
    collector.release(Time(900_000_000), |tenant, _| tenants.push(tenant));
    assert!(tenants.len() <= MAX_DRAWS);
    tenants.dedup();
    assert_eq!(tenants.len(), 6_000);
}
