//! Group commit: a sync waits a moment for callers who are about to want it. It never waits for a
//! lone caller, nor longer than a quarter of what the last sync took.
//!
//! Callers whom a sync answers send their next calls just after the following sync has begun. Left
//! alone they stay in two groups that take turns, and each waits for two syncs in place of one.

use std::time::{Duration, Instant};

/// Timers tick no finer, so a disk that syncs in under four of these is never kept waiting.
const SHORTEST_DELAY: Duration = Duration::from_millis(1);
const LONGEST_DELAY: Duration = Duration::from_millis(4);

/// The callers who wanted a file synced when its last sync ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::writeback) struct Group {
    pub callers: usize,
    /// How long to wait until as many are there again.
    pub delay: Duration,
    expires: Instant,
}

impl Group {
    /// None for a lone caller, and for a disk that is fast.
    pub fn of(callers: usize, started: Instant, ended: Instant) -> Option<Self> {
        let took = ended - started;
        let delay = LONGEST_DELAY.min(took / 4);
        let group = Self { callers, delay, expires: ended + took };
        (callers > 1 && delay >= SHORTEST_DELAY).then_some(group)
    }

    pub fn is_expected(&self, now: Instant) -> bool {
        now < self.expires
    }
}
