//! The kernels' lists of sockets, which say whose a local client is.

use std::net::{IpAddr, SocketAddr};

use pacenfs_fuzz::within_memory;
use pacenfs_load::kernel::drops_in;
use pacenfs_os::socket_owner::{self, Listed, Protocol, Row, diag, proc_table};

use crate::Format;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLMSG_ERROR: u16 = 2;

pub const PROC_TABLE: Format = Format {
    check: check_proc_row,
    seeds: || examples().map(|socket| proc_row(socket, 0).into()).into(),
};
pub const DIAG_REPLY: Format = Format {
    check: check_diag_reply,
    seeds: || [SOCK_DIAG_BY_FAMILY, NLMSG_ERROR].map(diag_reply).into(),
};
pub const PCB_LIST: Format =
    Format { check: check_pcb_list, seeds: || vec![pcb_list(&examples())] };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ListedSocket {
    own: SocketAddr,
    peer: SocketAddr,
    uid: u32,
    is_open: bool,
}

fn listed((own, peer, Listed { uid, is_open, .. }): Row) -> ListedSocket {
    ListedSocket { own, peer, uid, is_open }
}

fn parse_proc_row(line: &str) -> Option<ListedSocket> {
    proc_table::parse_row(line).map(listed)
}

fn parse_pcb_list(list: &[u8]) -> Vec<ListedSocket> {
    socket_owner::pcb_list::rows(list, Protocol::Tcp).map(listed).collect()
}

fn examples() -> [ListedSocket; 2] {
    [["127.0.0.1:700", "127.0.0.2:2049"], ["[::1]:2049", "[::]:0"]].map(|ends| {
        let [own, peer] = ends.map(|end| end.parse().expect("an address"));
        ListedSocket { own, peer, uid: 501, is_open: true }
    })
}

/// A row makes the round trip, and its drops count only if it is a server on the port.
fn check_proc_row(input: &[u8]) {
    let line = String::from_utf8_lossy(input);
    let limit = 1024 + 32 * line.len();
    let Some(socket) = within_memory(limit, || parse_proc_row(&line)) else { return };
    let row = proc_row(socket, 7);
    assert_eq!(parse_proc_row(&row), Some(socket));

    let (port, is_server) = (socket.own.port(), socket.peer.port() == 0);
    assert_eq!(drops_in(&row, port), is_server.then_some(7));
    assert_eq!(drops_in(&row, port ^ 1), None);
    let once = drops_in(&line, port);
    let twice = drops_in(&format!("{line}\n{line}"), port);
    assert_eq!(twice, once);
}

fn proc_row(socket: ListedSocket, drops: u64) -> String {
    let [own, peer] = [socket.own, socket.peer].map(|end| {
        let octets = octets(end);
        let words = octets.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word));
        let address: String = words.map(|word| format!("{word:08X}")).collect();
        format!("{address}:{:04X}", end.port())
    });
    let (uid, inode) = (socket.uid, u8::from(socket.is_open));
    format!(
        "  12: {own} {peer} 07 00000000:00000000 00:00000000 00000000 {uid:5} 0 {inode} 2 0 {drops}"
    )
}

fn octets(end: SocketAddr) -> Vec<u8> {
    match end.ip() {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// Only a whole description of a socket names an owner. An error is as long, and must not.
fn check_diag_reply(reply: &[u8]) {
    let socket = within_memory(0, || diag::parse(reply));
    assert_eq!(socket.map(|it| (it.uid, it.is_open, it.peer_port)), walk_diag_reply(reply));
}

/// Reads `nlmsghdr` and `inet_diag_msg` field by field, where the server goes by offsets.
fn walk_diag_reply(mut reply: &[u8]) -> Option<(u32, bool, u16)> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    let rest = &mut reply;
    let (_length, kind, _flags) = (take::<4>(rest)?, take(rest)?, take::<2>(rest)?);
    let (_sequence, _sender) = (take::<4>(rest)?, take::<4>(rest)?);
    let [_family, _state, _timer, _resends] = take(rest)?;
    let (_own_port, peer_port) = (take::<2>(rest)?, take(rest)?);
    let (_own, _peer) = (take::<16>(rest)?, take::<16>(rest)?);
    let (_interface, _cookie) = (take::<4>(rest)?, take::<8>(rest)?);
    let (_expires, _received, _unsent) = (take::<4>(rest)?, take::<4>(rest)?, take::<4>(rest)?);
    let (uid, inode) = (u32::from_ne_bytes(take(rest)?), u32::from_ne_bytes(take(rest)?));
    let is_socket = u16::from_ne_bytes(kind) == SOCK_DIAG_BY_FAMILY;
    is_socket.then_some((uid, inode != 0, u16::from_be_bytes(peer_port)))
}

fn diag_reply(kind: u16) -> Vec<u8> {
    [&92u32.to_ne_bytes()[..], &kind.to_ne_bytes(), &Vec::from_iter(6..92)].concat()
}

/// Its sockets make the round trip, and a list that is cut short only loses its last ones.
fn check_pcb_list(list: &[u8]) {
    let sockets = within_memory(1024 + 8 * list.len(), || parse_pcb_list(list));
    assert_eq!(parse_pcb_list(&pcb_list(&sockets)), sockets);
    for length in [list.len() / 2, list.len().saturating_sub(1)] {
        assert!(sockets.starts_with(&parse_pcb_list(&list[..length])), "cut at {length}");
    }
}

/// A heading, then an `xinpcb_n` and an `xsocket_n` for each socket.
fn pcb_list(sockets: &[ListedSocket]) -> Vec<u8> {
    let mut list = pcb_record(24, 0, &[]);
    for socket in sockets {
        let ports = [socket.peer, socket.own].map(|end| end.port().to_be_bytes());
        let (own, peer) = (octets(socket.own), octets(socket.peer));
        let version = [if socket.own.is_ipv4() { 1 } else { 2 }];
        let (peer_at, own_at) = (64 - peer.len(), 80 - own.len());
        let ends = [(16, ports.as_flattened()), (44, &version), (peer_at, &peer), (own_at, &own)];
        list.extend(pcb_record(104, 0x10, &ends));
        let (tcp, uid) = (6u32.to_ne_bytes(), socket.uid.to_ne_bytes());
        list.extend(pcb_record(104, 1, &[(36, &tcp), (64, &uid)]));
    }
    list
}

fn pcb_record(length: u32, kind: u32, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut record = [length, kind].map(u32::to_ne_bytes).concat();
    record.resize(length as usize, 0);
    for (at, bytes) in fields {
        record[*at..][..bytes.len()].copy_from_slice(bytes);
    }
    record
}
