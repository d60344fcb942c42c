//! A socket under TLS. It reads the socket in large pieces, where tokio-rustls would make a system
//! call for every few kilobytes, and it counts what it holds as not yet delivered.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pacenfs_os::delivery::Probe;
use rustls::ServerConnection;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::tcp::stream::Stream;
use crate::rpc::Standing;

/// No TLS record is longer.
const MAX_RECORD: usize = 17 << 10;
/// The most that one read of the socket takes, and that one write encrypts.
const MAX_PIECE: usize = 256 << 10;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; MAX_PIECE].into());
}

/// A connection's TLS, after the handshake.
pub(in crate::net::tcp) struct Session {
    tls: ServerConnection,
    standing: Standing,
    /// Read from the socket, and not yet decrypted for want of room.
    unread: Vec<u8>,
    /// About how much is encrypted, and not yet written to the socket.
    unsent: usize,
    has_failed: bool,
    /// What comes now is only thrown away, and may have gaps.
    is_shut_down: bool,
}

impl Session {
    pub(super) fn new(mut tls: ServerConnection, standing: Standing) -> Self {
        tls.set_buffer_limit(Some(MAX_PIECE));
        Self {
            tls,
            standing,
            unread: Vec::new(),
            unsent: 0,
            has_failed: false,
            is_shut_down: false,
        }
    }

    fn check(&mut self) -> io::Result<()> {
        if self.has_failed {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        self.standing.check(&self.tls).map_err(|error| self.fail(error))
    }

    #[cold]
    fn fail(&mut self, error: rustls::Error) -> io::Error {
        self.has_failed = true;
        self.standing.report(&self.tls, Some(&error));
        io::Error::other(error)
    }

    fn has_input(&self) -> bool {
        !self.unread.is_empty() || !self.tls.wants_read()
    }

    /// Decrypts `input` until `output` is full. Returns whether the client has said that it is done.
    fn decrypt(&mut self, input: &mut &[u8], output: &mut ReadBuf<'_>) -> io::Result<bool> {
        while output.remaining() > 0 {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok([]) => return Ok(true),
                Ok(plain) => {
                    let len = plain.len().min(output.remaining());
                    output.put_slice(&plain[..len]);
                    reader.consume(len);
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if input.is_empty() => break,
                Err(_) => {
                    self.tls.read_tls(input)?;
                    self.tls.process_new_packets().map_err(|error| self.fail(error))?;
                }
            }
        }
        Ok(false)
    }
}

pub(in crate::net::tcp) struct TlsStream<S> {
    pub socket: S,
    pub session: Box<Session>,
}

impl<S: Stream> TlsStream<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, session } = self;
        while session.tls.wants_write() {
            match session.tls.write_tls(&mut Blocking { socket, cx }) {
                Ok(0) => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                Ok(len) => session.unsent = session.unsent.saturating_sub(len),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Stream> AsyncRead for TlsStream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, session } = self.get_mut();
        session.check()?;
        let (room, unread) = (output.remaining(), std::mem::take(&mut session.unread));
        let mut rest = &unread[..];
        let mut has_ended = session.decrypt(&mut rest, output)?;
        session.unread = rest.to_vec();
        SCRATCH.with_borrow_mut(|scratch| {
            while !has_ended && room > 0 && output.remaining() == room {
                let mut input = ReadBuf::new(&mut scratch[..room.clamp(MAX_RECORD, MAX_PIECE)]);
                ready!(Pin::new(&mut *socket).poll_read(cx, &mut input))?;
                let mut rest = input.filled();
                // Linux closes without a word. A call that is cut short shows by its record mark.
                has_ended = rest.is_empty();
                if !has_ended && !session.is_shut_down {
                    has_ended = session.decrypt(&mut rest, output)?;
                    session.unread = rest.to_vec();
                }
            }
            Poll::Ready(Ok(()))
        })
    }
}

impl<S: Stream> AsyncWrite for TlsStream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    /// The bytes go to the socket at the next write or flush.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(cx))?;
        let len = self.session.tls.writer().write_vectored(slices)?;
        self.session.unsent = len;
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.session.check()?;
        self.poll_send(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.session.is_shut_down = true;
        self.session.tls.send_close_notify();
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl<S: Stream> Stream for TlsStream<S> {
    fn may_be_readable(&self, cx: &mut Context<'_>) -> bool {
        self.session.has_input() || self.socket.may_be_readable(cx)
    }

    /// rustls may hold one record that is decrypted, and most of the next.
    fn set_low_watermark(&self, bytes: usize) {
        let held = self.session.unread.len() + 2 * MAX_RECORD;
        self.socket.set_low_watermark(bytes.saturating_sub(held).max(1));
    }

    fn may_have_unread(&self) -> bool {
        self.socket.may_have_unread()
    }

    fn has_hung_up(&self) -> bool {
        self.socket.has_hung_up()
    }

    fn undelivered(&self) -> usize {
        self.session.unsent + self.socket.undelivered()
    }

    fn check(&self) -> io::Result<()> {
        self.socket.check()
    }

    fn abandon(&self) {
        self.socket.abandon();
    }

    /// The kernel counts more bytes than were written, which errs towards a reply having arrived.
    fn probe(&self) -> Option<Probe> {
        self.socket.probe()
    }
}

/// A socket as rustls wants to write to it.
struct Blocking<'a, 'b, S> {
    socket: &'a mut S,
    cx: &'a mut Context<'b>,
}

impl<S: Stream> Write for Blocking<'_, '_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match Pin::new(&mut *self.socket).poll_write_vectored(self.cx, slices) {
            Poll::Ready(written) => written,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
