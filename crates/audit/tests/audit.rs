//! Seeded paths between a gate and a party, with delay, reordering and skewed clocks.

use std::collections::BTreeMap;
use std::time::Duration;

use etherparse::PacketBuilder;
use weir_audit::{
    Allowance, Auditor, Comparison, Cover, Estimate, Key, Log, Observer, Page, Rounds, Side, Sketch,
};
use weir_wire::{Headers, Link, Time};

const SECOND: u64 = 1_000_000_000;
const MILLISECOND: u64 = 1_000_000;
/// Clocks start here, so that skew takes none below zero.
const FIRST_ROUND: u64 = 1000;

#[derive(Clone)]
struct Packet(Headers, Vec<u8>);

#[derive(Clone, Copy)]
struct Path {
    side: Side,
    is_marked: bool,
    allowed: Allowance,
    rounds: u64,
    packets_per_round: u64,
    /// The most that a packet takes. Each draws its own, from half of this on, which reorders them.
    delay: u64,
    /// The party's clock wanders this far from the gate's, either way.
    skew: u64,
    edge_room: usize,
}

const TUNNEL: Path = Path {
    side: Side::Tenant,
    is_marked: true,
    allowed: Allowance { loss: 0.0, injection: 0.0 },
    rounds: 6,
    packets_per_round: 2000,
    delay: 80 * MILLISECOND,
    skew: 150 * MILLISECOND,
    edge_room: 14_000,
};
const LINK: Path = Path { is_marked: false, ..TUNNEL };
const UPSTREAM: Path = Path { side: Side::Neighbour, ..LINK };

fn key(cover: Cover) -> Key {
    Key::new(&std::array::from_fn(|index| index as u8 + 1), cover)
}

fn parsed(bytes: Vec<u8>) -> Packet {
    Packet(weir_wire::parse(Link::Raw, &bytes).unwrap().unwrap(), bytes)
}

/// Odd ports are IPv6.
fn udp(port: u16, payload: &[u8]) -> Packet {
    let (mut bytes, v6) = (Vec::new(), |text: &str| text.parse::<std::net::Ipv6Addr>().unwrap().octets());
    let builder = match port % 2 {
        0 => PacketBuilder::ipv4([198, 18, 0, 1], [198, 19, 0, 2], 64),
        _ => PacketBuilder::ipv6(v6("2001:db8::ff01:2:3:4"), v6("2001:db8:1:0:8000::2"), 64),
    };
    builder.udp(port, 443).write(&mut bytes, payload).unwrap();
    parsed(bytes)
}

fn sketch_of<'a>(key: Key, packets: impl IntoIterator<Item = &'a Packet>) -> Sketch {
    let mut log = Log::new(key);
    packets.into_iter().for_each(|packet| log.add(&packet.0, &packet.1));
    log.finish()
}

impl Path {
    /// `carry` gets each packet with its round and its number in it, and returns what arrives. One packet in ten
    /// is the same as many others. Returns the estimates by round, from 0.
    fn run(self, mut carry: impl FnMut(u64, u64, Packet) -> Vec<Packet>) -> BTreeMap<u64, Estimate> {
        let (mut rng, rounds) = (fastrand::Rng::with_seed(7), Rounds::new(Duration::from_secs(1)));
        let (mut gate, mut arrivals) = (BTreeMap::new(), Vec::new());
        let (mut observer, mut due) = (Observer::default(), 0);
        let (mut auditor, mut estimates) = (Auditor::new(self.side, self.allowed), BTreeMap::new());
        let lead = Observer::lead(rounds, self.is_marked).as_nanos() as u64;
        for round in 0..self.rounds + 2 {
            for number in 0..self.packets_per_round {
                let sent = (FIRST_ROUND + round) * SECOND + number * SECOND / self.packets_per_round;
                let skew = ((sent as f64 / 37e9).sin() * self.skew as f64) as i64;
                let payload = if rng.u8(..10) == 0 { 0 } else { sent };
                let packet = udp(rng.u16(1000..1040), &payload.to_be_bytes());
                let arrived = carry(round, number, packet.clone()).into_iter();
                let arrived = arrived.map(|packet| (sent + rng.u64(self.delay / 2..=self.delay), packet));
                let mut ends = [vec![(sent, packet)], arrived.collect()];
                ends.rotate_left(usize::from(self.side == Side::Neighbour));
                let [at_gate, at_party] = ends;
                for (time, Packet(headers, ip)) in at_gate {
                    gate.entry(time / SECOND)
                        .or_insert_with(|| Log::new(key(Cover::Payload)))
                        .add(&headers, &ip);
                }
                let mark = if self.is_marked { Rounds::mark(sent / SECOND) } else { 0 };
                arrivals.extend(at_party.into_iter().map(|(at, it)| (at.strict_add_signed(skew), mark, it)));
            }
            // Nothing that is still to be sent can arrive before this.
            let certain = (FIRST_ROUND + round + 1) * SECOND - self.skew;
            arrivals.sort_by_key(|arrival| arrival.0);
            let ready = arrivals.partition_point(|arrival| arrival.0 < certain);
            for (time, mark, Packet(headers, ip)) in arrivals.drain(..ready) {
                if std::mem::replace(&mut due, (time + lead) / SECOND) != due {
                    let room = Some(self.edge_room).filter(|_| !self.is_marked);
                    let page = Page::new(key(Cover::Payload), (due, rounds), Time(due * SECOND), room);
                    let Some(seen) = observer.turn(page).map(|page| page.finish()) else { continue };
                    let sketch = gate.remove(&seen.round).filter(|_| seen.is_whole).map(Log::finish);
                    let settled = auditor.take(sketch.map(|sketch| Comparison::new(sketch, seen)));
                    estimates.extend(settled.into_iter().filter_map(|(n, it)| Some((n - FIRST_ROUND, it?))));
                }
                observer.observe(Time(time), mark, &headers, &ip);
            }
        }
        estimates
    }

