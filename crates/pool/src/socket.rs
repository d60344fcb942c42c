//! A TCP stream that the pool's threads wait for.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use pacenfs_os::stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::readiness::Readiness;
use crate::threads::Pool;

/// A stream from [`Executor::watch`](crate::Executor::watch).
pub struct Socket {
    pool: &'static Pool,
    stream: TcpStream,
    token: usize,
    readiness: Arc<Readiness>,
}

impl Socket {
    pub(crate) fn new(pool: &'static Pool, stream: TcpStream) -> io::Result<Self> {
        let readiness = Arc::<Readiness>::default();
        let token = pool.next_token.fetch_add(1, Relaxed);
        pool.sockets.write().insert(token, Arc::clone(&readiness));
        let socket = Self { pool, stream, token, readiness };
        pool.poller.add(socket.as_fd(), token).map(|()| socket)
    }

    /// Ready if a read may find something.
    pub fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.readiness.read.poll(cx)
    }

    /// Whether the peer is known to send no more, though bytes may still be unread.
    pub fn has_ended(&self) -> bool {
        self.readiness.has_ended()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.readiness.read.poll_take(cx));
            let read = stream::receive(self.as_fd(), buffer);
            if read.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                continue;
            }
            // A short read has emptied the socket, which spares the read that would find nothing.
            if buffer.remaining() == 0 || read.is_err() || self.readiness.has_ended() {
                self.readiness.read.put_back();
            }
            return Poll::Ready(read);
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.readiness.write.poll_take(cx));
            let sent = stream::send(self.as_fd(), slices);
            if !sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                self.readiness.write.put_back();
                return Poll::Ready(sent);
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.stream.shutdown(Shutdown::Write))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Closing would not do it while a child process has a copy of the descriptor.
        self.pool.poller.remove(self.as_fd());
        self.pool.sockets.write().remove(&self.token);
    }
}
