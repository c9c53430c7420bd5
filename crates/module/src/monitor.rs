//! The decision to mark a packet.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_admit::{KeyedBuckets, Pace};
use weir_assay::{Badge, Limit, Marker};
use weir_attest::{Reason, Refusal, random};
use weir_table::KeyedHash;
use weir_wire::{Headers, Link, Time};

use crate::{Grant, Kind, Rules, Seal};

const HOST_CELLS: usize = 1 << 16;

/// Who has sent a packet, as the kernel tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The SHA-256 of its executable.
    pub program: [u8; 32],
    pub cgroup: String,
}

/// The numbers of one window that may have been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    pub seconds: u16,
    pub window: u32,
    pub numbers: u32,
}

pub(crate) struct Monitor {
    kind: Kind,
    held: Option<(Badge, Marker, Rules)>,
    /// By their length. They outlast tokens, since a number that is used twice gets the client revoked.
    windows: BTreeMap<u16, Spent>,
    hosts: (KeyedBuckets, KeyedHash),
    first_second: u32,
    /// What the hosts' buckets count from.
    epoch: Option<u32>,
}

impl Monitor {
    /// It marks nothing in its first second, which an earlier process may have used.
    pub(crate) fn new(kind: Kind, first_second: u32, spent: Option<Spent>) -> Self {
        let windows = spent.into_iter().map(|spent| (spent.seconds, spent)).collect();
        let hash = KeyedHash::new(|| u64::from_ne_bytes(random().as_chunks().0[0]));
        let hosts = KeyedBuckets::new(if kind == Kind::Proxy { HOST_CELLS } else { 1 });
        Self { kind, held: None, windows, hosts: (hosts, hash), first_second, epoch: None }
    }

    pub(crate) fn install(&mut self, grant: &Grant) -> Result<(), Refusal> {
        let read = Badge::from_bytes(&grant.badge).zip(<[u8; 32]>::try_from(&grant.key[..]).ok());
        let (badge, key) = read.ok_or_else(|| Reason::Malformed.because("the grant has no token"))?;
        if grant.rules.kind != self.kind {
            return Err(Reason::WrongKind.because(format_args!("the grant is for a {}", grant.rules.kind)));
        }
        let marker = Marker::new(badge.scheme(), &key);
        self.held = Some((badge, marker, grant.rules.clone()));
        Ok(())
    }

    pub(crate) fn mark(&mut self, second: u32, origin: Option<&Origin>, packet: &[u8]) -> Option<Seal> {
        let headers = weir_wire::parse(Link::Raw, packet).ok()??;
        let token = self.held.as_ref()?.0.token();
        if second == self.first_second || second >= token.expires || !self.approves(second, origin, &headers)
        {
            return None;
        }
        let number = self.take_number(token.limit, second)?;
        Some(Seal { number, bytes: self.held.as_mut()?.1.seal((&headers, packet), (second, number))? })
    }

    fn approves(&mut self, second: u32, origin: Option<&Origin>, headers: &Headers) -> bool {
        let Some((.., rules)) = &self.held else { return false };
        match self.kind {
            Kind::Limiter => true,
            Kind::Attributor => origin.is_some_and(|Origin { program, cgroup }| {
                rules.programs.iter().any(|approved| approved[..] == program[..])
                    || rules.cgroups.iter().any(|approved| Path::new(cgroup).starts_with(approved))
            }),
            Kind::Proxy => rules.host_packets_per_second.is_none_or(|rate| {
                let (buckets, hash) = &self.hosts;
                let now = Time(0)
                    + Duration::from_secs(second.saturating_sub(*self.epoch.get_or_insert(second)).into());
                let pace = Pace::new(rate.into(), Duration::from_secs(1), 1);
                buckets.take(hash.pair(headers.src >> 64, headers.family as u128), &pace, now, 1)
            }),
        }
    }

    /// The time is the host's word. It gains nothing by that, since a window that is over never comes again.
    fn take_number(&mut self, limit: Limit, second: u32) -> Option<u32> {
        let fresh = Spent { seconds: limit.seconds, window: limit.window_at(second), numbers: 0 };
        let spent = self.windows.entry(limit.seconds).or_insert(fresh);
        if fresh.window > spent.window {
            *spent = fresh;
        }
        let number =
            (fresh.window == spent.window && spent.numbers < limit.packets).then_some(spent.numbers)?;
        spent.numbers += 1;
        Some(number)
    }
}
