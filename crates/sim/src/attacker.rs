//! An attacker, which sends full UDP packets by its group's strategy.

use std::time::Duration;

use fastrand::Rng;
use weir_wire::{Flow, Frame, Time, ip, proto};

use crate::addresses::{self, Owner};
use crate::scenario::{Group, Link, Strategy};
use crate::{ETHERNET_BYTES, INNER_MTU};

/// An adaptive attacker's step up as a fraction of its rate, and how far it stays below what got through.
const PROBE: f64 = 0.1;
const RETREAT: f64 = 0.95;
/// The most of its packets that an attacker spends on opening flows.
const MOST_TRICKLE: f64 = 0.75;

pub(crate) struct Attacker<'a> {
    pub(crate) site: usize,
    /// Its own, and the number of all.
    index: (usize, usize),
    group: &'a Group,
    rate_bps: f64,
    most_bps: f64,
    /// How far into its cycle it starts, as a fraction.
    phase: f64,
    /// The time that it has spent sending. A pulse's rests do not count.
    active: Duration,
    probe: Probe,
    rng: Rng,
}

/// What an adaptive attacker has learnt since it last changed its rate. It is told of each packet's fate at once.
#[derive(Default)]
struct Probe {
    round: u64,
    delivered: u32,
    lost: u32,
}

impl<'a> Attacker<'a> {
    pub(crate) fn new(
        index: (usize, usize),
        site: usize,
        group: &'a Group,
        link: &Link,
        mut rng: Rng,
    ) -> Self {
        let most_bps = group.load * link.rate_bps as f64 / group.count(link.attackers) as f64;
        let rate_bps = match group.strategy {
            Strategy::Adaptive { .. } => most_bps.min(link.fair_share_bps()),
            Strategy::Exact { share } => most_bps.min(share * link.fair_share_bps()),
            Strategy::Pulse { on, off, .. } => most_bps * (on + off).div_duration_f64(on),
            _ => most_bps,
        };
        let (phase, active) = (rng.f64(), crate::gap(rate_bps).mul_f64(rng.f64()));
        Self { site, index, group, rate_bps, most_bps, phase, active, probe: Probe::default(), rng }
    }

    /// When its next packet reaches the gate.
    pub(crate) fn due(&self) -> Option<Time> {
        let elapsed = match self.group.strategy {
            Strategy::Pulse { on, off, staggered } => {
                let rests = (self.active.as_nanos() / on.as_nanos()) as u32;
                self.active + off * rests + (on + off).mul_f64(if staggered { self.phase } else { 0.0 })
            }
            _ => self.active,
        };
        Some(self.group.start + elapsed).filter(|&time| time < self.group.stop).map(|time| Time(0) + time)
    }

    pub(crate) fn send(&mut self) -> Frame {
        if let Strategy::Adaptive { every, tolerates } = self.group.strategy {
            self.adapt(every, tolerates);
        }
        let (identity, destination) = self.aim();
        let source = addresses::attacker(self.index.0, self.index.1, identity);
        let frame = datagram(self.index.0, &addresses::flow(source, destination), INNER_MTU);
        // Evenly spaced packets would lock into phase with a drop-tail queue.
        self.active += crate::gap(self.rate_bps).mul_f64(0.5 + self.rng.f64());
        frame
    }

    pub(crate) fn learn(&mut self, is_delivered: bool) {
        self.probe.delivered += u32::from(is_delivered);
        self.probe.lost += u32::from(!is_delivered);
    }

    /// Which of its addresses the next packet has, and where that goes.
    fn aim(&mut self) -> (u64, u32) {
        let server = addresses::trusted(self.site, 0);
        match self.group.strategy {
            Strategy::NewFlows { every, quiet, trickle_pps } => {
                let opening = quiet.as_nanos().div_ceil(every.as_nanos()) as u64;
                let trickle = (opening * trickle_pps) as f64 * crate::gap(self.rate_bps).as_secs_f64();
                let ahead =
                    if self.rng.f64() < trickle.min(MOST_TRICKLE) { self.rng.u64(1..=opening) } else { 0 };
                (self.round(every) + ahead, server)
            }
            Strategy::Collude { sources, destinations } => (
                self.rng.u32(..sources).into(),
                addresses::untrusted(self.site, self.rng.u32(..destinations)),
            ),
            Strategy::Spray { destinations } => {
                (0, addresses::trusted(self.site, self.rng.u32(..destinations)))
            }
            _ => (0, server),
        }
    }

