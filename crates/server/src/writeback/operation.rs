//! One caller's work on one file, and the bookkeeping that writes and syncs share.

use std::sync::Arc;

use tokio::time::Instant;

use super::context::WriteBack;
use super::file::{Failure, File, State};
use crate::store::{Caller, Error};

/// Owns all that it needs, so that it can outlive the call. Others wait on it, so once begun it
/// must run to its end: inside [`finish_anyway`](super::guard::finish_anyway), or in a task.
pub(super) struct Operation {
    pub(super) write_back: Arc<WriteBack>,
    pub(super) file: Arc<File>,
    pub(super) caller: Caller,
}

impl Operation {
    /// Records that written data may be lost. Whatever was acknowledged or begun before now has an
    /// old verifier, and no later COMMIT does, so clients send it again.
    pub(super) fn record_loss(&self, state: &mut State, error: Error) {
        let serial = self.write_back.change_verifier(&self.file.store, error);
        state.last_failure = Some(Failure { error, serial });
        let inode = self.file.id.inode;
        tracing::warn!(inode, %error, "data may be lost; clients will resend what is uncommitted");
    }

    /// Keeps the file among the dirty ones exactly while it has dirty data. None of that is older
    /// than `since`, if given.
    pub(super) fn update_place(&self, state: &mut State, since: Option<Instant>) {
        let is_dirty = state.syncs.has_dirty_data();
        if is_dirty != state.place.is_some() || is_dirty && since.is_some() {
            let entry =
                is_dirty.then(|| (since.unwrap_or_else(Instant::now), &self.file, &self.caller));
            state.place = self.write_back.move_dirty(state.place, entry);
        }
    }
}
