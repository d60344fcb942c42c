//! Between the NFS procedures and a store: gathers writes, bounds what is dirty, and makes data
//! durable before a reply says that it is.
//!
//! [`core`] decides, and the rest calls the store. A WRITE's verifier is read before its data goes
//! to the store, a COMMIT's after its sync, and a file's syncs run one at a time. So when a failure
//! changes the verifier, no data that it may have lost can be committed under the one it was given.

mod bounds;
mod checkpoint;
mod config;
mod context;
mod core;
mod dirty;
mod file;
mod flusher;
mod guard;
mod handoff;
mod hints;
mod hold;
mod operation;
mod stats;
mod sync;
mod tables;
#[cfg(test)]
mod tests;
mod turn;
mod write;
mod writer;

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

pub use config::WriteBackConfig;
pub(crate) use context::WriteBack;
use parking_lot::Mutex;
pub use stats::WriteBackStats;
pub(crate) use writer::{Source, Writer};

use self::bounds::Bounds;
use self::dirty::Flusher;
use self::stats::Counters;
use self::tables::Tables;
use crate::store::{Result, Store};

impl WriteBack {
    pub(crate) fn new(config: WriteBackConfig) -> io::Result<Arc<Self>> {
        config.check()?;
        let first_verifier = getrandom::u64()
            .map_err(|error| io::Error::other(format!("no randomness for a verifier: {error}")))?;
        Ok(Arc::new(Self {
            first_verifier,
            losses: 0.into(),
            stores_opened: 0.into(),
            bounds: Bounds::new(&config),
            flusher: Flusher::new(),
            start_flusher: flusher::start,
            counters: Counters::default(),
            stores: Mutex::default(),
            holding: Mutex::default(),
            config,
        }))
    }

    /// Exports of one store get the same records, since they have the same files.
    pub(crate) fn writer(self: &Arc<Self>, store: Arc<dyn Store>) -> Writer {
        let mut stores = self.stores.lock();
        stores.retain(|tables| tables.strong_count() > 0);
        let mut known = stores.iter().filter_map(Weak::upgrade);
        let tables = known.find(|tables| Arc::ptr_eq(&tables.store, &store)).unwrap_or_else(|| {
            let tables = Arc::new(Tables::new(store, self.stores_opened.fetch_add(1, SeqCst)));
            stores.push(Arc::downgrade(&tables));
            tables
        });
        Writer { write_back: Arc::clone(self), tables }
    }

    /// The used share of the bound on all dirty bytes. Writers are slowed from 0.6.
    pub(crate) fn dirty_fraction(&self) -> f32 {
        self.bounds.fraction()
    }

    /// Makes all of a store's acknowledged data durable.
    pub(crate) async fn flush(self: &Arc<Self>, store: &Arc<dyn Store>) -> Result<()> {
        flusher::flush(self, store).await
    }

    /// The stores that have acknowledged data which is not yet durable.
    pub(crate) fn dirty_stores(&self) -> Vec<DirtyStore> {
        let dirty = self.flusher.dirty.lock();
        let files = Vec::from_iter(dirty.files.values().map(|(file, _)| Arc::clone(file)));
        drop(dirty);
        let mut stores = HashMap::new();
        for file in files {
            let new = || DirtyStore { store: Arc::clone(&file.store), files: 0, bytes: 0 };
            let store = stores.entry(Arc::as_ptr(&file.store).addr()).or_insert_with(new);
            store.files += 1;
            store.bytes += file.state.lock().charges.total();
        }
        stores.into_values().collect()
    }
}

/// How much of one store's data is dirty.
pub(crate) struct DirtyStore {
    pub store: Arc<dyn Store>,
    pub files: u64,
    pub bytes: u64,
}
