//! What an edge-triggered poller has said about one socket.
//!
//! A flag is taken before the system call, and put back if the call leaves more to do. So an event
//! that comes during the call is never lost.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use pacenfs_os::poller::Ready;

#[derive(Default)]
pub(crate) struct Readiness {
    pub read: Flag,
    pub write: Flag,
    /// No event follows the one for the end, which may have come with the last bytes.
    has_ended: AtomicBool,
}

impl Readiness {
    pub fn note(&self, ready: Ready) {
        if ready.has_ended {
            self.has_ended.store(true, SeqCst);
        }
        if ready.is_readable {
            self.read.raise();
        }
        if ready.is_writable {
            self.write.raise();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }
}

#[derive(Default)]
pub(crate) struct Flag {
    is_set: AtomicBool,
    waker: AtomicWaker,
}

impl Flag {
    fn raise(&self) {
        self.put_back();
        self.waker.wake();
    }

    pub fn put_back(&self) {
        self.is_set.store(true, SeqCst);
    }

    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_set.load(SeqCst) {
            self.waker.register(cx.waker());
        }
        if self.is_set.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub fn poll_take(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll(cx).map(|()| self.is_set.store(false, SeqCst))
    }
}
