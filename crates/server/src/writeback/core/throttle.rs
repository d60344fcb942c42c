//! Proportional write throttling: how fast a client may write, given how near the dirty bounds are.
//!
//! A level is the used share of the tightest bound. The allowed rate falls smoothly as it rises, so
//! it settles where writers together match the disk, whose speed need not be known. Clients under
//! one bound get one rate, however many calls each keeps in flight.

use std::time::Duration;

/// From here dirty data is synced in the background.
pub(in crate::writeback) const CLEAN_FROM: f32 = 0.5;
/// Background syncs go on down to here, so that they come in batches.
pub(in crate::writeback) const CLEAN_TO: f32 = 0.45;
/// From here writers are slowed.
pub(in crate::writeback) const SLOW_FROM: f32 = 0.6;

/// Bytes a second at [`SLOW_FROM`], and how often that halves on the way to the bound.
const FASTEST: f32 = 4e9;
const HALVINGS: f32 = 12.0;
/// Under a UDP client's first timeout. A longer queue is left to the bound itself.
const LONGEST_DELAY: Duration = Duration::from_millis(500);

/// When a client's next write may start, as a time since some fixed start.
#[derive(Default)]
pub(in crate::writeback) struct Pace {
    next: Duration,
}

impl Pace {
    /// Books a write, and returns how long it is to wait.
    pub fn delay(&mut self, now: Duration, level: f32, bytes: u64) -> Duration {
        let depth = ((level - SLOW_FROM) / (1.0 - SLOW_FROM)).clamp(0.0, 1.0);
        let cost = Duration::from_secs_f32(bytes as f32 * (depth * HALVINGS).exp2() / FASTEST);
        self.book(now, cost)
    }

    /// The same for a write that takes `cost` at the allowed rate.
    pub fn book(&mut self, now: Duration, cost: Duration) -> Duration {
        let start = self.next.clamp(now, now + LONGEST_DELAY);
        self.next = start + cost;
        start - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second_delay(level: f32) -> Duration {
        let mut pace = Pace::default();
        assert_eq!(pace.delay(Duration::ZERO, level, 8192), Duration::ZERO);
        pace.delay(Duration::ZERO, level, 8192)
    }

    #[test]
    fn the_rate_falls_from_gigabytes_to_a_megabyte_a_second() {
        assert_eq!(second_delay(SLOW_FROM).as_micros(), 2);
        assert_eq!(second_delay(0.8).as_micros(), 131);
        assert_eq!(second_delay(1.0).as_millis(), 8);
        assert_eq!(second_delay(50.0), second_delay(1.0));
    }

    #[test]
    fn no_delay_is_long() {
        let mut pace = Pace::default();
        let delays = (0..100).map(|_| pace.delay(Duration::ZERO, 1.0, 1 << 20));
        assert_eq!(delays.max(), Some(LONGEST_DELAY));
    }
}
