//! An edge-triggered epoll, with an eventfd and a timerfd that never need to be read.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::{Event, Ready};
use crate::Waker;

const BELL: u64 = u64::MAX;
const ALARM: u64 = u64::MAX - 1;
const MAX_EVENTS: usize = 64;

pub struct Poller {
    epoll: OwnedFd,
    bell: Waker,
    alarm: OwnedFd,
}

impl Poller {
    pub const WATCHES_SOCKETS: bool = true;

    pub fn new() -> io::Result<Self> {
        let (epoll, bell) = (epoll::create(CreateFlags::CLOEXEC)?, Waker::new()?);
        let alarm = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&epoll, &bell, EventData::new_u64(BELL), EventFlags::IN | EventFlags::ET)?;
        epoll::add(&epoll, &alarm, EventData::new_u64(ALARM), EventFlags::IN | EventFlags::ET)?;
        Ok(Self { epoll, bell, alarm })
    }

    pub fn add(&self, socket: BorrowedFd<'_>, token: usize) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(token as u64), flags)?)
    }

    pub fn remove(&self, socket: BorrowedFd<'_>) {
        // It fails only if the socket was never added.
        epoll::delete(&self.epoll, socket).ok();
    }

    pub fn ring_bell(&self) {
        self.bell.wake();
    }

    /// Takes the place of the time that was set before.
    pub fn set_alarm(&self, time: Instant) {
        // Zero would stop the timer.
        let left = time.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let once = Itimerspec { it_interval: Timespec::default(), it_value: timespec(left) };
        // It fails only for a time that is out of range.
        time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once).ok();
    }

    /// Adds to `events`. It adds none after the alarm, the timeout or a signal.
    pub fn wait(&self, timeout: Option<Duration>, events: &mut Vec<Event>) {
        let mut room = [MaybeUninit::uninit(); MAX_EVENTS];
        let waited = epoll::wait(&self.epoll, &mut room, timeout.map(timespec).as_ref());
        let Ok((raw, _)) = waited else { return };
        events.extend(raw.iter().filter_map(|&epoll::Event { flags, data }| match data.u64() {
            ALARM => None,
            BELL => Some(Event::Bell),
            token => Some(Event::Socket(token as usize, ready(flags))),
        }));
    }
}

fn ready(flags: EventFlags) -> Ready {
    let has = |wanted| flags.intersects(wanted | EventFlags::ERR | EventFlags::HUP);
    Ready {
        is_readable: has(EventFlags::IN | EventFlags::RDHUP),
        is_writable: has(EventFlags::OUT),
        has_ended: has(EventFlags::RDHUP),
    }
}

fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos() as _ }
}
