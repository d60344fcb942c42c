//! The dirty files in the order of their age, and the means to wake the task that syncs them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::file::{File, Place};
use crate::store::Caller;

/// For each store. Enough for small files to share a journal commit, and few enough to leave room for COMMITs.
pub(super) const CONCURRENT_SYNCS: usize = 8;

#[derive(Default)]
pub(super) struct DirtyFiles {
    /// Each with one who wrote to it, in whose name it is synced.
    pub(super) files: BTreeMap<Place, (Arc<File>, Caller)>,
    pub(super) last_serial: u64,
    pub(super) has_task: bool,
}

/// Its task runs only while some file is dirty.
pub(super) struct Flusher {
    /// Taken when a file turns dirty or clean, not for each write, and after the file's own lock.
    pub(super) dirty: Mutex<DirtyFiles>,
    pub(super) is_pressed: AtomicBool,
    pub(super) wake: Notify,
}

impl Flusher {
    pub(super) fn new() -> Self {
        Self { dirty: Mutex::default(), is_pressed: false.into(), wake: Notify::new() }
    }

    /// Asks for a look at all dirty files, because a bound is filling.
    pub(super) fn press(&self) {
        if !self.is_pressed.load(SeqCst) && !self.is_pressed.swap(true, SeqCst) {
            self.wake.notify_one();
        }
    }
}
