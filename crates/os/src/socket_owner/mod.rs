//! Which user owns the socket at the other end of a conversation within this machine.
//!
//! An error is a passing shortage, such as of descriptors, and says nothing about the owner.

#[cfg(not(portable))]
pub mod diag;
pub mod pcb_list;
pub mod proc_table;
mod table;

use std::io;
use std::net::{SocketAddr, UdpSocket};

use socket2::{Domain, Socket, Type};

#[cfg(target_vendor = "apple")]
use self::pcb_list as all_sockets;
#[cfg(not(target_vendor = "apple"))]
use self::proc_table as all_sockets;
use self::table::unless_lasting;
pub use self::table::{Listed, Protocol, Row};
use super::FIRST_UNPRIVILEGED_PORT;

/// The owner of the open socket that is connected from `client` to `server`.
pub fn of_tcp(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
    // With no such connection, the kernel offers a listener on the client's port instead.
    let socket = find(Protocol::Tcp, client, server)?;
    Ok(socket.filter(|socket| socket.peer_port == server.port()).map(|socket| socket.uid))
}

/// The owner of the socket that a datagram from `server` to `client` would reach.
pub fn of_udp(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
    let Some(socket) = find(Protocol::Udp, client, server)? else { return Ok(None) };
    // macOS lets anyone bind a low port.
    let is_reserved = !cfg!(portable) && client.port() < FIRST_UNPRIVILEGED_PORT;
    // Anyone could send from a port that some daemon of root's shares, and close before we look.
    let is_open_to_all = socket.peer_port == 0 && !is_reserved && can_share(client)?;
    Ok((!is_open_to_all).then_some(socket.uid))
}

/// Like [`of_udp`], for a port that any account may bind. No socket counts that merely listens on
/// one address: anyone can bind its port on a second address, and send from there under the first.
pub fn of_udp_sender(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
    let Some(socket) = find(Protocol::Udp, client, server)? else { return Ok(None) };
    let is_sender = socket.peer_port != 0 || (socket.is_wildcard && !can_share(client)?);
    Ok(is_sender.then_some(socket.uid))
}

/// The lowest port that any account may bind, or 0 if that is not known. Containers often have 0.
pub fn first_open_port() -> u16 {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

/// Whether `address` is one of this machine's.
pub fn is_own_address(mut address: SocketAddr) -> io::Result<bool> {
    address.set_port(0);
    // With `ip_nonlocal_bind` the bind succeeds for any address. Connecting sends nothing.
    let bound = UdpSocket::bind(address).and_then(|socket| socket.connect(socket.local_addr()?));
    Ok(unless_lasting(bound)?.is_some())
}

fn can_share(address: SocketAddr) -> io::Result<bool> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    let bound = socket.set_reuse_address(true).and_then(|()| socket.bind(&address.into()));
    Ok(!bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse))
}

fn find(protocol: Protocol, client: SocketAddr, server: SocketAddr) -> io::Result<Option<Listed>> {
    #[cfg(not(portable))]
    if diag::works(protocol)? {
        return Ok(diag::find(protocol, client, server)?.filter(|socket| socket.is_open));
    }
    Ok(all_sockets::find(protocol, client, server)?.filter(|socket| socket.is_open))
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener, TcpStream};

    use super::*;

    fn me() -> Option<u32> {
        Some(rustix::process::geteuid().as_raw())
    }

    /// A child that another test is starting holds a copy of the socket for a moment.
    fn soon_has_no_owner(owner: impl Fn() -> Option<u32>) -> bool {
        (0..1000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(2));
            owner().is_none()
        })
    }

    #[test]
    fn a_connection_has_its_owner_until_it_is_closed() {
        for loopback in ["127.0.0.1:0", "[::1]:0"] {
            let listener = TcpListener::bind(loopback).unwrap();
            let server = listener.local_addr().unwrap();
            let stream = TcpStream::connect(server).unwrap();
            let (_accepted, client) = listener.accept().unwrap();
            assert_eq!(of_tcp(client, server).unwrap(), me());
            assert_eq!(
                all_sockets::find(Protocol::Tcp, client, server).unwrap(),
                find(Protocol::Tcp, client, server).unwrap()
            );
            drop(stream);
            assert!(soon_has_no_owner(|| of_tcp(client, server).unwrap()));
        }
    }

    #[test]
    fn a_listener_does_not_vouch_for_a_connection() {
        let [listener, server] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        assert_eq!(
            of_tcp(listener.local_addr().unwrap(), server.local_addr().unwrap()).unwrap(),
            None
        );
    }

    #[test]
    fn a_datagram_socket_has_its_owner_whether_connected_or_not() {
        for loopback in ["127.0.0.1:0", "[::1]:0"] {
            let [sender, receiver] = [(); 2].map(|()| UdpSocket::bind(loopback).unwrap());
            let (client, server) = (sender.local_addr().unwrap(), receiver.local_addr().unwrap());
            assert_eq!(of_udp(client, server).unwrap(), me());
            assert_eq!(
                all_sockets::find(Protocol::Udp, client, server).unwrap(),
                find(Protocol::Udp, client, server).unwrap()
            );
            sender.connect(server).unwrap();
            assert_eq!(of_udp(client, server).unwrap(), me());
            assert_eq!(
                all_sockets::find(Protocol::Udp, client, server).unwrap(),
                find(Protocol::Udp, client, server).unwrap()
            );
            drop(sender);
            assert!(soon_has_no_owner(|| of_udp(client, server).unwrap()));
        }
    }

    #[test]
    fn a_socket_that_listens_on_one_address_is_not_taken_for_a_sender() {
        for (loopback, any) in [("127.0.0.1:0", "0.0.0.0:0"), ("[::1]:0", "[::]:0")] {
            let [receiver, narrow, wide] =
                [loopback, loopback, any].map(|address| UdpSocket::bind(address).unwrap());
            let server = receiver.local_addr().unwrap();
            let sender = |socket: &UdpSocket| {
                let client = SocketAddr::new(server.ip(), socket.local_addr().unwrap().port());
                of_udp_sender(client, server).unwrap()
            };
            assert_eq!([&narrow, &wide].map(sender), [None, me()]);
            narrow.connect(server).unwrap();
            assert_eq!(sender(&narrow), me());
        }
    }

    #[test]
    fn a_port_that_anyone_can_share_vouches_for_no_one() {
        let daemon = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        daemon.set_reuse_address(true).unwrap();
        daemon.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        let shared = daemon.local_addr().unwrap().as_socket().unwrap();
        assert_eq!(of_udp(shared, server.local_addr().unwrap()).unwrap(), None);
    }
}
