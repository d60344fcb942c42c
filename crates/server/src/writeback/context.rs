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
use super::stats::{Counters, WriteBackStats};
use super::tables::Tables;
use crate::store::Caller;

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
            verifier_changes: self.losses.load(Relaxed),
        }
    }

    pub(super) fn verifier(&self) -> u64 {
        self.first_verifier.wrapping_add(self.losses.load(SeqCst))
    }

    /// Returns a number that it has not returned before.
    pub(super) fn change_verifier(&self) -> u64 {
        self.losses.fetch_add(1, SeqCst)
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
