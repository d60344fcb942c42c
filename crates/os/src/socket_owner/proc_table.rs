//! Looking a socket up in `/proc/net`: slow, but there when netlink is not.

use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use super::table::{Listed, Protocol, Row, unless_lasting};

/// Any account can make the listings long, and so slow. No more of them begin past this many bytes.
const MAX_UDP_BYTES: usize = 1 << 20;

#[cfg(not(target_vendor = "apple"))]
pub(super) fn find(
    protocol: Protocol,
    client: SocketAddr,
    server: SocketAddr,
) -> io::Result<Option<Listed>> {
    let found = search(protocol, |listing| {
        let rows = listing.lines().filter_map(parse_row);
        Some(Vec::from_iter(super::table::reached(rows, protocol, client, server)))
            .filter(|it| !it.is_empty())
    })?;
    Ok(found.and_then(super::table::of_one_user))
}

/// Shows `look` listings of the sockets until it finds what it wants, or enough have lacked that.
///
/// The kernel lists a page at a time, and finds its place again by counting rows. So it repeats or
/// skips a socket when others come or go, and tends to skip the same one next time. For TCP it
/// counts only within one hash chain, where that is rare.
pub fn search<T>(protocol: Protocol, look: impl Fn(&str) -> Option<T>) -> io::Result<Option<T>> {
    let (tables, listings) = match protocol {
        Protocol::Tcp => (["/proc/net/tcp", "/proc/net/tcp6"], 2),
        Protocol::Udp => (["/proc/net/udp", "/proc/net/udp6"], 32),
    };
    // With no room to begin with, the first reads would be of single rows.
    let (mut listing, mut bytes) = (String::with_capacity(1 << 16), 0);
    for _ in 0..listings {
        bytes += listing.len();
        if protocol == Protocol::Udp && bytes > MAX_UDP_BYTES {
            return Err(io::Error::other("too many sockets to tell that one is absent"));
        }
        listing.clear();
        for table in tables {
            unless_lasting(File::open(table).and_then(|mut it| it.read_to_string(&mut listing)))?;
        }
        if let Some(found) = look(&listing) {
            return Ok(Some(found));
        }
    }
    Ok(None)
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

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::net::UdpSocket;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::*;

    fn sockets(count: usize) -> Vec<UdpSocket> {
        (0..count).map(|_| UdpSocket::bind("127.0.0.1:0").unwrap()).collect()
    }

    #[test]
    fn a_socket_is_found_while_others_come_and_go() {
        let (staying, is_done) = (sockets(60), AtomicBool::new(false));
        let server = staying[0].local_addr().unwrap();
        let missed = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    drop(sockets(10));
                }
            });
            let clients = staying.iter().map(|it| it.local_addr().unwrap()).cycle().take(600);
            let is_missed =
                |&client: &_| !matches!(find(Protocol::Udp, client, server), Ok(Some(_)));
            let missed = clients.filter(is_missed).count();
            is_done.store(true, Relaxed);
            missed
        });
        assert_eq!(missed, 0);
    }
}
