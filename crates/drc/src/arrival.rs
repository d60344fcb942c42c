//! How one copy of a call finds its entry, or wins the right to run.
//!
//! A call that is not in its bucket becomes `New` in three steps:
//!
//! 1. Claim a slot.
//! 2. Look at the bucket again, since a copy of the call may have claimed another slot. Give way to
//!    one that is running or done, or whose claim is in a lower slot. Overrule any other claim.
//! 3. Confirm the claim, which fails if it was overruled.
//!
//! Entries never move, and of two claimants at least one sees the other, so both cannot confirm.
//! The lowest claim gives way only to a call that did run, so they cannot all give way.

use crate::Fingerprint;
use crate::bucket::{Bucket, Slots};
use crate::record::Reading;
use crate::state::{Millis, Slot, State};
use crate::stats::Tally;
use crate::table::Table;

/// Why a call must not run.
pub(crate) enum Stop<'a> {
    Running,
    Done(Reading<'a>),
    Full,
    /// Another thread took the slot first. Start over.
    Raced,
}

#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    table: &'a Table,
    bucket: Bucket<'a>,
    call: Fingerprint,
    now: Millis,
}

impl<'a> Arrival<'a> {
    #[inline]
    pub(crate) fn new(table: &'a Table, call: Fingerprint, now: Millis) -> Self {
        Self { table, bucket: table.bucket(call), call, now }
    }

    /// The slot in which the call is now running.
    #[inline(always)]
    pub(crate) fn enter(self, tally: Tally<'_>) -> Result<Slot, Stop<'a>> {
        for slot in self.bucket.candidates(self.call) {
            self.check(slot, self.bucket.state(slot))?;
        }
        let slot = self.claim(tally)?;
        self.settle(slot).inspect_err(|_| self.bucket.withdraw(slot))?;
        // A table that only merges calls never maps its records, so each try would walk page
        // tables.
        if self.table.max_reply > 0 {
            self.table.record(self.call, slot).prefetch();
        }
        Ok(slot)
    }

    #[inline(always)]
    fn claim(self, tally: Tally<'_>) -> Result<Slot, Stop<'a>> {
        let least = self.bucket.least();
        let (slot, state) = match least.done_slot() {
            Some(slot) => (slot, least),
            None if least == State::FREE => self.unused_slot().ok_or(Stop::Raced)?,
            None => return Err(Stop::Full),
        };
        if state.tag() == self.call.tag() {
            // A copy may have finished since the lookup. Evicting it would run the call twice.
            self.check(slot, state)?;
        }
        if !self.bucket.claim(slot, state, self.call) {
            return Err(Stop::Raced);
        }
        if let Some(age) = self.live_age(state) {
            tally.count_eviction(age);
        }
        Ok(slot)
    }

    /// An expired slot, whose pages are resident already, or else a free one.
    fn unused_slot(self) -> Option<(Slot, State)> {
        let expired = self.bucket.slots().find(|&(_, state)| self.has_expired(state));
        expired.or_else(|| self.bucket.slots().find(|&(_, state)| state == State::FREE))
    }

    #[inline(always)]
    fn settle(self, own: Slot) -> Result<(), Stop<'a>> {
        let rivals = self.bucket.candidates(self.call).without(own);
        if !rivals.is_empty() {
            self.contest(own, rivals)?;
        }
        if self.bucket.confirm(own, self.call) { Ok(()) } else { Err(Stop::Running) }
    }

    #[cold]
    fn contest(self, own: Slot, rivals: Slots) -> Result<(), Stop<'a>> {
        let mut outranked = false;
        for slot in rivals {
            let state = self.bucket.state(slot);
            if state != State::claimed(self.call) {
                self.check(slot, state)?;
            } else if slot < own {
                // Look on: a reply is a better answer than a claim that will come to nothing.
                outranked = true;
            } else if let Err(state) = self.bucket.overrule(slot, self.call) {
                self.check(slot, state)?;
            }
        }
        if outranked { Err(Stop::Running) } else { Ok(()) }
    }

    /// Stops if `slot` holds this call, running or done.
    #[inline(always)]
    fn check(self, slot: Slot, state: State) -> Result<(), Stop<'a>> {
        if state == State::running(self.call) {
            return Err(Stop::Running);
        }
        if self.live_age(state).is_some()
            && let Some(reading) = self.table.record(self.call, slot).open(self.call)
        {
            return Err(Stop::Done(reading));
        }
        Ok(())
    }

    /// The age of a finished entry that has not expired.
    #[inline]
    fn live_age(self, state: State) -> Option<Millis> {
        state.age(self.now).filter(|&age| age < self.table.lifetime)
    }

    #[inline]
    fn has_expired(self, state: State) -> bool {
        state.age(self.now).is_some_and(|age| age >= self.table.lifetime)
    }
}
