//! Syncs in the background what has been dirty too long, and what fills a bound.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::Instant;

use super::context::WriteBack;
use super::core::throttle::CLEAN_TO;
use super::dirty::{CONCURRENT_SYNCS, DirtyFiles};
use super::file::{File, State};
use super::guard::finish_anyway;
use super::operation::Operation;
use super::sync::Reason;
use crate::store::{ByteRange, Caller, Error, Result, Store};

/// Syncs every dirty file of `store`, and returns the first error.
pub(super) async fn flush(write_back: &Arc<WriteBack>, store: &Arc<dyn Store>) -> Result<()> {
    let mut all =
        operations(write_back, &write_back.flusher.dirty.lock(), Duration::ZERO, Instant::now());
    all.retain(|(_, operation)| Arc::ptr_eq(store, &operation.file.store));
    let syncs = futures_util::stream::iter(all).map(|(_, operation)| {
        finish_anyway(async move { operation.sync(ByteRange::ALL, Reason::Background).await })
    });
    let results: Vec<_> = syncs.buffer_unordered(CONCURRENT_SYNCS).collect().await;
    write_back.flusher.wake.notify_one();
    results.into_iter().filter(|result| *result != Err(Error::Stale)).collect()
}

/// One for each file that has been dirty for at least `age`, with how long.
fn operations(
    write_back: &Arc<WriteBack>,
    dirty: &DirtyFiles,
    age: Duration,
    now: Instant,
) -> Vec<(Duration, Operation)> {
    let aged = dirty.files.iter().map(|(place, entry)| (now.duration_since(place.since), entry));
    let operation = |(file, caller): &(Arc<File>, Caller)| Operation {
        write_back: Arc::clone(write_back),
        file: Arc::clone(file),
        caller: caller.clone(),
    };
    aged.take_while(|&(own, _)| own >= age).map(|(own, entry)| (own, operation(entry))).collect()
}

pub(super) fn start(write_back: Arc<WriteBack>) {
    tokio::spawn(run(write_back));
}

async fn run(write_back: Arc<WriteBack>) {
    let (flusher, flush_after) = (&write_back.flusher, write_back.config.flush_after);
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
            (operations(&write_back, &dirty, least_age, now), next)
        };
        let next_is_due = tokio::time::sleep(until_next_is_due);
        for (age, operation) in candidates {
            clean(operation, age >= flush_after);
        }
        tokio::select! {
            () = flusher.wake.notified() => {}
            () = next_is_due => {}
        }
    }
}

/// Starts one sync of the file, if it needs one, as soon as there is room for it.
fn clean(operation: Operation, is_due: bool) {
    let mut state = operation.file.state.lock();
    if state.is_being_cleaned || operation.range_to_clean(&state, is_due).is_none() {
        return;
    }
    state.is_being_cleaned = true;
    drop(state);
    tokio::spawn(async move {
        let permit = operation.file.cleaners.acquire().await;
        // The syncs before it may have made enough room.
        let range = operation.range_to_clean(&operation.file.state.lock(), is_due);
        if let Some(range) = range {
            // The file's record keeps a failure for its next COMMIT.
            let _ = operation.sync(range, Reason::Background).await;
        }
        drop(permit);
        operation.file.state.lock().is_being_cleaned = false;
        // Writers do not press while their file is being cleaned.
        if operation.write_back.bounds.is_any_above(CLEAN_TO) {
            operation.write_back.flusher.press();
        }
        operation.write_back.flusher.wake.notify_one();
    });
}

impl Operation {
    fn range_to_clean(&self, state: &State, is_due: bool) -> Option<ByteRange> {
        let bounds = &self.write_back.bounds;
        state.place?;
        if is_due {
            Some(ByteRange::ALL)
        } else if state.charges.level(bounds) > CLEAN_TO {
            state.syncs.some_dirty_range(bounds.cleaning_step())
        } else {
            None
        }
    }
}
