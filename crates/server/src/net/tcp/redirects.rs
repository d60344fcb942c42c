//! Gets a reply to a client that has reconnected and sent its call again while it runs.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};

use foldhash::HashMap;
use pacenfs_drc::Fingerprint;
use parking_lot::Mutex;

use super::connection::{ConnectionId, Mail, Mailbox};
use crate::rpc::Reply;

/// For each running call that was sent again, the newest connection that sent it.
#[derive(Default)]
pub(super) struct Redirects {
    len: AtomicUsize,
    table: Mutex<HashMap<Fingerprint, (ConnectionId, Mailbox)>>,
}

impl Redirects {
    /// Asks for the reply to `call`. The call may have ended just before, so look again
    /// afterwards: if it is still running, its end will see this request.
    pub fn request(&self, call: Fingerprint, id: ConnectionId, mailbox: &Mailbox) {
        self.change(|table| {
            if table.get(&call).is_none_or(|&(other, _)| other < id) {
                table.insert(call, (id, mailbox.clone()));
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

    /// Copies the reply to a call that `origin` ran to any other connection that asked for it.
    pub fn forward(&self, call: Fingerprint, origin: ConnectionId, reply: &Reply) {
        fence(SeqCst);
        if self.len.load(Relaxed) > 0
            && let Some((id, mailbox)) = self.change(|table| table.remove(&call))
            && id != origin
        {
            let reply = Reply { head: reply.head.clone(), payload: reply.payload.clone() };
            // If that connection is gone too, the client will send the call once more.
            mailbox.send(Mail::Forwarded(reply)).ok();
        }
    }

    fn change<T>(
        &self,
        change: impl FnOnce(&mut HashMap<Fingerprint, (ConnectionId, Mailbox)>) -> T,
    ) -> T {
        let mut table = self.table.lock();
        let result = change(&mut table);
        self.len.store(table.len(), Relaxed);
        result
    }
}
