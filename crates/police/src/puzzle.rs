//! Portcullis puzzles: a request goes first by the work that was spent on it.
//!
//! A solution is a nonce with which SHA-256 of a seed and the address pair starts with zeros. Seeds follow from a key
//! and the date, so that gates and whoever publishes them in DNS need share nothing else.

use std::fmt;
use std::str::FromStr;

use aes::Aes128Enc;
use cmac::{Cmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use weir_table::{HugeArray, KeyedHash, OutOfMemory};
use weir_wire::Flow;

pub const MAX_DIFFICULTY: u8 = 40;

const NAME: &str = "weir-seed-1";
const NUMBER_MASK: u32 = 0xff_ffff;
const SPENT_CELLS: usize = 1 << 20;

pub type Key = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed {
    pub number: u32,
    bytes: [u8; 12],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Solution {
    /// The low 24 bits of the seed's number.
    seed: u32,
    /// The zero bits that it claims. Each doubles the work.
    pub difficulty: u8,
    nonce: u64,
}

pub struct Solver {
    seed: Seed,
    pair: Flow,
    nonce: u64,
    best: u8,
}

/// One worker's memory of the solutions that it has accepted.
pub struct Checker {
    spent: HugeArray<u32>,
    hash: KeyedHash,
}

impl Seed {
    pub const SECONDS: u64 = 300;

    pub fn of(key: &Key, number: u32) -> Self {
        let mac = Cmac::<Aes128Enc>::new(key.into()).chain_update(NAME).chain_update(number.to_be_bytes());
        let mac = mac.finalize().into_bytes();
        Self { number, bytes: std::array::from_fn(|index| mac[index]) }
    }

    pub fn number_at(unix_seconds: u64) -> u32 {
        (unix_seconds / Self::SECONDS) as u32
    }

    fn zeros(&self, pair: &Flow, nonce: u64) -> u8 {
        let hash = Sha256::new()
            .chain_update(self.bytes)
            .chain_update(pair.src.to_be_bytes())
            .chain_update(pair.dst.to_be_bytes())
            .chain_update(nonce.to_be_bytes())
            .finalize();
        u64::from_be_bytes(std::array::from_fn(|index| hash[index])).leading_zeros() as u8
    }
}

/// The text of the DNS record.
impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{NAME} {} ", self.number)?;
        self.bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for Seed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let [name, number, digits] = *text.split_whitespace().collect::<Vec<_>>() else { return None };
            let is_ours = name.eq_ignore_ascii_case(NAME) && digits.len() == 24 && !digits.starts_with('+');
            let bytes = u128::from_str_radix(digits, 16).ok().filter(|_| is_ours)?.to_be_bytes();
            Some(Self { number: number.parse().ok()?, bytes: *bytes.last_chunk()? })
        };
        read().ok_or_else(|| format!("{} is not `{NAME}`, a number and 24 digits", weir_text::quote(text)))
    }
}

impl Solution {
    pub fn encode(&self) -> [u8; 12] {
        let bits = u128::from(self.seed << 8 | u32::from(self.difficulty)) << 64 | u128::from(self.nonce);
        let bytes = bits.to_be_bytes();
        std::array::from_fn(|index| bytes[4 + index])
    }

    /// `None` if it claims no work, or more than anyone can do.
    pub fn decode(&[a, b, c, difficulty, nonce @ ..]: &[u8; 12]) -> Option<Self> {
        let (seed, nonce) = (u32::from_be_bytes([0, a, b, c]), u64::from_be_bytes(nonce));
        (1..=MAX_DIFFICULTY).contains(&difficulty).then_some(Self { seed, difficulty, nonce })
    }
}

impl Solver {
    /// `nonce` is where to start, and should be random.
    pub fn new(seed: Seed, pair: Flow, nonce: u64) -> Self {
        Self { seed, pair, nonce, best: 0 }
    }

    /// Tries so many nonces, and returns the best if it is harder than all before.
    pub fn work(&mut self, hashes: u32) -> Option<Solution> {
        let mut found = None;
        for _ in 0..hashes {
            self.nonce = self.nonce.wrapping_add(1);
            let difficulty = self.seed.zeros(&self.pair, self.nonce).min(MAX_DIFFICULTY);
            if difficulty > self.best {
                self.best = difficulty;
                found =
                    Some(Solution { seed: self.seed.number & NUMBER_MASK, difficulty, nonce: self.nonce });
            }
        }
        found
    }
}

impl Checker {
    /// `random` yields secret random numbers.
    pub fn new(random: &mut impl FnMut() -> u64) -> Result<Self, OutOfMemory> {
        Ok(Self { spent: HugeArray::zeroed(SPENT_CELLS)?, hash: KeyedHash::new(random) })
    }

    pub fn populate(&mut self) {
        self.spent.populate();
    }

    /// Accepts a solution once. Its seed must be the current one, one of the two before, or for clocks that differ
    /// the next.
    pub fn accept(&mut self, (key, current): (&Key, u32), pair: &Flow, solution: &Solution) -> bool {
        let mut numbers = (-2..=1).map(|offset| current.wrapping_add_signed(offset));
        let Some(number) = numbers.find(|number| number & NUMBER_MASK == solution.seed) else { return false };
        let named = u128::from(solution.nonce) << 32 | u128::from(number);
        let hash = self.hash.pair(self.hash.pair(pair.src, pair.dst).into(), named);
        let cell = &mut self.spent[(hash >> 32) as usize % SPENT_CELLS];
        // Only a harder solution takes a cell that is in use, or two that share one could be replayed in turn.
        let is_used = current.wrapping_add(1).wrapping_sub(*cell >> 8) & NUMBER_MASK <= 3;
        let zeros = Seed::of(key, number).zeros(pair, solution.nonce);
        let holds = zeros >= solution.difficulty && !(is_used && zeros <= *cell as u8);
        if holds {
            *cell = number << 8 | u32::from(zeros);
        }
        holds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solutions_that_share_a_cell_are_not_accepted_again() {
        let (key, pair, mut random) = ([1; 16], Flow::default(), fastrand::Rng::with_seed(1));
        let mut checker = Checker::new(&mut || random.u64(..)).unwrap();
        let solutions = (0..20_000).map(|nonce| Solution { seed: 9, difficulty: 1, nonce });
        let mut accepted = || solutions.clone().filter(|it| checker.accept((&key, 9), &pair, it)).count();
        assert!(accepted() > 9000);
        assert_eq!(accepted(), 0);
    }

    #[test]
    fn a_seed_reads_as_it_is_written_and_nothing_else_does() {
        let seed = Seed::of(&[1; 16], 5_900_000);
        let text = seed.to_string();
        assert_eq!(format!(" {}\r\n", text.to_uppercase()).parse(), Ok(seed));
        assert_ne!(Seed::of(&[2; 16], 5_900_000), seed);
        for wrong in
            ["", "v=spf1 -all", &text[..text.len() - 1], &format!("{text} 1"), &text.replace("-1", "-2")]
        {
            assert!(wrong.parse::<Seed>().is_err(), "{wrong}");
        }
    }
}
