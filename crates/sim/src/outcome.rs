//! What a run counts, and the measures that follow. Rates are of IP bytes on the link, with the tunnel's headers.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::Serialize;
use weir_wire::Time;

use crate::addresses::Owner;
use crate::link::Class;
use crate::scenario::{Link, Pattern};
use crate::sender::Sender;
use crate::tcp::SEGMENT_BYTES;
use crate::{MTU, Run};

const PACKET_BITS: f64 = MTU as f64 * 8.0;

#[derive(Serialize)]
pub struct Outcome {
    pub run: String,
    /// One for each link that ends at a grantor.
    pub links: Vec<Site>,
    /// What the gate and the grantors dropped, by reason.
    pub dropped: BTreeMap<&'static str, u64>,
}

/// Shares leave out the warm-up unless they say otherwise, and all leave out the time before the onset.
#[derive(Serialize)]
pub struct Site {
    pub link: String,
    pub of_demand: f64,
    pub of_demand_with_warm_up: f64,
    pub of_fair_share: f64,
    pub of_fair_share_with_warm_up: f64,
    /// That of the real sender that got least.
    pub least_of_fair_share: f64,
    /// What the attackers sent, as a fraction of the link's rate.
    pub attack_load: f64,
    /// What of that arrived, likewise.
    pub attack_of_link: f64,
    pub attack_of_fair_share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfers: Option<Transfers>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub seconds: Vec<Second>,
}

/// A transfer that has not ended counts with its time so far, so the means are then too low.
#[derive(Serialize)]
pub struct Transfers {
    pub planned: usize,
    pub completed: usize,
    pub mean_s: Option<f64>,
    /// Over each sender's first.
    pub first_mean_s: Option<f64>,
}

#[derive(Clone, Default, Serialize)]
pub struct Second {
    /// TCP payload that reached the servers' applications in order.
    pub goodput_bytes: u64,
    /// In packets.
    pub attack_sent: u32,
    pub attack_delivered: u32,
    pub control: Packets,
    pub real_privileged: Packets,
    pub real_best_effort: Packets,
    pub attack_privileged: Packets,
    pub attack_best_effort: Packets,
    /// The police's common window at the second's end, if it has one, and the shares that it then blamed.
    pub window_bps: Option<u64>,
    pub blamed: u64,
}

/// What the gate sent, and what the links' queues dropped.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Packets {
    pub sent: u32,
    pub lost: u32,
}

pub(crate) struct Record {
    /// By site.
    seconds: Vec<Vec<Second>>,
    /// Each sender's goodput after the warm-up.
    sender_bytes: Vec<u64>,
    warm_at: Time,
}

impl Record {
    pub(crate) fn new(run: &Run, senders: usize) -> Self {
        let seconds = vec![Second::default(); run.workload.duration.as_secs() as usize];
        Self {
            seconds: vec![seconds; run.topology.sites().count()],
            sender_bytes: vec![0; senders],
            warm_at: Time(0) + run.scenario.onset + run.scenario.warm_up,
        }
    }

    pub(crate) fn second(&mut self, site: usize, now: Time) -> &mut Second {
        &mut self.seconds[site][(now - Time(0)).as_secs() as usize]
    }

    pub(crate) fn goodput(&mut self, (site, sender): (usize, usize), now: Time, bytes: usize) {
        self.second(site, now).goodput_bytes += bytes as u64;
        if now >= self.warm_at {
            self.sender_bytes[sender] += bytes as u64;
        }
    }

