//! Ends a poller's wait on time. epoll's own timeout counts in milliseconds, so Linux gets a timerfd.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

pub struct PollTimer {
    descriptor: Option<OwnedFd>,
    expires: Option<Instant>,
}

impl PollTimer {
    pub fn new() -> io::Result<Self> {
        #[cfg(not(portable))]
        let descriptor = {
            use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
            Some(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?)
        };
        #[cfg(portable)]
        let descriptor = None;
        Ok(Self { descriptor, expires: None })
    }

    /// If there is one, the poller must watch it, and call [`Self::note_expiry`] when it is readable.
    pub fn descriptor(&self) -> Option<&OwnedFd> {
        self.descriptor.as_ref()
    }

    pub fn note_expiry(&mut self) {
        self.expires = None;
    }

    /// Returns the timeout for a wait that is to end by `deadline`. It may end sooner: the timer is
    /// only ever brought forward, which saves a syscall on most waits.
    pub fn set(&mut self, deadline: Instant) -> io::Result<Option<Duration>> {
        if self.expires.is_some_and(|expires| expires <= deadline) {
            return Ok(None);
        }
        let left = deadline.saturating_duration_since(Instant::now());
        #[cfg(not(portable))]
        if let Some(timer) = &self.descriptor {
            use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};
            // Zero would stop the timer.
            let it_value =
                left.max(Duration::from_nanos(1)).try_into().map_err(io::Error::other)?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(timer, TimerfdTimerFlags::empty(), &once)?;
            self.expires = Some(deadline);
            return Ok(None);
        }
        Ok(Some(left))
    }
}
