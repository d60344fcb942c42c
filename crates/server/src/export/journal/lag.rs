//! Whether the state directory's disk is too slow for changes to wait for. It reads no clock.
//!
//! It is a leaky bucket of the time that writes have taken. So one slow write, as when the writer
//! is preempted, costs no guarantee, and a disk that is often slow holds changes up for only a
//! small share of the time.

use std::time::Duration;

/// What a write may take for free. One that only reaches the page cache takes far less.
const QUICK: Duration = Duration::from_millis(1);
/// With this much lag the disk is slow, until it has less and a write is quick.
pub(super) const MAX_LAG: Duration = Duration::from_millis(250);
/// The lag shrinks by one part in this many of the time that passes.
const LEAK: u32 = 50;

#[derive(Default)]
pub(super) struct Lag {
    lag: Duration,
    last_write: Duration,
    is_slow: bool,
}

impl Lag {
    /// Notes a write that ended `now`, and returns whether the disk is slow.
    pub fn note(&mut self, took: Duration, now: Duration) -> bool {
        let passed = now.saturating_sub(std::mem::replace(&mut self.last_write, now));
        self.lag = self.lag.saturating_sub(passed / LEAK) + took.saturating_sub(QUICK);
        // However long it was stuck, it is trusted again after a few seconds.
        self.lag = self.lag.min(MAX_LAG * 5 / 4);
        self.is_slow = self.lag >= MAX_LAG || (self.is_slow && took > QUICK);
        self.is_slow
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds for which changes wait, in a run of writes that take this many each.
    fn waited(writes: impl Iterator<Item = u64>) -> u64 {
        let (mut lag, mut now, mut is_slow, mut waited) = (Lag::default(), 0, false, 0);
        for took in writes {
            now += took;
            waited += if is_slow { 0 } else { took };
            is_slow = lag.note(Duration::from_millis(took), Duration::from_millis(now));
        }
        waited
    }

    #[test]
    fn a_disk_that_is_often_slow_is_soon_not_waited_for() {
        for pattern in [&[10][..], &[100], &[240], &[1, 1, 1, 150]] {
            let waited = waited(pattern.iter().copied().cycle().take(10_000));
            assert!(waited <= 500, "{pattern:?}: {waited} ms");
        }
    }

    #[test]
    fn a_quick_disk_is_waited_for_through_a_pause_and_again_after_a_long_one() {
        let quick = || std::iter::repeat_n(1, 10_000);
        assert_eq!(waited(quick().chain([200]).chain(quick())), 20_200);
        assert!(waited([60_000].into_iter().chain(quick())) > 66_000);
    }
}
