//! When to send a UDP call again, and how many to have out: the rules of Linux's client.

use std::time::Duration;

use pacenfs_xdr::nfs::Procedure;

/// A mount's default `timeo`: the timeout wherever no round trip has been measured.
const UNMEASURED_TIMEOUT: Duration = Duration::from_millis(1100);
/// Backing off stops here. Linux goes on to a minute, which would only make a run sit idle.
const LONGEST_BACKOFF: Duration = Duration::from_millis(4400);
const MOST_DOUBLINGS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The least that a timeout exceeds the smoothed round trip by.
    pub floor: Duration,
    /// Whether a congestion window limits the calls out, beside the number of slots.
    pub has_window: bool,
    /// Whether each timeout is up to an eighth late, at random, as a kernel's coarse timers may
    /// be. Without it, clients in one process would resend in a lockstep that no machines have.
    pub has_jitter: bool,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { floor: Duration::from_millis(100), has_window: true, has_jitter: true }
    }
}

/// Procedures that take about as long share an estimate of the round trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    Attributes,
    Lookup,
    Read,
    Write,
    Commit,
    /// Never measured.
    Fixed,
}

impl Timer {
    pub fn of(procedure: Procedure) -> Self {
        match procedure {
            Procedure::GetAttr | Procedure::Access => Self::Attributes,
            Procedure::Lookup => Self::Lookup,
            Procedure::Read | Procedure::ReadDirPlus => Self::Read,
            Procedure::Write => Self::Write,
            Procedure::Commit => Self::Commit,
            _ => Self::Fixed,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Estimate {
    /// The smoothed round trip, and its mean deviation.
    round_trip: Option<(Duration, Duration)>,
    /// Rises to a call's resends, and falls by one with each call that needed fewer.
    doublings: u32,
}

pub(super) struct Retry {
    policy: RetryPolicy,
    estimates: [Estimate; Timer::Fixed as usize],
    window: f64,
    slots: f64,
}

impl Retry {
    pub(super) fn new(policy: RetryPolicy, slots: usize) -> Self {
        Self { policy, estimates: Default::default(), window: 1.0, slots: slots as f64 }
    }

    /// Whether a call may join the `out` that are sent and have not timed out.
    pub(super) fn has_room(&self, out: usize) -> bool {
        !self.policy.has_window || (out as f64) < self.window
    }

    /// How long to wait for a call that was first sent `age` ago. It doubles for each `timeo` of
    /// age and not for each resend, so a stalled call is resent about eleven times in the first.
    pub(super) fn timeout(&self, timer: Timer, age: Duration) -> Duration {
        let estimate = self.estimates.get(timer as usize).copied().unwrap_or_default();
        let base = match estimate.round_trip {
            Some((smoothed, deviation)) => smoothed + (4 * deviation).max(self.policy.floor),
            None => UNMEASURED_TIMEOUT.max(self.policy.floor),
        };
        let for_age = age.div_duration_f32(UNMEASURED_TIMEOUT) as u32;
        let doublings = estimate.doublings.saturating_add(for_age).min(MOST_DOUBLINGS);
        let timeout = base.saturating_mul(1 << doublings).min(LONGEST_BACKOFF.max(base));
        if self.policy.has_jitter {
            timeout + timeout / 2048 * fastrand::u32(..=256)
        } else {
            timeout
        }
    }

    pub(super) fn note_timeout(&mut self) {
        self.window = (self.window / 2.0).max(1.0);
    }

    /// A reply came while `out` calls were out, its own included.
    pub(super) fn note_reply(&mut self, timer: Timer, took: Duration, resends: u32, out: usize) {
        if out as f64 >= self.window {
            self.window = (self.window + 1.0 / self.window).min(self.slots);
        }
        let Some(estimate) = self.estimates.get_mut(timer as usize) else { return };
        estimate.doublings = resends.max(estimate.doublings.saturating_sub(1)).min(MOST_DOUBLINGS);
        // Karn's rule: no one knows which copy of a resent call was answered.
        if resends == 0 {
            estimate.round_trip = Some(match estimate.round_trip {
                Some((smoothed, deviation)) => {
                    ((7 * smoothed + took) / 8, (3 * deviation + smoothed.abs_diff(took)) / 4)
                }
                None => (took, took / 2),
            });
        }
    }
}
