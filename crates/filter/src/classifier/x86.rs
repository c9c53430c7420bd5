//! The test of a block in AVX2, and the search compiled for AVX2 and for AVX-512, chosen at run time.

use std::arch::x86_64::*;

use weir_wire::Headers;

use super::Classifier;
use super::block::{Block, LANES, Row, Tester};
use super::cell::{BITS, DST, Key, PORTS, SIZES, SRC};

/// Proof that the processor has an instruction set: only [`Vectors::available`] makes one.
#[derive(Clone, Copy)]
pub(super) enum Vectors {
    Avx2(Avx2),
    Avx512(Avx512),
}

#[derive(Clone, Copy)]
pub(super) struct Avx2(());

/// A row is 256 bits, so this runs the same tests, with the further registers and instructions of AVX-512.
#[derive(Clone, Copy)]
pub(super) struct Avx512(Avx2);

impl Vectors {
    /// The fastest first.
    pub(super) fn available() -> impl Iterator<Item = Self> {
        let avx2 = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2");
        let avx512 = avx2 && is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512bw");
        [avx512.then_some(Self::Avx512(Avx512(Avx2(())))), avx2.then_some(Self::Avx2(Avx2(())))]
            .into_iter()
            .flatten()
    }

    pub(super) fn search<const N: usize>(
        self,
        classifier: &Classifier,
        headers: &[Headers],
        rules: &mut [u32; N],
    ) {
        match self {
            // SAFETY: `available` found these features before it made the value.
            Self::Avx2(tester) => unsafe { tester.search(classifier, headers, rules) },
            // SAFETY: as above.
            Self::Avx512(tester) => unsafe { tester.search(classifier, headers, rules) },
        }
    }
}

impl Avx2 {
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    fn search<const N: usize>(self, classifier: &Classifier, headers: &[Headers], rules: &mut [u32; N]) {
        classifier.search(self, headers, rules);
    }
}

impl Avx512 {
    #[target_feature(enable = "avx512vl,avx512bw,bmi1,bmi2")]
    fn search<const N: usize>(self, classifier: &Classifier, headers: &[Headers], rules: &mut [u32; N]) {
        classifier.search(self.0, headers, rules);
    }
}

impl Tester for Avx2 {
    #[inline(always)]
    fn hits(self, block: &Block, key: &Key, is_long: bool) -> u8 {
        // SAFETY: `self` proves AVX2, and these instructions touch no memory.
        unsafe {
            let load = |row: &Row| bytemuck::cast::<_, __m256i>(*row);
            let spread = |word: usize| _mm256_set1_epi32(key[word].cast_signed());
            let whole = |[low, extent]: &[Row; 2], word| {
                _mm256_cmpgt_epi32(_mm256_sub_epi32(spread(word), load(low)), load(extent))
            };
            let halves = |[low, extent]: &[Row; 2], word| {
                _mm256_subs_epu16(_mm256_sub_epi16(spread(word), load(low)), load(extent))
            };
            let lower = load(&block.lower_bits);
            let lower =
                _mm256_and_si256(_mm256_slli_epi32::<16>(_mm256_xor_si256(spread(BITS), lower)), lower);
            let addresses = _mm256_or_si256(whole(&block.src, SRC), whole(&block.dst, DST));
            let mut misses = _mm256_or_si256(addresses, _mm256_or_si256(halves(&block.ports, PORTS), lower));
            if is_long {
                let upper = load(&block.upper_bits);
                let upper =
                    _mm256_and_si256(_mm256_srli_epi32::<16>(_mm256_xor_si256(spread(BITS), upper)), upper);
                misses = _mm256_or_si256(misses, _mm256_or_si256(halves(&block.sizes, SIZES), upper));
            }
            let inside = _mm256_cmpeq_epi32(misses, _mm256_setzero_si256());
            _mm256_movemask_ps(_mm256_castsi256_ps(inside)) as u8
        }
    }

    #[inline(always)]
    fn negatives(self, numbers: [i32; LANES]) -> u8 {
        // SAFETY: as above.
        unsafe { _mm256_movemask_ps(bytemuck::cast(numbers)) as u8 }
    }
}
