//! One share: its tags that are under way, and the window that their loss has left it.
//!
//! A period begins every half period, which is a step. It tags packets in its first step and is judged after its
//! second. So, unlike in the thesis, no packet goes at a time when its loss cannot show.

mod judge;

use bytemuck::{Pod, Zeroable};
use weir_wire::Time;

use crate::{Commons, FULL_PACKET_UNITS, Tag, Tally, Tuning, UNIT_BYTES, tick};

/// Tags are planned for at least this much in a step.
const LEAST_VOLUME: u32 = 16 * FULL_PACKET_UNITS;
const LEAST_BURST: u32 = 4 * FULL_PACKET_UNITS;
/// A share without a packet for this many steps gives way to any other.
const IDLE_STEPS: u32 = 30;

/// Counts the steps that were judged, up to the two of the first period.
const AGE: u8 = 3;
const SEASONED: u8 = 2;
const LIMITED: u8 = 4;
/// It went on sending into loss, and has lost its claim to the common window.
const BLAMED: u8 = 8;
/// The last step cut the window, which the next cannot show yet.
const JUST_CUT: u8 = 16;
const WITHHELD: u8 = 32;
/// In the last step it lost more than is forgiven.
const PERSISTED: u8 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Share {
    /// A bit for each tag that has not returned: of this step, and of the one before. Privileged packets are numbered
    /// up from 0, and the others down from 63.
    pending: [[u32; 2]; 2],
    /// For the same two steps, the privileged and the other tags.
    issued: [[u8; 2]; 2],
    /// The tick at which this step ends.
    ends: u32,
    /// In units, as are the next two. For one step.
    window: u32,
    /// What was privileged, ahead of the window's steady yield since this step began.
    spent: u32,
    offered: u32,
    pub(crate) check: u16,
    /// The loss with its history, where [`u16::MAX`] is all.
    loss: u16,
    quiet_steps: u16,
    /// What was offered in the last step, or half of what stood here before. Rounded up to four significant bits.
    volume: u8,
    flags: u8,
}

/// How things stand with one tenant, for one batch.
pub struct Beat<'a> {
    tuning: &'a Tuning,
    now: u32,
    common_window: u32,
    equal_part: u32,
    /// The part of the receipts that may have been lost on their way back.
    doubt: f32,
    pub tally: &'a mut Tally,
    random: &'a mut fastrand::Rng,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub privileged: bool,
    pub tag: Option<Tag>,
}

/// A share as it was last judged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Standing {
    pub is_new: bool,
    pub is_limited: bool,
    pub is_blamed: bool,
    pub loss: f32,
    /// What it may send as privileged, if there is any bound.
    pub rate_bps: Option<u64>,
}

impl<'a> Beat<'a> {
    #[inline]
    pub fn new(
        now: Time,
        (tuning, commons): (&'a Tuning, &Commons),
        tally: &'a mut Tally,
        random: &'a mut fastrand::Rng,
    ) -> Self {
        Self {
            tuning,
            now: tick(now),
            common_window: commons.window(),
            equal_part: commons.equal_part(),
            doubt: commons.doubt(),
            tally,
            random,
        }
    }
}

impl Share {
    #[inline]
    pub(crate) fn new(check: u16, beat: &Beat) -> Self {
        Self { check, ends: beat.now.wrapping_add(beat.tuning.step_ticks), ..Self::zeroed() }
    }

    /// Charges a packet. It gets no tag unless it `can_arrive`, and no privilege unless it `may_rise`.
    #[inline(always)]
    pub fn pass(&mut self, beat: &mut Beat, bytes: u32, (can_arrive, may_rise): (bool, bool)) -> Verdict {
        let step_ticks = beat.tuning.step_ticks;
        if self.ticks_in(beat) >= step_ticks {
            self.step(beat);
        }
        let elapsed = self.ticks_in(beat) * beat.tuning.tick_fraction;

        let (units, draw) = (bytes.div_ceil(UNIT_BYTES), beat.random.u64(..));
        self.offered = self.offered.saturating_add(units);
        let window = self.allowed(beat.common_window);
        let privileged = may_rise
            && !self.is_new()
            && (window == u32::MAX || self.pay(units, (window, part(window, elapsed)), draw as u16));
        beat.tally.sent[usize::from(!privileged)] += u64::from(units);

        let [high, low] = self.issued[0].map(u32::from);
        let tags = beat.tuning.tags;
        let is_drawn =
            high + low == 0 || (high + low < tags && self.is_worth_a_tag(units, tags, (draw >> 32) as u32));
        let tag = (can_arrive && is_drawn).then(|| {
            let number = if privileged { high } else { 63 - low } as u8;
            self.issued[0][usize::from(!privileged)] += 1;
            self.pending[0][usize::from(number / 32 % 2)] |= 1 << (number % 32);
            beat.tally.counts.tags += 1;
            Tag { ends: self.ends, number }
        });
        Verdict { privileged, tag }
    }

