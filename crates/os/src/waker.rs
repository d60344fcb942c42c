//! A descriptor that one thread makes readable, to wake another from `poll`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub struct Waker {
    reader: OwnedFd,
    /// The other end, where there are two.
    writer: Option<OwnedFd>,
}

impl Waker {
    #[cfg(not(portable))]
    pub fn new() -> io::Result<Self> {
        use rustix::event::{EventfdFlags, eventfd};

        let reader = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { reader, writer: None })
    }

    #[cfg(portable)]
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = std::os::unix::net::UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self { reader: reader.into(), writer: Some(writer.into()) })
    }

    pub fn wake(&self) {
        // It can fail only if it is readable already.
        rustix::io::write(self.writer.as_ref().unwrap_or(&self.reader), &1u64.to_ne_bytes()).ok();
    }

    pub fn reset(&self) {
        rustix::io::read(&self.reader, &mut [0; 64]).ok();
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}
