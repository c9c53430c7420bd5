//! How things stand at one target for one batch, read once from what the workers share.

use weir_admit::{Bucket, Conditions, Phase, Quotas};
use weir_wire::{Address, Headers, Time};

use crate::plan::{Bottleneck, Tenant};
use crate::{Delivery, Enforcement, Plan, Target};

/// Beside the kinds of proof, in the keys of [`Plan::allowances`].
const REPLIES: u8 = u8::MAX;

#[derive(Clone, Copy)]
pub(super) struct Siege<'a> {
    pub(super) plan: &'a Plan,
    pub(super) now: Time,
    pub(super) tenant: &'a Tenant,
    /// Whether sources are asked for proof.
    pub(super) strained: bool,
    /// The limit on challenges, while there may be any.
    pub(super) challenges: Option<&'a Bucket>,
    /// Whether the tenant has grantors elsewhere, and none answers.
    pub(super) orphaned: bool,
    pub(super) target: Target,
    /// The destination's own capacity and the tenant's link, each only if it is contended.
    contended: [Option<&'a Bottleneck>; 2],
    since: Time,
}

impl<'a> Siege<'a> {
    /// `dead` is by tunnel, and may be empty if none is.
    #[inline(always)]
    pub(super) fn of(plan: &'a Plan, target: Target, now: Time, dead: &[bool]) -> Self {
        let tenant = plan.tenant(target);
        let contended = [target.capacity(), Some(target.link)].map(|index| {
            Some(&plan.bottlenecks[index? as usize]).filter(|bottleneck| bottleneck.contended())
        });
        let (mut strained, mut since) = (false, now);
        for bottleneck in contended.into_iter().flatten().filter(|_| tenant.proves) {
            let strain = bottleneck.quotas.strained_since(now);
            strained |= strain.is_some();
            since = since.min(strain.unwrap_or(now)).min(bottleneck.pressure.since().unwrap_or(now));
        }
        let challenges = tenant.challenges.as_deref().filter(|_| strained);
        let orphaned = is_orphaned(tenant, dead);
        Self { plan, now, tenant, strained, challenges, orphaned, target, contended, since }
    }

    /// `engaged` says that the destination is under pressure.
    #[inline(always)]
    pub(super) fn conditions(&self, engaged: bool) -> Conditions {
        let enforced = engaged || matches!(self.tenant.enforcement, Enforcement::Always);
        let phase = match self.tenant.proves {
            false => Phase::Indifferent,
            true if engaged || (enforced && self.strained) => Phase::Pressed { since: self.since },
            true => Phase::Calm,
        };
        Conditions { enforced, phase, orphaned: self.orphaned }
    }

    #[inline(always)]
    pub(super) fn quotas(&self) -> impl Iterator<Item = &'a Quotas> {
        self.contended.into_iter().flatten().map(|bottleneck| &*bottleneck.quotas)
    }

    /// Pays for what may be a reply from its destination's budget for those.
    pub(super) fn take_reply(&self, destination: Address, bytes: u32) -> bool {
        let pace = &self.plan.bottlenecks[self.target.bottleneck as usize].replies;
        self.plan.allowances.take(self.key(destination, REPLIES), pace, self.now, bytes)
    }

    /// Names one of a source's allowances at this tenant.
    #[inline]
    pub(super) fn source_key(&self, headers: &Headers, allowance: u8) -> u64 {
        self.key(self.tenant.flow(headers.flow()).source(), allowance)
    }

    #[inline]
    fn key(&self, address: Address, allowance: u8) -> u64 {
        let kind = u128::from(self.target.tenant) << 16 | u128::from(allowance) << 8 | address.family as u128;
        self.plan.allowance_hash.pair(address.bits, kind)
    }
}

#[inline(always)]
pub(super) fn is_orphaned(tenant: &Tenant, dead: &[bool]) -> bool {
    !dead.is_empty()
        && tenant.delivery == Delivery::Tunnel
        && tenant.grantors.tunnels().iter().all(|&tunnel| dead[tunnel])
}
