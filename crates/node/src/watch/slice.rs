//! The sampled drops of ten minutes, and their file. `docs/visibility.md` has the format.

use std::collections::HashMap;
use std::sync::Arc;

use weir_engine::Reason;
use weir_wire::{Address, Family};

pub(super) const SECONDS: u64 = 600;
pub(super) const MAX_FILE_BYTES: u64 = 1 << 20;

const MAX_RECORDS: usize = 4096;
/// Of those, the ones that sum up a destination's records that had to go.
const MAX_TOTALS: usize = 1024;
/// So many records are looked at to find one that can go.
const CANDIDATES: usize = 8;
const MAGIC: &[u8] = b"weir drops";
const VERSION: u16 = 1;

pub(super) struct Slice {
    pub records: Vec<Record>,
    /// Whether a record had to give way.
    pub is_thinned: bool,
    places: HashMap<Identity, usize>,
    /// How many records each tenant has for each reason.
    shares: HashMap<(Arc<str>, Reason), usize>,
    totals: usize,
    random: fastrand::Rng,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub tenant: Arc<str>,
    pub reason: Reason,
    pub monitored: bool,
    pub rule: Option<u32>,
    pub src: Address,
    pub dst: Address,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub identity: Identity,
    /// The protocol and the ports of the first sample, or zeros for no ports.
    pub example: (u8, u16, u16),
    /// The seconds into the slice of the first and the last sample.
    pub seconds: (u16, u16),
    pub samples: u16,
    /// What those that were drawn at random stand for.
    pub weight: u64,
}

impl Default for Slice {
    fn default() -> Self {
        let random = fastrand::Rng::with_seed(crate::keys::random());
        Self {
            records: Vec::new(),
            is_thinned: false,
            places: HashMap::new(),
            shares: HashMap::new(),
            totals: 0,
            random,
        }
    }
}

impl Slice {
    /// A full slice loses a record of a tenant and reason that have many. Among those it keeps the flows that
    /// were seen again, as a real sender's are and a forged one's are not.
    pub(super) fn add(&mut self, new: Record) {
        if let Some(&place) = self.places.get(&new.identity) {
            let known = &mut self.records[place];
            known.seconds = (known.seconds.0.min(new.seconds.0), known.seconds.1.max(new.seconds.1));
            known.samples = known.samples.saturating_add(new.samples);
            known.weight = known.weight.saturating_add(new.weight);
            return;
        }
        while self.records.len() >= MAX_RECORDS {
            let candidates = [(); CANDIDATES].map(|()| self.random.usize(..self.records.len()));
            let worth = |&place: &usize| {
                let Record { identity, samples, .. } = &self.records[place];
                (identity.is_total(), std::cmp::Reverse(self.shares[&identity.share()]), *samples)
            };
            let gone = self.remove(candidates.into_iter().min_by_key(worth).unwrap_or(0));
            let total = Identity { src: Address { bits: 0, ..gone.identity.src }, ..gone.identity.clone() };
            if !gone.identity.is_total() && (self.totals < MAX_TOTALS || self.places.contains_key(&total)) {
                self.add(Record { identity: total, ..gone });
            }
        }
        self.totals += usize::from(new.identity.is_total());
        *self.shares.entry(new.identity.share()).or_default() += 1;
        self.places.insert(new.identity.clone(), self.records.len());
        self.records.push(new);
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let (mut names, mut body) = (Vec::<&str>::new(), Vec::new());
        for Record { identity, example, seconds, samples, weight } in &self.records {
            for name in [&identity.tenant, identity.reason.name()] {
                let known = names.iter().position(|known| *known == name);
                body.extend((known.unwrap_or(names.len()) as u16).to_be_bytes());
                names.extend(known.is_none().then_some(name));
            }
            let is_v6 = identity.src.family == Family::V6;
            body.extend([u8::from(is_v6) | u8::from(identity.monitored) << 1, example.0]);
            body.extend(
                [example.1, example.2, seconds.0, seconds.1, *samples].map(u16::to_be_bytes).as_flattened(),
            );
            body.extend(identity.rule.unwrap_or(0).to_be_bytes().into_iter().chain(weight.to_be_bytes()));
            for address in [identity.src, identity.dst] {
                body.extend(&address.bits.to_be_bytes()[..if is_v6 { 16 } else { 4 }]);
            }
        }
        let mut bytes =
            [MAGIC, &VERSION.to_be_bytes(), &[self.is_thinned.into()], &(names.len() as u16).to_be_bytes()]
                .concat();
        names.iter().for_each(|name| bytes.extend([name.len() as u8].iter().chain(name.as_bytes())));
        bytes.extend(body);
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes
    }

    /// Hands each record to `take`, and returns whether the slice was thinned.
    pub(super) fn decode(bytes: &[u8], take: impl FnMut(Record)) -> Result<bool, String> {
        let mut rest = bytes.strip_prefix(MAGIC).ok_or("it is damaged, or not a file of Weir's")?;
        if let Some(version) = next(&mut rest).map(u16::from_be_bytes).filter(|&version| version != VERSION) {
            return Err(format!("its format is version {version}, and this Weir reads only {VERSION}"));
        }
        let is_whole =
            |(_, sum): &(_, &[u8; 4])| crc32fast::hash(&bytes[..bytes.len() - 4]).to_be_bytes() == **sum;
        rest.split_last_chunk()
            .filter(is_whole)
            .and_then(|(body, _)| read(body, take))
            .ok_or_else(|| "it is damaged".into())
    }

