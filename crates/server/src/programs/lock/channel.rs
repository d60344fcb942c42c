//! A socket to one program of a client, which is trusted with nothing.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures_util::FutureExt;
use pacenfs_xdr::record::{self, Buffer, Limits};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::{Instant, timeout, timeout_at};

use crate::rpc::Protocol;

/// For a connection, and for each reply.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Doubles with each resend.
const FIRST_RESEND: Duration = Duration::from_millis(250);
/// Longer than any reply that is asked for here.
const MAX_REPLY_LEN: usize = 2048;
const LIMITS: Limits = Limits { max_len: MAX_REPLY_LEN, max_fragments: 512 };

/// What became of a call.
pub(crate) enum Delivery {
    /// It certainly did not arrive.
    Failed,
    /// It may have.
    Sent,
    /// After a resend, the reply may be to a copy, and the call may have run before.
    Answered { reply: Vec<u8>, was_resent: bool },
}

pub(super) enum Channel {
    Udp(UdpSocket),
    Tcp { stream: TcpStream, received: Buffer },
}

impl Channel {
    pub async fn open(from: IpAddr, to: SocketAddr, protocol: Protocol) -> io::Result<Self> {
        let kind = if protocol == Protocol::Tcp { Type::STREAM } else { Type::DGRAM };
        let socket = Socket::new(Domain::for_address(to), kind, None)?;
        socket.set_nonblocking(true)?;
        // Clients know their server by its address. But it may have lost that one since.
        let any =
            if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let bind = |address| socket.bind(&SocketAddr::new(address, 0).into());
        bind(from).or_else(|_| bind(any))?;
        if protocol == Protocol::Udp {
            socket.connect(&to.into())?;
            return UdpSocket::from_std(socket.into()).map(Self::Udp);
        }
        socket.set_tcp_nodelay(true)?;
        let connecting = TcpSocket::from_std_stream(socket.into()).connect(to);
        let stream = timeout(TIMEOUT, connecting).await??;
        Ok(Self::Tcp { stream, received: Buffer::new(LIMITS) })
    }

    /// Discards the replies that no one waited for, and says whether the other end is still there.
    pub fn is_open(&mut self) -> bool {
        (0..64).map_while(|_| self.receive().now_or_never()).all(|received| received.is_ok())
    }

    /// Sends `message` once, and waits for no reply.
    pub async fn post(&mut self, message: &[u8]) -> Delivery {
        let sent = timeout(TIMEOUT, self.send(message)).await;
        if matches!(sent, Ok(Ok(()))) { Delivery::Sent } else { Delivery::Failed }
    }

    /// Over UDP it sends `message` again while that `is_wanted`.
    pub async fn call(
        &mut self,
        message: &[u8],
        is_wanted: &(dyn Fn() -> bool + Sync),
    ) -> Delivery {
        let deadline = Instant::now() + TIMEOUT;
        let mut wait = if matches!(self, Self::Udp(_)) { FIRST_RESEND } else { TIMEOUT };
        let mut was_resent = false;
        loop {
            if let Delivery::Failed = self.post(message).await {
                return if was_resent { Delivery::Sent } else { Delivery::Failed };
            }
            match timeout_at(deadline.min(Instant::now() + wait), self.reply_to(message)).await {
                Ok(Ok(reply)) => return Delivery::Answered { reply, was_resent },
                Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused && !was_resent => {
                    return Delivery::Failed;
                }
                Err(_) if Instant::now() < deadline && is_wanted() => {}
                _ => return Delivery::Sent,
            }
            (wait, was_resent) = (2 * wait, true);
        }
    }

    async fn send(&mut self, message: &[u8]) -> io::Result<()> {
        match self {
            Self::Udp(socket) => socket.send(message).await.map(drop),
            Self::Tcp { stream, .. } => {
                stream.write_all(&[&record::mark(message.len()), message].concat()).await
            }
        }
    }

    async fn reply_to(&mut self, message: &[u8]) -> io::Result<Vec<u8>> {
        loop {
            let reply = self.receive().await?;
            if reply.first_chunk::<4>() == message.first_chunk() {
                return Ok(reply);
            }
        }
    }

    /// Loses nothing if it is cancelled.
    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        match self {
            Self::Udp(socket) => {
                let mut buffer = vec![0; MAX_REPLY_LEN];
                let length = socket.recv(&mut buffer).await?;
                buffer.truncate(length);
                Ok(buffer)
            }
            Self::Tcp { stream, received } => loop {
                if let Some(record) = received.next_record().map_err(io::Error::other)? {
                    return Ok(record.to_vec());
                }
                match stream.read(received.space()).await? {
                    0 => return Err(ErrorKind::UnexpectedEof.into()),
                    length => received.filled(length),
                }
            },
        }
    }
}
