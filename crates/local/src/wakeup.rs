//! Lets the sweeper sleep for good while the caches are empty.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::Thread;

#[derive(Default)]
pub(super) struct Wakeup {
    pub sweeper: OnceLock<Thread>,
    pub is_asleep: AtomicBool,
}

impl Wakeup {
    /// To be called after a descriptor is cached.
    pub(super) fn wake(&self) {
        if self.is_asleep.load(SeqCst) && self.is_asleep.swap(false, SeqCst) {
            self.sweeper.get().inspect(|sweeper| sweeper.unpark());
        }
    }
}
