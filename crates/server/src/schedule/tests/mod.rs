//! The state machines against models of clients and stores, in virtual time. The tests of UDP
//! pacing use these helpers too.

mod bulkheads;
mod hanging_model;
mod lanes;
mod store_model;
mod throttles;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

pub const KIB: usize = 1 << 10;
pub const MICROSECOND: Duration = Duration::from_micros(1);
pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

/// Events in order of time, and of entry within one instant.
pub struct Agenda<E> {
    pub now: Duration,
    entered: u64,
    events: BTreeMap<(Duration, u64), E>,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self { now: Duration::ZERO, entered: 0, events: BTreeMap::new() }
    }

    pub fn at(&mut self, time: Duration, event: E) {
        self.entered += 1;
        self.events.insert((time.max(self.now), self.entered), event);
    }

    pub fn after(&mut self, delay: Duration, event: E) {
        self.at(self.now + delay, event);
    }

    /// Moves on to the next event, or to `end` if that comes first.
    pub fn next_before(&mut self, end: Duration) -> Option<E> {
        let next = self.events.first_entry().filter(|entry| entry.key().0 < end);
        self.now = next.as_ref().map_or(end, |entry| entry.key().0);
        next.map(|entry| entry.remove())
    }
}

pub fn address(host: usize, port: usize) -> SocketAddr {
    (Ipv4Addr::from_bits(0x0a00_0000 + host as u32), port as u16).into()
}

/// Jain's index: 1 when all shares are equal, and 1/n when one of n takes everything.
pub fn fairness(shares: impl IntoIterator<Item = usize>) -> f64 {
    let shares: Vec<_> = shares.into_iter().map(|share| share as f64).collect();
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    shares.iter().sum::<f64>().powi(2) / (shares.len() as f64 * squares)
}

pub fn seeded() -> Config {
    Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
