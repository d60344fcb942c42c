//! Runs a file's [checkpoints](super::core::checkpoints), and paces its writers by them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::bounds::Account;
use super::core::checkpoints::MIN_BYTES;
use super::file::State;
use super::hints;
use super::operation::Operation;
use super::sync::Reason;
use super::tables::Tables;
use crate::store::ByteRange;

/// What checkpoints ask of a write that has reached the store.
#[derive(Default)]
pub(super) struct Pacing {
    pub(super) delay: Duration,
    pub(super) is_checkpoint_due: bool,
}

impl Operation {
    pub(super) fn pace(&self, state: &mut State, account: Account, newly_dirty: u64) -> Pacing {
        if state.checkpoints.is_none() && state.charges.total() < MIN_BYTES {
            return Pacing::default();
        }
        let bounds = &self.write_back.bounds;
        let (now, backlog) = (bounds.now(), bounds.store_bytes(account));
        let delay = state.checkpoints.get_or_insert_default().delay(now, newly_dirty, backlog);
        Pacing { delay, is_checkpoint_due: is_due(state, now) }
    }

    /// Starts one, unless another writer just has. If it `is_urgent`, all the store's streams have
    /// checkpoints while it runs: those without would take the bandwidth that this one gives up.
    pub(super) fn start_checkpoint(self, tables: Arc<Tables>, account: Account, is_urgent: bool) {
        {
            let mut state = self.file.state.lock();
            let (now, dirty) = (self.write_back.bounds.now(), state.charges.total());
            if !is_due(&state, now) {
                return;
            }
            let backlog = self.write_back.bounds.store_bytes(account);
            state.checkpoints.get_or_insert_default().start(now, dirty, backlog);
        }
        tables.urgent_checkpoints.fetch_add(is_urgent.into(), Relaxed);
        tokio::spawn(async move {
            // The file's record keeps a failure for its next COMMIT.
            let _ = self.sync(ByteRange::ALL, Reason::Background).await;
            let mut state = self.file.state.lock();
            state.checkpoints.get_or_insert_default().finish(self.write_back.bounds.now());
            tables.urgent_checkpoints.fetch_sub(is_urgent.into(), Relaxed);
        });
    }

    /// For a COMMIT that has to wait. If that is for a checkpoint, the rest of its data can go to
    /// the disk meanwhile, which saves a seek back to the file.
    pub(super) fn write_ahead_of_commit(&self, range: ByteRange) {
        let state = self.file.state.lock();
        let rest = state.syncs.dirty_within(range).filter(|_| state.is_in_checkpoint());
        drop(state);
        if let Some(rest) = rest {
            hints::give(|| self.file.store.write_behind(self.file.id, rest));
        }
    }
}

fn is_due(state: &State, now: Duration) -> bool {
    let (Some(checkpoints), Some(place)) = (&state.checkpoints, state.place) else { return false };
    let dirty = state.charges.total();
    let has_holes = state.syncs.dirty_within(ByteRange::ALL).is_some_and(|all| all.len() > dirty);
    checkpoints.is_due(now, dirty, place.since.elapsed(), has_holes)
}
