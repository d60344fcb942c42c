//! Whole messages over a TCP or UDP socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::Duration;

use pacenfs_xdr::rpc::LAST_FRAGMENT;
use rustls::ClientConnection;
use socket2::{Domain, Socket, Type};

use crate::{ClientTls, DEADLINE};

/// What carries the calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Records on a stream.
    Tcp,
    /// One message in each datagram.
    Udp,
}

impl Transport {
    /// For tests that apply to either.
    pub const BOTH: [Self; 2] = [Self::Tcp, Self::Udp];
}

/// `bytes` behind a TCP record mark.
pub fn fragment(bytes: &[u8], is_last: bool) -> Vec<u8> {
    let mark = bytes.len() as u32 | if is_last { LAST_FRAGMENT } else { 0 };
    [&mark.to_be_bytes(), bytes].concat()
}

/// A connected socket. It never resends, and on UDP it hears only the address that it called.
pub struct Wire {
    socket: Socket,
    transport: Transport,
    tls: Option<Mutex<ClientConnection>>,
}

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

impl Wire {
    /// Connects to `server`, from `source` if there is one.
    pub fn connect(
        server: SocketAddr,
        transport: Transport,
        source: Option<SocketAddr>,
    ) -> io::Result<Self> {
        let kind = if transport == Transport::Tcp { Type::STREAM } else { Type::DGRAM };
        let socket = Socket::new(Domain::for_address(server), kind, None)?;
        match transport {
            Transport::Tcp => {
                socket.set_reuse_address(true)?;
                socket.set_tcp_nodelay(true)?;
            }
            Transport::Udp => socket.set_recv_buffer_size(4 << 20)?,
        }
        // A port that `connect` picks may be shared with other connections, and so not be free later.
        let any = if server.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0; 16]) };
        socket.bind(&source.unwrap_or((any, 0).into()).into())?;
        socket.set_write_timeout(Some(DEADLINE))?;
        socket.connect_timeout(&server.into(), DEADLINE)?;
        Ok(Self { socket, transport, tls: None })
    }

    pub(crate) fn start_tls(&mut self, tls: &ClientTls) -> io::Result<()> {
        self.socket.set_read_timeout(Some(DEADLINE))?;
        self.tls = Some(Mutex::new(tls.start(&mut &self.socket)?));
        Ok(())
    }

    fn with_stream<T>(&self, work: impl FnOnce(&mut dyn Duplex) -> T) -> T {
        let mut socket = &self.socket;
        let Some(tls) = &self.tls else { return work(&mut socket) };
        work(&mut rustls::Stream::new(&mut *tls.lock().expect("no user has panicked"), &mut socket))
    }

    /// The socket, to set options on or shut down.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Where the server sees calls come from.
    pub fn source(&self) -> SocketAddr {
        self.socket.local_addr().ok().and_then(|at| at.as_socket()).expect("a bound IP socket")
    }

    /// Sends one message: a datagram, or a record of one fragment.
    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        match self.transport {
            Transport::Tcp => self.send_raw(&fragment(message, true)),
            Transport::Udp => self.send_raw(message),
        }
    }

    /// Sends `bytes` with no record mark.
    pub fn send_raw(&self, bytes: &[u8]) -> io::Result<()> {
        match self.transport {
            Transport::Tcp => self.with_stream(|it| it.write_all(bytes).and_then(|()| it.flush())),
            Transport::Udp => self.socket.send(bytes).map(drop),
        }
    }

    /// The next message. Silence for `patience` is [`ErrorKind::WouldBlock`].
    pub fn receive(&self, patience: Duration) -> io::Result<Vec<u8>> {
        self.socket.set_read_timeout(Some(patience))?;
        match self.transport {
            Transport::Tcp => self.receive_record(),
            Transport::Udp => self.receive_datagram(),
        }
    }

    /// Whether the server closes the connection without sending another message.
    pub fn is_closed(&self) -> bool {
        self.receive(DEADLINE).is_err_and(|error| {
            matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
        })
    }

    /// Drops the connection with a reset, which frees its port at once, and returns that port.
    pub fn abort(self) -> SocketAddr {
        self.socket.set_linger(Some(Duration::ZERO)).expect("set SO_LINGER");
        let source = self.source();
        if self.transport == Transport::Tcp {
            // A process that another test is starting may hold a copy, which would delay the reset.
            rustix::net::connect_unspec(&self.socket).ok();
        }
        source
    }

    fn receive_datagram(&self) -> io::Result<Vec<u8>> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            match (&self.socket).read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                length => return Ok(buffer[..length?].to_vec()),
            }
        }
    }

    fn receive_record(&self) -> io::Result<Vec<u8>> {
        let mut record = Vec::new();
        loop {
            let mut mark = [0; 4];
            self.with_stream(|it| it.read_exact(&mut mark))?;
            let (mark, start) = (u32::from_be_bytes(mark), record.len());
            record.append(&mut vec![0; (mark & !LAST_FRAGMENT) as usize]);
            self.with_stream(|it| it.read_exact(&mut record[start..]))?;
            if mark & LAST_FRAGMENT != 0 {
                return Ok(record);
            }
        }
    }
}