    /// Takes a tag that has returned. One of an earlier period, or one that came before, changes nothing.
    /// `withheld` says that the packet arrived, but that its receiver does not want to vouch for it.
    #[inline(always)]
    pub fn credit(&mut self, beat: &mut Beat, tag: Tag, withheld: bool) {
        let pending = match self.ends.wrapping_sub(tag.ends) {
            0 => &mut self.pending[0],
            earlier if earlier == beat.tuning.step_ticks => &mut self.pending[1],
            _ => return,
        };
        let bit = 1 << (tag.number % 32);
        if let Some(word) = pending.get_mut(usize::from(tag.number / 32)).filter(|word| **word & bit != 0) {
            *word &= !bit;
            self.flags |= if withheld { WITHHELD } else { 0 };
            beat.tally.counts.receipts += 1;
            beat.tally.counts.withheld += u64::from(withheld);
        }
    }

    pub fn standing(&self, (tuning, commons): (&Tuning, &Commons)) -> Standing {
        let (is_new, window) = (self.is_new(), self.allowed(commons.window()));
        Standing {
            is_new,
            is_limited: self.has(LIMITED),
            is_blamed: self.has(BLAMED),
            loss: self.loss(),
            rate_bps: match window {
                _ if is_new => Some(0),
                u32::MAX => None,
                _ => Some(tuning.rate_bps(window.into())),
            },
        }
    }

    /// A share that behaves and sends is never pushed out, and a new one has its first period.
    #[inline]
    pub(crate) fn gives_way(&self, beat: &Beat) -> bool {
        let is_slight = self.volume().max(self.offered) < LEAST_BURST;
        let steps = if self.is_new() || self.has(BLAMED) || is_slight { 4 } else { IDLE_STEPS };
        self.ticks_in(beat) >= steps * beat.tuning.step_ticks
    }

    /// The ticks since this step began.
    #[inline(always)]
    fn ticks_in(&self, beat: &Beat) -> u32 {
        beat.now.wrapping_add(beat.tuning.step_ticks).wrapping_sub(self.ends)
    }

    /// Half of the common window is free, and the other half goes by what a share has delivered. So an attacker gains
    /// nothing by moving on to a fresh address.
    #[inline(always)]
    fn allowed(&self, common_window: u32) -> u32 {
        match common_window {
            _ if self.has(BLAMED) => self.window,
            u32::MAX => u32::MAX,
            _ => self.window.saturating_add(common_window / 2).min(common_window).max(self.window),
        }
    }

    /// Each byte has the same chance of a tag, so the lost tail of a burst has its part. Three quarters of the tags
    /// go to the volume that is expected, and the rest thin out over whatever comes beyond it.
    #[inline(always)]
    fn is_worth_a_tag(&self, units: u32, tags: u32, draw: u32) -> bool {
        let expected = self.volume().max(LEAST_VOLUME);
        let spread = if self.offered <= expected { expected } else { self.offered.saturating_mul(4) };
        part(spread, draw) < units * tags * 3 / 4
    }

    /// It is kept as the exponent and three more bits of a float.
    #[inline(always)]
    fn volume(&self) -> u32 {
        f32::from_bits((u32::from(self.volume) << 20) + 1f32.to_bits()) as u32
    }

    #[inline(always)]
    fn set_volume(&mut self, units: u32) {
        self.volume = ((units.max(1) as f32).to_bits() - 1f32.to_bits()).div_ceil(1 << 20).min(255) as u8;
    }

    #[inline(always)]
    fn is_new(&self) -> bool {
        self.flags & AGE < SEASONED
    }

    #[inline(always)]
    fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    fn loss(&self) -> f32 {
        f32::from(self.loss) * (1.0 / f32::from(u16::MAX))
    }

    /// A token bucket, at most one step deep. Its depth is earned, or a crowd of quiet shares could flood at once.
    ///
    /// TCP that meets a hard limit loses a whole flight and stalls, so up to a quarter of the packets are refused ahead
    /// of it, singly.
    #[inline(always)]
    fn pay(&mut self, units: u32, (window, earned): (u32, u32), draw: u16) -> bool {
        let depth = match self.has(BLAMED) {
            false => window.min(self.window.saturating_mul(2)).max(window / 8).max(LEAST_BURST),
            true => (window / 16).max(LEAST_BURST / 2),
        };
        let debt = self.spent.saturating_sub(earned).min(depth.saturating_add(depth.max(units)));
        let fill = debt as f32 / depth as f32;
        let fits = debt < depth
            && (fill < 0.25 || self.has(BLAMED) || f32::from(draw) >= fill * fill * fill * 16_384.0);
        self.spent = earned.saturating_add(debt).saturating_add(if fits { units } else { 0 });
        fits
    }
}

/// `fraction` is of 2^32.
#[inline(always)]
fn part(whole: u32, fraction: u32) -> u32 {
    ((u64::from(whole) * u64::from(fraction)) >> 32) as u32
}
