//! The cache, and the guard of a running call.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::time::Duration;

use crate::arrival::{Arrival, Stop};
use crate::record::Snapshot;
use crate::state::{Slot, State};
use crate::stats::{Counters, Event, Ticket};
use crate::table::Table;
use crate::{Config, Fingerprint, Reply, Stats};

/// What the cache knows of a call. `C` is how a [`Guard`] holds its cache.
#[derive(Debug)]
#[must_use = "dropping a new call's guard forgets the call"]
#[expect(clippy::large_enum_variant, reason = "boxing would allocate on every hit")]
pub enum Begin<C: Deref<Target = Cache>> {
    /// The call is unknown: run it, then complete the guard.
    New(Guard<C>),
    /// Another copy of the call is running, or about to. Do not run this one.
    Running,
    /// The call has finished: send this reply.
    Done(Reply),
    /// The call has finished, but its reply was larger than [`Config::max_reply`] and was not kept.
    /// Do not run it again.
    TooLarge,
    /// The call's bucket is full of unfinished calls, and nothing was recorded. Do not run the call
    /// yet: begin it again later, or let the client resend it.
    Full,
}

/// A duplicate request cache of fixed size. See the [crate's guarantees](crate#guarantees).
// Aligned, so that an `Arc`'s count, which each guard changes, shares no cache line with it.
#[repr(align(128))]
pub struct Cache {
    table: Table,
    counters: Counters,
}

impl Cache {
    /// Reserves all the memory that the cache will use. Pages become resident as they are written.
    ///
    /// # Panics
    ///
    /// If `max_reply` exceeds [`Config::REPLY_LIMIT`], or the memory cannot be reserved.
    pub fn new(config: Config) -> Self {
        let (max_reply, limit) = (config.max_reply, Config::REPLY_LIMIT);
        assert!(max_reply <= limit, "max_reply is {max_reply} bytes, above the limit of {limit}");
        Self { table: Table::new(config), counters: Counters::new() }
    }

    /// Looks `call` up, and marks it as running if it is unknown.
    #[inline]
    pub fn begin(&self, call: Fingerprint, now: Duration) -> Begin<&Self> {
        Self::begin_with(self, call, now)
    }

    /// Like [`begin`](Self::begin), with a guard that holds the cache through any pointer. With an
    /// `Arc<Cache>`, the guard is `Send + 'static`.
    #[inline(always)]
    pub fn begin_with<C>(cache: C, call: Fingerprint, now: Duration) -> Begin<C>
    where
        C: Deref<Target = Self>,
    {
        let tally = cache.counters.of_this_thread();
        let mut found = Snapshot::new();
        match Arrival::new(&cache.table, call, now.into()).enter(tally, &mut found) {
            Ok(slot) => {
                let ticket = tally.count_miss();
                Begin::New(Guard { cache, call, slot, ticket, leaves: State::FREE })
            }
            Err(Stop::Running) => {
                tally.count(Event::Merge);
                Begin::Running
            }
            Err(Stop::Full) => {
                tally.count(Event::Full);
                Begin::Full
            }
            Err(Stop::Done) => {
                tally.count(Event::Hit);
                if found.has_reply() { Begin::Done(found.reply()) } else { Begin::TooLarge }
            }
        }
    }

    /// Starts fetching what [`begin`](Self::begin) and [`Guard::complete`] will need for `calls`.
    ///
    /// In a large table each call waits twice for main memory. Given a batch, such as the calls
    /// of one read, the processor waits for all of them at once. It changes and counts nothing.
    #[inline]
    pub fn prefetch(&self, calls: &[Fingerprint]) {
        calls.iter().for_each(|&call| self.table.prefetch_bucket(call));
        if self.table.max_reply > 0 {
            for &call in calls {
                self.table.prefetch_record(call, self.table.bucket(call).likely_slot(call));
            }
        }
    }

    /// Starts fetching what [`begin`](Self::begin) reads first, and waits for nothing. Only the
    /// highest bits of `call` count, so this can come before the rest of it is known.
    #[inline]
    pub fn prefetch_bucket(&self, call: Fingerprint) {
        self.table.prefetch_bucket(call);
    }

    /// Forgets a finished call, and returns its reply. Of threads that race to, one gets it.
    ///
    /// If the entry is evicted meanwhile, and its successor finishes in the same millisecond as it
    /// did, that one is forgotten instead with a chance of 2⁻¹⁶.
    pub fn remove(&self, call: Fingerprint, now: Duration) -> Option<Reply> {
        let (bucket, mut found) = (self.table.bucket(call), Snapshot::new());
        let is_removed = bucket.candidates(call).any(|(slot, state)| {
            state.age(now.into()).is_some_and(|age| age < self.table.lifetime)
                && self.table.record(call, slot).read(call, &mut found)
                && found.has_reply()
                && bucket.vacate(slot, state)
        });
        is_removed.then(|| found.reply())
    }

    /// The addresses of its memory, for advice to the kernel. Huge pages make a large table faster,
    /// but make all of it resident.
    pub fn addresses(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        self.table.addresses().into_iter()
    }

    /// Whether `call` has a guard now. Unlike [`begin`](Self::begin), it changes and counts nothing.
    pub fn is_running(&self, call: Fingerprint) -> bool {
        self.table.bucket(call).slots().any(|(_, state)| state == State::running(call))
    }

    /// The counts since construction. Calls that begin meanwhile may be counted in part.
    pub fn stats(&self) -> Stats {
        self.counters.sum()
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}

/// The right to run a call. Dropped without a reply, it forgets the call, so that a copy may run.
#[derive(Debug)]
#[must_use = "dropping the guard forgets the call"]
pub struct Guard<C: Deref<Target = Cache>> {
    cache: C,
    call: Fingerprint,
    slot: Slot,
    ticket: Ticket,
    leaves: State,
}

impl<C: Deref<Target = Cache>> Guard<C> {
    /// Keeps `reply` for later copies of the call. If it is larger than
    /// [`Config::max_reply`], they get [`Begin::TooLarge`] instead.
    #[inline(always)]
    pub fn complete(self, reply: &[u8], now: Duration) {
        // With nothing to drop on a panic, the guard stays in registers.
        let mut this = ManuallyDrop::new(self);
        let kept = (reply.len() <= this.cache.table.max_reply).then_some(reply);
        this.cache.table.record(this.call, this.slot).write(this.ticket, this.call, kept);
        this.leaves = State::done(this.call, this.slot, now.into());
        drop(ManuallyDrop::into_inner(this));
    }
}

impl<C: Deref<Target = Cache>> Drop for Guard<C> {
    #[inline(always)]
    fn drop(&mut self) {
        self.cache.table.bucket(self.call).release(self.slot, self.leaves);
    }
}
