//! The parsers of the kernels' lists of sockets, for the fuzz targets.

use std::net::SocketAddr;

use super::table::Row;
use super::{Listed, Protocol, diag, pcb_list, proc_table};

/// A row of a list of sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedSocket {
    /// Its own end.
    pub own: SocketAddr,
    /// The other end.
    pub peer: SocketAddr,
    /// Its owner.
    pub uid: u32,
    /// Whether a process still has it.
    pub is_open: bool,
}

fn listed((own, peer, Listed { uid, is_open, .. }): Row) -> ListedSocket {
    ListedSocket { own, peer, uid, is_open }
}

/// A line of `/proc/net/tcp` or its kin.
pub fn parse_proc_row(line: &str) -> Option<ListedSocket> {
    proc_table::parse_row(line).map(listed)
}

/// The TCP sockets in macOS's list.
pub fn parse_pcb_list(list: &[u8]) -> Vec<ListedSocket> {
    pcb_list::rows(list, Protocol::Tcp).map(listed).collect()
}

/// From a netlink reply: the socket's owner, whether it is open, and its peer's port.
pub fn parse_diag_reply(reply: &[u8]) -> Option<(u32, bool, u16)> {
    diag::parse(reply).map(|socket| (socket.uid, socket.is_open, socket.peer_port))
}
