//! Only the bell and the alarm, on parked threads.

use std::io;
use std::os::fd::BorrowedFd;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::Event;

pub struct Poller(Mutex<State>);

#[derive(Default)]
struct State {
    is_ringing: bool,
    alarm: Option<Instant>,
    /// Only the last attends to the bell and the alarm.
    waiting: Vec<Thread>,
}

impl State {
    fn wake_last(&self) {
        self.waiting.last().inspect(|last| last.unpark());
    }
}

impl Poller {
    pub const WATCHES_SOCKETS: bool = false;

    pub fn new() -> io::Result<Self> {
        Ok(Self(Mutex::default()))
    }

    pub fn add(&self, _socket: BorrowedFd<'_>, _token: usize) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn remove(&self, _socket: BorrowedFd<'_>) {}

    pub fn ring_bell(&self) {
        let mut state = self.0.lock();
        state.is_ringing = true;
        state.wake_last();
    }

    /// Takes the place of the time that was set before.
    pub fn set_alarm(&self, time: Instant) {
        let mut state = self.0.lock();
        if state.alarm.replace(time).is_none_or(|before| time < before) {
            state.wake_last();
        }
    }

    /// Adds to `events`. It adds none after the alarm or the timeout.
    pub fn wait(&self, timeout: Option<Duration>, events: &mut Vec<Event>) {
        let (me, deadline) = (thread::current(), timeout.map(|timeout| Instant::now() + timeout));
        let mut state = self.0.lock();
        state.waiting.push(me.clone());
        loop {
            let is_last = state.waiting.last().is_some_and(|last| last.id() == me.id());
            if is_last && std::mem::take(&mut state.is_ringing) {
                events.push(Event::Bell);
                break;
            }
            let now = Instant::now();
            let until = state.alarm.filter(|_| is_last).into_iter().chain(deadline).min();
            if until.is_some_and(|until| until <= now) {
                state.alarm.take_if(|alarm| *alarm <= now);
                break;
            }
            MutexGuard::unlocked(&mut state, || match until {
                Some(until) => thread::park_timeout(until - now),
                None => thread::park(),
            });
        }
        state.waiting.retain(|waiting| waiting.id() != me.id());
        if state.is_ringing || state.alarm.is_some() {
            state.wake_last();
        }
    }
}