    pub(crate) fn finish(
        self,
        run: &Run,
        end: Time,
        senders: &[Sender],
        drops: impl Iterator<Item = (&'static str, u64)>,
    ) -> Outcome {
        let mut dropped = BTreeMap::new();
        drops.for_each(|(reason, count)| *dropped.entry(reason).or_default() += count);
        let mut own = 0..0;
        let sites = run.topology.sites().zip(self.seconds).map(|((_, link), mut seconds)| {
            own = own.end..own.end + link.senders;
            seconds.truncate((end - Time(0)).as_secs() as usize + 1);
            let least_bytes = self.sender_bytes[own.clone()].iter().copied().min().unwrap_or(0);
            let transfers = Transfers::of(run, &senders[own.clone()], end);
            Site { transfers, ..Site::new(run, link, seconds, least_bytes) }
        });
        Outcome { run: run.to_string(), links: sites.collect(), dropped }
    }
}

impl Site {
    fn new(run: &Run, link: &Link, seconds: Vec<Second>, least_bytes: u64) -> Self {
        let from = |start: std::time::Duration| (start.as_secs() as usize).min(seconds.len())..seconds.len();
        let (all, warm) = (from(run.scenario.onset), from(run.scenario.onset + run.scenario.warm_up));
        let mean = |range: &Range<usize>, rate: fn(&Second) -> f64| {
            seconds[range.clone()].iter().map(rate).sum::<f64>() / range.len().max(1) as f64
        };
        let [with_warm_up, goodput] = [&all, &warm].map(|range| mean(range, Second::goodput_bps));
        let (rate, fair) = (link.rate_bps as f64, link.fair_share_bps());
        let (demand, fair_for_all) = (run.workload.load * rate, fair * link.senders as f64);
        Self {
            link: link.name.clone(),
            of_demand: rounded(goodput / demand),
            of_demand_with_warm_up: rounded(with_warm_up / demand),
            of_fair_share: rounded(goodput / fair_for_all),
            of_fair_share_with_warm_up: rounded(with_warm_up / fair_for_all),
            least_of_fair_share: rounded(bits_on_link(least_bytes) / warm.len().max(1) as f64 / fair),
            attack_load: rounded(mean(&all, |second| f64::from(second.attack_sent) * PACKET_BITS) / rate),
            attack_of_link: rounded(mean(&warm, Second::attack_bps) / rate),
            attack_of_fair_share: rounded(
                mean(&warm, Second::attack_bps) / link.attackers.max(1) as f64 / fair,
            ),
            transfers: None,
            seconds,
        }
    }
}

impl Transfers {
    fn of(run: &Run, senders: &[Sender], end: Time) -> Option<Self> {
        let Pattern::Transfers { count, .. } = run.workload.pattern else { return None };
        let each = |most| senders.iter().flat_map(move |sender| sender.transfers.iter().take(most));
        let mean = |most| {
            let sum: f64 = each(most).map(|&(start, stop)| (stop.unwrap_or(end) - start).as_secs_f64()).sum();
            (sum > 0.0).then(|| rounded(sum / each(most).count() as f64))
        };
        let completed = each(count).filter(|(_, stop)| stop.is_some()).count();
        Some(Self { planned: count * senders.len(), completed, mean_s: mean(count), first_mean_s: mean(1) })
    }
}

impl Second {
    /// Heads the columns that a second is displayed in.
    pub const HEADING: &str = "real Mbit/s  attack sent  delivered | packets sent and lost: \
        real privileged, best effort | attack privileged, best effort | control | window Mbit/s, blamed";

    pub fn goodput_bps(&self) -> f64 {
        bits_on_link(self.goodput_bytes)
    }

    pub fn attack_bps(&self) -> f64 {
        f64::from(self.attack_delivered) * PACKET_BITS
    }

    pub(crate) fn packets(&mut self, owner: Owner, class: Class) -> &mut Packets {
        match (owner, class == Class::BestEffort) {
            (Owner::Weir, _) => &mut self.control,
            (Owner::Sender(_), false) => &mut self.real_privileged,
            (Owner::Sender(_), true) => &mut self.real_best_effort,
            (Owner::Attacker(_), false) => &mut self.attack_privileged,
            (Owner::Attacker(_), true) => &mut self.attack_best_effort,
        }
    }
}

impl fmt::Display for Second {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sent = f64::from(self.attack_sent) * PACKET_BITS;
        let [real, sent, delivered] = [self.goodput_bps(), sent, self.attack_bps()].map(|bps| bps / 1e6);
        write!(
            f,
            "{real:11.2}  {sent:11.2}  {delivered:9.2} | {} {} |",
            self.real_privileged, self.real_best_effort
        )?;
        write!(f, " {} {} | {}", self.attack_privileged, self.attack_best_effort, self.control)?;
        let window = self.window_bps.map_or("-".into(), |bps| format!("{:.2}", bps as f64 / 1e6));
        write!(f, " | {window:>6} {:4}", self.blamed)
    }
}

impl fmt::Display for Packets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:6} {:5}", self.sent, self.lost)
    }
}

/// Counts each payload byte once, with its part of a full packet's headers.
fn bits_on_link(payload_bytes: u64) -> f64 {
    payload_bytes as f64 * PACKET_BITS / SEGMENT_BYTES as f64
}

pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}
