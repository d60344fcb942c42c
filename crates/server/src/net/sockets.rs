//! One port, for TCP and UDP alike.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};

use pacenfs_os::datagram;
use socket2::{Domain, Socket, Type};

use crate::schedule::PacingConfig;

/// Connections that may wait to be accepted. The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

/// How many free TCP ports to try before giving up on one that is free for UDP as well.
const ATTEMPTS: usize = 64;

pub(crate) struct Sockets {
    pub(super) tcp: TcpListener,
    pub(super) udp: Option<UdpSocket>,
    addr: SocketAddr,
}

impl Sockets {
    pub fn bind(addr: SocketAddr, config: &PacingConfig) -> io::Result<Self> {
        config.check()?;
        let retries = if addr.port() == 0 { ATTEMPTS } else { 0 };
        for _ in 0..retries {
            match Self::bind_once(addr, config) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                result => return result,
            }
        }
        Self::bind_once(addr, config)
    }

    /// Takes over sockets that someone else has bound.
    pub fn adopt(tcp: TcpListener, udp: UdpSocket, config: &PacingConfig) -> io::Result<Self> {
        config.check()?;
        let (addr, udp_addr) = (tcp.local_addr()?, udp.local_addr()?);
        if addr.port() != udp_addr.port() {
            let problem = format!("TCP is on {addr} and UDP on {udp_addr}, but they need one port");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        tcp.set_nonblocking(true)?;
        udp.set_nonblocking(true)?;
        prepare(&udp, udp_addr, config)?;
        Ok(Self { tcp, udp: Some(udp), addr })
    }

    /// Serves TCP alone, on `given` or else on `addr`.
    pub fn without_udp(
        given: Option<TcpListener>,
        addr: SocketAddr,
        config: &PacingConfig,
    ) -> io::Result<Self> {
        config.check()?;
        let tcp = given.map_or_else(|| listen(addr), Ok)?;
        tcp.set_nonblocking(true)?;
        Ok(Self { addr: tcp.local_addr()?, tcp, udp: None })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }

    fn bind_once(addr: SocketAddr, config: &PacingConfig) -> io::Result<Self> {
        let tcp = listen(addr)?;
        let addr = tcp.local_addr()?;

        let udp = UdpSocket::from(socket(addr, Type::DGRAM)?);
        prepare(&udp, addr, config)?;
        socket2::SockRef::from(&udp).bind(&addr.into())?;
        Ok(Self { tcp, udp: Some(udp), addr })
    }
}

fn listen(addr: SocketAddr) -> io::Result<TcpListener> {
    let tcp = socket(addr, Type::STREAM)?;
    // Not on UDP, where it would let a second server take this one's calls.
    tcp.set_reuse_address(true)?;
    tcp.bind(&addr.into())?;
    tcp.listen(BACKLOG)?;
    Ok(tcp.into())
}

fn prepare(udp: &UdpSocket, addr: SocketAddr, config: &PacingConfig) -> io::Result<()> {
    if let Some(size) = config.wanted_socket_buffer() {
        datagram::size_buffers(udp, size)?;
    }
    // That costs a route lookup for each datagram.
    if addr.ip().to_canonical().is_unspecified() {
        datagram::report_local_addresses(udp)?;
    }
    datagram::allow_largest_datagram(udp)
}

fn socket(addr: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(addr), kind, None)?;
    socket.set_nonblocking(true)?;
    if addr.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    Ok(socket)
}
