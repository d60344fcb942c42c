//! What a slot holds, in one word.
//!
//! ```text
//! free      00  | 0
//! done      01  | 42 bits: completion time | 4 bits: slot | 16 bits of the fingerprint
//! claimed   100 | 61 bits of the fingerprint
//! running   101 | 61 bits of the fingerprint
//! overruled 110 | 0
//! ```
//!
//! As numbers, free sorts first and finished entries follow by age, so a bucket's least word is the
//! one to replace, and says where it is. The lowest 16 bits, the tag, are the same in each phase of
//! a call, so one comparison rules a slot out.

use std::hint::select_unpredictable;
use std::time::Duration;

use crate::Fingerprint;

/// A slot's position in its bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot(pub(crate) usize);

const PHASE_SHIFT: u32 = 61;
const BELOW_PHASE: u64 = (1 << PHASE_SHIFT) - 1;
const SLOT_SHIFT: u32 = u16::BITS;
const TIME_SHIFT: u32 = SLOT_SHIFT + 4;
const LATEST: u64 = (DONE - 1) >> TIME_SHIFT;

const DONE: u64 = 0b010 << PHASE_SHIFT;
const CLAIMED: u64 = 0b100 << PHASE_SHIFT;
const RUNNING: u64 = 0b101 << PHASE_SHIFT;
const OVERRULED: u64 = 0b110 << PHASE_SHIFT;

/// A time or an age in milliseconds. It stops at 42 bits, which is 139 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Millis(pub(crate) u64);

impl From<Duration> for Millis {
    #[inline]
    fn from(time: Duration) -> Self {
        Self((time.as_secs().min(LATEST) * 1000 + u64::from(time.subsec_millis())).min(LATEST))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct State(pub(crate) u64);

impl State {
    pub(crate) const FREE: Self = Self(0);
    /// A claim that lost a race. Only its owner frees it: were the slot reused meanwhile by another
    /// copy of the call, the owner would take that copy's claim for its own.
    pub(crate) const OVERRULED: Self = Self(OVERRULED);
    pub(crate) const GREATEST: Self = Self::OVERRULED;

    #[inline]
    pub(crate) fn claimed(call: Fingerprint) -> Self {
        Self(CLAIMED | call.low & BELOW_PHASE)
    }

    #[inline]
    pub(crate) fn running(call: Fingerprint) -> Self {
        Self(RUNNING | call.low & BELOW_PHASE)
    }

    #[inline]
    pub(crate) fn done(call: Fingerprint, slot: Slot, now: Millis) -> Self {
        Self(DONE | now.0 << TIME_SHIFT | (slot.0 as u64) << SLOT_SHIFT | u64::from(call.tag()))
    }

    #[inline]
    pub(crate) fn tag(self) -> u16 {
        self.0 as u16
    }

    /// `min`, but never by a branch, since a bucket's states lie in random order.
    #[inline]
    pub(crate) fn lesser(self, other: Self) -> Self {
        Self(select_unpredictable(other.0 < self.0, other.0, self.0))
    }

    #[inline]
    fn is_done(self) -> bool {
        (DONE..CLAIMED).contains(&self.0)
    }

    /// Where this state is, if it is that of a finished call.
    #[inline]
    pub(crate) fn done_slot(self) -> Option<Slot> {
        self.is_done().then_some(Slot((self.0 >> SLOT_SHIFT & 0xf) as usize))
    }

    /// The time since completion, if the slot holds a finished call.
    #[inline]
    pub(crate) fn age(self, now: Millis) -> Option<Millis> {
        let completed = self.0 >> TIME_SHIFT & LATEST;
        self.is_done().then(|| Millis(now.0.saturating_sub(completed)))
    }
}
