//! With `poll`, which looks at every socket each time, and counts in milliseconds.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

use parking_lot::Mutex;

use super::Interest;

pub struct Poller {
    /// By key. A negative descriptor is passed over.
    watched: Mutex<Vec<libc::pollfd>>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self { watched: Mutex::default() })
    }

    pub fn add(&self, socket: impl AsFd, key: usize, wanted: Interest) -> io::Result<()> {
        let flag = |is_wanted, flag| if is_wanted { flag } else { 0 };
        let events = flag(wanted.read, libc::POLLIN) | flag(wanted.write, libc::POLLOUT);
        let mut watched = self.watched.lock();
        if watched.len() <= key {
            watched.resize(key + 1, libc::pollfd { fd: -1, events: 0, revents: 0 });
        }
        watched[key] = libc::pollfd { fd: socket.as_fd().as_raw_fd(), events, revents: 0 };
        Ok(())
    }

    pub fn change(&self, socket: impl AsFd, key: usize, wanted: Interest) -> io::Result<()> {
        self.add(socket, key, wanted)
    }

    /// Fills `ready` with the keys of ready sockets. It returns within a millisecond of `deadline`,
    /// and maybe sooner with none.
    pub fn wait(&mut self, deadline: Instant, ready: &mut Vec<usize>) -> io::Result<()> {
        ready.clear();
        let left = deadline.saturating_duration_since(Instant::now());
        let timeout = left.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX);
        let watched = self.watched.get_mut();
        // SAFETY: the pointer and the count describe `watched`.
        if unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, timeout) } < 0 {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::Interrupted { Ok(()) } else { Err(error) };
        }
        for (key, socket) in watched.iter_mut().enumerate() {
            match socket.revents {
                0 => {}
                libc::POLLNVAL => socket.fd = -1,
                _ => ready.push(key),
            }
        }
        Ok(())
    }
}
