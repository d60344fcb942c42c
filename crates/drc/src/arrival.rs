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
use crate::bucket::Bucket;
use crate::record::Snapshot;
use crate::state::{Millis, Slot, State};
use crate::stats::Tally;
use crate::table::Table;

/// Why a call must not run.
pub(crate) enum Stop {
    Running,
    /// The snapshot has its outcome.
    Done,
    Full,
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
    pub(crate) fn enter(self, tally: Tally<'_>, found: &mut Snapshot) -> Result<Slot, Stop> {
        match self.try_enter(tally, found)? {
            Some(slot) => Ok(slot),
            None => self.enter_again(tally, found),
        }
    }

    /// Apart, since every call would pay for a loop's set-up.
    #[cold]
    fn enter_again(self, tally: Tally<'_>, found: &mut Snapshot) -> Result<Slot, Stop> {
        loop {
            if let Some(slot) = self.try_enter(tally, found)? {
                return Ok(slot);
            }
        }
    }

    /// `None` if another thread took the slot first.
    #[inline(always)]
    fn try_enter(self, tally: Tally<'_>, found: &mut Snapshot) -> Result<Option<Slot>, Stop> {
        if let Some((slot, state)) = self.bucket.candidates(self.call).next() {
            self.check(slot, state, found)?;
            self.check_all(found)?;
        }
        let Some(slot) = self.claim(tally, found)? else { return Ok(None) };
        self.settle(slot, found).inspect_err(|_| self.bucket.withdraw(slot))?;
        // A table that only merges calls never maps its records, so each try would walk page
        // tables.
        if self.table.max_reply > 0 {
            self.table.prefetch_record(self.call, slot);
        }
        Ok(Some(slot))
    }

    #[inline(always)]
    fn claim(self, tally: Tally<'_>, found: &mut Snapshot) -> Result<Option<Slot>, Stop> {
        let least = self.bucket.least();
        let chosen = match least.done_slot() {
            Some(slot) => Some((slot, least)),
            None if least == State::FREE => self.unused_slot(),
            None => return Err(Stop::Full),
        };
        let Some((slot, state)) = chosen else { return Ok(None) };
        if state.tag() == self.call.tag() {
            // A copy may have finished since the lookup. Evicting it would run the call twice.
            self.check_victim(slot, state, found)?;
        }
        if !self.bucket.claim(slot, state, self.call) {
            return Ok(None);
        }
        if let Some(age) = self.live_age(state) {
            tally.count_eviction(age);
        }
        Ok(Some(slot))
    }

    /// An expired slot, whose pages are resident already, or else a free one.
    #[inline(never)]
    fn unused_slot(self) -> Option<(Slot, State)> {
        let expired = self.bucket.slots().find(|&(_, state)| self.has_expired(state));
        expired.or_else(|| self.bucket.slots().find(|&(_, state)| state == State::FREE))
    }

    #[inline(always)]
    fn settle(self, own: Slot, found: &mut Snapshot) -> Result<(), Stop> {
        if self.bucket.has_other_candidate(own, self.call) {
            self.contest(own, found)?;
        }
        if self.bucket.confirm(own, self.call) { Ok(()) } else { Err(Stop::Running) }
    }

    #[cold]
    fn contest(self, own: Slot, found: &mut Snapshot) -> Result<(), Stop> {
        let mut outranked = false;
        for (slot, state) in self.bucket.candidates(self.call).filter(|&(slot, _)| slot != own) {
            if state != State::claimed(self.call) {
                self.check(slot, state, found)?;
            } else if slot < own {
                // Look on: a reply is a better answer than a claim that will come to nothing.
                outranked = true;
            } else if let Err(state) = self.bucket.overrule(slot, self.call) {
                self.check(slot, state, found)?;
            }
        }
        if outranked { Err(Stop::Running) } else { Ok(()) }
    }

    /// Stops if any slot holds this call, running or done.
    #[cold]
    fn check_all(self, found: &mut Snapshot) -> Result<(), Stop> {
        self.bucket.candidates(self.call).try_for_each(|(slot, it)| self.check(slot, it, found))
    }

    #[cold]
    fn check_victim(self, slot: Slot, state: State, found: &mut Snapshot) -> Result<(), Stop> {
        self.check(slot, state, found)
    }

    /// Stops if `slot` holds this call, running or done.
    #[inline(always)]
    fn check(self, slot: Slot, state: State, found: &mut Snapshot) -> Result<(), Stop> {
        if state == State::running(self.call) {
            return Err(Stop::Running);
        }
        if self.live_age(state).is_some()
            && self.table.record(self.call, slot).read(self.call, found)
        {
            return Err(Stop::Done);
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
