//! What a connection needs of its byte stream.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use pacenfs_os::delivery::Probe;
use pacenfs_pool::Socket;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, Ready};
use tokio::net::TcpStream;
use tokio::task::unconstrained;

/// The defaults are right for any stream. A socket overrides them to save wake-ups, and to answer
/// for what the kernel holds.
pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin {
    /// Whether a read may find something. If not, `cx` is woken when one would.
    fn may_be_readable(&self, _: &mut Context<'_>) -> bool {
        true
    }

    /// Asks not to count as readable until `bytes` have come, or the stream has ended.
    fn set_low_watermark(&self, _bytes: usize) {}

    /// Whether the client may have sent bytes that nobody has read. It may consume some.
    fn may_have_unread(&self) -> bool {
        true
    }

    /// Whether the client has closed its end, or reset the stream, behind whatever is still unread.
    fn has_hung_up(&self) -> bool {
        false
    }

    /// How many of the bytes that it has taken have not reached the client.
    fn undelivered(&self) -> usize {
        0
    }

    /// Fails if those never will.
    fn check(&self) -> io::Result<()> {
        Ok(())
    }

    /// Has them thrown away when the stream is dropped.
    fn abandon(&self) {}

    /// A way to learn how many of its bytes have arrived, if the kernel counts the same bytes.
    fn probe(&self) -> Option<Probe> {
        None
    }
}

/// A TCP socket, with what its poller has heard of it.
pub(super) trait Polled: AsFd + AsyncRead + AsyncWrite + Unpin {
    fn is_readable(&self, cx: &mut Context<'_>) -> bool;

    fn has_ended(&self) -> bool;
}

impl Polled for Socket {
    fn is_readable(&self, cx: &mut Context<'_>) -> bool {
        self.poll_read_ready(cx).is_ready()
    }

    fn has_ended(&self) -> bool {
        Socket::has_ended(self)
    }
}

impl Polled for TcpStream {
    fn is_readable(&self, cx: &mut Context<'_>) -> bool {
        self.poll_read_ready(cx).is_ready()
    }

    fn has_ended(&self) -> bool {
        let ready = unconstrained(self.ready(Interest::READABLE)).now_or_never();
        ready.is_some_and(|ready| ready.is_ok_and(Ready::is_read_closed))
    }
}

impl<S: Polled> Stream for S {
    fn has_hung_up(&self) -> bool {
        self.has_ended()
    }

    fn probe(&self) -> Option<Probe> {
        Some(Probe::new(self))
    }

    fn may_be_readable(&self, cx: &mut Context<'_>) -> bool {
        self.is_readable(cx)
    }

    fn set_low_watermark(&self, bytes: usize) {
        pacenfs_os::stream::set_low_watermark(self.into(), bytes);
    }

    fn undelivered(&self) -> usize {
        pacenfs_os::stream::unacknowledged(self.into())
    }

    fn check(&self) -> io::Result<()> {
        SockRef::from(self).take_error()?.map_or(Ok(()), Err)
    }

    fn abandon(&self) {
        SockRef::from(self).set_linger(Some(Duration::ZERO)).ok();
    }

    fn may_have_unread(&self) -> bool {
        // Not through the runtime, which may not have been told of these bytes.
        SockRef::from(self).recv(&mut [MaybeUninit::uninit()]).is_ok_and(|len| len > 0)
    }
}
