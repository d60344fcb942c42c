//! The states of one bucket's slots, and the steps that change them.

use std::num::NonZero;
use std::sync::atomic::Ordering::{Release, SeqCst};

use prefetch_index::prefetch_index;

use crate::Fingerprint;
use crate::memory::AtomicU64;
use crate::state::{Slot, State};

/// Slots in a bucket. loom explores every interleaving, so it gets few.
pub(crate) const SLOTS: usize = if cfg!(loom) { 3 } else { 16 };

/// A set of slots. Where in its bucket a call lies is random, so a branch for each slot would be
/// mispredicted on nearly every call.
#[derive(Clone, Copy)]
pub(crate) struct Slots(u16);

impl Slots {
    #[inline]
    pub(crate) fn without(self, slot: Slot) -> Self {
        Self(self.0 & !(1 << slot.0))
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl Iterator for Slots {
    type Item = Slot;

    #[inline]
    fn next(&mut self) -> Option<Slot> {
        let lowest = NonZero::new(self.0)?.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(Slot(lowest as usize))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Bucket<'a>(&'a [AtomicU64; SLOTS]);

impl<'a> Bucket<'a> {
    #[inline]
    pub(crate) fn new(row: &'a [AtomicU64]) -> Self {
        Self(row.try_into().expect("a row of states has a word for each slot"))
    }

    /// Reads the slots' states, one after another.
    #[inline]
    pub(crate) fn slots(self) -> impl Iterator<Item = (Slot, State)> {
        (0..SLOTS).map(move |index| (Slot(index), self.state(Slot(index))))
    }

    /// Free if any slot is, else the earliest completion, else a state that has an owner.
    #[inline]
    pub(crate) fn least(self) -> State {
        State(self.slots().fold(u64::MAX, |least, (_, state)| least.min(state.0)))
    }

    #[inline]
    pub(crate) fn state(self, slot: Slot) -> State {
        State(self.0[slot.0].load(SeqCst))
    }

    /// The slots that may hold `call`.
    #[inline(always)]
    pub(crate) fn candidates(self, call: Fingerprint) -> Slots {
        // Gathered first, so that the comparison compiles to vector instructions.
        let tags: [u16; SLOTS] = std::array::from_fn(|index| self.state(Slot(index)).tag());
        let wanted = call.tag();
        Slots((0..SLOTS).fold(0, |bits, index| bits | u16::from(tags[index] == wanted) << index))
    }

    /// Starts fetching both of its cache lines.
    #[inline]
    pub(crate) fn prefetch(self) {
        prefetch_index(&self.0[..], 0);
        prefetch_index(&self.0[..], SLOTS - 1);
    }

    /// A guess at where `call` is, or else will go.
    #[inline]
    pub(crate) fn likely_slot(self, call: Fingerprint) -> Slot {
        // A state with its tag sorts first. Without a branch, since resends come at random.
        let (wanted, mut best) = (call.tag(), u64::MAX);
        for (slot, state) in self.slots() {
            let rank = if state.tag() == wanted { 0 } else { state.0 & !0xf | 0x10 };
            best = best.min(rank | slot.0 as u64);
        }
        Slot((best & 0xf) as usize)
    }

    /// Frees the slot of a finished call, if it is still as it was `seen`.
    pub(crate) fn vacate(self, slot: Slot, seen: State) -> bool {
        self.change(slot, seen, State::FREE).is_ok()
    }

    /// Takes `slot` for `call`, if it is still as it was `seen`.
    #[inline]
    pub(crate) fn claim(self, slot: Slot, seen: State, call: Fingerprint) -> bool {
        let claimed = self.change(slot, seen, State::claimed(call)).is_ok();
        // Claims and reads are SeqCst, so of two threads that each claim and then look, at least
        // one sees the other. loom weakens SeqCst accesses to AcqRel, and models that only by a
        // fence.
        #[cfg(loom)]
        crate::memory::fence(SeqCst);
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

    /// Frees the caller's unconfirmed claim. A rival may be overruling it, and only a swap lets
    /// loom see which write came last.
    pub(crate) fn withdraw(self, slot: Slot) {
        self.0[slot.0].swap(State::FREE.0, SeqCst);
    }

    /// Gives up the slot of a running call, leaving it free or done.
    #[inline]
    pub(crate) fn release(self, slot: Slot, state: State) {
        self.0[slot.0].store(state.0, Release);
    }

    #[inline]
    fn change(self, slot: Slot, from: State, to: State) -> Result<(), State> {
        self.0[slot.0].compare_exchange(from.0, to.0, SeqCst, SeqCst).map(drop).map_err(State)
    }
}
