//! Connections that have not yet made a call that an export's rule allows.
//!
//! Anyone can open those, so when there is no room for another, the oldest of them gives way.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use tokio_util::sync::CancellationToken;

/// What a connection and the listener tell each other.
pub(super) struct Control {
    /// Cancelled at a shutdown, and when it must give way.
    pub stop: CancellationToken,
    has_allowed_call: AtomicBool,
    is_displaced: AtomicBool,
}

impl Control {
    pub fn note_allowed_call(&self) {
        self.has_allowed_call.store(true, Relaxed);
    }

    /// Has it close at once.
    pub fn displace(&self) {
        self.is_displaced.store(true, Relaxed);
        self.stop.cancel();
    }

    pub fn is_displaced(&self) -> bool {
        self.is_displaced.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Newcomers(VecDeque<Weak<Control>>);

fn if_still_new(connection: &Weak<Control>) -> Option<Arc<Control>> {
    connection.upgrade().filter(|control| !control.has_allowed_call.load(Relaxed))
}

impl Newcomers {
    /// Keeps at most twice as many entries as connections are `open`, and one.
    pub fn add(&mut self, stop: CancellationToken, open: usize) -> Arc<Control> {
        if self.0.len() > 2 * open {
            self.0.retain(|connection| if_still_new(connection).is_some());
        }
        let control = Control { stop, has_allowed_call: false.into(), is_displaced: false.into() };
        let control = Arc::new(control);
        self.0.push_back(Arc::downgrade(&control));
        control
    }

    /// Returns whether there was one. It closes itself, and so still answers for the memory of the
    /// calls that it has started.
    pub fn displace_oldest(&mut self) -> bool {
        let mut queue = std::iter::from_fn(|| self.0.pop_front());
        let Some(oldest) = queue.find_map(|next| if_still_new(&next)) else { return false };
        oldest.displace();
        true
    }
}
