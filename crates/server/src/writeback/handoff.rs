//! Leader and followers: one call does the work of those that wait, then hands the lead on.

use tokio::sync::oneshot;

use crate::store::{ByteRange, Bytes, Caller, Error, Result, Written};

pub(super) type SyncWaiter = oneshot::Sender<Handoff<ByteRange, ()>>;
pub(super) type WriteHandoff = Handoff<Batch, Written>;

/// What wakes a waiting operation. Work passes from one to the next, so no task is spawned for it.
pub(super) enum Handoff<Work, T> {
    /// Do this for yourself and others.
    Lead(Work),
    /// Another did it for you.
    Done(Result<T>),
}

impl<Work, T> Handoff<Work, T> {
    /// A sender or receiver goes away only when the runtime does.
    pub(super) async fn wait(receiver: oneshot::Receiver<Self>) -> Self {
        receiver.await.unwrap_or(Self::Done(Err(Error::Io)))
    }

    pub(super) fn give(self, waiter: oneshot::Sender<Self>) {
        drop(waiter.send(self));
    }
}

pub(super) struct WaitingWrite {
    pub(super) caller: Caller,
    pub(super) data: Bytes,
    pub(super) waiter: oneshot::Sender<WriteHandoff>,
}

/// A run as its first write gets it: the data of all, and the waiters of the others.
pub(super) struct Batch {
    pub(super) range: ByteRange,
    pub(super) data: Vec<Bytes>,
    pub(super) followers: Vec<oneshot::Sender<WriteHandoff>>,
}
