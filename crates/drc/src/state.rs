//! What a slot holds, in one word.
//!
//! ```text
//! free      000 | 0
//! done      001 | 45 bits: completion time | 16 bits of the fingerprint
//! claimed   100 | 61 bits of the fingerprint
//! running   101 | 61 bits of the fingerprint
//! overruled 110 | 0
//! ```
//!
//! As numbers, free sorts first and finished entries follow by age, so a bucket's least word is the
//! one to replace. The lowest 16 bits are the same in each phase of a call, so one comparison rules
//! a slot out.

use std::time::Duration;

use crate::Fingerprint;

const PHASE_SHIFT: u32 = 61;
const BELOW_PHASE: u64 = (1 << PHASE_SHIFT) - 1;
const TAG_BITS: u32 = u16::BITS;

const DONE: u64 = 0b001 << PHASE_SHIFT;
const CLAIMED: u64 = 0b100 << PHASE_SHIFT;
const RUNNING: u64 = 0b101 << PHASE_SHIFT;
const OVERRULED: u64 = 0b110 << PHASE_SHIFT;

/// A time or an age in milliseconds. It stops at 45 bits, which is over 1,000 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Millis(pub(crate) u64);

impl From<Duration> for Millis {
    #[inline]
    fn from(time: Duration) -> Self {
        Self(time.as_millis().min(u128::from(BELOW_PHASE >> TAG_BITS)) as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct State(pub(crate) u64);

impl State {
    pub(crate) const FREE: Self = Self(0);
    /// A claim that lost a race. Only its owner frees it: were the slot reused meanwhile by another
    /// copy of the call, the owner would take that copy's claim for its own.
    pub(crate) const OVERRULED: Self = Self(OVERRULED);

    #[inline]
    pub(crate) fn claimed(call: Fingerprint) -> Self {
        Self(CLAIMED | call.low & BELOW_PHASE)
    }

    #[inline]
    pub(crate) fn running(call: Fingerprint) -> Self {
        Self(RUNNING | call.low & BELOW_PHASE)
    }

    #[inline]
    pub(crate) fn done(call: Fingerprint, now: Millis) -> Self {
        Self(DONE | now.0 << TAG_BITS | u64::from(call.low as u16))
    }

    /// False if the slot surely does not hold `call`.
    #[inline]
    pub(crate) fn may_hold(self, call: Fingerprint) -> bool {
        self.0 as u16 == call.low as u16
    }

    /// Whether some thread owns the slot.
    #[inline]
    pub(crate) fn is_owned(self) -> bool {
        self.0 >= CLAIMED
    }

    /// The time since completion, if the slot holds a finished call.
    #[inline]
    pub(crate) fn age(self, now: Millis) -> Option<Millis> {
        let completed = (self.0 & BELOW_PHASE) >> TAG_BITS;
        (self.0 & !BELOW_PHASE == DONE).then(|| Millis(now.0.saturating_sub(completed)))
    }
}
