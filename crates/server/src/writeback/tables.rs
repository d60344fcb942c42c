//! What write-back keeps for each store.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::file::Files;
use super::hints::StreamTable;
use crate::store::Store;

/// All that is known of one store's files.
pub(super) struct Tables {
    pub(super) store: Arc<dyn Store>,
    pub(super) files: Files,
    pub(super) readers: StreamTable,
    pub(super) writers: StreamTable,
    /// Sets its verifiers apart from those of every other store.
    pub(super) serial: AtomicU64,
    /// How many checkpoints are running for clients with a short timeout.
    pub(super) urgent_checkpoints: AtomicUsize,
}

impl Tables {
    pub(super) fn new(store: Arc<dyn Store>, serial: u64) -> Self {
        let (readers, writers) = (StreamTable::new(), StreamTable::new());
        Self {
            store,
            files: Files::new(),
            readers,
            writers,
            urgent_checkpoints: 0.into(),
            serial: serial.into(),
        }
    }
}
