//! Notices a connection that stands still with a call half sent or a reply unread, or is idle.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Sleep, sleep};

const PERIOD: Duration = Duration::from_millis(250);

/// How long it may stand still with memory that others are asking for, or during a shutdown.
pub(super) const SHORT_PATIENCE: Duration = Duration::from_secs(2);

/// A trickle of fewer bytes than this, that completes no message, is standing still.
const PROGRESS: usize = 16 << 10;

/// A timer that exists only while it is needed, so that an idle connection seldom wakes.
#[derive(Default)]
pub(super) struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Whether `period` has passed since it was set. It is set afresh when it rings.
    pub fn rings(&mut self, period: Duration, cx: &mut Context<'_>) -> bool {
        let mut rang = false;
        while self.0.get_or_insert_with(|| Box::pin(sleep(period))).as_mut().poll(cx).is_ready() {
            (self.0, rang) = (None, true);
        }
        rang
    }
}

#[derive(Default)]
pub(super) struct Watchdog {
    alarm: Alarm,
    moved: usize,
    still_for: Duration,
    rivals: Option<u64>,
    ignores_progress: bool,
}

impl Watchdog {
    pub fn note_bytes(&mut self, len: usize) {
        self.moved = self.moved.saturating_add(len);
    }

    pub fn note_progress(&mut self) {
        self.moved = PROGRESS;
    }

    /// Whether its last look found too little progress.
    pub fn has_seen_pause(&self) -> bool {
        !self.still_for.is_zero()
    }

    /// From now on all waiting counts, so that a slow reader cannot hold up a shutdown.
    pub fn ignore_progress(&mut self) {
        self.ignores_progress = true;
    }

    /// Whether the connection has stood still too long. `rivals` counts the times that others were
    /// refused memory, if this connection holds any.
    pub fn barks(&mut self, patience: Duration, rivals: Option<u64>, cx: &mut Context<'_>) -> bool {
        if !self.alarm.rings(PERIOD, cx) {
            return false;
        }
        let before = std::mem::replace(&mut self.rivals, rivals);
        if self.moved >= PROGRESS && !self.ignores_progress {
            (self.moved, self.still_for) = Default::default();
            return false;
        }
        self.still_for += PERIOD;
        let contested = before.zip(rivals).is_some_and(|(before, now)| now > before);
        self.still_for >= if contested { patience.min(SHORT_PATIENCE) } else { patience }
    }
}

/// Looks a few times in each timeout, so that a call costs no change of a timer.
#[derive(Default)]
pub(super) struct IdleTimer {
    alarm: Alarm,
    looks_since_call: u32,
}

impl IdleTimer {
    const LOOKS: u32 = 4;

    pub fn note_call(&mut self) {
        self.looks_since_call = 0;
    }

    /// Whether the last call was longer ago than `timeout`. It may be a quarter late.
    pub fn has_run_out(&mut self, timeout: Duration, cx: &mut Context<'_>) -> bool {
        self.looks_since_call += u32::from(self.alarm.rings(timeout / Self::LOOKS, cx));
        self.looks_since_call > Self::LOOKS
    }
}
