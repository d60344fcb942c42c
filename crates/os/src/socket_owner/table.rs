//! Looking a socket up in a list of all of them.

use std::net::SocketAddr;

use super::{Listed, Protocol};

/// A socket's own end, its peer's, and the rest.
pub(super) type Row = (SocketAddr, SocketAddr, Listed);

pub(super) fn find(
    rows: impl Iterator<Item = Row>,
    protocol: Protocol,
    client: SocketAddr,
    server: SocketAddr,
) -> Option<Listed> {
    let reaches = |own: SocketAddr, peer: SocketAddr| match protocol {
        Protocol::Tcp => own == client && peer == server,
        Protocol::Udp => {
            let is_bound =
                own == client || (own.ip().is_unspecified() && own.port() == client.port());
            is_bound && (peer == server || peer.port() == 0)
        }
    };
    let mut sockets = rows.filter(|&(own, peer, _)| reaches(own, peer));
    let (_, _, first) = sockets.next()?;
    // If several users could have sent it, none is known to have.
    sockets.all(|(_, _, other)| other.uid == first.uid).then_some(first)
}
