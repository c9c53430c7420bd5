//! The one rank order that all stages share, and its DSCP values.

use crate::Decision;

/// Sorts from the least to the most deserving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Request(Priority),
    BestEffort,
    /// Within the budget of a flow that came under pressure, and gave some proof of its source.
    Newcomer,
    /// Within its flow's budget.
    Budgeted,
    /// With its token's priority, below [`Rank::PRIORITIES`].
    Attested(u8),
    Operational,
}

/// A request's place in its channel: by standing, then by waiting time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(u8);

/// What the gate knows of a request's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Unproven,
    Reachable,
    Established,
}

/// What the gate tells the path and the grantor about a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub rank: Rank,
    /// The flow wants a decision. A request is delivered only if granted; any other packet regardless.
    pub asks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DscpMap {
    pub operational: u8,
    pub attested: u8,
    pub budgeted: u8,
    pub best_effort: u8,
    /// Any packet that asks for a decision but is no request.
    pub renewal: u8,
    /// By [`Standing`]. `None` gives 3 to 63 by waiting time.
    pub requests: Option<[u8; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DscpError {
    #[error("DSCP {0} is beyond the largest, 63")]
    TooLarge(u8),
    #[error("only best effort may have DSCP 0, which every unmarked packet carries")]
    PrivilegedZero,
    #[error("DSCP {0} has two meanings: requests, renewals and other packets must differ")]
    Ambiguous(u8),
}

impl Priority {
    /// The number of distinct priorities.
    pub const LEVELS: usize = 192;
    pub const MAX_WAIT: u8 = 60;

    /// `wait` is the base-2 logarithm of the picoseconds since the flow's last packet.
    #[inline]
    pub fn new(standing: Standing, wait: u8) -> Self {
        Self((standing as u8) << 6 | wait.min(Self::MAX_WAIT))
    }

    #[inline]
    pub fn wait(self) -> u8 {
        self.0 & 63
    }

    /// Below [`Self::LEVELS`], and higher is better.
    #[inline]
    pub fn level(self) -> usize {
        self.0.into()
    }
}

impl Rank {
    pub const PRIORITIES: u8 = 4;

    #[inline]
    pub fn attested(priority: u8) -> Self {
        Self::Attested(priority.min(Self::PRIORITIES - 1))
    }

    #[inline]
    pub fn is_attested(self) -> bool {
        matches!(self, Self::Attested(_))
    }

    #[inline]
    pub(crate) fn encode(self) -> u8 {
        match self {
            Self::Request(priority) => priority.0,
            Self::BestEffort => 208,
            Self::Newcomer => 216,
            Self::Budgeted => 224,
            Self::Attested(priority) => 240 + priority,
            Self::Operational => 255,
        }
    }

    pub(crate) fn decode(byte: u8) -> Self {
        match byte {
            0..192 => Self::Request(Priority(byte)),
            192..216 => Self::BestEffort,
            216..224 => Self::Newcomer,
            224..240 => Self::Budgeted,
            240..255 => Self::attested(byte - 240),
            255 => Self::Operational,
        }
    }
}

impl Label {
    #[inline]
    pub const fn plain(rank: Rank) -> Self {
        Self { rank, asks: false }
    }

    #[inline]
    pub fn is_request(self) -> bool {
        matches!(self.rank, Rank::Request(_))
    }

    /// Whether the packet that asked must be dropped, given the answer.
    #[inline]
    pub fn is_refused_by(self, decision: &Decision) -> bool {
        self.is_request() && matches!(decision, Decision::Decline { .. })
    }
}

impl DscpMap {
    /// Standard code points: CS6, AF41, AF31, default, AF32, and AF23 to AF21 for requests.
    pub const WEIR: Self = Self {
        operational: 48,
        attested: 34,
        budgeted: 26,
        best_effort: 0,
        renewal: 28,
        requests: Some([22, 20, 18]),
    };

    /// The paper's values. Its routers reserve bandwidth for DSCP 0, so Weir sends nothing with that mark.
    pub const GATEKEEPER: Self =
        Self { operational: 1, attested: 1, budgeted: 1, best_effort: 1, renewal: 2, requests: None };

    #[inline]
    pub fn dscp(&self, label: Label) -> u8 {
        match label.rank {
            Rank::Request(Priority(level)) => match self.requests {
                Some(by_standing) => by_standing[usize::from(level >> 6).min(2)],
                None => 3 + (level & 63).min(Priority::MAX_WAIT),
            },
            _ if label.asks => self.renewal,
            Rank::BestEffort => self.best_effort,
            Rank::Newcomer | Rank::Budgeted => self.budgeted,
            Rank::Attested(_) => self.attested,
            Rank::Operational => self.operational,
        }
    }

    /// As much of a label as a DSCP value tells: `ipip` has no other place for it.
    pub fn label(&self, dscp: u8) -> Label {
        if self.is_request(dscp) {
            Label { rank: Rank::Request(Priority(0)), asks: true }
        } else {
            Label { rank: Rank::BestEffort, asks: dscp == self.renewal }
        }
    }

    pub fn validate(&self) -> Result<(), DscpError> {
        let plain = [self.best_effort, self.operational, self.attested, self.budgeted];
        let privileged = || plain[1..].iter().chain([&self.renewal]).chain(self.requests.iter().flatten());
        if let Some(&large) = privileged().chain([&self.best_effort]).find(|&&dscp| dscp > 63) {
            return Err(DscpError::TooLarge(large));
        }
        if privileged().any(|&dscp| dscp == 0) {
            return Err(DscpError::PrivilegedZero);
        }
        let renewal = Some(self.renewal).filter(|&dscp| self.is_request(dscp));
        let clash = plain.into_iter().find(|&dscp| self.label(dscp).asks).or(renewal);
        clash.map_or(Ok(()), |dscp| Err(DscpError::Ambiguous(dscp)))
    }

    fn is_request(&self, dscp: u8) -> bool {
        self.requests.map_or(dscp >= 3, |values| values.contains(&dscp))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(standing: Standing, wait: u8) -> Rank {
        Rank::Request(Priority::new(standing, wait))
    }

    #[test]
    fn ranks_keep_their_order_on_the_wire() {
        let ranks = [
            request(Standing::Unproven, 0),
            request(Standing::Unproven, 200),
            request(Standing::Reachable, 0),
            request(Standing::Established, 0),
            request(Standing::Established, 60),
            Rank::BestEffort,
            Rank::Newcomer,
            Rank::Budgeted,
            Rank::Attested(0),
            Rank::Attested(3),
            Rank::Operational,
        ];
        assert!(ranks.is_sorted() && ranks.map(Rank::encode).is_sorted());
        assert_eq!(ranks.map(|rank| Rank::decode(rank.encode())), ranks);
    }

    #[test]
    fn a_grantor_can_tell_from_the_dscp_what_a_packet_asks() {
        for map in [DscpMap::WEIR, DscpMap::GATEKEEPER] {
            assert_eq!(map.validate(), Ok(()));
            for rank in (0..=255).map(Rank::decode) {
                for asks in [true, matches!(rank, Rank::Request(_))] {
                    let sent = Label { rank, asks };
                    let seen = map.label(map.dscp(sent));
                    assert_eq!((seen.asks, seen.is_request()), (sent.asks, sent.is_request()));
                }
            }
        }
    }

    #[test]
    fn the_gatekeeper_preset_has_the_papers_values() {
        let dscp = |rank, asks| DscpMap::GATEKEEPER.dscp(Label { rank, asks });
        assert_eq!((dscp(Rank::Budgeted, false), dscp(Rank::Budgeted, true)), (1, 2));
        assert_eq!([0, 38, 99].map(|wait| dscp(request(Standing::Unproven, wait), true)), [3, 41, 63]);
    }

    #[test]
    fn a_map_that_privileges_zero_or_is_ambiguous_is_refused() {
        assert_eq!(DscpMap { operational: 0, ..DscpMap::WEIR }.validate(), Err(DscpError::PrivilegedZero));
        assert_eq!(DscpMap { renewal: 26, ..DscpMap::WEIR }.validate(), Err(DscpError::Ambiguous(26)));
        assert_eq!(DscpMap { renewal: 9, ..DscpMap::GATEKEEPER }.validate(), Err(DscpError::Ambiguous(9)));
        assert_eq!(DscpMap { attested: 64, ..DscpMap::WEIR }.validate(), Err(DscpError::TooLarge(64)));
    }
}
