//! A connection's calls, from their start to their replies.
//!
//! A call ends in one of three places. Most end at their first poll. One that then waits for the
//! store is polled on by the connection's task. One that had to queue runs in a task of its own,
//! and its reply comes through a channel. Closing the connection cancels none that has started.
//!
//! A call that has been set aside counts no longer, and its reply too comes through the channel.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pacenfs_drc::Fingerprint;
use tokio::sync::mpsc;

use super::memory::Running;
use super::redirects::{ConnectionId, Delivery, DeliverySender, Started};
use super::resumed::Resumed;
use super::services::Services;
use crate::net::admission::{Recipient, Unfinished};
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
    /// With those that have been set aside.
    unended: usize,
    running: usize,
    running_bytes: Running,
    /// Some call has had to queue since all were last known to have started.
    may_have_queued: bool,
    resumed: Resumed<Option<(Started, Reply)>>,
    /// Dropped after the last call has started, so that `deliveries` ends with the last reply.
    sender: Option<DeliverySender>,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
}

impl InFlight {
    pub fn new(services: Arc<Services>, id: ConnectionId) -> Self {
        let (sender, deliveries) = mpsc::unbounded_channel();
        let (sender, resumed) = (Some(sender), Resumed::new());
        Self {
            services,
            id,
            unended: 0,
            running: 0,
            running_bytes: Running::default(),
            may_have_queued: false,
            resumed,
            sender,
            deliveries,
        }
    }

    pub fn may_have_queued(&self) -> bool {
        self.may_have_queued && !self.is_empty()
    }

    /// Whether every call has ended, also those that were set aside.
    pub fn is_empty(&self) -> bool {
        self.unended == 0
    }

    /// The calls that count against the connection's bounds.
    pub fn running(&self) -> usize {
        self.running
    }

    /// How many of the running calls [`Self::next_resumed`] must poll.
    pub fn resumed(&self) -> usize {
        self.resumed.len()
    }

    /// The memory of the running calls, and of the replies that they may have.
    pub fn held(&self) -> &Running {
        &self.running_bytes
    }

    /// Returns the answer if the call ends at once.
    pub fn start(&mut self, call: Box<Call>) -> Option<Answer> {
        let (message_len, reply_len) = (call.message_len(), call.reply_len());
        let export = call.export();
        let started =
            Started { is_counted: true, call: call.fingerprint(), export, message_len, reply_len };
        let admission = &self.services.admission;
        let unfinished = match admission.try_run(call) {
            Ok(reply) => return Some(self.answer(&started, reply)),
            Err(unfinished) => unfinished,
        };
        self.unended += 1;
        self.running += 1;
        self.running_bytes.add(export, message_len + reply_len);
        let sender = self.sender.clone().expect("it outlives the last call's start");
        let recipient = Box::new(Courier { connection: self.id, started, sender });
        if let Unfinished::Running(running) = unfinished {
            let rest = admission.resume(running, recipient);
            self.resumed.push(async move { Some((started, rest.await?)) });
        } else {
            self.may_have_queued = true;
            admission.finish(unfinished, recipient);
        }
        None
    }

    /// Drops `next`, unless a resend on a newer connection has merged with it.
    pub fn start_if_resent(&mut self, next: Box<Call>) {
        let resent =
            |is_followed: &dyn Fn(_) -> bool| is_followed(next.fingerprint()).then_some(next);
        if let Some(call) = self.services.redirects.while_frozen(resent) {
            self.start(call);
        }
    }

    /// Does the same with the calls that are queued, and returns whether it dropped any.
    pub fn drop_queued(&mut self) -> bool {
        if !std::mem::take(&mut self.may_have_queued) || self.is_empty() {
            return false;
        }
        let Services { admission, redirects, .. } = &*self.services;
        let mut dropped = redirects.while_frozen(|is_followed| {
            admission.withdraw(self.id.0, |call| is_followed(call.fingerprint()))
        });
        self.unended -= dropped.len();
        dropped.iter_mut().for_each(|recipient| recipient.set_aside());
        // Those that were kept may have been resent on this very connection.
        self.may_have_queued = !dropped.is_empty();
        !dropped.is_empty()
    }

    /// Tells the client to send the call again later.
    pub fn put_off(&self, call: Box<Call>) -> Answer {
        let (fingerprint, reply) = (call.fingerprint(), call.put_off());
        self.services.redirects.forward(fingerprint, self.id, &reply);
        Answer { reply, estimate: 0 }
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
        loop {
            if let Some((started, reply)) = self.resumed.next_ended(cx)? {
                return Some(self.end(&started, reply));
            }
        }
    }

    /// Ready with `None` once it is closed and no other task owes it a reply.
    pub fn poll_delivered(&mut self, cx: &mut Context<'_>) -> Poll<Option<Answer>> {
        while let Some(delivery) = ready!(self.deliveries.poll_recv(cx)) {
            return Poll::Ready(Some(match delivery {
                Delivery::Finished(started, reply) => self.end(&started, reply),
                Delivery::Forwarded(reply) => Answer { reply, estimate: 0 },
                Delivery::Released(started) => {
                    self.release(&started);
                    continue;
                }
            }));
        }
        Poll::Ready(None)
    }

    fn end(&mut self, started: &Started, reply: Reply) -> Answer {
        self.unended -= 1;
        self.release(started);
        self.answer(started, reply)
    }

    fn release(&mut self, started: &Started) {
        if started.is_counted {
            self.running -= 1;
            self.running_bytes.remove(started.export, started.message_len + started.reply_len);
        }
    }

    fn answer(&self, started: &Started, reply: Reply) -> Answer {
        self.services.redirects.forward(started.call, self.id, &reply);
        Answer { reply, estimate: started.reply_len }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.unfollow_all();
        self.drop_queued();
    }
}

/// Takes the news of one call to its connection. Sending fails only when the server has been dropped.
struct Courier {
    connection: ConnectionId,
    started: Started,
    sender: DeliverySender,
}

impl Recipient for Courier {
    fn set_aside(&mut self) {
        self.sender.send(Delivery::Released(self.started)).ok();
        self.started.is_counted = false;
    }

    fn deliver(self: Box<Self>, reply: Reply) {
        self.sender.send(Delivery::Finished(self.started, reply)).ok();
    }

    fn connection(&self) -> Option<u64> {
        Some(self.connection.0)
    }
}
