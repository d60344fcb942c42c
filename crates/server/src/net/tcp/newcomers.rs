//! Connections that have not yet made a call that an export's rule allows.
//!
//! Anyone can open those, so when there is no room for another, the oldest of them gives way.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use tokio_util::sync::CancellationToken;

/// How a connection stands with the listener.
pub(super) struct Standing {
    /// Cancelled at a shutdown, and when it must give way.
    pub stop: CancellationToken,
    is_vetted: AtomicBool,
    is_displaced: AtomicBool,
}

impl Standing {
    /// At its first allowed call.
    pub fn vet(&self) {
        self.is_vetted.store(true, Relaxed);
    }

    pub fn is_displaced(&self) -> bool {
        self.is_displaced.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Newcomers(VecDeque<Weak<Standing>>);

fn if_still_new(connection: &Weak<Standing>) -> Option<Arc<Standing>> {
    connection.upgrade().filter(|standing| !standing.is_vetted.load(Relaxed))
}

impl Newcomers {
    /// Keeps at most twice as many entries as connections are `open`, and one.
    pub fn add(&mut self, stop: CancellationToken, open: usize) -> Arc<Standing> {
        if self.0.len() > 2 * open {
            self.0.retain(|connection| if_still_new(connection).is_some());
        }
        let standing = Standing { stop, is_vetted: false.into(), is_displaced: false.into() };
        let standing = Arc::new(standing);
        self.0.push_back(Arc::downgrade(&standing));
        standing
    }

    /// Returns whether there was one. It closes itself, and so still answers for the memory of the
    /// calls that it has started.
    pub fn displace_oldest(&mut self) -> bool {
        let mut queue = std::iter::from_fn(|| self.0.pop_front());
        let Some(oldest) = queue.find_map(|next| if_still_new(&next)) else { return false };
        oldest.is_displaced.store(true, Relaxed);
        oldest.stop.cancel();
        true
    }
}