    fn remove(&mut self, place: usize) -> Record {
        let gone = self.records.swap_remove(place);
        self.places.remove(&gone.identity);
        self.places.extend(self.records.get(place).map(|moved| (moved.identity.clone(), place)));
        self.shares.entry(gone.identity.share()).and_modify(|count| *count -= 1);
        self.totals -= usize::from(gone.identity.is_total());
        self.is_thinned = true;
        gone
    }
}

impl Identity {
    /// A total has no source.
    pub(super) fn is_total(&self) -> bool {
        self.src.bits == 0
    }

    fn share(&self) -> (Arc<str>, Reason) {
        (self.tenant.clone(), self.reason)
    }
}

fn read(mut rest: &[u8], mut take: impl FnMut(Record)) -> Option<bool> {
    let rest = &mut rest;
    let short = |rest: &mut &[u8]| next(rest).map(u16::from_be_bytes);
    let ([is_thinned], mut names) = (next(rest)?, Vec::<(Arc<str>, _)>::new());
    for _ in 0..short(rest)? {
        let [length] = next(rest)?;
        let name = str::from_utf8(rest.split_off(..usize::from(length))?).ok()?;
        names.push((name.into(), Reason::ALL.iter().copied().find(|reason| reason.name() == name)));
    }
    while !rest.is_empty() {
        let (tenant, reason) =
            (names.get(usize::from(short(rest)?))?.0.clone(), names.get(usize::from(short(rest)?))?.1);
        let [flags, proto] = next(rest)?;
        let (example, seconds, samples) =
            ((proto, short(rest)?, short(rest)?), (short(rest)?, short(rest)?), short(rest)?);
        let (rule, weight) = (u32::from_be_bytes(next(rest)?), u64::from_be_bytes(next(rest)?));
        let mut address = || match flags & 1 {
            0 => next(rest).map(u32::from_be_bytes).map(Address::v4),
            _ => next(rest).map(u128::from_be_bytes).map(Address::v6),
        };
        let (src, dst, rule) = (address()?, address()?, Some(rule).filter(|&rule| rule != 0));
        // A later version may know more reasons.
        let Some(reason) = reason else { continue };
        take(Record {
            identity: Identity { tenant, reason, monitored: flags & 2 != 0, rule, src, dst },
            example,
            seconds,
            samples,
            weight,
        });
    }
    Some(is_thinned != 0)
}

fn next<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(tenant: &str, reason: Reason, src: Address) -> Record {
        let identity =
            Identity { tenant: tenant.into(), reason, monitored: false, rule: Some(7), src, dst: src };
        Record { identity, example: (17, 1, 2), seconds: (3, 4), samples: 1, weight: 5 }
    }

    #[test]
    fn a_flood_of_forged_sources_leaves_rare_drops_and_repeated_flows() {
        let mut slice = Slice { random: fastrand::Rng::with_seed(1), ..Slice::default() };
        let real = |n| {
            [("other", Reason::Challenged), ("victim", Reason::Rule)]
                .map(|(tenant, reason)| record(tenant, reason, Address::v4(n)))
        };
        let repeated = |n| record("victim", Reason::Challenged, Address::v4(n));
        (1..101).flat_map(real).chain((2..202).map(|n| repeated(n / 2))).for_each(|record| slice.add(record));
        for n in 1..=600_000 {
            let forged = record("victim", Reason::Challenged, Address::v6(n));
            slice.add(Record { identity: Identity { dst: Address::v6(1), ..forged.identity }, ..forged });
        }
        assert_eq!(slice.records.iter().map(|record| record.weight).sum::<u64>(), 5 * 600_400);
        let kept = slice.records.iter().filter(|record| record.identity.src.family == Family::V4).count();
        assert_eq!((slice.records.len(), kept, slice.is_thinned), (MAX_RECORDS, 300, true));
    }

    #[test]
    fn the_largest_slice_fits_its_file_and_reads_back_and_damage_is_noticed() {
        let mut slice = Slice::default();
        (0..4096).for_each(|n| {
            slice.add(record(&format!("{n:063}"), Reason::ALL[n % 20], Address::v6(n as u128)))
        });
        slice.add(record("t", Reason::Rule, Address::v4(9)));
        let (mut bytes, mut records) = (slice.encode(), Vec::new());
        assert!((bytes.len() as u64) < MAX_FILE_BYTES / 2);
        assert_eq!(
            (Slice::decode(&bytes, |record| records.push(record)), &records),
            (Ok(true), &slice.records)
        );
        assert!(
            (0..40).chain([bytes.len() - 1]).all(|length| Slice::decode(&bytes[..length], drop).is_err())
        );
        bytes[5000] ^= 1;
        assert_eq!(Slice::decode(&bytes, drop), Err("it is damaged".into()));
        bytes[11] = 2;
        assert!(Slice::decode(&bytes, drop).unwrap_err().contains("version 2"));
    }
}
