//! One socket to a server, over TCP, TLS, UDP or a Unix stream. Receiving never waits.

use std::io::{self, IoSlice, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use pacenfs_os::datagram::{self, BATCH, Inbox};
use pacenfs_os::stream::unpace_on_loopback;
use pacenfs_xdr::record::Buffer;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::error::Error;
use crate::stream::{self, Outbox};
use crate::tls::{Session, Tls};

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Transport {
    #[display("TCP")]
    Tcp,
    #[display("UDP")]
    Udp,
}

/// How to reach a server.
#[derive(Clone, Debug)]
pub struct Route {
    pub server: SocketAddr,
    pub transport: Transport,
    /// The address to call from, if not the kernel's choice.
    pub source: Option<IpAddr>,
    /// How long the server may take to accept a connection, or to send any reply.
    pub timeout: Duration,
    /// Only TCP can have it.
    pub tls: Option<Tls>,
}

pub struct Link {
    socket: Socket,
    framing: Framing,
    may_have_more: bool,
}

enum Framing {
    Stream { outbox: Outbox, records: Buffer, is_blocked: bool, tls: Option<Box<Session>> },
    Datagrams { heads: Vec<u8>, queued: Vec<(Range<usize>, &'static [u8])> },
}

impl Link {
    pub fn open(route: &Route) -> io::Result<Self> {
        let kind = if route.transport == Transport::Tcp { Type::STREAM } else { Type::DGRAM };
        let socket = Socket::new(Domain::for_address(route.server), kind, None)?;
        if let Some(source) = route.source {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        if route.transport == Transport::Tcp {
            socket.connect_timeout(&route.server.into(), route.timeout)?;
            socket.set_tcp_nodelay(true)?;
            unpace_on_loopback((&socket).into(), route.server.ip());
            let start = |tls: &Tls| {
                socket.set_read_timeout(Some(route.timeout))?;
                socket.set_write_timeout(Some(route.timeout))?;
                tls.start(&socket).map(Box::new)
            };
            let tls = route.tls.as_ref().map(start).transpose()?;
            return Self::over_stream(socket, tls);
        } else if route.tls.is_some() {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "TLS needs TCP"));
        }
        // A send waits only for the network card, so it may block: that loses no datagram.
        socket.set_write_timeout(Some(route.timeout))?;
        datagram::allow_largest_datagram(&socket)?;
        socket.connect(&route.server.into())?;
        let framing = Framing::Datagrams { heads: Vec::new(), queued: Vec::new() };
        Ok(Self { socket, framing, may_have_more: false })
    }

    pub(crate) fn open_local(path: &Path, timeout: Duration) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This limits `connect` too.
        socket.set_write_timeout(Some(timeout))?;
        socket.connect(&SockAddr::unix(path)?)?;
        Self::over_stream(socket, None)
    }

    fn over_stream(socket: Socket, tls: Option<Box<Session>>) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (outbox, records) = (Outbox::default(), Buffer::new(stream::LIMITS));
        let framing = Framing::Stream { outbox, records, is_blocked: false, tls };
        Ok(Self { socket, framing, may_have_more: false })
    }

    pub(crate) fn is_stream(&self) -> bool {
        matches!(self.framing, Framing::Stream { .. })
    }

    /// Asks for a receive buffer. The kernel doubles the size, and caps it at `rmem_max`.
    pub fn set_receive_buffer(&self, bytes: usize) -> io::Result<()> {
        self.socket.set_recv_buffer_size(bytes)
    }

    /// Queues a message: what `encode` appends, and then the payload that it returns.
    pub fn queue(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> &'static [u8]) {
        match &mut self.framing {
            Framing::Stream { outbox, .. } => outbox.push(encode),
            Framing::Datagrams { heads, queued } => {
                let start = heads.len();
                let payload = encode(heads);
                queued.push((start..heads.len(), payload));
            }
        }
    }

    /// Whether the last flush left something that waits for the socket to become writable.
    pub fn is_blocked(&self) -> bool {
        matches!(self.framing, Framing::Stream { is_blocked: true, .. })
    }

    /// Whether the last read took all that it had room for, and so may have left something.
    pub fn may_have_more(&self) -> bool {
        self.may_have_more
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.framing {
            Framing::Stream { outbox, is_blocked, tls: None, .. } => {
                stream::flush(outbox, &self.socket)?;
                *is_blocked = !outbox.is_empty();
            }
            Framing::Stream { outbox, is_blocked, tls: Some(tls), .. } => {
                let mut writer = tls.writer(&self.socket);
                stream::flush(outbox, &mut writer)?;
                *is_blocked =
                    !outbox.is_empty() || nothing_if_blocked(writer.flush().map(|()| 1))? == 0;
            }
            Framing::Datagrams { heads, queued } => {
                for messages in queued.chunks(BATCH) {
                    let mut datagrams = [[IoSlice::new(&[]); 3]; BATCH];
                    for (datagram, (head, payload)) in datagrams.iter_mut().zip(messages) {
                        let padding = pacenfs_xdr::padding(payload.len());
                        *datagram = [&heads[head.clone()], payload, padding].map(IoSlice::new);
                    }
                    datagram::send_to_peer(&self.socket, &mut datagrams[..messages.len()])?;
                }
                heads.clear();
                queued.clear();
            }
        }
        Ok(())
    }

    /// Reads once, at most `datagrams` on UDP, and gives each whole message to `take`.
    pub fn receive(
        &mut self,
        inbox: &mut Inbox,
        datagrams: usize,
        mut take: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Framing::Stream { records, tls, .. } = &mut self.framing else {
            let count = nothing_if_blocked(inbox.receive(&self.socket, datagrams))?;
            self.may_have_more = count >= datagrams.min(BATCH);
            return (0..count).try_for_each(|index| take(inbox.get(index).0));
        };
        if let Some(tls) = tls {
            self.may_have_more = tls.receive(&self.socket, |mut plain| {
                while !plain.is_empty() {
                    let len = plain.read(records.space())?;
                    take_records(records, len, &mut take)?;
                }
                Ok(())
            })?;
            return Ok(());
        }
        let space = records.space();
        let len = match (&self.socket).read(space) {
            Ok(0) => return Err(Error::Closed),
            result => nothing_if_blocked(result)?,
        };
        self.may_have_more = len == space.len();
        take_records(records, len, take)
    }

    /// Under TLS, how many records it has read since the server last changed its key.
    pub fn into_tls_records(self) -> Option<u64> {
        let Framing::Stream { tls, .. } = self.framing else { return None };
        tls?.into_record_count()
    }
}

/// Gives `take` the records that `len` more bytes have completed.
fn take_records(
    records: &mut Buffer,
    len: usize,
    mut take: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    records.filled(len);
    while let Some(record) = records.next_record().or(Err(Error::Oversized))? {
        take(record)?;
    }
    Ok(())
}

fn nothing_if_blocked(read: io::Result<usize>) -> io::Result<usize> {
    read.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
