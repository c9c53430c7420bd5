//! Packets on their way through the forests, and sets of them.

use std::collections::HashMap;

use weir_wire::{Family, Headers};

use super::block::{LANES, Tester};
use super::cell::{self, Key, Tag};
use crate::Match;

/// At most `N` packets, where `N` is a power of two up to 64.
pub(super) struct Batch<'a, const N: usize> {
    pub headers: &'a [Headers],
    pub inexact: &'a HashMap<u32, Match>,
    pub keys: [Key; N],
    pub best: [Tag; N],
}

/// Some packets of a batch, one bit each.
#[derive(Clone, Copy)]
pub(super) struct Packets(pub u64);

impl<const N: usize> Batch<'_, N> {
    /// Returns the IPv6 packets.
    #[inline(always)]
    pub(super) fn make_keys(&mut self, detailed: bool) -> Packets {
        let mut v6 = 0u64;
        for (key, headers) in self.keys.iter_mut().zip(self.headers) {
            cell::write_key(headers, detailed, key);
            v6 = v6 << 1 | u64::from(headers.family == Family::V6);
        }
        Packets(v6.reverse_bits().unbounded_shr(u64::BITS - self.headers.len() as u32))
    }
}

impl Packets {
    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub(super) fn iter<const N: usize>(self) -> impl Iterator<Item = usize> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let packet = (rest != 0).then_some(rest.trailing_zeros() as usize % N)?;
            rest &= rest - 1;
            Some(packet)
        })
    }

    /// Keeps those for which `keep` holds, without a branch on it.
    #[inline(always)]
    pub(super) fn retain(&mut self, mut keep: impl FnMut(usize) -> bool) {
        for packet in std::mem::replace(self, Self(0)).iter::<64>() {
            self.0 |= u64::from(keep(packet)) << packet;
        }
    }

    /// Those whose `sign` is negative. It is asked of all `N` places, so that it compiles to vector code.
    #[inline(always)]
    pub(super) fn with<const N: usize>(self, tester: impl Tester, sign: impl Fn(usize) -> i32) -> Self {
        if N < LANES {
            return Self(self.0 & (0..N).fold(0, |set, packet| set | u64::from(sign(packet) < 0) << packet));
        }
        let mut signs = [0; N];
        for (packet, own) in signs.iter_mut().enumerate() {
            *own = sign(packet);
        }
        let mut set = [0; 8];
        for (byte, row) in set.iter_mut().zip(signs.as_chunks().0) {
            *byte = tester.negatives(*row);
        }
        Self(self.0 & u64::from_le_bytes(set))
    }
}