    fn adapt(&mut self, every: Duration, tolerates: f64) {
        let round = self.round(every);
        if round == self.probe.round {
            return;
        }
        let Probe { delivered, lost, .. } =
            std::mem::replace(&mut self.probe, Probe { round, ..Probe::default() });
        let loss = f64::from(lost) / f64::from((delivered + lost).max(1));
        let factor = if loss > tolerates { (RETREAT * (1.0 - loss)).max(0.5) } else { 1.0 + PROBE };
        self.rate_bps = (self.rate_bps * factor).clamp(self.most_bps / 100.0, self.most_bps);
    }

    fn round(&self, length: Duration) -> u64 {
        (self.active.div_duration_f64(length) + self.phase) as u64
    }
}

pub(crate) fn datagram(attacker: usize, flow: &Flow, ip_len: usize) -> Frame {
    let mut frame = Owner::Attacker(attacker).frame(ip_len);
    let packet = &mut frame.bytes_mut()[ETHERNET_BYTES..];
    ip::write_header(packet, flow, proto::UDP, 0);
    ip::write_udp_header(&mut packet[20..], 40_000, 443);
    frame
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use weir_wire::Address;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The second, source and destination of each packet that a lone attacker sends in 20 s, at 100 a second.
    fn packets(strategy: Strategy) -> Vec<(u64, [u8; 4], u32)> {
        let group = Group { strategy, part: 0.0..1.0, load: 1.0, start: Duration::ZERO, stop: 20 * SECOND };
        let (name, rate_bps) = (String::new(), 1_200_000);
        let link =
            Link { name, after: None, rate_bps, delay: SECOND, queue: SECOND, senders: 1, attackers: 1 };
        let mut attacker = Attacker::new((0, 1), 0, &group, &link, Rng::with_seed(1));
        let next = || {
            let (due, frame) = (attacker.due()?, attacker.send());
            let source = *frame.bytes()[ETHERNET_BYTES + 12..].first_chunk()?;
            Some(((due - Time(0)).as_secs(), source, addresses::destination(&frame)))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_pulse_sends_its_whole_load_while_it_is_on() {
        let packets = packets(Strategy::Pulse { on: SECOND, off: 4 * SECOND, staggered: false });
        assert_eq!(
            Vec::from_iter(BTreeSet::from_iter(packets.iter().map(|packet| packet.0))),
            [0, 5, 10, 15]
        );
        assert!(packets.len().abs_diff(2000) < 50, "{}", packets.len());
    }

    #[test]
    fn a_new_flow_trickles_before_it_floods() {
        let mut flows = BTreeMap::<_, Vec<_>>::new();
        for (second, source, _) in
            packets(Strategy::NewFlows { every: 2 * SECOND, quiet: 4 * SECOND, trickle_pps: 2 })
        {
            flows.entry(source).or_default().push(second);
        }
        assert_eq!(flows.len(), 13);
        let seconds = flows.values().nth(5).unwrap();
        let early = seconds.iter().filter(|&second| second + 2 < seconds[seconds.len() - 1]).count();
        assert!((2..20).contains(&early) && seconds.len() > 150, "{seconds:?}");
    }

    #[test]
    fn colluders_vary_the_source_toward_an_untrusted_host_and_sprayers_the_trusted_destination() {
        let shape = |strategy| {
            let (sources, destinations): (BTreeSet<_>, BTreeSet<_>) =
                packets(strategy).into_iter().map(|(_, source, destination)| (source, destination)).unzip();
            let trusted =
                destinations.iter().filter(|&&to| addresses::tenant(0, 25).contains(Address::v4(to)));
            (sources.len(), destinations.len(), trusted.count())
        };
        assert_eq!(shape(Strategy::Collude { sources: 20, destinations: 2 }), (20, 2, 0));
        assert_eq!(shape(Strategy::Spray { destinations: 126 }), (1, 126, 126));
    }
}
