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
use crate::bucket::{Bucket, Slot, View};
use crate::record::Reading;
use crate::state::{Millis, State};
use crate::stats::Stripe;
use crate::table::Table;

/// Why a call must not run.
pub(crate) enum Stop<'a> {
    Running,
    Done(Reading<'a>),
    Full,
}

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
    #[inline]
    pub(crate) fn enter(&self, counters: &Stripe) -> Result<Slot, Stop<'a>> {
        let slot = self.claim(counters)?;
        self.settle(slot).inspect_err(|_| self.bucket.release(slot, State::FREE))?;
        Ok(slot)
    }

    #[inline]
    fn claim(&self, counters: &Stripe) -> Result<Slot, Stop<'a>> {
        loop {
            let view = self.bucket.view();
            for (slot, state) in view.candidates(self.call) {
                self.check(slot, state)?;
            }
            let (slot, state) = self.victim(&view).ok_or(Stop::Full)?;
            if self.bucket.claim(slot, state, self.call) {
                if let Some(age) = self.live_age(state) {
                    counters.count_eviction(age);
                }
                return Ok(slot);
            }
        }
    }

    #[inline]
    fn settle(&self, own: Slot) -> Result<(), Stop<'a>> {
        let mut outranked = false;
        for (slot, state) in self.bucket.view().candidates(self.call) {
            if state != State::claimed(self.call) {
                self.check(slot, state)?;
            } else if slot < own {
                // Look on: a reply is a better answer than a claim that will come to nothing.
                outranked = true;
            } else if slot > own
                && let Err(state) = self.bucket.overrule(slot, self.call)
            {
                self.check(slot, state)?;
            }
        }
        if !outranked && self.bucket.confirm(own, self.call) { Ok(()) } else { Err(Stop::Running) }
    }

    /// Stops if `slot` holds this call, running or done.
    #[inline]
    fn check(&self, slot: Slot, state: State) -> Result<(), Stop<'a>> {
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

    #[inline]
    fn victim(&self, view: &View) -> Option<(Slot, State)> {
        let least @ (_, state) = view.least();
        if state == State::FREE {
            // An expired slot is better, since its pages are resident already.
            return view.slots().find(|&(_, state)| self.has_expired(state)).or(Some(least));
        }
        (!state.is_owned()).then_some(least)
    }

    /// The age of a finished entry that has not expired.
    #[inline]
    fn live_age(&self, state: State) -> Option<Millis> {
        state.age(self.now).filter(|&age| age < self.table.lifetime)
    }

    #[inline]
    fn has_expired(&self, state: State) -> bool {
        state.age(self.now).is_some_and(|age| age >= self.table.lifetime)
    }
}
