//! A file's turn to sync, lent to a store that syncs a change itself.

use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::operation::Operation;
use super::sync::Reason;
use super::writer::Writer;
use crate::store::{Caller, Changed, Error, FileId, FileKind, PendingChange, Result};

impl Writer {
    /// Runs `change`, which syncs `id`, unless that file has data to sync or callers to share with.
    pub(crate) async fn change_alone(
        &self,
        caller: &Caller,
        id: FileId,
        change: PendingChange<'_>,
    ) -> Option<Result<Changed>> {
        let mut turn = Turn::take(self.operation(caller, id))?;
        let changed = change.await;
        let synced = changed.as_ref().ok().map(|changed| changed.synced);
        turn.synced = synced.filter(|synced| *synced != Err(Error::TryLater));
        if let Ok(mut changed) = changed
            && turn.synced.is_none()
        {
            drop(turn);
            let made = changed.made.filter(|made| made.kind == FileKind::Regular || made.is_dir());
            let files = [made.map_or(id, |made| made.id), id];
            changed.synced = Box::pin(self.sync_changes(caller, &files)).await;
            return Some(Ok(changed));
        }
        let made = changed.as_ref().ok().and_then(|it| it.made.filter(|_| it.synced.is_ok()));
        if let Some(made) = made.filter(|made| made.kind == FileKind::Regular) {
            self.tables.files.get_or_add(made.id, &self.tables.store).state.lock().syncs.note_new();
        }
        Some(changed)
    }
}

/// Ends when it is dropped, so that no caller is left waiting for it.
struct Turn {
    operation: Operation,
    started: Instant,
    /// `None` if the change failed before its sync, or that was put off.
    synced: Option<Result<()>>,
}

impl Turn {
    fn take(operation: Operation) -> Option<Self> {
        let mut state = operation.file.state.lock();
        let syncs = &state.syncs;
        if !syncs.is_idle() || syncs.has_dirty_data() || state.expected_group().is_some() {
            return None;
        }
        state.syncs.start_own();
        drop(state);
        // Until the store says otherwise, its sync may have met an error that no one has seen.
        Some(Self { operation, started: Instant::now(), synced: Some(Err(Error::Io)) })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Self { operation, started, synced } = self;
        let mut state = operation.file.state.lock();
        let Some(synced) = *synced else {
            return operation.end_sync(&mut state, Ok(()), *started);
        };
        operation.write_back.counters.syncs.fetch_add(1, Relaxed);
        if synced.is_ok() {
            state.syncs.own_covered_all();
        }
        operation.conclude_sync(&mut state, synced, Reason::Change, *started);
    }
}
