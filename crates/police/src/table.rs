//! One worker's shares. A set's marks fill one cache line, and its shares follow on the same page.
//!
//! A share holds no address, only 32 bits of a keyed hash beside those that choose its set. Two that collide
//! share a window, and nobody can aim at that.

use bytemuck::{Pod, Zeroable};
use weir_table::{HugeArray, KeyedHash, OutOfMemory, find_equal, place_of, prefetch};
use weir_wire::Address;

use crate::{Beat, Share};

const WAYS: usize = 32;
/// In tenths. At this load, one share in 280 finds its set full.
const SHARES_PER_SET: usize = 232;

pub struct ShareTable {
    sets: HugeArray<Set>,
    hash: KeyedHash,
    next_victim: u8,
}

/// Where a share is, or would go.
#[derive(Clone, Copy, Default)]
pub struct Probe {
    set: u32,
    mark: u16,
    check: u16,
    /// The place that is being loaded.
    way: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Set {
    /// Zero for a free place.
    marks: [u16; WAYS],
    shares: [Share; WAYS],
}

impl ShareTable {
    pub const MAX_SHARES: usize = 1 << 30;

    /// Until it is populated, it takes memory only as shares come. `random` yields secret random numbers.
    pub fn new(shares: usize, random: &mut impl FnMut() -> u64) -> Result<Self, OutOfMemory> {
        let sets = HugeArray::zeroed(Self::bytes_for(shares) / size_of::<Set>())?;
        Ok(Self { sets, hash: KeyedHash::new(random), next_victim: 0 })
    }

    pub fn populate(&mut self) {
        self.sets.populate();
    }

    pub fn bytes_for(shares: usize) -> usize {
        (shares * 10).div_ceil(SHARES_PER_SET).max(1) * size_of::<Set>()
    }

    /// Reads the whole table.
    pub fn count(&self) -> usize {
        self.sets.iter().map(|set| find_equal(&set.marks, 0).count_zeros() as usize).sum()
    }

    /// `realm` tells apart the shares that one address can have.
    #[inline(always)]
    pub fn locate(&self, holder: Address, realm: u64) -> Probe {
        let hash = self.hash.pair(holder.bits, u128::from(realm) << 8 | holder.family as u128);
        let set = place_of(hash, self.sets.len()) as u32;
        Probe { set, mark: (hash as u16).max(1), check: (hash >> 16) as u16, way: 0 }
    }

    #[inline(always)]
    pub fn fetch_set(&self, probe: &Probe) {
        self.sets.get(probe.set as usize).inspect(|set| prefetch(&set.marks));
    }

    /// Starts to load the share, or the one whose place it may take.
    #[inline(always)]
    pub fn fetch_share(&mut self, probe: &mut Probe) {
        let Some(set) = self.sets.get(probe.set as usize) else { return };
        probe.way = match find_equal(&set.marks, probe.mark) {
            0 => match find_equal(&set.marks, 0) {
                0 => {
                    self.next_victim = self.next_victim.wrapping_add(1);
                    self.next_victim
                }
                free => free.trailing_zeros() as u8,
            },
            found => found.trailing_zeros() as u8,
        };
        let bytes = bytemuck::bytes_of(&set.shares[usize::from(probe.way) % WAYS]);
        prefetch(&bytes[0]);
        prefetch(&bytes[bytes.len() - 1]);
    }

    #[inline(always)]
    pub fn find(&mut self, probe: &Probe) -> Option<&mut Share> {
        let set = self.sets.get_mut(probe.set as usize)?;
        set.find(probe).map(|way| &mut set.shares[way])
    }

    pub fn peek(&self, probe: &Probe) -> Option<&Share> {
        let set = self.sets.get(probe.set as usize)?;
        set.find(probe).map(|way| &set.shares[way])
    }

    /// `None` if the set is full, and the one share that was tried does not give way.
    #[inline(always)]
    pub fn find_or_make(&mut self, probe: &Probe, beat: &Beat) -> Option<&mut Share> {
        let set = self.sets.get_mut(probe.set as usize)?;
        let way = set.find(probe).or_else(|| {
            let way = match find_equal(&set.marks, 0) {
                0 => Some(usize::from(probe.way) % WAYS).filter(|&way| set.shares[way].gives_way(beat))?,
                free => free.trailing_zeros() as usize,
            };
            (set.marks[way], set.shares[way]) = (probe.mark, Share::new(probe.check, beat));
            Some(way)
        })?;
        Some(&mut set.shares[way])
    }
}

impl Set {
    #[inline(always)]
    fn find(&self, probe: &Probe) -> Option<usize> {
        let holds = |&way: &usize| self.marks[way] == probe.mark && self.shares[way].check == probe.check;
        Some(usize::from(probe.way) % WAYS).filter(holds).or_else(|| {
            let mut alike = find_equal(&self.marks, probe.mark);
            let next = || {
                let way = std::num::NonZero::new(alike)?.trailing_zeros();
                alike &= alike - 1;
                Some(way as usize)
            };
            std::iter::from_fn(next).find(holds)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use weir_wire::Time;

    use super::*;
    use crate::{Commons, Parameters, Tally, Tuning};

    #[test]
    fn a_flood_of_new_shares_pushes_out_only_those_that_have_fallen_silent() {
        let (mut rng, mut tally) = (fastrand::Rng::with_seed(1), Tally::default());
        let mut table = ShareTable::new(1000, &mut || rng.u64(..)).unwrap();
        let (tuning, commons) = (Tuning::new(&Parameters::default()), Commons::default());
        let mut send = |table: &mut ShareTable, second: u32, source: u32| {
            let now = Time(0) + Duration::from_secs(second.into());
            let beat = &mut Beat::new(now, (&tuning, &commons), &mut tally, &mut rng);
            let mut probe = table.locate(Address::v4(source), 0);
            table.fetch_share(&mut probe);
            table.find_or_make(&probe, beat).map(|share| share.pass(beat, 100, (false, true)).privileged)
        };
        let mut placed = 0;
        for second in 0..60 {
            for source in 0..if second < 5 { 400 } else { 200 } {
                assert_eq!(send(&mut table, second, source), Some(second >= 1));
            }
            let flood = (0..5000).filter_map(|n| send(&mut table, second, (second + 1) << 16 | n));
            placed += flood.count() * usize::from(second >= 50);
        }
        assert!((200..400).all(|source| table.peek(&table.locate(Address::v4(source), 0)).is_none()));
        assert!(placed > 1000, "{placed} new shares found a place in ten seconds");
    }
}
