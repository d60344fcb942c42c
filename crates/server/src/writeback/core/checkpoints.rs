//! Checkpoints: background syncs that bound a file's dirty data in time, not in bytes.
//!
//! A UDP client resends a COMMIT after 1.1 s, so the disk must not fall further behind than that.
//! Only a sync tells how far behind it is. So a stream is synced again and again, and during each
//! sync its writers are paced: to the rate at which that sync moves data, times a gain that is
//! below one if the sync takes longer than [`TARGET`].
//!
//! Nothing is paced between syncs, so a wrong estimate ends with the sync that it was made for.

use std::time::Duration;

use super::throttle::Pace;

/// How long a sync should take.
const TARGET: Duration = Duration::from_millis(750);
/// The age and the amount of dirty data from which it is worth a sync.
const MIN_AGE: Duration = Duration::from_millis(400);
pub(in crate::writeback) const MIN_BYTES: u64 = 2 << 20;
/// Holes cost the disk seeks, so calls that are late get this long to fill them.
const HOLE_WAIT: Duration = Duration::from_millis(100);
/// Files that shared a sync learn of its end within this of each other.
const SETTLING: Duration = Duration::from_millis(20);

struct Running {
    bytes: u64,
    /// The dirty bytes of the whole store at its start. They decide how long it takes.
    backlog: u64,
    /// When the disk could begin on those bytes.
    began: Duration,
    previous: Option<Finished>,
}

#[derive(Clone, Copy)]
struct Finished {
    bytes: u64,
    backlog: u64,
    took: Duration,
    ended: Duration,
}

/// The checkpoints of one file. Times count from any fixed moment.
#[derive(Default)]
pub(in crate::writeback) struct Checkpoints {
    running: Option<Running>,
    last: Option<Finished>,
    pace: Pace,
}

impl Checkpoints {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Whether to start one for `dirty` bytes, the oldest of which have this `age`.
    pub fn is_due(&self, now: Duration, dirty: u64, age: Duration, has_holes: bool) -> bool {
        let min_age = if has_holes { MIN_AGE + HOLE_WAIT } else { MIN_AGE };
        // As in slow start. A fast writer would otherwise undo in one pause all that it was paced for.
        let has_doubled = self.recent(now).is_some_and(|last| dirty >= 2 * last.bytes);
        !self.is_running() && dirty >= MIN_BYTES && (age >= min_age || has_doubled)
    }

    fn recent(&self, now: Duration) -> Option<Finished> {
        self.last.filter(|last| now - last.ended < MIN_AGE)
    }

    pub fn start(&mut self, now: Duration, bytes: u64, backlog: u64) {
        let previous = self.recent(now);
        // Before a first checkpoint, write-behind has been at work.
        let began = previous.map_or(now.saturating_sub(MIN_AGE), |previous| previous.ended);
        self.running = Some(Running { bytes, backlog: backlog.max(bytes), began, previous });
    }

    pub fn finish(&mut self, now: Duration) {
        self.pace = Pace::default();
        self.last = (self.running.take()).map(|Running { bytes, backlog, began, .. }| Finished {
            bytes,
            backlog,
            took: now - began,
            ended: now,
        });
    }

    /// Books a write that made `bytes` dirty, and returns how long its reply is to wait.
    pub fn delay(&mut self, now: Duration, bytes: u64, backlog: u64) -> Duration {
        let Some(running) = &mut self.running else { return Duration::ZERO };
        if now - running.began < SETTLING {
            running.backlog = running.backlog.min(backlog).max(running.bytes);
        }
        let expected = running.previous.map_or(Duration::ZERO, |previous| {
            previous.took.mul_f64(running.backlog as f64 / previous.backlog as f64)
        });
        let takes = expected.max(now - running.began);
        // The root damps the loop, whose feedback comes a whole sync late.
        let slowdown = takes.div_duration_f64(TARGET).sqrt();
        self.pace.book(now, takes.mul_f64(slowdown * bytes as f64 / running.bytes as f64))
    }
}
