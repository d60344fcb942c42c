//! With epoll, and a precise timer.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::Interest;

const TIMER: u64 = u64::MAX;

impl Interest {
    fn flags(self) -> EventFlags {
        let mut flags = EventFlags::empty();
        flags.set(EventFlags::IN, self.read);
        flags.set(EventFlags::OUT, self.write);
        flags
    }
}

/// Level-triggered epoll. Its own timeout counts in milliseconds, so a timerfd stands in for it.
pub struct Poller {
    epoll: OwnedFd,
    timer: OwnedFd,
    rings_at: Option<Instant>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&epoll, &timer, EventData::new_u64(TIMER), EventFlags::IN | EventFlags::ET)?;
        Ok(Self { epoll, timer, rings_at: None })
    }

    pub fn add(&self, socket: impl AsFd, key: usize, wanted: Interest) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(key as u64), wanted.flags())?)
    }

    pub fn change(&self, socket: impl AsFd, key: usize, wanted: Interest) -> io::Result<()> {
        Ok(epoll::modify(&self.epoll, socket, EventData::new_u64(key as u64), wanted.flags())?)
    }

    /// Fills `ready` with the keys of ready sockets. It returns by `deadline`, and maybe sooner
    /// with none: the timer is only ever brought forward, which saves a syscall on most waits.
    pub fn wait(&mut self, deadline: Instant, ready: &mut Vec<usize>) -> io::Result<()> {
        if self.rings_at.is_none_or(|at| deadline < at) {
            self.ring_at(deadline)?;
        }
        ready.clear();
        let mut events = [MaybeUninit::uninit(); 256];
        let events = match epoll::wait(&self.epoll, &mut events, None) {
            Err(rustix::io::Errno::INTR) => return Ok(()),
            result => result?.0,
        };
        for event in events {
            match { event.data }.u64() {
                TIMER => self.rings_at = None,
                key => ready.push(key as usize),
            }
        }
        Ok(())
    }

    fn ring_at(&mut self, deadline: Instant) -> io::Result<()> {
        // Zero would stop the timer.
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let it_value = Timespec::try_from(left).map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        self.rings_at = Some(deadline);
        Ok(())
    }
}
