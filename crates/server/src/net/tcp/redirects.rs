//! Gets a reply to a client that has reconnected and sent its call again while it runs.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};

use foldhash::HashMap;
use pacenfs_drc::Fingerprint;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::rpc::{ExportKey, Reply};

/// Later connections have greater ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ConnectionId(pub u64);

impl ConnectionId {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Bounded by the calls in flight.
pub(super) type DeliverySender = mpsc::UnboundedSender<Delivery>;

/// A reply that reaches a connection from another task.
pub(super) enum Delivery {
    /// To a call that this connection started.
    Finished(Started, Reply),
    /// No reply yet: a call that it started has been set aside, or dropped.
    Released(Started),
    /// To a call that it sent again, and that an older connection started.
    Forwarded(Reply),
}

#[derive(Clone, Copy)]
pub(super) struct Started {
    /// It counts against the connection's bounds.
    pub is_counted: bool,
    pub call: Fingerprint,
    pub export: Option<ExportKey>,
    pub message_len: usize,
    pub reply_len: usize,
}

/// For each running call that was sent again, the newest connection that sent it.
#[derive(Default)]
pub(super) struct Redirects {
    len: AtomicUsize,
    table: Mutex<HashMap<Fingerprint, (ConnectionId, DeliverySender)>>,
}

impl Redirects {
    /// Asks for the reply to `call`. The call may have ended just before, so look again
    /// afterwards: if it is still running, its end will see this request.
    pub fn request(&self, call: Fingerprint, id: ConnectionId, sender: &DeliverySender) {
        self.change(|table| {
            if table.get(&call).is_none_or(|&(other, _)| other < id) {
                table.insert(call, (id, sender.clone()));
            }
        });
        fence(SeqCst);
    }

    pub fn withdraw(&self, call: Fingerprint, id: ConnectionId) {
        self.change(|table| {
            if table.get(&call).is_some_and(|&(other, _)| other == id) {
                table.remove(&call);
            }
        });
    }

    pub fn withdraw_all(&self, id: ConnectionId) {
        if self.len.load(Relaxed) > 0 {
            self.change(|table| table.retain(|_, &mut (other, _)| other != id));
        }
    }

    /// Lets `drop_calls` ask whether a connection waits for a call's reply. Meanwhile none can begin
    /// to, so a copy of a dropped call finds it gone, and runs in its place.
    pub fn while_frozen<T>(&self, drop_calls: impl FnOnce(&dyn Fn(Fingerprint) -> bool) -> T) -> T {
        let table = self.table.lock();
        drop_calls(&|call| table.contains_key(&call))
    }

    /// Copies the reply to a call that `origin` ran to any other connection that asked for it.
    pub fn forward(&self, call: Fingerprint, origin: ConnectionId, reply: &Reply) {
        fence(SeqCst);
        if self.len.load(Relaxed) > 0
            && let Some((id, sender)) = self.change(|table| table.remove(&call))
            && id != origin
        {
            let reply = Reply { head: reply.head.clone(), payload: reply.payload.clone() };
            // If that connection is gone too, the client will send the call once more.
            sender.send(Delivery::Forwarded(reply)).ok();
        }
    }

    fn change<T>(
        &self,
        change: impl FnOnce(&mut HashMap<Fingerprint, (ConnectionId, DeliverySender)>) -> T,
    ) -> T {
        let mut table = self.table.lock();
        let result = change(&mut table);
        self.len.store(table.len(), Relaxed);
        result
    }
}
