//! How long a call may take before it is overdue: a multiple of the smoothed latency, like TCP's
//! retransmission timeout.

use std::time::Duration;

pub(super) struct Timeout {
    latency: Duration,
    shortest: Duration,
    longest: Duration,
}

impl Timeout {
    pub fn new(shortest: Duration, longest: Duration) -> Self {
        Self { latency: Duration::ZERO, shortest, longest }
    }

    pub fn get(&self) -> Duration {
        (4 * self.latency).clamp(self.shortest, self.longest)
    }

    /// A call that hung for an hour counts no more than one that was just overdue.
    pub fn observe(&mut self, latency: Duration) {
        self.latency = (7 * self.latency + latency.min(self.get())) / 8;
    }
}
