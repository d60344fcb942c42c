//! A model of a store that is instant, except that now and then it stops for a while.

use std::time::Duration;

use pacenfs::store::{ByteRange, FileId, async_trait};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::timing::{Access, Timing};
use crate::units::format_size;

/// Stalls each time a reader gets so many bytes further, so every run meets the same stalls.
pub(crate) struct Stalls {
    epoch: Instant,
    schedule: Mutex<Schedule>,
}

struct Schedule {
    every: u64,
    length: Duration,
    stalls: u32,
    stalled_until: Duration,
    reads: u64,
}

impl Schedule {
    /// When a read of `offset` that comes `now` may go on.
    fn release(&mut self, offset: u64, now: Duration) -> Duration {
        self.reads += 1;
        if offset >= u64::from(self.stalls) * self.every + self.every / 2 {
            self.stalls += 1;
            self.stalled_until = self.stalled_until.max(now) + self.length;
        }
        self.stalled_until.max(now)
    }
}

impl Stalls {
    pub(crate) fn new(every: u64, length: Duration) -> Self {
        let schedule =
            Schedule { every, length, stalls: 0, stalled_until: Duration::ZERO, reads: 0 };
        Self { epoch: Instant::now(), schedule: Mutex::new(schedule) }
    }

    /// How many reads have reached the store.
    pub(crate) fn reads(&self) -> u64 {
        self.schedule.lock().reads
    }

    pub(crate) fn time_stalled(&self) -> Duration {
        let schedule = self.schedule.lock();
        schedule.length * schedule.stalls
    }
}

#[async_trait]
impl Timing for Stalls {
    fn describe(&self) -> String {
        let Schedule { every, length, .. } = *self.schedule.lock();
        format!("a store that stalls for {length:?} in every {} read", format_size(every))
    }

    async fn wait(&self, access: Access, _: FileId, range: ByteRange) {
        if access == Access::Read {
            let now = self.epoch.elapsed();
            let release = self.schedule.lock().release(range.start, now);
            if release > now {
                tokio::time::sleep_until(self.epoch + release).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_holds_every_read_and_a_repeated_read_starts_no_other() {
        let stalls = Stalls::new(1000, Duration::from_millis(100));
        let reads = [(0, 1), (500, 2), (100, 50), (500, 102), (1499, 103), (1500, 104)];
        let released = reads.map(|(offset, now)| {
            stalls.schedule.lock().release(offset, Duration::from_millis(now)).as_millis()
        });
        assert_eq!(released, [1, 102, 102, 102, 103, 204]);
        assert_eq!((stalls.reads(), stalls.time_stalled()), (6, Duration::from_millis(200)));
    }
}
