//! One file's window: how many of its calls may be in the store.
//!
//! It opens as in TCP's slow start, and only as far as it is used. So a file that hangs from the
//! start gets few calls into the store, and a stream gets as many as it keeps in flight.

use std::collections::BTreeSet;
use std::time::Duration;

use super::CallId;

/// Whether calls that find the window full have a prospect of starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Moving,
    /// They are set aside.
    Stalled,
    /// All but a few are put off.
    Stuck,
}

pub(super) struct File {
    first_window: usize,
    window: usize,
    pub running: usize,
    pub overdue: usize,
    /// Those of the overdue calls that count as stuck.
    pub stuck: usize,
    /// Calls that found the window full.
    pub waiting: BTreeSet<CallId>,
    pub health: Health,
    /// When a call last started or ended, or the store last served a call ahead of them.
    pub quiet_since: Duration,
    /// Calls let through since then, to see whether the store would answer a new one.
    pub probes: u32,
    /// The log has said that it is stuck.
    pub is_announced: bool,
}

impl File {
    pub fn new(window: usize, now: Duration) -> Self {
        Self {
            first_window: window,
            window,
            running: 0,
            overdue: 0,
            stuck: 0,
            waiting: BTreeSet::new(),
            health: Health::Moving,
            quiet_since: now,
            probes: 0,
            is_announced: false,
        }
    }

    pub fn room(&self) -> usize {
        self.window.saturating_sub(self.running)
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0 && self.waiting.is_empty()
    }

    pub fn has_grown(&self) -> bool {
        self.window > self.first_window
    }

    pub fn note_progress(&mut self, now: Duration) {
        (self.health, self.quiet_since, self.probes) = (Health::Moving, now, 0);
    }

    pub fn open_window(&mut self, calls: usize) {
        self.window = self.window.max(calls);
    }

    pub fn note_overdue(&mut self) {
        self.overdue += 1;
        self.window = self.window.min(self.running).max(self.first_window);
    }
}
