//! One caller's work on one file, and the bookkeeping that writes and syncs share.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::WriteBack;
use super::file::{Failure, File, State};
use crate::store::{Caller, Error, Result};

/// Owns all that it needs, so that it can outlive the call. Others wait on it, so once begun it
/// must run to its end: inside [`finish_anyway`](super::guard::finish_anyway), or in a task.
pub(super) struct Operation {
    pub(super) shared: Arc<WriteBack>,
    pub(super) file: Arc<File>,
    pub(super) caller: Caller,
}

/// What wakes a waiting operation. Work passes from one to the next, so no task is spawned for it.
pub(super) enum Turn<Work, T> {
    /// Do this for yourself and others.
    Lead(Work),
    /// Another did it for you.
    Done(Result<T>),
}

impl<Work, T> Turn<Work, T> {
    /// A sender or receiver goes away only when the runtime does.
    pub(super) async fn wait(receiver: oneshot::Receiver<Self>) -> Self {
        receiver.await.unwrap_or(Self::Done(Err(Error::Io)))
    }

    pub(super) fn give(self, waiter: oneshot::Sender<Self>) {
        drop(waiter.send(self));
    }
}

impl Operation {
    /// Records that written data may be lost. Whatever was acknowledged or begun before now has an
    /// old verifier, and no later COMMIT does, so clients send it again.
    pub(super) fn record_loss(&self, state: &mut State, error: Error) {
        state.last_failure = Some(Failure { error, serial: self.shared.change_verifier() });
        let inode = self.file.id.inode;
        tracing::warn!(inode, %error, "data may be lost; clients will resend what is uncommitted");
    }

    /// Keeps the file among the dirty ones exactly while it has dirty data. None of that is older
    /// than `since`, if given.
    pub(super) fn update_place(&self, state: &mut State, since: Option<Instant>) {
        let is_dirty = state.syncs.has_dirty_data();
        if is_dirty != state.place.is_some() || is_dirty && since.is_some() {
            let entry = is_dirty.then(|| (since.unwrap_or_else(Instant::now), self));
            state.place = self.shared.flusher.replace(&self.shared, state.place, entry);
        }
    }
}
