//! What a gate signs.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use weir_attest::files::Version;
use weir_attest::{Hex, Level};
use weir_wire::Address;

use crate::Written;
use crate::signed::Document;

/// One round of one party's log. The key that signs it is the one that the gate's evidence is for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub version: Version,
    pub tenant: String,
    /// The host's name for the neighbour, or none in the tenant's own reports.
    pub neighbour: Option<String>,
    /// The grantor whose packets the log holds.
    pub grantor: Option<Written<Address>>,
    /// The SHA-256 of the party's key.
    pub party: Hex,
    /// At which the party accepted the gate's evidence.
    pub level: Level,

    /// From 0, after each start of the gate.
    pub index: u64,
    /// The SHA-256 of the report before.
    pub previous: Option<Hex>,
    pub round: u64,
    pub round_ms: u64,
    /// Whether the log began in this round.
    pub opens: bool,
    /// False if the log lacks a part of the round, or a worker's share of it.
    pub whole: bool,
    pub ended: Option<Ending>,
    /// The tenant, or one of its grantors, has not collected its latest reports from this gate.
    #[serde(default)]
    pub unwatched: bool,

    /// Each that was in force in the round, in order.
    pub contracts: Vec<InForce>,
    pub counts: Counts,
    /// The packets in the log, and the SHA-256 of the log, which only the party gets.
    pub logged: u64,
    pub log: Hex,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InForce {
    pub rules_version: u64,
    /// The SHA-256 of the terms.
    pub digest: Hex,
    pub since_ms: u64,
}

weir_attest::named! {
    Ending {
        Tenant = "aborted_by_tenant",
        Host = "ended_by_host",
        Proof = "proof_lapsed",
    }
}

/// A packet that is queued when a round ends has its outcome in the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub arrived: u64,
    pub forwarded: u64,
    /// By the signed rules, which the host cannot sway.
    pub filter_drops: u64,
    /// By reason: limits, admission and the channels.
    pub stateful_drops: BTreeMap<String, u64>,
    /// By reason: what the gate could not deliver.
    pub other_drops: BTreeMap<String, u64>,
    /// Packets outside the gate's cells, counted when their grace has passed. Only the tenant's reports have them.
    pub missteered: u64,
}

impl Document for Report {
    const LABEL: &[u8] = b"weir-report-1\0";
}

impl Report {
    /// When the round began, in seconds since 1970 by the gate's clock.
    pub fn time(&self) -> u64 {
        self.round.saturating_mul(self.round_ms) / 1000
    }
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.arrived, other.arrived);
        add(&mut self.forwarded, other.forwarded);
        add(&mut self.missteered, other.missteered);
        add(&mut self.filter_drops, other.filter_drops);
        for (sums, drops) in
            [(&mut self.stateful_drops, &other.stateful_drops), (&mut self.other_drops, &other.other_drops)]
        {
            drops.iter().for_each(|(reason, &count)| add(sums.entry(reason.clone()).or_default(), count));
        }
    }
}
