//! Looking a socket up in macOS's `pcblist_n`, the list that its `netstat` reads.
//!
//! It is a series of records, each with its length and kind, and padded to eight bytes. A socket
//! has several, of which the first is an `xinpcb_n` and the second an `xsocket_n`.

use std::net::{IpAddr, SocketAddr};

use super::table::{Listed, Protocol, Row};

const KIND_AT: usize = 4;
const XSO_SOCKET: u32 = 0x01;
const XSO_INPCB: u32 = 0x10;

/// Offsets in `xinpcb_n`, which is packed to four bytes.
const PEER_PORT_AT: usize = 16;
const OWN_PORT_AT: usize = 18;
const VERSIONS_AT: usize = 44;
const PEER_ADDRESS_AT: usize = 48;
const OWN_ADDRESS_AT: usize = 64;
const INP_IPV4: u8 = 0x01;

/// Offsets in `xsocket_n`, likewise.
const PROTOCOL_AT: usize = 36;
const UID_AT: usize = 64;

/// Finds nothing if the list does not show a socket of our own as ours: its layout is no promise.
#[cfg(target_vendor = "apple")]
pub(super) fn find(
    protocol: Protocol,
    client: SocketAddr,
    server: SocketAddr,
) -> std::io::Result<Option<Listed>> {
    static IS_UNDERSTOOD: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    let look_up = |protocol, client, server| {
        let list = fetch(protocol)?;
        super::table::of_one_user(super::table::reached(
            rows(&list, protocol),
            protocol,
            client,
            server,
        ))
    };
    if IS_UNDERSTOOD.get().is_none() {
        let socket = std::net::UdpSocket::bind((std::net::Ipv4Addr::LOCALHOST, 0));
        let socket = super::unless_lasting(socket)?;
        let found = socket.and_then(|own| look_up(Protocol::Udp, own.local_addr().ok()?, server));
        if found.is_none_or(|own| own.uid != rustix::process::geteuid().as_raw()) {
            tracing::warn!("cannot tell who owns a local socket here; use --allow and --insecure");
            return Ok(None);
        }
        IS_UNDERSTOOD.get_or_init(|| true);
    }
    Ok(look_up(protocol, client, server))
}

#[cfg(target_vendor = "apple")]
fn fetch(protocol: Protocol) -> Option<Vec<u8>> {
    let name = match protocol {
        Protocol::Tcp => c"net.inet.tcp.pcblist_n",
        Protocol::Udp => c"net.inet.udp.pcblist_n",
    };
    let ask = |room: *mut u8, mut length| {
        // SAFETY: `room` is null, which asks for the length, or has `length` bytes.
        let result = unsafe {
            libc::sysctlbyname(name.as_ptr(), room.cast(), &mut length, std::ptr::null_mut(), 0)
        };
        (result == 0).then_some(length)
    };
    // The list may grow between the two calls.
    let mut list = vec![0; 2 * ask(std::ptr::null_mut(), 0)?];
    let length = ask(list.as_mut_ptr(), list.len())?;
    list.truncate(length);
    Some(list)
}

pub fn rows(mut list: &[u8], protocol: Protocol) -> impl Iterator<Item = Row> {
    let records = std::iter::from_fn(|| {
        let length = (word(list, 0)? as usize).next_multiple_of(8).max(8);
        let record;
        (record, list) = list.split_at_checked(length)?;
        Some(record)
    });
    // The first is a heading, which has a count where the others have their kind.
    let records: Vec<_> = records.skip(1).collect();
    (1..records.len()).filter_map(move |at| parse_row(records[at - 1], records[at], protocol))
}

fn parse_row(ends: &[u8], socket: &[u8], protocol: Protocol) -> Option<Row> {
    let number = if protocol == Protocol::Tcp { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP };
    // A connection that has lost its socket shows zeros there, as if it were root's.
    if (word(ends, KIND_AT)?, word(socket, KIND_AT)?) != (XSO_INPCB, XSO_SOCKET)
        || word(socket, PROTOCOL_AT)? != number as u32
    {
        return None;
    }
    let is_ipv4 = ends.get(VERSIONS_AT)? & INP_IPV4 != 0;
    let end = |address_at: usize, port_at: usize| {
        let address: &[u8; 16] = ends.get(address_at..)?.first_chunk()?;
        let ip =
            if is_ipv4 { IpAddr::from(*address.last_chunk::<4>()?) } else { (*address).into() };
        Some(SocketAddr::new(ip, u16::from_be_bytes(*ends.get(port_at..)?.first_chunk()?)))
    };
    let (own, peer) = (end(OWN_ADDRESS_AT, OWN_PORT_AT)?, end(PEER_ADDRESS_AT, PEER_PORT_AT)?);
    let (uid, is_wildcard) = (word(socket, UID_AT)?, own.ip().is_unspecified());
    Some((own, peer, Listed { uid, is_open: true, peer_port: peer.port(), is_wildcard }))
}

fn word(record: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*record.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::super::table::{of_one_user, reached};
    use super::*;

    fn record(length: usize, kind: u32, fields: &[(usize, &[u8])]) -> Vec<u8> {
        let mut record = vec![0; length.next_multiple_of(8)];
        let heading = [(length as u32).to_ne_bytes(), kind.to_ne_bytes()].concat();
        for (at, bytes) in [(0, &heading[..])].iter().chain(fields) {
            record[*at..][..bytes.len()].copy_from_slice(bytes);
        }
        record
    }

    /// A socket from `port` to 2049, with records of the sizes that macOS 14 gives them.
    fn socket(version: u8, address: &[u8], port: u16, uid: Option<u32>) -> Vec<u8> {
        let ports = [2049u16.to_be_bytes(), port.to_be_bytes()].concat();
        let (peer_at, own_at) = (64 - address.len(), 80 - address.len());
        let ends = [(16, &ports[..]), (44, &[version]), (peer_at, address), (own_at, address)];
        let (tcp, owner) = (6u32.to_ne_bytes(), uid.unwrap_or(0).to_ne_bytes());
        let owner = [(36, &tcp[..]), (64, &owner)];
        let owner = &owner[..if uid.is_some() { 2 } else { 0 }];
        [record(104, 0x10, &ends), record(104, 1, owner), record(204, 0x20, &[])].concat()
    }

    #[test]
    fn a_connection_is_found_with_its_owner_unless_it_has_none() {
        let (v4, v6) = ([127, 0, 0, 1], 1u128.to_be_bytes());
        let sockets = [
            socket(1, &v4, 700, Some(501)),
            socket(2, &v6, 700, Some(502)),
            socket(1, &v4, 9, None),
        ];
        let list = [record(24, 3, &[]), sockets.concat(), record(24, 3, &[])].concat();
        let owner = |list: &[u8], client: &str| {
            let client: SocketAddr = client.parse().unwrap();
            let (rows, server) = (rows(list, Protocol::Tcp), SocketAddr::new(client.ip(), 2049));
            of_one_user(reached(rows, Protocol::Tcp, client, server)).map(|found| found.uid)
        };
        let clients = ["127.0.0.1:700", "[::1]:700", "127.0.0.1:9", "127.0.0.1:701"];
        assert_eq!(clients.map(|client| owner(&list, client)), [Some(501), Some(502), None, None]);
        for length in 0..24 + 208 {
            assert_eq!(owner(&list[..length], clients[0]), None);
        }
    }
}
