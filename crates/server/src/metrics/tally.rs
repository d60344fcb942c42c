//! A single-writer counter.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// A number that one thread changes and any may read. That needs no locked instruction.
#[derive(Default)]
pub(super) struct Tally(AtomicU64);

impl Tally {
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Release);
    }

    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}
