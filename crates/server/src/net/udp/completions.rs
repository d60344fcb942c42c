//! The queue that brings replies, and the order to stop, to the UDP thread.

use std::io;
use std::net::UdpSocket;
use std::time::Duration;

use pacenfs_os::Waker;
use pacenfs_os::datagram::Route;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::pacing::Ticket;
use crate::rpc::Reply;

pub(super) type Finished = (Ticket, Route, Reply);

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
    /// Bounded by the tickets.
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

    pub fn post(&self, reply: Finished) {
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
