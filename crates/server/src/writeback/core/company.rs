//! Whether a sync should wait a moment for callers who are about to want it.
//!
//! Callers whom a sync answers send their next calls just after the following sync has begun. Left
//! alone they stay in two groups that take turns, and each waits for two syncs in place of one.

use std::time::{Duration, Instant};

/// Timers tick no finer, so a disk that syncs in under four of these is never kept waiting.
const LEAST_PATIENCE: Duration = Duration::from_millis(1);
const MOST_PATIENCE: Duration = Duration::from_millis(4);

/// The callers who wanted a file synced when its last sync ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::writeback) struct Company {
    pub callers: usize,
    /// How long to wait until as many are there again.
    pub patience: Duration,
    expires: Instant,
}

impl Company {
    /// None for a lone caller, and for a disk that is fast.
    pub fn of(callers: usize, started: Instant, ended: Instant) -> Option<Self> {
        let took = ended - started;
        let patience = MOST_PATIENCE.min(took / 4);
        let company = Self { callers, patience, expires: ended + took };
        (callers > 1 && patience >= LEAST_PATIENCE).then_some(company)
    }

    pub fn is_expected(&self, now: Instant) -> bool {
        now < self.expires
    }
}
