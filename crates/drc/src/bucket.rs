//! The states of one bucket's slots, and the steps that change them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};

use crate::Fingerprint;
use crate::memory::{AtomicU64, fence};
use crate::state::State;

/// Slots in a bucket. loom explores every interleaving, so it gets few.
pub(crate) const SLOTS: usize = if cfg!(loom) { 3 } else { 16 };

/// A slot's position in its bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot(pub(crate) usize);

/// A bucket's states, read one after another.
pub(crate) struct View([State; SLOTS]);

impl View {
    #[inline]
    pub(crate) fn slots(&self) -> impl Iterator<Item = (Slot, State)> {
        self.0.iter().enumerate().map(|(index, &state)| (Slot(index), state))
    }

    /// The slots that may hold `call`.
    #[inline]
    pub(crate) fn candidates(&self, call: Fingerprint) -> impl Iterator<Item = (Slot, State)> {
        self.slots().filter(move |(_, state)| state.may_hold(call))
    }

    /// The first free slot, else the earliest completion, else a slot that has an owner.
    #[inline]
    pub(crate) fn least(&self) -> (Slot, State) {
        let first = (Slot(0), self.0[0]);
        self.slots().fold(first, |least, next| {
            std::hint::select_unpredictable(next.1 < least.1, next, least)
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Bucket<'a>(&'a [AtomicU64; SLOTS]);

impl<'a> Bucket<'a> {
    #[inline]
    pub(crate) fn new(row: &'a [AtomicU64]) -> Self {
        Self(row.try_into().expect("a row of states has a word for each slot"))
    }

    #[inline]
    pub(crate) fn view(self) -> View {
        View(std::array::from_fn(|index| State(self.0[index].load(Acquire))))
    }

    /// Takes `slot` for `call`, if it is still as it was `seen`.
    #[inline]
    pub(crate) fn claim(self, slot: Slot, seen: State, call: Fingerprint) -> bool {
        let claimed = self.change(slot, seen, State::claimed(call)).is_ok();
        // Of two threads that each claim a slot and then look, at least one sees the other's claim.
        fence(SeqCst);
        claimed
    }

    /// Stops a rival's claim from being confirmed, or says what became of it.
    pub(crate) fn overrule(self, slot: Slot, call: Fingerprint) -> Result<(), State> {
        self.change(slot, State::claimed(call), State::OVERRULED)
    }

    /// Turns the caller's claim into the right to run, unless it was overruled.
    #[inline]
    pub(crate) fn confirm(self, slot: Slot, call: Fingerprint) -> bool {
        self.change(slot, State::claimed(call), State::running(call)).is_ok()
    }

    /// Gives up the caller's slot, leaving it free or done.
    #[inline]
    pub(crate) fn release(self, slot: Slot, state: State) {
        self.0[slot.0].store(state.0, Release);
    }

    #[inline]
    fn change(self, slot: Slot, from: State, to: State) -> Result<(), State> {
        self.0[slot.0].compare_exchange(from.0, to.0, AcqRel, Acquire).map(drop).map_err(State)
    }
}
