//! Who the embedder says is at the other end of a stream.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use pacenfs_os::FIRST_UNPRIVILEGED_PORT;

use super::dispatcher::Dispatcher;
use super::peer::{Peer, Protocol};
use crate::export::{Account, Expected, Proof};

/// What its calls have as the port that they came to. No socket has it.
pub(super) const STREAM_PORT: u16 = 0;

/// The client of a stream that you give to [`serve_stream`](crate::ServerHandle::serve_stream).
///
/// The user that its calls claim is believed, as from another machine's kernel. Its export's
/// [`Rule`](crate::Rule) can squash that.
#[derive(Clone, Debug)]
#[must_use]
pub struct StreamClient {
    address: IpAddr,
    account: Account,
    name: Option<String>,
}

impl StreamClient {
    /// Rules, hooks, limits and figures know it by `address`, which no machine needs to have. Give
    /// each client its own, and the same one when it connects again.
    pub fn at(address: impl Into<IpAddr>) -> Self {
        Self { address: address.into(), account: Account::Remote, name: None }
    }

    /// One of [`Clients::local`](crate::Clients::local), at 127.0.0.1.
    pub fn local() -> Self {
        Self { account: Account::Own, ..Self::at(Ipv4Addr::LOCALHOST) }
    }

    /// Treats it as if it had shown a certificate with this name, for
    /// [`Clients::certificate`](crate::Clients::certificate) and for stores.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub(crate) fn address(&self) -> IpAddr {
        self.address
    }

    pub(crate) fn into_peer(self, dispatcher: &Dispatcher, max_transfer: u32) -> Peer {
        // Always the same port, so that a call which is resent on a new stream is known again.
        let remote = SocketAddr::new(self.address, FIRST_UNPRIVILEGED_PORT - 1);
        let local = SocketAddr::new(self.address, STREAM_PORT);
        Peer {
            account: Some(self.account),
            proof: self.name.map(|name| Proof::of_certificate(vec![name])),
            // Keeping the stream private is up to the embedder.
            expected: Expected { tls: false, ..dispatcher.security().expected() },
            ..Peer::new(remote, local, Protocol::Tcp, max_transfer)
        }
    }
}
