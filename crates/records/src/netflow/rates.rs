//! An exporter's sampling rates. Where two could apply the lower does, since too high a rate makes an attack of
//! ordinary traffic.

use std::collections::BTreeMap;

use super::fields::{Field, Values};
use crate::ledger::{Arrival, Ledger};
use crate::stream::StreamId;

/// For one exporter. Any more are not learned.
const MAX_RATES: usize = 4_096;

/// By port, scope and domain. Some routers announce their samplers in a domain that has no flows.
#[derive(Default)]
pub(crate) struct Rates(BTreeMap<(u16, Scope, u32), Rate>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Sampler(u64),
    Interface(u64),
    Template(u64),
    All,
    /// The lowest of the stream's, for records that name no sampler.
    Lowest,
}

#[derive(Clone, Copy)]
struct Rate {
    one_in: f64,
    /// When it was announced, and the rate until then.
    since: f64,
    before: f64,
}

impl Rates {
    /// Takes a datagram's options records. The waiting records are searched once, however many rates change.
    pub(super) fn learn(&mut self, arrival: Arrival, options: &[Values], ledger: &mut Ledger) {
        let (StreamId { port, domain, .. }, since) = (arrival.stream, arrival.now);
        let stated: BTreeMap<_, _> =
            options.iter().filter_map(|values| Some((scope(values), stated(values)?))).collect();
        let (mut lowered, mut is_news) = (BTreeMap::new(), false);
        for (scope, one_in) in stated {
            let before = match self.0.get(&(port, scope, domain)) {
                Some(old) if old.one_in == one_in => continue,
                Some(old) => old.one_in,
                None if self.0.len() + 2 > MAX_RATES => continue,
                None => one_in,
            };
            let is_first = self.0.insert((port, scope, domain), Rate { one_in, since, before }).is_none();
            if is_first && ledger.exporter.sampling.is_none() && ledger.counts.without_rate > 0 {
                ledger.widen_view();
            }
            lowered.extend((one_in < before).then_some((before.to_bits(), one_in)));
            is_news = true;
        }
        // A rate has changed some time before it was announced.
        if !lowered.is_empty() && ledger.exporter.sampling.is_none() {
            for own in ledger.timeline.entries.iter_mut().filter(|own| own.stream.port == port) {
                own.rate = lowered.get(&own.rate.to_bits()).copied().unwrap_or(own.rate);
            }
        }
        if is_news {
            let own =
                self.0.iter().filter(|(key, _)| (key.0, key.2) == (port, domain) && key.1 != Scope::Lowest);
            let lowest = own.map(|(_, rate)| *rate).min_by(|a, b| a.one_in.total_cmp(&b.one_in));
            self.0.extend(lowest.map(|rate| ((port, Scope::Lowest, domain), rate)));
        }
    }

    /// For a record that began at `start`. One from before a change may have been sampled at either rate.
    pub(super) fn of(&self, stream: StreamId, template: u16, values: &Values, start: f64) -> Option<f64> {
        let at_start =
            |rate: &Rate| if start < rate.since { rate.one_in.min(rate.before) } else { rate.one_in };
        let own = |scope| self.0.get(&(stream.port, scope, stream.domain)).map(at_start);
        let of_any_domain = |scope| {
            let rates = self.0.range((stream.port, scope, 0)..=(stream.port, scope, u32::MAX));
            rates.map(|(_, rate)| at_start(rate)).reduce(f64::min)
        };
        let sampler = values.number(Field::Sampler).map(Scope::Sampler);
        stated(values)
            .or_else(|| own(sampler?).or_else(|| of_any_domain(sampler?)))
            .or_else(|| own(Scope::Interface(values.number(Field::Input)?)))
            .or_else(|| own(Scope::Template(template.into())))
            .or_else(|| own(Scope::All))
            .or_else(|| if sampler.is_some() { None } else { own(Scope::Lowest) })
            .or_else(|| of_any_domain(Scope::All))
    }

    pub(crate) fn forget(&mut self, stream: StreamId) {
        self.0.retain(|&(port, _, domain), _| (port, domain) != (stream.port, stream.domain));
    }
}

fn scope(options: &Values) -> Scope {
    (options.number(Field::Sampler).map(Scope::Sampler))
        .or(options.number(Field::Input).map(Scope::Interface))
        .or(options.number(Field::Template).map(Scope::Template))
        .unwrap_or(Scope::All)
}

/// The rate that a record itself gives.
fn stated(values: &Values) -> Option<f64> {
    let number = |field| values.number(field).map(|number| number as f64);
    let systematic = number(Field::PacketInterval).map(|taken| match number(Field::PacketSpace) {
        Some(skipped) => (taken + skipped) / taken,
        None => taken,
    });
    let random = number(Field::Population).zip(number(Field::SampleSize)).map(|(all, taken)| all / taken);
    let probability =
        values.number(Field::Probability).map(|bits| match values.bytes(Field::Probability).len() {
            4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        });
    let rates = [number(Field::OneIn), systematic, random, probability.map(f64::recip)];
    rates.into_iter().flatten().find(|rate| rate.is_finite() && *rate >= 1.0)
}
