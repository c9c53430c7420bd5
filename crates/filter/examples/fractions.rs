//! Times two ways to judge `drop 50%`: hashing each packet, as the filter does, and the hybrid of the VIF paper,
//! which hashes new connections and installs them as exact-match entries at each update.

use std::hint::black_box;
use std::time::Instant;

use weir_filter::Share;
use weir_table::{HugeArray, KeyedHash, OutOfMemory, prefetch};
use weir_wire::{Family, Headers, Transport, proto};

const KEY: [u8; 16] = [7; 16];
const BATCH: usize = 64;
/// The packets between two updates. So few leave a new entry's slot in the cache, which favours the hybrid.
const PERIOD: usize = 4096;
const PERIODS: usize = 1001;
const PROBES: usize = 8;
const LARGEST: u64 = 10_000_000;

/// An entry's first word has these above the protocol and the ports.
const USED: u64 = 1 << 62;
const TAKEN: u64 = 1 << 63;

/// A table for one family, with linear probing. An entry is a whole five-tuple and its verdict.
struct Hybrid<const WORDS: usize> {
    slots: HugeArray<[u64; WORDS]>,
    hash: KeyedHash,
    /// New entries with their first slots.
    queue: Vec<(usize, [u64; WORDS])>,
}

fn main() -> Result<(), OutOfMemory> {
    println!("ns a packet, the median of {PERIODS} periods\n");
    println!("family  connections  hashing  hybrid  without updates  found  table");
    for known in [Some(1000), Some(100_000), Some(LARGEST), None] {
        compare::<2>(Family::V4, known)?;
        compare::<5>(Family::V6, known)?;
    }
    Ok(())
}

/// With `None`, every packet is of a new connection.
fn compare<const WORDS: usize>(family: Family, known: Option<u64>) -> Result<(), OutOfMemory> {
    let (share, mut rng) = (Share::new(0.5).expect("a fraction"), fastrand::Rng::with_seed(1));
    let mut hybrid = Hybrid::<WORDS>::new(known.unwrap_or(LARGEST) as usize, &mut rng)?;
    let (mut hashed, mut looked_up) = ([false; PERIOD], [false; PERIOD]);
    for number in 0..known.unwrap_or(0) {
        hybrid.judge(&[connection(family, number)], share, &mut looked_up);
    }
    hybrid.update();

    let (mut times, mut misses) = ([const { Vec::new() }; 3], 0);
    for period in 0..PERIODS {
        let mut number = || rng.u64(..known.unwrap_or(u64::MAX));
        let packets: Vec<_> = (0..PERIOD).map(|_| connection(family, number())).collect();
        let mut hash = || {
            timed(|| {
                for (headers, verdict) in black_box(&packets).iter().zip(&mut hashed) {
                    *verdict = share.takes(headers, black_box(&KEY));
                }
            })
        };
        let first = (period % 2 == 0).then(&mut hash);
        let judging = timed(|| hybrid.judge(black_box(&packets), share, &mut looked_up));
        misses += hybrid.queue.len();
        let updating = timed(|| hybrid.update());
        let hashing = first.unwrap_or_else(hash);
        assert_eq!(hashed, looked_up, "the two ways disagree");
        for (list, time) in times.iter_mut().zip([hashing, judging + updating, judging]) {
            list.push(time);
        }
    }
    let [hashing, whole, judging] = times.map(|mut list| {
        list.sort_by(f64::total_cmp);
        list[PERIODS / 2]
    });
    let connections = known.map_or("endless".into(), |count| count.to_string());
    let found = 100.0 - 100.0 * misses as f64 / (PERIODS * PERIOD) as f64;
    let megabytes = size_of_val(&*hybrid.slots) as f64 / 1e6;
    println!(
        "{family:?} {connections:>16} {hashing:8.1} {whole:7.1} {judging:16.1} {found:5.1}%  {megabytes:.1} MB"
    );
    Ok(())
}

impl<const WORDS: usize> Hybrid<WORDS> {
    /// At most a third full, so that most look-ups end at their first slot.
    fn new(connections: usize, rng: &mut fastrand::Rng) -> Result<Self, OutOfMemory> {
        let mut slots = HugeArray::zeroed((3 * connections).next_power_of_two() + PROBES)?;
        slots.populate();
        Ok(Self { slots, hash: KeyedHash::new(|| rng.u64(..)), queue: Vec::with_capacity(PERIOD) })
    }

    fn judge(&mut self, packets: &[Headers], share: Share, verdicts: &mut [bool]) {
        let (slots, mut homes) = (&*self.slots, [0; BATCH]);
        let mask = slots.len() - PROBES - 1;
        for (packets, verdicts) in packets.chunks(BATCH).zip(verdicts.chunks_mut(BATCH)) {
            for (headers, home) in packets.iter().zip(&mut homes) {
                let label = u128::from(Self::entry(headers)[0]);
                *home = self.hash.pair(headers.src, headers.dst ^ label) as usize & mask;
            }
            for &home in &homes[..packets.len()] {
                prefetch(&slots[home]);
                // An entry may straddle two cache lines, and so may a probe of the next slot.
                prefetch(&slots[home + 1]);
            }
            for ((headers, &home), verdict) in packets.iter().zip(&homes).zip(verdicts) {
                let mut entry = Self::entry(headers);
                let differences = |slot: &[u64; WORDS]| {
                    (1..WORDS).fold(slot[0] & !TAKEN ^ entry[0], |bits, word| bits | slot[word] ^ entry[word])
                };
                let mut candidates = slots[home..home + PROBES].iter().take_while(|slot| slot[0] != 0);
                if let Some(slot) = candidates.find(|slot| differences(slot) == 0) {
                    *verdict = slot[0] & TAKEN != 0;
                } else {
                    *verdict = share.takes(headers, black_box(&KEY));
                    entry[0] |= TAKEN * u64::from(*verdict);
                    self.queue.push((home, entry));
                }
            }
        }
    }

    /// An entry that finds no free slot replaces the one in its first.
    fn update(&mut self) {
        for batch in self.queue.chunks(BATCH) {
            batch.iter().for_each(|&(home, _)| prefetch(&self.slots[home]));
            for &(home, entry) in batch {
                let slots = &mut self.slots[home..home + PROBES];
                slots[slots.iter().position(|slot| slot[0] == 0 || *slot == entry).unwrap_or(0)] = entry;
            }
        }
        self.queue.clear();
    }

    #[inline(always)]
    fn entry(headers: &Headers) -> [u64; WORDS] {
        let Headers { src, dst, proto, sport, dport, .. } = *headers;
        let label = USED | u64::from(proto) << 32 | u64::from(sport) << 16 | u64::from(dport);
        let (src_top, dst_top) = ((src >> 64) as u64, (dst >> 64) as u64);
        let sources = if WORDS == 2 { src_top | dst_top >> 32 } else { src_top };
        let words = [label, sources, src as u64, dst_top, dst as u64];
        std::array::from_fn(|word| words[word])
    }
}

/// The same number gives the same connection, from a random source to one web server.
fn connection(family: Family, number: u64) -> Headers {
    let mut rng = fastrand::Rng::with_seed(number);
    let (src, dst) = match family {
        Family::V4 => (u128::from(rng.u32(..)) << 96, 0xc613_0001 << 96),
        Family::V6 => (rng.u128(..), 0x2001_0db8 << 96 | 1),
    };
    let (sport, transport) = (rng.u16(1024..), Transport::Tcp);
    Headers { family, src, dst, proto: proto::TCP, sport, dport: 443, transport, ..Headers::default() }
}

/// Nanoseconds for each packet of a period.
fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e9 / PERIOD as f64
}
