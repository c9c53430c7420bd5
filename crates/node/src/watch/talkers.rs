//! Who sends most. The samples are few, so they are kept as they are and grouped when someone asks.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use weir_control::api;
use weir_engine::{Fate, Plan, Reason, Target};
use weir_wire::{Family, Headers, Prefix, Time};

use super::Taken;

const WINDOW: Duration = Duration::from_secs(5);
const MAX_SAMPLES: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct Talkers(VecDeque<Drawn>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grouping {
    Source,
    Network,
    Destination,
    SourcePort,
    DestinationPort,
    Tenant,
}

struct Drawn {
    time: Time,
    target: Target,
    fate: Fate,
    headers: Headers,
    weight: u32,
}

#[derive(Default)]
struct Sum {
    packets: u64,
    bytes: u64,
    dropped: u64,
    pardoned: u64,
    by_reason: Vec<(Reason, u64)>,
}

impl Grouping {
    pub(crate) const NAMES: [(&str, Self); 6] = [
        ("src", Self::Source),
        ("net", Self::Network),
        ("dst", Self::Destination),
        ("sport", Self::SourcePort),
        ("dport", Self::DestinationPort),
        ("tenant", Self::Tenant),
    ];

    fn name(self, plan: &Plan, Drawn { headers, target, .. }: &Drawn) -> String {
        let port = |port| {
            super::protocol(headers.proto)
                + &if headers.has_ports() { format!("/{port}") } else { String::new() }
        };
        match self {
            Self::Source => headers.source().to_string(),
            Self::Network => {
                let network =
                    Prefix::new(headers.source(), if headers.family == Family::V4 { 24 } else { 48 });
                network.map(|network| network.to_string()).unwrap_or_default()
            }
            Self::Destination => headers.destination().to_string(),
            Self::SourcePort => port(headers.sport),
            Self::DestinationPort => port(headers.dport),
            Self::Tenant => plan.tenant_name(*target).into(),
        }
    }
}

impl Talkers {
    pub(super) fn add(&mut self, &Taken { time, target, fate, headers, weight, .. }: &Taken) {
        let Some(weight) = weight else { return };
        while self.0.front().is_some_and(|oldest| oldest.time + WINDOW < time || self.0.len() == MAX_SAMPLES)
        {
            self.0.pop_front();
        }
        self.0.push_back(Drawn { time, target, fate, headers, weight });
    }

    /// `uptime` shortens the window after a start.
    pub(crate) fn top(
        &self,
        (plan, now, uptime): (&Plan, Time, Duration),
        tenant: Option<usize>,
        grouping: Grouping,
        limit: usize,
    ) -> api::Talkers {
        let oldest = self.0.front().filter(|_| self.0.len() == MAX_SAMPLES);
        let window = oldest
            .map_or(uptime, |oldest| now.max(oldest.time) - oldest.time)
            .clamp(Duration::from_millis(1), WINDOW);
        let is_wanted = |drawn: &&Drawn| {
            drawn.time + window >= now && tenant.is_none_or(|own| own == drawn.target.tenant())
        };
        let mut sums: HashMap<_, Sum> = HashMap::new();
        for drawn in self.0.iter().filter(is_wanted) {
            sums.entry(grouping.name(plan, drawn)).or_default().add(drawn);
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_unstable_by(|a, b| (b.1.bytes, &a.0).cmp(&(a.1.bytes, &b.0)));
        let rate = |count: u64| (count as f64 / window.as_secs_f64()).round() as u64;
        let talkers = sums.into_iter().take(limit).map(|(name, sum)| api::Talker {
            name,
            bps: rate(sum.bytes * 8),
            pps: rate(sum.packets),
            dropped_bps: rate(sum.dropped * 8),
            // Such a packet is drawn apart from its forwarding, so the two estimates can cross.
            would_drop_bps: rate(sum.pardoned.min(sum.bytes) * 8),
            reason: sum
                .by_reason
                .iter()
                .max_by_key(|(_, bytes)| bytes)
                .map(|(reason, _)| reason.name().into()),
        });
        api::Talkers { window_ms: window.as_millis() as u64, talkers: talkers.collect() }
    }
}

impl Sum {
    fn add(&mut self, drawn: &Drawn) {
        let (packets, bytes) =
            (u64::from(drawn.weight), u64::from(drawn.weight) * u64::from(drawn.headers.length));
        match drawn.fate {
            Fate::Forwarded => {}
            Fate::Dropped(_) => self.dropped += bytes,
            Fate::Pardoned(_) => self.pardoned += bytes,
        }
        if !matches!(drawn.fate, Fate::Pardoned(_)) {
            (self.packets, self.bytes) = (self.packets + packets, self.bytes + bytes);
        }
        if let Some(reason) = super::outcome(drawn.fate).1 {
            match self.by_reason.iter_mut().find(|known| known.0 == reason) {
                Some(known) => known.1 += bytes,
                None => self.by_reason.push((reason, bytes)),
            }
        }
    }
}
