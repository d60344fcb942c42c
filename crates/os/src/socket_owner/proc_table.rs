//! Looking a socket up in `/proc/net`: slow, but there when netlink is not.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use super::table::{self, Listed, Protocol, Row, unless_lasting};

pub(super) fn find(
    protocol: Protocol,
    client: SocketAddr,
    server: SocketAddr,
) -> std::io::Result<Option<Listed>> {
    let tables = match protocol {
        Protocol::Tcp => ["/proc/net/tcp", "/proc/net/tcp6"],
        Protocol::Udp => ["/proc/net/udp", "/proc/net/udp6"],
    };
    let mut text = String::new();
    for table in tables {
        text.extend(unless_lasting(fs::read_to_string(table))?);
    }
    Ok(table::find(text.lines().filter_map(parse_row), protocol, client, server))
}

pub fn parse_row(row: &str) -> Option<Row> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, own, peer, _, _, _, _, uid, _, inode, ..] = columns[..] else {
        return None;
    };
    let (own, peer) = (parse_address(own)?, parse_address(peer)?);
    let (uid, is_wildcard) = (uid.parse().ok()?, own.ip().is_unspecified());
    Some((own, peer, Listed { uid, is_open: inode != "0", peer_port: peer.port(), is_wildcard }))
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
