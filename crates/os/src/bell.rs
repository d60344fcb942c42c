//! A descriptor that one thread makes readable, to wake another from `poll`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub struct Bell {
    heard: OwnedFd,
    /// The other end, where there are two.
    struck: Option<OwnedFd>,
}

impl Bell {
    #[cfg(not(portable))]
    pub fn new() -> io::Result<Self> {
        use rustix::event::{EventfdFlags, eventfd};

        let heard = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { heard, struck: None })
    }

    #[cfg(portable)]
    pub fn new() -> io::Result<Self> {
        let (heard, struck) = std::os::unix::net::UnixStream::pair()?;
        heard.set_nonblocking(true)?;
        struck.set_nonblocking(true)?;
        Ok(Self { heard: heard.into(), struck: Some(struck.into()) })
    }

    pub fn ring(&self) {
        // It can fail only if the bell is ringing already.
        rustix::io::write(self.struck.as_ref().unwrap_or(&self.heard), &1u64.to_ne_bytes()).ok();
    }

    pub fn silence(&self) {
        rustix::io::read(&self.heard, &mut [0; 64]).ok();
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.heard.as_fd()
    }
}
