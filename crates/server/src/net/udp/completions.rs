//! The queue that brings replies, and the order to stop, to the UDP thread.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use pacenfs_os::Waker;
use pacenfs_os::datagram::Route;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::pacing::Ticket;
use crate::net::admission::Recipient;
use crate::rpc::Reply;

pub(super) enum Finished {
    Answered(Ticket, Route, Reply),
    /// The call has been set aside, and counts against its sender no longer.
    SetAside(Ticket),
    /// The reply to such a call.
    Late(Route, Reply),
}

/// Takes the news of one call to the thread.
pub(super) struct Courier {
    pub completions: Arc<Completions>,
    pub ticket: Option<Ticket>,
    pub route: Route,
}

impl Recipient for Courier {
    fn set_aside(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.completions.post(Finished::SetAside(ticket));
        }
    }

    fn deliver(self: Box<Self>, reply: Reply) {
        self.completions.post(match self.ticket {
            Some(ticket) => Finished::Answered(ticket, self.route, reply),
            None => Finished::Late(self.route, reply),
        });
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Order {
    #[default]
    Serve,
    /// Read no more, and end once every call is answered.
    Finish,
    Quit,
}

pub(super) struct Completions {
    waker: Waker,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// Bounded by the tickets, and by the memory for calls that are set aside.
    replies: Vec<Finished>,
    order: Order,
    /// Something has come since the thread last looked.
    fresh: bool,
    /// Only then is waking it worth a syscall.
    asleep: bool,
}

impl Completions {
    pub fn new() -> io::Result<Self> {
        Ok(Self { waker: Waker::new()?, contents: Mutex::default() })
    }

    fn post(&self, reply: Finished) {
        self.change(|contents| contents.replies.push(reply));
    }

    pub fn order(&self, order: Order) {
        self.change(|contents| contents.order = order);
    }

    /// Moves the replies to `into`, and returns the latest order.
    pub fn collect(&self, into: &mut Vec<Finished>) -> Order {
        let mut contents = self.contents.lock();
        contents.fresh = false;
        into.append(&mut contents.replies);
        contents.order
    }

    /// Sleeps until something is posted, `socket` has one of `events`, or `timeout` has passed.
    pub fn wait(&self, socket: &UdpSocket, events: PollFlags, timeout: Option<Duration>) {
        {
            let mut contents = self.contents.lock();
            if contents.fresh {
                return;
            }
            contents.asleep = true;
        }
        let mut waited = [PollFd::new(&self.waker, PollFlags::IN), PollFd::new(socket, events)];
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // Waking early, as on a signal, does no harm.
        poll(&mut waited, timeout.as_ref()).ok();
        self.contents.lock().asleep = false;
        if !waited[0].revents().is_empty() {
            self.waker.reset();
        }
    }

    fn change(&self, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.contents.lock();
        change(&mut contents);
        contents.fresh = true;
        let asleep = std::mem::take(&mut contents.asleep);
        drop(contents);
        if asleep {
            self.waker.wake();
        }
    }
}
