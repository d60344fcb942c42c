//! Between the NFS procedures and a store: gathers writes, bounds what is dirty, and makes data
//! durable before a reply says that it is.
//!
//! [`core`] decides, and the rest calls the store. A WRITE's verifier is read before its data goes
//! to the store, a COMMIT's after its sync, and a file's syncs run one at a time. So when a failure
//! changes the verifier, no data that it may have lost can be committed under the one it was given.

mod bounds;
mod config;
mod context;
mod core;
mod dirty;
mod file;
mod flusher;
mod guard;
mod handoff;
mod hints;
mod operation;
mod stats;
mod sync;
mod tables;
#[cfg(test)]
mod tests;
mod write;
mod writer;

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

pub use config::WriteBackConfig;
pub(crate) use context::WriteBack;
use parking_lot::Mutex;
pub use stats::WriteBackStats;
pub(crate) use writer::Writer;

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

    /// Makes all acknowledged data durable.
    pub(crate) async fn flush(self: &Arc<Self>) -> Result<()> {
        flusher::flush(self, None).await
    }
}
