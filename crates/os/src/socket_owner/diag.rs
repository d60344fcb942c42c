//! Looking one socket up through netlink; see sock_diag(7).

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::OnceLock;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::table::{Listed, Protocol, unless_lasting};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// `nlmsghdr` and `inet_diag_req_v2`.
const REQUEST_LEN: u32 = 72;
const ALL_STATES: u32 = u32::MAX;
const ANY_INTERFACE: u32 = 0;
const NO_COOKIE: u64 = u64::MAX;

/// Offsets in a reply: `nlmsghdr`, then `inet_diag_msg` or `nlmsgerr`.
const TYPE_AT: usize = 4;
const ERROR_AT: usize = 16;
const PEER_PORT_AT: usize = 22;
const OWN_ADDRESS_AT: usize = 24;
const UID_AT: usize = 80;
const INODE_AT: usize = 84;

pub(super) fn find(
    protocol: Protocol,
    client: SocketAddr,
    server: SocketAddr,
) -> io::Result<Option<Listed>> {
    let mut buffer = [0; 256];
    let length = unless_lasting(ask(&request(protocol, client, server), &mut buffer))?;
    Ok(length.and_then(|length| parse(&buffer[..length])))
}

fn ask(request: &[u8], reply: &mut [u8]) -> io::Result<usize> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
    let socket =
        rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    rustix::net::send(&socket, request, SendFlags::empty())?;
    // The kernel has answered by the time that the send returns.
    let length = rustix::net::recv(&socket, &mut *reply, RecvFlags::DONTWAIT)?.0;
    error_in(&reply[..length]).map_or(Ok(length), Err)
}

fn error_in(reply: &[u8]) -> Option<io::Error> {
    let is_error = i32::from(u16::from_ne_bytes(field(reply, TYPE_AT)?)) == libc::NLMSG_ERROR;
    let code = i32::from_ne_bytes(field(reply, ERROR_AT)?);
    is_error.then(|| io::Error::from_raw_os_error(-code))
}

pub fn parse(reply: &[u8]) -> Option<Listed> {
    if u16::from_ne_bytes(field(reply, TYPE_AT)?) != SOCK_DIAG_BY_FAMILY {
        return None;
    }
    Some(Listed {
        uid: u32::from_ne_bytes(field(reply, UID_AT)?),
        is_open: u32::from_ne_bytes(field(reply, INODE_AT)?) != 0,
        peer_port: u16::from_be_bytes(field(reply, PEER_PORT_AT)?),
        is_wildcard: field(reply, OWN_ADDRESS_AT)? == [0; 16],
    })
}

/// A kernel without the diagnostics module says "no such socket", so ask about one that exists.
pub(super) fn works(protocol: Protocol) -> io::Result<bool> {
    static WORKS: [OnceLock<bool>; 2] = [const { OnceLock::new() }; 2];
    if let Some(works) = WORKS[protocol as usize].get() {
        return Ok(*works);
    }
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let find_own = |own| find(protocol, own, any_port);
    let found = unless_lasting(match protocol {
        Protocol::Tcp => TcpListener::bind(any_port).and_then(|own| find_own(own.local_addr()?)),
        Protocol::Udp => UdpSocket::bind(any_port).and_then(|own| find_own(own.local_addr()?)),
    })?;
    Ok(*WORKS[protocol as usize].get_or_init(|| found.flatten().is_some()))
}

fn request(protocol: Protocol, client: SocketAddr, server: SocketAddr) -> Vec<u8> {
    // For TCP the source is the socket's own end; for UDP, that of a datagram on its way there.
    let (number, source, destination) = match protocol {
        Protocol::Tcp => (libc::IPPROTO_TCP, client, server),
        Protocol::Udp => (libc::IPPROTO_UDP, server, client),
    };
    let family = if client.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let sequence_and_sender = [0; 8];
    [
        &REQUEST_LEN.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, number as u8, 0, 0],
        &ALL_STATES.to_ne_bytes(),
        &source.port().to_be_bytes(),
        &destination.port().to_be_bytes(),
        &padded(source.ip()),
        &padded(destination.ip()),
        &ANY_INTERFACE.to_ne_bytes(),
        &NO_COOKIE.to_ne_bytes(),
    ]
    .concat()
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}

fn field<const N: usize>(reply: &[u8], at: usize) -> Option<[u8; N]> {
    reply.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A lack of memory comes the same way, and must not pass for a socket without an owner.
    #[test]
    fn the_kernels_refusal_is_an_error_with_its_cause() {
        let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let asked = ask(&request(Protocol::Tcp, nowhere, nowhere), &mut [0; 256]);
        assert_eq!(asked.unwrap_err().raw_os_error(), Some(libc::ENOENT));
    }
}
