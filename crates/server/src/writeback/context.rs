//! What the writes and syncs of all files share: the verifier, the bounds and the dirty files.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::bounds::Bounds;
use super::config::WriteBackConfig;
use super::dirty::Flusher;
use super::file::{File, Place, State};
use super::hold::Holding;
use super::stats::{Counters, WriteBackStats};
use super::tables::Tables;
use crate::store::{Caller, Error, Store};

/// What all of a server's exports share.
pub(crate) struct WriteBack {
    pub(super) config: WriteBackConfig,
    pub(super) first_verifier: u64,
    pub(super) losses: AtomicU64,
    pub(super) stores_opened: AtomicU64,
    pub(super) bounds: Bounds,
    pub(super) flusher: Flusher,
    /// Starts the task of the `flusher`.
    pub(super) start_flusher: fn(Arc<Self>),
    pub(super) counters: Counters,
    pub(super) stores: Mutex<Vec<Weak<Tables>>>,
    pub(super) holding: Mutex<Holding>,
}

impl WriteBack {
    pub(crate) fn stats(&self) -> WriteBackStats {
        WriteBackStats {
            dirty_bytes: self.bounds.bytes(),
            dirty_limit: self.config.dirty_limit,
            dirty_files: self.bounds.files(),
            syncs: self.counters.syncs.load(Relaxed),
            failed_syncs: self.counters.failed_syncs.load(Relaxed),
            sync_time: Duration::from_micros(self.counters.sync_micros.load(Relaxed)),
            syncs_saved: self.counters.syncs_saved.load(Relaxed),
            writes_gathered: self.counters.writes_gathered.load(Relaxed),
            writes_slowed: self.counters.writes_slowed.load(Relaxed),
            verifier_changes: self.counters.verifier_changes.load(Relaxed),
        }
    }

    pub(super) fn verifier(&self) -> u64 {
        self.first_verifier.wrapping_add(self.losses.load(SeqCst))
    }

    /// Has clients send again what they have not committed, after `store` has failed with `error`.
    /// Returns a number that it has not returned before.
    pub(super) fn change_verifier(&self, store: &Arc<dyn Store>, error: Error) -> u64 {
        if error == Error::TryLater {
            // A stuck store says this at every retry, and others' transfers would never end.
            self.give_up_on(|other| Arc::ptr_eq(other, store));
        } else {
            // A lost write is reported once, and another store may be a view of the same files.
            self.losses.fetch_add(1, SeqCst);
        }
        self.counters.verifier_changes.fetch_add(1, Relaxed)
    }

    /// Has the clients of some stores send again what they have not committed. Those of the other
    /// stores notice nothing.
    pub(crate) fn give_up_on(&self, is_meant: impl Fn(&Arc<dyn Store>) -> bool) {
        let all = Vec::from_iter(self.stores.lock().iter().filter_map(Weak::upgrade));
        for tables in all.iter().filter(|tables| is_meant(&tables.store)) {
            tables.serial.store(self.stores_opened.fetch_add(1, SeqCst), SeqCst);
        }
    }

    /// Stops counting the dirty data of a file that is gone.
    pub(super) fn forget(self: &Arc<Self>, state: &mut State) {
        let released = state.syncs.forget();
        state.charges.release(released, &self.bounds);
        if state.place.is_some() && !state.syncs.has_dirty_data() {
            state.place = self.move_dirty(state.place, None);
        }
    }

    /// Takes a file from its `old` place among the dirty ones, and gives it a `new` one.
    pub(super) fn move_dirty(
        self: &Arc<Self>,
        old: Option<Place>,
        new: Option<(Instant, &Arc<File>, &Caller)>,
    ) -> Option<Place> {
        let mut dirty = self.flusher.dirty.lock();
        let earlier = old.and_then(|old| dirty.files.remove(&old));
        let place = new.map(|(since, file, writer)| {
            dirty.last_serial += 1;
            let place = Place { since, serial: dirty.last_serial };
            dirty
                .files
                .insert(place, earlier.unwrap_or_else(|| (Arc::clone(file), writer.clone())));
            if !std::mem::replace(&mut dirty.has_task, true) {
                (self.start_flusher)(Arc::clone(self));
            }
            place
        });
        self.bounds.set_files(dirty.files.len());
        place
    }
}
