//! Counters, a stripe for each thread, so that counting shares no cache line.
//!
//! A thread leases its stripe until it ends, and so counts with a plain load and store. An atomic
//! addition would wait for every cache miss before it, which a hit otherwise never does.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::state::Millis;

/// The index of the stripe for threads that found all the others leased.
const SHARED: usize = u64::BITS as usize;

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
struct Stripe {
    events: [AtomicU64; 4],
    evictions: AtomicU64,
    eviction_millis: AtomicU64,
}

/// Where the current thread counts.
#[derive(Clone, Copy)]
pub(crate) struct Tally<'a> {
    stripe: &'a Stripe,
    index: usize,
}

/// Tells one execution from all others in its cache, in its lowest 48 bits. These repeat only
/// after 2⁴¹ further misses on one stripe.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket(pub(crate) u64);

impl Tally<'_> {
    #[inline]
    pub(crate) fn count(self, event: Event) {
        self.add(&self.stripe.events[event as usize], 1);
    }

    #[inline]
    pub(crate) fn count_miss(self) -> Ticket {
        let earlier = self.add(&self.stripe.events[Event::Miss as usize], 1);
        Ticket(earlier << (SHARED.ilog2() + 1) | self.index as u64)
    }

    #[inline]
    pub(crate) fn count_eviction(self, age: Millis) {
        self.add(&self.stripe.evictions, 1);
        self.add(&self.stripe.eviction_millis, age.0);
    }

    /// Adds to `counter`, and returns its earlier value.
    #[inline]
    fn add(self, counter: &AtomicU64, amount: u64) -> u64 {
        if self.index == SHARED {
            return counter.fetch_add(amount, Relaxed);
        }
        let earlier = counter.load(Relaxed);
        counter.store(earlier.wrapping_add(amount), Relaxed);
        earlier
    }
}

pub(crate) struct Counters(Box<[Stripe; SHARED + 1]>);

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
    pub(crate) fn of_this_thread(&self) -> Tally<'_> {
        thread_local!(static LEASE: Lease = Lease::take());
        let index = LEASE.try_with(|lease| lease.0).unwrap_or(SHARED);
        Tally { stripe: &self.0[index], index }
    }
}

/// A bit for each stripe index that a thread holds, in all caches at once.
static LEASED: AtomicU64 = AtomicU64::new(0);

struct Lease(usize);

impl Lease {
    fn take() -> Self {
        let try_lease = |&index: &usize| LEASED.fetch_or(1 << index, Acquire) & 1 << index == 0;
        Self((0..SHARED).find(try_lease).unwrap_or(SHARED))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.0 != SHARED {
            LEASED.fetch_and(!(1 << self.0), Release);
        }
    }
}
