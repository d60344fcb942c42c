//! A connection's calls, from their start to their replies.
//!
//! A call ends in one of three places. Most end at their first poll. One that then waits for the
//! store is polled on by the connection's task. One that had to queue runs in a task of its own,
//! and its reply comes through a channel. Closing the connection cancels none of them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pacenfs_drc::Fingerprint;
use tokio::sync::mpsc;

use super::redirects::{ConnectionId, Delivery, DeliverySender, Started};
use super::resumed::Resumed;
use super::services::Services;
use crate::net::admission::Unfinished;
use crate::rpc::{Call, Reply};

/// A reply that is ready to be sent.
pub(super) struct Answer {
    pub reply: Reply,
    /// The memory that was set aside for it.
    pub estimate: usize,
}

pub(super) struct InFlight {
    services: Arc<Services>,
    id: ConnectionId,
    running: usize,
    running_bytes: usize,
    resumed: Resumed<(Started, Reply)>,
    /// Dropped after the last call has started, so that `deliveries` ends with the last reply.
    sender: Option<DeliverySender>,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
}

impl InFlight {
    pub fn new(services: Arc<Services>, id: ConnectionId) -> Self {
        let (sender, deliveries) = mpsc::unbounded_channel();
        let (sender, resumed) = (Some(sender), Resumed::new());
        Self { services, id, running: 0, running_bytes: 0, resumed, sender, deliveries }
    }

    pub fn running(&self) -> usize {
        self.running
    }

    /// How many of the running calls [`Self::next_resumed`] must poll.
    pub fn resumed(&self) -> usize {
        self.resumed.len()
    }

    /// The memory of the running calls, and of the replies that they may have.
    pub fn held(&self) -> usize {
        self.running_bytes
    }

    /// Returns the answer if the call ends at once.
    pub fn start(&mut self, call: Call, from: SocketAddr) -> Option<Answer> {
        let (message_len, reply_len) = (call.message_len(), call.reply_len());
        let started = Started { call: call.fingerprint(), message_len, reply_len };
        let admission = &self.services.admission;
        let unfinished = match admission.try_run(call) {
            Ok(reply) => return Some(self.answer(&started, reply)),
            Err(unfinished) => unfinished,
        };
        self.running += 1;
        self.running_bytes += message_len + reply_len;
        if let Unfinished::Running(class, running) = unfinished {
            let rest = admission.resume(class, running);
            self.resumed.push(async move { (started, rest.await) });
        } else {
            let sender = self.sender.clone().expect("it outlives the last call's start");
            admission.finish(unfinished, from, move |reply| {
                // It fails only when the server has been dropped.
                sender.send(Delivery::Finished(started, reply)).ok();
            });
        }
        None
    }

    /// Asks for the reply to a running call that this connection has sent again. Returns false if
    /// the call ended too soon to see the request.
    pub fn follow(&self, call: Fingerprint) -> bool {
        let Services { dispatcher, redirects, .. } = &*self.services;
        redirects.request(call, self.id, self.sender.as_ref().expect("it outlives the last call"));
        let is_running = dispatcher.is_running(call);
        if !is_running {
            redirects.withdraw(call, self.id);
        }
        is_running
    }

    pub fn unfollow_all(&self) {
        self.services.redirects.withdraw_all(self.id);
    }

    /// No more calls will start. Returns whether that is news.
    pub fn close(&mut self) -> bool {
        self.sender.take().is_some()
    }

    pub fn next_resumed(&mut self, cx: &mut Context<'_>) -> Option<Answer> {
        let (started, reply) = self.resumed.next_ended(cx)?;
        Some(self.end(&started, reply))
    }

    /// Ready with `None` once it is closed and no other task owes it a reply.
    pub fn poll_delivered(&mut self, cx: &mut Context<'_>) -> Poll<Option<Answer>> {
        Poll::Ready(ready!(self.deliveries.poll_recv(cx)).map(|delivery| match delivery {
            Delivery::Finished(started, reply) => self.end(&started, reply),
            Delivery::Forwarded(reply) => Answer { reply, estimate: 0 },
        }))
    }

    fn end(&mut self, started: &Started, reply: Reply) -> Answer {
        self.running -= 1;
        self.running_bytes -= started.message_len + started.reply_len;
        self.answer(started, reply)
    }

    fn answer(&self, started: &Started, reply: Reply) -> Answer {
        self.services.redirects.forward(started.call, self.id, &reply);
        Answer { reply, estimate: started.reply_len }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.unfollow_all();
    }
}
