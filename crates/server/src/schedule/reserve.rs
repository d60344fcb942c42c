//! The memory of the calls that have been set aside, which no longer count against their clients.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// All exports share one. Calls that have not started may fill only half of it, since they can be
/// put off instead.
pub(crate) struct Reserve {
    total: usize,
    used: AtomicUsize,
}

impl Reserve {
    pub fn new(total: usize) -> Self {
        Self { total, used: AtomicUsize::new(0) }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(super) fn free(&self) -> usize {
        self.total - self.used()
    }

    pub(super) fn take_for_running(&self, bytes: usize) -> bool {
        self.take(bytes, self.total)
    }

    /// A queue that holds `own` bytes already gets no more than it leaves to others.
    pub(super) fn take_for_waiting(&self, bytes: usize, own: usize) -> bool {
        self.take(bytes, (self.total / 2).saturating_sub(own + bytes))
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    fn take(&self, bytes: usize, bound: usize) -> bool {
        let grow = |used: usize| Some(used + bytes).filter(|&used| used <= bound);
        self.used.fetch_update(Relaxed, Relaxed, grow).is_ok()
    }
}