    /// Cheats in the middle of round 3 alone, and returns its estimate. No other round may raise an alarm.
    fn cheated(self, mut cheat: impl FnMut(u64, Packet) -> Vec<Packet>) -> Estimate {
        let middle = self.packets_per_round * 3 / 10..self.packets_per_round * 7 / 10;
        let mut estimates = self.run(|round, number, packet| match round == 3 && middle.contains(&number) {
            true => cheat(number - middle.start, packet),
            false => vec![packet],
        });
        let cheated = estimates.remove(&3).unwrap();
        assert!(!estimates.is_empty() && !estimates.values().any(is_alarm), "{estimates:#?}");
        cheated
    }
}

fn is_alarm(estimate: &Estimate) -> bool {
    estimate.dropped_too_many || estimate.injected_too_many
}

fn is_unique(packet: &Packet) -> bool {
    !packet.1.ends_with(&[0; 8])
}

/// Within three standard errors of a sample of this share.
fn assert_near(estimate: u64, truth: u64, sample: f64) {
    let error = (truth as f64 / sample).sqrt();
    assert!(
        error < truth as f64 / 4.0 && (estimate.abs_diff(truth) as f64) < 3.0 * error,
        "{estimate} for {truth}"
    );
}

#[test]
fn a_thousand_honest_rounds_raise_no_alarm() {
    for path in [TUNNEL, LINK, UPSTREAM, Path { edge_room: 100, ..LINK }] {
        let estimates =
            Path { rounds: 1004, packets_per_round: 400, ..path }.run(|_, _, packet| vec![packet]);
        assert!(estimates.len() >= 1000, "{} were judged", estimates.len());
        for (round, estimate) in estimates {
            assert_eq!((estimate.dropped, estimate.injected, is_alarm(&estimate)), (0, 0, false), "{round}");
            assert!(estimate.sent.abs_diff(400) < 20 && estimate.sample > 0.05, "{estimate:?}");
        }
    }
}

#[test]
fn loss_at_the_allowed_rate_raises_no_alarm_and_thrice_as_much_does() {
    let allowed = Allowance { loss: 0.02, injection: 0.0 };
    for path in [TUNNEL, LINK, UPSTREAM] {
        let path = Path { allowed, rounds: 40, packets_per_round: 5000, skew: 10 * MILLISECOND, ..path };
        let (mut rng, path) = (fastrand::Rng::with_seed(1), Path { delay: 10 * MILLISECOND, ..path });
        let estimates = path.run(|round, _, packet| {
            Vec::from_iter((rng.f64() >= if round == 20 { 0.06 } else { 0.02 }).then_some(packet))
        });
        let alarms: Vec<_> =
            estimates.iter().filter(|(_, it)| is_alarm(it)).map(|(round, _)| *round).collect();
        assert_eq!(alarms, [20]);
        assert!((150..300).contains(&estimates[&10].smallest_visible_loss), "{:?}", estimates[&10]);
    }
}

#[test]
fn a_swap_within_a_connection_shows_though_the_counts_agree() {
    for path in [TUNNEL, LINK, UPSTREAM] {
        let (mut swapped, path) = (0, Path { skew: 5 * MILLISECOND, delay: 5 * MILLISECOND, ..path });
        let estimate = path.cheated(|number, packet| {
            let swaps = packet.0.sport == 1002 && is_unique(&packet);
            swapped += u64::from(swaps);
            vec![if swaps { udp(1002, &(number + 1).to_be_bytes()) } else { packet }]
        });
        assert_eq!((estimate.dropped, estimate.injected), (swapped, swapped));
        assert_eq!(
            (estimate.dropped_too_many, estimate.injected_too_many),
            (true, path.side == Side::Tenant)
        );
        let [only] = &estimate.connections[..] else { panic!("{estimate:?}") };
        assert_eq!(only.connection.to_string(), "udp 198.18.0.1:1002 > 198.19.0.2:443");
    }
}

