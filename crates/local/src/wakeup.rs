//! Has a sweep follow the caching of a descriptor, so that none is due while the caches are empty.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// Orders a sweep, and returns whether it will run.
type Order = Box<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
pub(super) struct Wakeup {
    pub order: OnceLock<Order>,
    pub is_ordered: AtomicBool,
}

impl Wakeup {
    /// To be called after a descriptor is cached.
    pub(super) fn wake(&self) {
        if !self.is_ordered.load(SeqCst)
            && !self.is_ordered.swap(true, SeqCst)
            && !self.order.get().is_some_and(|order| order())
        {
            self.is_ordered.store(false, SeqCst);
        }
    }
}
