//! Counters, striped by thread so that counting shares no cache line.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use crate::state::Millis;

/// Threads take stripes in turn, so only those 64 apart share one.
const STRIPES: usize = 64;

/// What a cache has done. Each `begin` counts as one hit, miss, merge or refusal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Copies of finished calls: `Done` and `TooLarge`.
    pub hits: u64,
    /// Unknown calls: `New`.
    pub misses: u64,
    /// Copies of unfinished calls: `Running`.
    pub merges: u64,
    /// Calls that found no slot: `Full`.
    pub refusals: u64,
    /// Finished entries replaced before they expired.
    pub evictions: u64,
    /// The sum of those entries' ages. Its growth over that of `evictions` is how long the cache
    /// now remembers a call.
    pub eviction_age_sum: Duration,
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Hit,
    Miss,
    Merge,
    Full,
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Stripe {
    events: [AtomicU64; 4],
    evictions: AtomicU64,
    eviction_millis: AtomicU64,
}

impl Stripe {
    #[inline]
    pub(crate) fn count(&self, event: Event) {
        self.events[event as usize].fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn count_eviction(&self, age: Millis) {
        self.evictions.fetch_add(1, Relaxed);
        self.eviction_millis.fetch_add(age.0, Relaxed);
    }
}

pub(crate) struct Counters(Box<[Stripe; STRIPES]>);

impl Counters {
    pub(crate) fn new() -> Self {
        Self(Box::new(std::array::from_fn(|_| Stripe::default())))
    }

    pub(crate) fn sum(&self) -> Stats {
        let events = |event: Event| self.total(|stripe| &stripe.events[event as usize]);
        Stats {
            hits: events(Event::Hit),
            misses: events(Event::Miss),
            merges: events(Event::Merge),
            refusals: events(Event::Full),
            evictions: self.total(|stripe| &stripe.evictions),
            eviction_age_sum: Duration::from_millis(self.total(|stripe| &stripe.eviction_millis)),
        }
    }

    fn total(&self, counter: impl Fn(&Stripe) -> &AtomicU64) -> u64 {
        self.0.iter().fold(0, |sum, stripe| sum.wrapping_add(counter(stripe).load(Relaxed)))
    }

    #[inline]
    pub(crate) fn of_this_thread(&self) -> &Stripe {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        &self.0[THREAD.with(|thread| thread % STRIPES)]
    }
}
