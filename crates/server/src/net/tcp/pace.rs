//! How quickly a client sends its calls and reads its replies.
//!
//! A leaky bucket measures its lag: each period spent waiting for the client adds [`EXPECTED`]
//! bytes, and each byte that it moves takes one away. Waits for the server do not count.

use std::time::Duration;

/// How often a connection that waits is looked at.
pub(super) const PERIOD: Duration = Duration::from_millis(250);

/// What a client must move in a period to keep up: 256 KiB/s.
const EXPECTED: usize = 64 << 10;

/// One period's lag proves nothing, since a wait may begin just before a period ends.
const SLOW: usize = EXPECTED;
const OVERDUE: usize = 3 * EXPECTED;
/// One quick transfer makes up for any past.
const MAX_LAG: usize = 4 * EXPECTED;

/// What shows a client to be quick: this much and nothing left undone, or a long run.
const FINISHED_PROOF: usize = 32 << 10;
const RUNNING_PROOF: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pace {
    Slow,
    #[default]
    Untried,
    Quick,
}

#[derive(Default)]
pub(super) struct PaceMeter {
    lag: usize,
    moved_in_period: usize,
    moved_since_slow: usize,
    is_proven: bool,
    /// At some time in this period, nothing was expected of the client.
    has_rested: bool,
}

impl PaceMeter {
    pub fn note_bytes(&mut self, len: usize) {
        self.moved_in_period = self.moved_in_period.saturating_add(len);
        self.moved_since_slow = self.moved_since_slow.saturating_add(len);
        self.is_proven |= self.moved_since_slow >= RUNNING_PROOF;
    }

    /// The client has no call half sent and no reply unread.
    pub fn note_rest(&mut self) {
        self.has_rested = true;
        self.is_proven |= self.moved_since_slow >= FINISHED_PROOF;
    }

    /// A period has ended while the server waited for the client.
    pub fn end_period(&mut self) {
        let expected = if std::mem::take(&mut self.has_rested) { 0 } else { EXPECTED };
        let moved = std::mem::take(&mut self.moved_in_period);
        self.lag = (self.lag + expected).saturating_sub(moved).min(MAX_LAG);
        if self.lag > SLOW {
            (self.moved_since_slow, self.is_proven) = (0, false);
        }
    }

    pub fn pace(&self) -> Pace {
        match self.lag.saturating_sub(self.moved_in_period) > SLOW {
            true => Pace::Slow,
            false if self.is_proven => Pace::Quick,
            false => Pace::Untried,
        }
    }

    pub fn has_lag(&self) -> bool {
        self.lag > 0
    }

    /// Whether it has been slow for longer than a lost packet would explain.
    pub fn is_overdue(&self) -> bool {
        self.lag > OVERDUE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(meter: &mut PaceMeter, periods: usize, bytes_in_each: usize) -> Pace {
        for _ in 0..periods {
            meter.note_bytes(bytes_in_each);
            meter.end_period();
        }
        meter.pace()
    }

    #[test]
    fn a_client_is_judged_by_what_it_did_last() {
        let mut meter = PaceMeter::default();
        assert_eq!(after(&mut meter, 1, 0), Pace::Untried);
        assert_eq!(after(&mut meter, 20, 80 << 10), Pace::Quick);
        assert_eq!((after(&mut meter, 2, 5 << 10), meter.is_overdue()), (Pace::Slow, false));
        assert_eq!((after(&mut meter, 900, 5 << 10), meter.is_overdue()), (Pace::Slow, true));
        meter.note_bytes(1 << 20);
        assert_eq!(meter.pace(), Pace::Quick);
    }

    #[test]
    fn a_client_that_calls_seldom_is_not_slow() {
        let mut meter = PaceMeter::default();
        for _ in 0..100 {
            meter.note_rest();
            after(&mut meter, 1, 1 << 10);
        }
        assert_eq!(meter.pace(), Pace::Quick);
    }
}
