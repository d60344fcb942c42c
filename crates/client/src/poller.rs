//! Waiting for many sockets and one deadline, with mio.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

use mio::unix::SourceFd;
use mio::{Events, Poll, Token};
use pacenfs_os::PollTimer;

const TIMER: usize = usize::MAX;

/// What a socket is watched for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    pub read: bool,
    pub write: bool,
}

/// Edge-triggered: after a read that may have left something, [`watch`](Self::watch) again.
pub struct Poller {
    poll: Poll,
    events: Events,
    timer: PollTimer,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let (poll, timer) = (Poll::new()?, PollTimer::new()?);
        let poller = Self { poll, events: Events::with_capacity(256), timer };
        if let Some(timer) = poller.timer.descriptor() {
            poller.watch(timer, TIMER, Interest { read: true, write: false })?;
        }
        Ok(poller)
    }

    /// Sets what `socket` is watched for. If it is ready already, the next wait reports it.
    pub fn watch(&self, socket: impl AsFd, key: usize, wanted: Interest) -> io::Result<()> {
        let (registry, source) = (self.poll.registry(), &mut SourceFd(&socket.as_fd().as_raw_fd()));
        let interest = match (wanted.read, wanted.write) {
            (true, true) => Some(mio::Interest::READABLE | mio::Interest::WRITABLE),
            (true, false) => Some(mio::Interest::READABLE),
            (false, true) => Some(mio::Interest::WRITABLE),
            (false, false) => None,
        };
        let changed = match interest {
            Some(interest) => registry.reregister(source, Token(key), interest),
            None => registry.deregister(source),
        };
        match changed {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                interest.map_or(Ok(()), |interest| registry.register(source, Token(key), interest))
            }
            changed => changed,
        }
    }

    /// Fills `ready` with the keys of ready sockets. It returns by `deadline`, and maybe sooner
    /// with none.
    pub fn wait(&mut self, deadline: Instant, ready: &mut Vec<usize>) -> io::Result<()> {
        ready.clear();
        match self.poll.poll(&mut self.events, self.timer.set(deadline)?) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in &self.events {
            match event.token().0 {
                TIMER => self.timer.note_expiry(),
                // One read takes the last data, and no further event would announce the end.
                key if event.is_read_closed() => ready.extend([key, key]),
                key => ready.push(key),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;
    use std::time::Duration;

    use super::*;

    #[test]
    fn watching_again_reports_what_is_still_unread() {
        let ((mut near, far), mut poller) = (UnixStream::pair().unwrap(), Poller::new().unwrap());
        near.write_all(b"unread").unwrap();
        let mut ready = Vec::new();
        for read in [false, true, true, false, true] {
            poller.watch(&far, 7, Interest { read, write: false }).unwrap();
            poller.wait(Instant::now() + Duration::from_millis(1), &mut ready).unwrap();
            assert_eq!(ready == [7], read);
        }
    }
}