#[test]
fn large_differences_are_estimated_from_a_sample() {
    for path in [TUNNEL, LINK] {
        let (mut dropped, mut injected) = (0, 0);
        let estimate =
            Path { packets_per_round: 60_000, ..path }.cheated(|number, packet| match number % 4 {
                0 | 1 if is_unique(&packet) => {
                    dropped += 1;
                    Vec::new()
                }
                2 => {
                    injected += 1;
                    vec![packet, udp(7, &number.to_be_bytes())]
                }
                _ => vec![packet],
            });
        assert!(estimate.sample < 0.1 && estimate.dropped_too_many && estimate.injected_too_many);
        assert_near(estimate.dropped, dropped, estimate.sample);
        assert_near(estimate.injected, injected, estimate.sample);
    }
}

#[test]
fn without_marks_the_smallest_visible_loss_is_seen() {
    let path = Path { packets_per_round: 40_000, ..LINK };
    let smallest = path.cheated(|_, packet| vec![packet]).smallest_visible_loss;
    assert!((20..1000).contains(&smallest), "{smallest}");
    let mut left = smallest;
    let estimate = path.cheated(|_, packet| {
        let drops = left > 0 && is_unique(&packet);
        left -= u64::from(drops);
        Vec::from_iter((!drops).then_some(packet))
    });
    assert!(estimate.dropped_too_many, "{estimate:?}");
}

#[test]
fn copies_of_one_packet_are_counted_once_each_and_cannot_hide_behind_allowed_loss() {
    for copies in [3, 48, 512] {
        let path = Path { allowed: Allowance { loss: 0.5, injection: 0.0 }, ..TUNNEL };
        let estimate =
            path.cheated(|number, packet| vec![if number < copies { udp(8, b"same") } else { packet }]);
        assert_eq!((estimate.dropped_too_many, estimate.injected_too_many), (false, true));
        assert!(
            estimate.injected == estimate.dropped && estimate.injected.abs_diff(copies) <= copies / 5,
            "{estimate:?}"
        );
    }
}

#[test]
fn what_routers_rewrite_is_ignored_and_every_other_byte_counts() {
    let payload = [7; 150];
    let rewritten: [(_, &[usize]); 2] =
        [(udp(2, &payload), &[1, 8, 10, 11]), (udp(1, &payload), &[1, 2, 3, 7])];
    for (packet, rewritten) in rewritten {
        for cover in [Cover::Payload, Cover::Headers] {
            let (original, covered) = (sketch_of(key(cover), [&packet]), key(cover).covered(&packet.0));
            assert_eq!(covered == packet.1.len(), cover == Cover::Payload);
            for at in 1..packet.1.len() {
                let mut altered = packet.clone();
                altered.1[at] ^= 2;
                let shows = sketch_of(key(cover), [&altered]) != original;
                assert_eq!(shows, at < covered && !rewritten.contains(&at), "byte {at} under {cover:?}");
            }
        }
    }
}

#[test]
fn logs_merge_and_travel_and_depend_on_the_key() {
    let packets: Vec<_> = (0..5000u16).map(|n| udp(n, &n.to_be_bytes())).collect();
    let whole = sketch_of(key(Cover::Payload), &packets);
    let mut merged = sketch_of(key(Cover::Payload), &packets[..1234]);
    let mut log = Log::new(key(Cover::Payload));
    packets[1233..].iter().for_each(|packet| log.add(&packet.0, &packet.1));
    log.take_back(&packets[1233].0, &packets[1233].1);
    merged.merge(&log.finish());
    assert!(merged == whole && whole.packets() == 5000);
    assert!(sketch_of(Key::new(&[9; 32], Cover::Payload), &packets) != whole);

    let bytes = whole.encode();
    assert!(bytes.len() < Sketch::BYTES && Sketch::decode(&bytes) == Some(whole));
    assert!(Sketch::decode(&bytes[1..]).is_none() && Sketch::decode(&[&bytes[..], &[0]].concat()).is_none());
}

#[test]
fn many_copies_of_one_packet_show_whatever_the_sample() {
    for port in 0..6 {
        let estimate = Path { packets_per_round: 8000, ..LINK }.cheated(|number, packet| {
            [packet].into_iter().chain((number % 4 == 0).then(|| udp(port, b"same"))).collect()
        });
        assert!(
            estimate.sample < 0.3 && estimate.injected_too_many && estimate.injected <= 800,
            "{estimate:?}"
        );
    }
}
