//! Connections that have not yet made a call that an export's rule allows.
//!
//! Anyone can open those, so when there is no room for another, the oldest of them gives way.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::AbortHandle;

/// Set by a connection at its first allowed call.
#[derive(Clone, Default)]
pub(super) struct Vetted(Arc<AtomicBool>);

impl Vetted {
    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Newcomers(VecDeque<Newcomer>);

struct Newcomer {
    task: AbortHandle,
    vetted: Vetted,
}

impl Newcomer {
    fn is_still_new(&self) -> bool {
        !self.task.is_finished() && !self.vetted.0.load(Relaxed)
    }
}

impl Newcomers {
    /// Keeps at most twice as many entries as connections are `open`.
    pub fn add(&mut self, task: AbortHandle, vetted: Vetted, open: usize) {
        if self.0.len() >= 2 * open {
            self.0.retain(Newcomer::is_still_new);
        }
        self.0.push_back(Newcomer { task, vetted });
    }

    /// Returns whether there was one.
    pub fn close_oldest(&mut self) -> bool {
        let oldest = std::iter::from_fn(|| self.0.pop_front()).find(Newcomer::is_still_new);
        oldest.inspect(|oldest| oldest.task.abort()).is_some()
    }
}
