//! An AIMD concurrency limit, driven by latency: how many calls may wait on the store at once.
//!
//! Calls queued inside the store are served in its order, where the client with the most in flight
//! wins. So the limit should be the least that keeps the store busy. The limiter measures a
//! baseline latency at the floor. While latency grows much more slowly than the limit, throughput
//! is growing, and the limit rises: by a factor at first, as in TCP's slow start, then by a fixed
//! step. Otherwise it falls by a factor.
//!
//! The limit stays between `floor` and `max`, and rises further only if calls have had to queue.

use std::time::Duration;

/// How often a controller looks at its signals while calls flow.
pub(crate) const TICK: Duration = Duration::from_millis(10);

/// A store that answers this fast keeps nobody waiting, whatever its order.
const FAST: Duration = Duration::from_millis(2);

/// A slower store is watched this long at least, or one seek would sway an observation.
const SLOW_PERIOD: Duration = Duration::from_millis(80);

/// Latency may be at most this many times that at the floor.
const MAX_SLOWDOWN: f64 = 2.0;

/// Latency below this part of the baseline means that the baseline is out of date.
const STALE_BASELINE: f64 = 0.7;

/// Observations spent at the floor after a higher limit gained nothing.
const REST: u32 = 12;

/// Observations after which the baseline is measured again in any case.
const BASELINE_LIFE: u32 = 64;

/// Means over calls that began and ended under the current limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observation {
    pub latency: Duration,
    pub running: usize,
    /// Some call had to wait for its turn.
    pub queued: bool,
    /// The store's cache is nearly full, so that its speed is about to end.
    pub saturated: bool,
}

#[derive(Debug)]
pub(crate) struct Limiter {
    floor: usize,
    max: usize,
    limit: usize,
    /// Seconds that a call takes at the floor.
    baseline: f64,
    baseline_age: u32,
    rest: u32,
    /// The limit to go back to once the baseline is measured.
    resume: Option<usize>,
}

impl Limiter {
    pub fn new(floor: usize, max: usize) -> Self {
        Self { floor, max, limit: floor, baseline: 0.0, baseline_age: 0, rest: 0, resume: None }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Whether `calls` that ended within `period` make an observation. It takes two rounds of them.
    pub fn is_enough(calls: usize, period: Duration, running: usize, latency: Duration) -> bool {
        calls >= 2 * running.max(4) && period >= if latency <= FAST { TICK } else { SLOW_PERIOD }
    }

    pub fn observe(&mut self, seen: Observation) {
        let level = if seen.queued { self.limit } else { seen.running.min(self.limit) };
        let latency = seen.latency.as_secs_f64();
        if level <= self.floor {
            // A mean of the observations of this rest.
            let count = if self.rest > 0 { REST + 1 - self.rest } else { 1 };
            self.baseline += (latency - self.baseline) / f64::from(count);
            self.baseline_age = 0;
        }
        let next = if let Some(limit) = self.resume.take() {
            limit
        } else if seen.latency <= FAST && !seen.saturated {
            if seen.queued { 2 * self.limit } else { self.limit }
        } else if level <= self.floor {
            self.probe(seen.queued)
        } else {
            self.judge(level, latency, seen.queued)
        };
        self.limit = next.clamp(self.floor, self.max);
    }

    fn probe(&mut self, queued: bool) -> usize {
        self.rest = self.rest.saturating_sub(1);
        // A smaller rise would be lost in a disk's noise.
        if queued && self.rest == 0 { 2 * self.floor } else { self.limit }
    }

    /// The next limit, after `level` calls at once took `latency` each.
    fn judge(&mut self, level: usize, latency: f64, queued: bool) -> usize {
        self.baseline_age += 1;
        let slowdown = latency / self.baseline;
        let tolerated = (level as f64 / self.floor as f64).sqrt().min(MAX_SLOWDOWN);
        if slowdown > 2.0 * MAX_SLOWDOWN && self.baseline > FAST.as_secs_f64() {
            // The store has changed, or has stalled. Only a new baseline can tell which.
            self.remeasure(level / 2)
        } else if slowdown > tolerated {
            self.rest = REST;
            // Where throughput stopped growing, with some to spare, if that is clear of the floor.
            let knee = (level as f64 * (1.2 / slowdown).min(0.75)) as usize;
            if 2 * knee < 3 * self.floor { self.floor } else { knee }
        } else if !queued {
            self.limit
        } else if slowdown < STALE_BASELINE || self.baseline_age >= BASELINE_LIFE {
            self.remeasure(self.limit)
        } else if slowdown * slowdown < tolerated {
            // Far from the store's limit, where single steps would take many round trips.
            self.limit + self.limit.div_ceil(2)
        } else {
            self.limit + self.floor.div_ceil(4)
        }
    }

    fn remeasure(&mut self, resume: usize) -> usize {
        (self.rest, self.resume) = (0, Some(resume));
        self.floor
    }
}
