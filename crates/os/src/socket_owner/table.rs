//! Looking a socket up in a list of all of them.

use std::io;
use std::net::SocketAddr;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// A socket as the kernel lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub uid: u32,
    /// Once its owner has closed it, Linux calls it root's.
    pub is_open: bool,
    /// Zero if it is not connected.
    pub peer_port: u16,
    /// It is bound to every address, so no other socket has its port.
    pub is_wildcard: bool,
}

/// A socket's own end, its peer's, and the rest.
pub type Row = (SocketAddr, SocketAddr, Listed);

/// The sockets that a message from `server` to `client` could reach.
pub(super) fn reached(
    rows: impl Iterator<Item = Row>,
    protocol: Protocol,
    client: SocketAddr,
    server: SocketAddr,
) -> impl Iterator<Item = Listed> {
    let reaches = move |own: SocketAddr, peer: SocketAddr| match protocol {
        Protocol::Tcp => own == client && peer == server,
        Protocol::Udp => {
            let is_bound =
                own == client || (own.ip().is_unspecified() && own.port() == client.port());
            is_bound && (peer == server || peer.port() == 0)
        }
    };
    rows.filter_map(move |(own, peer, socket)| reaches(own, peer).then_some(socket))
}

/// If several users could have sent a message, none is known to have.
pub(super) fn of_one_user(sockets: impl IntoIterator<Item = Listed>) -> Option<Listed> {
    let mut sockets = sockets.into_iter();
    let first = sockets.next()?;
    sockets.all(|other| other.uid == first.uid).then_some(first)
}

/// Keeps an error only if it may pass.
pub(super) fn unless_lasting<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if crate::is_shortage(&error) => Err(error),
        result => Ok(result.ok()),
    }
}
