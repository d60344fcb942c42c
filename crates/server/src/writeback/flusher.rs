//! Syncs in the background what has been dirty too long, and what fills a bound.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::WriteBack;
use super::core::throttle::CLEAN_TO;
use super::file::File;
use super::guard::finish_anyway;
use super::operation::Operation;
use super::sync::Reason;
use crate::store::{ByteRange, Caller, Error, Result, Store};

/// Enough for small files to share a journal commit, and few enough to leave room for COMMITs.
const CONCURRENT_SYNCS: usize = 8;

/// Orders dirty files by the age of their oldest data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    since: Instant,
    serial: u64,
}

#[derive(Default)]
struct DirtyFiles {
    /// Each with one who wrote to it, in whose name it is synced.
    files: BTreeMap<Place, (Arc<File>, Caller)>,
    last_serial: u64,
    has_task: bool,
}

/// Its task runs only while some file is dirty.
pub(super) struct Flusher {
    /// Taken when a file turns dirty or clean, not for each write, and after the file's own lock.
    dirty: Mutex<DirtyFiles>,
    is_pressed: AtomicBool,
    wake: Notify,
    syncs: Arc<Semaphore>,
}

impl Flusher {
    pub(super) fn new() -> Self {
        Self {
            dirty: Mutex::default(),
            is_pressed: false.into(),
            wake: Notify::new(),
            syncs: Arc::new(Semaphore::new(CONCURRENT_SYNCS)),
        }
    }

    /// Takes a file from its `old` place, and gives it a `new` one.
    pub(super) fn replace(
        &self,
        shared: &Arc<WriteBack>,
        old: Option<Place>,
        new: Option<(Instant, &Operation)>,
    ) -> Option<Place> {
        let mut dirty = self.dirty.lock();
        let earlier = old.and_then(|old| dirty.files.remove(&old));
        let place = new.map(|(since, writer)| {
            dirty.last_serial += 1;
            let place = Place { since, serial: dirty.last_serial };
            let entry =
                earlier.unwrap_or_else(|| (Arc::clone(&writer.file), writer.caller.clone()));
            dirty.files.insert(place, entry);
            if !std::mem::replace(&mut dirty.has_task, true) {
                tokio::spawn(run(Arc::clone(shared)));
            }
            place
        });
        shared.bounds.set_files(dirty.files.len());
        place
    }

    /// Asks for a look at all dirty files, because a bound is filling.
    pub(super) fn press(&self) {
        if !self.is_pressed.load(SeqCst) && !self.is_pressed.swap(true, SeqCst) {
            self.wake.notify_one();
        }
    }
}

/// Syncs every dirty file, or those of `only` one store, and returns the first error.
pub(super) async fn flush(shared: &Arc<WriteBack>, only: Option<&Arc<dyn Store>>) -> Result<()> {
    let mut all = operations(shared, &shared.flusher.dirty.lock(), Duration::ZERO, Instant::now());
    all.retain(|(_, operation)| only.is_none_or(|store| Arc::ptr_eq(store, &operation.file.store)));
    let syncs = futures_util::stream::iter(all).map(|(_, operation)| {
        finish_anyway(async move { operation.sync(ByteRange::ALL, Reason::Background).await })
    });
    let results: Vec<_> = syncs.buffer_unordered(CONCURRENT_SYNCS).collect().await;
    shared.flusher.wake.notify_one();
    results.into_iter().filter(|result| *result != Err(Error::Stale)).collect()
}

/// One for each file that has been dirty for at least `age`, with how long.
fn operations(
    shared: &Arc<WriteBack>,
    dirty: &DirtyFiles,
    age: Duration,
    now: Instant,
) -> Vec<(Duration, Operation)> {
    let aged = dirty.files.iter().map(|(place, entry)| (now.duration_since(place.since), entry));
    let operation = |(file, caller): &(Arc<File>, Caller)| Operation {
        shared: Arc::clone(shared),
        file: Arc::clone(file),
        caller: caller.clone(),
    };
    aged.take_while(|&(own, _)| own >= age).map(|(own, entry)| (own, operation(entry))).collect()
}

async fn run(shared: Arc<WriteBack>) {
    let (flusher, flush_after) = (&shared.flusher, shared.config.flush_after);
    loop {
        let now = Instant::now();
        let (candidates, until_next_is_due) = {
            let mut dirty = flusher.dirty.lock();
            let is_pressed = flusher.is_pressed.swap(false, SeqCst);
            dirty.has_task = !dirty.files.is_empty();
            if !dirty.has_task {
                return;
            }
            let mut ages = dirty.files.keys().map(|place| now.duration_since(place.since));
            let next = flush_after - ages.find(|&age| age < flush_after).unwrap_or_default();
            let least_age = if is_pressed { Duration::ZERO } else { flush_after };
            (operations(&shared, &dirty, least_age, now), next)
        };
        let next_is_due = tokio::time::sleep(until_next_is_due);
        for (age, operation) in candidates {
            clean(operation, age >= flush_after).await;
        }
        tokio::select! {
            () = flusher.wake.notified() => {}
            () = next_is_due => {}
        }
    }
}

/// Starts one sync of the file, if it needs one, as soon as there is room for it.
async fn clean(operation: Operation, is_due: bool) {
    let Some(range) = operation.claim_for_cleaning(is_due) else { return };
    let permit = Arc::clone(&operation.shared.flusher.syncs).acquire_owned().await;
    tokio::spawn(async move {
        // The file's record keeps a failure for its next COMMIT.
        let _ = operation.sync(range, Reason::Background).await;
        drop(permit);
        operation.file.state.lock().is_being_cleaned = false;
        // Writers do not press while their file is being cleaned.
        if operation.shared.bounds.is_any_above(CLEAN_TO) {
            operation.shared.flusher.press();
        }
        operation.shared.flusher.wake.notify_one();
    });
}

impl Operation {
    fn claim_for_cleaning(&self, is_due: bool) -> Option<ByteRange> {
        let (mut state, bounds) = (self.file.state.lock(), &self.shared.bounds);
        if state.is_being_cleaned || state.place.is_none() {
            return None;
        }
        let range = if is_due {
            ByteRange::ALL
        } else if state.charges.level(bounds) > CLEAN_TO {
            state.syncs.some_dirty_range(bounds.cleaning_step())?
        } else {
            return None;
        };
        state.is_being_cleaned = true;
        Some(range)
    }
}
