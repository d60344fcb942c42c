//! A connection's timers: for retries, for a stall with a call half sent or a reply unread, and
//! for idleness.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use super::memory::Rivals;
use super::pace::{PERIOD, PaceMeter};

/// How long it may stand still with memory that others are asking for, or during a shutdown.
pub(super) const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

/// A trickle of fewer bytes than this, that completes no message, is a stall.
const PROGRESS: usize = 16 << 10;

/// How often to ask again for a call to be admitted, or what the kernel has delivered.
const RETRY: Duration = Duration::from_millis(10);
/// A call that is put off again and again waits for a name server, which can take many seconds.
const SLOWEST_RETRY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Timers {
    retry: Alarm,
    /// The period of retries, if it is longer than [`RETRY`].
    slowed: Option<Duration>,
    pub stall: StallTimer,
    pub idle: IdleTimer,
    pub silence: SilenceTimer,
}

impl Timers {
    pub fn note_call(&mut self) {
        self.slowed = None;
        self.stall.received = PROGRESS;
        self.idle.reset();
    }

    pub fn back_off(&mut self) {
        self.slowed = Some(SLOWEST_RETRY.min(self.slowed.unwrap_or(RETRY) * 5 / 4));
    }

    pub fn is_retry_due(&mut self, cx: &mut Context<'_>) -> bool {
        self.retry.rings(self.slowed.unwrap_or(RETRY), cx)
    }
}

/// A timer that exists only while it is needed, so that an idle connection seldom wakes.
#[derive(Default)]
struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Whether `period` has passed since it was set. It is set afresh when it rings.
    fn rings(&mut self, period: Duration, cx: &mut Context<'_>) -> bool {
        let mut rang = false;
        while self.0.get_or_insert_with(|| Box::pin(sleep(period))).as_mut().poll(cx).is_ready() {
            (self.0, rang) = (None, true);
        }
        rang
    }
}

/// Says when a connection has sent no reply for a while. A reply would show whether a client that
/// has closed its end is still listening.
#[derive(Default)]
pub(super) struct SilenceTimer {
    alarm: Alarm,
    has_replied: bool,
}

impl SilenceTimer {
    const PERIOD: Duration = Duration::from_millis(100);

    pub fn note_reply(&mut self) {
        self.has_replied = true;
    }

    pub fn reset(&mut self) {
        self.alarm = Alarm::default();
    }

    pub fn has_expired(&mut self, cx: &mut Context<'_>) -> bool {
        self.alarm.rings(Self::PERIOD, cx) && !std::mem::take(&mut self.has_replied)
    }
}

/// What a connection waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    ClientToRead,
    ClientToSend,
    Server,
}

#[derive(Default)]
pub(super) struct StallTimer {
    alarm: Alarm,
    received: usize,
    delivered: usize,
    still_for: Duration,
    pub meter: PaceMeter,
}

impl StallTimer {
    pub fn note_received(&mut self, len: usize) {
        self.received = self.received.saturating_add(len);
        self.meter.note_bytes(len);
    }

    pub fn note_delivered(&mut self, len: usize) {
        self.delivered = self.delivered.saturating_add(len);
        self.meter.note_bytes(len);
    }

    /// The connection waits for nothing that could be a stall.
    pub fn reset(&mut self) {
        self.still_for = Duration::ZERO;
    }

    /// Whether its last look found too little progress.
    pub fn has_seen_pause(&self) -> bool {
        !self.still_for.is_zero() || self.meter.has_lag()
    }

    /// Returns whether a period of waiting has ended. When it `is_stopping` all waiting counts as
    /// standing still, so that a slow reader cannot hold up a shutdown.
    pub fn look(&mut self, wait: Wait, is_stopping: bool, cx: &mut Context<'_>) -> bool {
        if !self.alarm.rings(PERIOD, cx) {
            return false;
        }
        if wait != Wait::Server {
            self.meter.end_period();
        }
        // More calls are no excuse for leaving replies unread.
        let received = if wait == Wait::ClientToRead { 0 } else { self.received };
        if self.delivered.max(received) >= PROGRESS && !is_stopping {
            (self.received, self.delivered, self.still_for) = Default::default();
        } else {
            self.still_for += PERIOD;
        }
        true
    }

    /// Whether the connection has stood still too long.
    pub fn has_expired(&self, timeout: Duration, is_stopping: bool, rivals: Rivals) -> bool {
        let is_urgent = is_stopping || rivals != Rivals::None;
        self.still_for >= if is_urgent { timeout.min(SHORT_TIMEOUT) } else { timeout }
            && !self.still_for.is_zero()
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

    pub fn reset(&mut self) {
        self.looks_since_call = 0;
    }

    /// Whether the last call was longer ago than `timeout`. It may be a quarter late.
    pub fn has_expired(&mut self, timeout: Duration, cx: &mut Context<'_>) -> bool {
        self.looks_since_call += u32::from(self.alarm.rings(timeout / Self::LOOKS, cx));
        self.looks_since_call > Self::LOOKS
    }
}
