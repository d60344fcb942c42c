//! The states of one bucket's slots, and the steps that change them.

use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::{Release, SeqCst};

use crate::Fingerprint;
use crate::memory::AtomicU64;
use crate::state::{Slot, State};

/// Slots in a bucket. loom explores every interleaving, so it gets few.
pub(crate) const SLOTS: usize = if cfg!(loom) { 3 } else { 16 };

#[derive(Clone, Copy)]
pub(crate) struct Bucket<'a>(&'a [AtomicU64; SLOTS]);

impl<'a> Bucket<'a> {
    #[inline]
    pub(crate) fn new(row: &'a [AtomicU64; SLOTS]) -> Self {
        Self(row)
    }

    /// Reads the slots' states, one after another.
    #[inline]
    pub(crate) fn slots(self) -> impl Iterator<Item = (Slot, State)> {
        (0..SLOTS).map(move |index| (Slot(index), self.state(Slot(index))))
    }

    /// Free if any slot is, else the earliest completion, else a state that has an owner.
    #[inline(always)]
    pub(crate) fn least(self) -> State {
        // Four chains of comparisons run at once.
        let mut least = [State::GREATEST; 4];
        for (Slot(index), state) in self.slots() {
            least[index % 4] = least[index % 4].lesser(state);
        }
        least[0].lesser(least[1]).lesser(least[2].lesser(least[3]))
    }

    #[inline]
    pub(crate) fn state(self, slot: Slot) -> State {
        State(self.0[slot.0].load(SeqCst))
    }

    /// The slots that may hold `call`.
    #[inline(always)]
    pub(crate) fn candidates(self, call: Fingerprint) -> impl Iterator<Item = (Slot, State)> {
        self.slots().filter(move |(_, state)| state.tag() == call.tag())
    }

    /// Whether a slot other than `own` may hold `call`.
    #[inline(always)]
    pub(crate) fn has_other_candidate(self, own: Slot, call: Fingerprint) -> bool {
        // Counted from `own`, since a branch to skip it would be mispredicted.
        (1..SLOTS).any(|step| self.state(Slot((own.0 + step) % SLOTS)).tag() == call.tag())
    }

    /// A guess at where `call` is, or else will go.
    #[inline]
    pub(crate) fn likely_slot(self, call: Fingerprint) -> Slot {
        // Without a branch, since resends come at random.
        let likely = self.slots().fold(self.least(), |likely, (_, state)| {
            select_unpredictable(state.tag() == call.tag(), state, likely)
        });
        likely.done_slot().unwrap_or(Slot(0))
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
