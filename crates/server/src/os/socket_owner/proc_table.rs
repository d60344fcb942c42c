//! Looking a socket up in `/proc/net`: slow, but there when netlink is not.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use super::{Listed, Protocol};

pub(super) fn find(protocol: Protocol, client: SocketAddr, server: SocketAddr) -> Option<Listed> {
    let tables = match protocol {
        Protocol::Tcp => ["/proc/net/tcp", "/proc/net/tcp6"],
        Protocol::Udp => ["/proc/net/udp", "/proc/net/udp6"],
    };
    let reaches = |own: SocketAddr, peer: SocketAddr| match protocol {
        Protocol::Tcp => own == client && peer == server,
        Protocol::Udp => {
            let is_bound =
                own == client || (own.ip().is_unspecified() && own.port() == client.port());
            is_bound && (peer == server || peer.port() == 0)
        }
    };
    let text = tables.map(|table| fs::read_to_string(table).unwrap_or_default()).concat();
    let mut sockets =
        text.lines().filter_map(parse_row).filter(|&(own, peer, _)| reaches(own, peer));
    let (_, _, first) = sockets.next()?;
    // If several users could have sent it, none is known to have.
    sockets.all(|(_, _, other)| other.uid == first.uid).then_some(first)
}

fn parse_row(row: &str) -> Option<(SocketAddr, SocketAddr, Listed)> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, own, peer, _, _, _, _, uid, _, inode, ..] = columns[..] else {
        return None;
    };
    let (own, peer) = (parse_address(own)?, parse_address(peer)?);
    Some((
        own,
        peer,
        Listed { uid: uid.parse().ok()?, inode: inode.parse().ok()?, peer_port: peer.port() },
    ))
}

/// The address is printed as 32-bit words in this machine's byte order.
fn parse_address(column: &str) -> Option<SocketAddr> {
    let (words, port) = column.split_once(':')?;
    let mut octets = Vec::new();
    for at in (0..words.len()).step_by(8) {
        octets.extend(u32::from_str_radix(words.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(octets) {
        Ok(octets) => IpAddr::from(octets),
        Err(octets) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?),
    };
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
