//! Packets that stand for others, and samples of bounded size.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};

use fastrand::Rng;
use serde::Serialize;
use weir_wire::{Headers, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drawn {
    pub headers: Headers,
    pub time: Time,
    /// How many packets it stands for.
    pub weight: f32,
    /// On how many independent samples that rests: one for a packet that was drawn, and more or less for a slice
    /// of a flow record.
    pub samples: f32,
    /// For how many seconds its source may now tell nothing of this traffic, though it goes on. An incident that
    /// consists of such traffic is held for so much longer.
    pub gap_seconds: u16,
    /// Whether its source has just begun to show traffic that it hid. The tenant's warm-up then starts again,
    /// unless it has an incident.
    pub is_new_view: bool,
    /// Whether its connection had sent before. Only the analysis of a capture sees enough to know.
    pub(crate) is_repeat: bool,
}

/// Of IP packets, without link headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rate {
    pub bps: f64,
    pub pps: f64,
}

/// An amount of traffic, or as fractions of one a share of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Volume {
    pub packets: f64,
    pub bytes: f64,
}

/// An even sample of a stream of any length, in the stream's order. Once full, it holds half to all of its limit.
pub(crate) struct Sample {
    packets: Vec<Drawn>,
    limit: usize,
    halvings: u32,
}

impl Drawn {
    pub fn new(time: Time, headers: Headers, weight: f32) -> Self {
        Self { headers, time, weight, samples: 1.0, gap_seconds: 0, is_new_view: false, is_repeat: false }
    }

    pub(crate) fn volume(&self) -> Volume {
        let packets = f64::from(self.weight);
        Volume { packets, bytes: packets * f64::from(self.headers.length) }
    }
}

impl Rate {
    pub(crate) fn max(self, other: Self) -> Self {
        Self { bps: self.bps.max(other.bps), pps: self.pps.max(other.pps) }
    }
}

impl Volume {
    pub(crate) fn of<'a>(packets: impl IntoIterator<Item = &'a Drawn>) -> Self {
        packets.into_iter().map(Drawn::volume).sum()
    }

    pub(crate) fn share_of(self, whole: Self) -> Self {
        let share = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
        Self { packets: share(self.packets, whole.packets), bytes: share(self.bytes, whole.bytes) }
    }

    pub(crate) fn per(self, seconds: f64) -> Rate {
        Rate { bps: 8.0 * self.bytes / seconds, pps: self.packets / seconds }
    }

    pub(crate) fn mean(self) -> f64 {
        self.packets.midpoint(self.bytes)
    }

    pub(crate) fn larger(self) -> f64 {
        self.packets.max(self.bytes)
    }
}

impl Sample {
    pub(crate) fn new(limit: usize) -> Self {
        Self { packets: Vec::new(), limit: limit.max(2), halvings: 0 }
    }

    /// Packets are kept whatever their weight, so a rare kind that was drawn more densely stays so.
    pub(crate) fn add(&mut self, drawn: &Drawn, random: &mut Rng) {
        while self.packets.len() >= self.limit {
            self.halve(random);
        }
        if self.halvings == 0 || random.u64(..).trailing_zeros() >= self.halvings {
            self.packets.push(Drawn { weight: drawn.weight * 2f32.powi(self.halvings as i32), ..*drawn });
        }
    }

    pub(crate) fn packets(&self) -> &[Drawn] {
        &self.packets
    }

    pub(crate) fn take(&mut self) -> Vec<Drawn> {
        self.halvings = 0;
        std::mem::take(&mut self.packets)
    }

    fn halve(&mut self, random: &mut Rng) {
        self.packets.retain(|_| random.bool());
        self.packets.iter_mut().for_each(|drawn| drawn.weight *= 2.0);
        self.halvings += 1;
    }
}

/// At most `limit` of the packets, in their order, which stand for all.
pub(crate) fn thin(packets: &[Drawn], limit: usize, random: &mut Rng) -> Vec<Drawn> {
    if packets.len() <= limit {
        return packets.to_vec();
    }
    let pick = |part: usize| {
        let part = &packets[part * packets.len() / limit..(part + 1) * packets.len() / limit];
        if part.iter().any(|drawn| drawn.samples != 1.0) {
            return by_weight(part, random);
        }
        let drawn = part[random.usize(..part.len())];
        Drawn { weight: drawn.weight * part.len() as f32, ..drawn }
    };
    (0..limit).map(pick).collect()
}

/// One that stands for all. A flow record can outweigh thousands of others, and must not be lost among them.
fn by_weight(part: &[Drawn], random: &mut Rng) -> Drawn {
    let weight: f32 = part.iter().map(|drawn| drawn.weight).sum();
    let mut rest = random.f32() * weight;
    let is_reached = |drawn: &&Drawn| {
        rest -= drawn.weight;
        rest < 0.0
    };
    let drawn = part.iter().find(is_reached).unwrap_or(&part[0]);
    let samples = part.iter().map(|drawn| drawn.samples).sum::<f32>().min(drawn.samples.max(1.0));
    Drawn { weight, samples, ..*drawn }
}

/// The sum of the amounts for each key, the largest first and otherwise by key.
pub(crate) fn tally<K: Ord + Copy>(amounts: impl IntoIterator<Item = (K, f64)>) -> Vec<(K, f64)> {
    let mut amounts: Vec<_> = amounts.into_iter().collect();
    amounts.sort_unstable_by_key(|&(key, _)| key);
    let runs = amounts.chunk_by(|a, b| a.0 == b.0);
    let mut sums: Vec<(K, f64)> = runs.map(|run| (run[0].0, run.iter().map(|(_, n)| n).sum())).collect();
    sums.sort_by(|a, b| b.1.total_cmp(&a.1));
    sums
}

pub(crate) fn distinct<K: Ord>(keys: impl IntoIterator<Item = K>) -> usize {
    let mut keys: Vec<_> = keys.into_iter().collect();
    keys.sort_unstable();
    keys.dedup();
    keys.len()
}

impl Add for Volume {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { packets: self.packets + other.packets, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Volume {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

impl Mul<f64> for Volume {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { packets: self.packets * factor, bytes: self.bytes * factor }
    }
}

impl AddAssign for Volume {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Volume {
    fn sum<I: Iterator<Item = Self>>(volumes: I) -> Self {
        volumes.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scaled = |value: f64| {
            let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
            match units.into_iter().find(|&(scale, _)| value >= scale) {
                Some((scale, prefix)) => format!("{:.1} {prefix}", value / scale),
                None => format!("{value:.0} "),
            }
        };
        write!(f, "{}bit/s and {}pps", scaled(self.bps), scaled(self.pps))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_stays_within_its_limit_and_stands_for_the_whole_stream() {
        let (mut sample, mut random) = (Sample::new(2_000), Rng::with_seed(1));
        for time in 0..300_000 {
            sample.add(&Drawn::new(Time(time), Headers::default(), 2.0), &mut random);
            assert!(sample.packets().len() <= 2_000);
        }
        assert!(sample.packets().is_sorted_by_key(|drawn| drawn.time));
        for packets in [sample.packets(), &thin(sample.packets(), 700, &mut random)] {
            assert!((540e3..660e3).contains(&Volume::of(packets).packets));
        }
    }
}
