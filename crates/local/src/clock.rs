//! Cheap times for the caches.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pacenfs_os::coarse_milliseconds;
use pacenfs_os::fs::Time;
use pacenfs_store::Timestamp;

/// The kernel stamps files from a clock that ticks at least every 10 ms.
pub(super) const FILE_CLOCK_TICK: Duration = Duration::from_millis(10);

/// A moment, good to a few milliseconds, and several times cheaper to read than an `Instant`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

impl Moment {
    pub(super) const NEVER: Self = Self(u64::MAX);

    pub(super) fn now() -> Self {
        Self(coarse_milliseconds())
    }

    pub(super) fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis() as u64))
    }
}

/// A moment that threads share, and that moves only forward.
#[derive(Debug)]
pub(super) struct SharedMoment(AtomicU64);

impl SharedMoment {
    pub(super) fn new(moment: Moment) -> Self {
        Self(AtomicU64::new(moment.0))
    }

    pub(super) fn get(&self) -> Moment {
        Moment(self.0.load(Relaxed))
    }

    pub(super) fn advance(&self, to: Moment) {
        // Reading first keeps a hot file's cache line shared between cores.
        if self.get() < to {
            self.0.fetch_max(to.0, Relaxed);
        }
    }
}

/// Whether the next change to a file is sure to move its change time away from `changed`.
pub(super) fn has_settled((seconds, nanoseconds): Time) -> bool {
    let now = Timestamp::now();
    let age = (i128::from(now.seconds) - i128::from(seconds)) * 1_000_000_000
        + (i128::from(now.nanoseconds) - i128::from(nanoseconds));
    // FAT counts in steps of two seconds, and many others in whole ones.
    let step = if nanoseconds == 0 { Duration::from_secs(2) } else { FILE_CLOCK_TICK };
    age.unsigned_abs() > (step + FILE_CLOCK_TICK).as_nanos()
}
