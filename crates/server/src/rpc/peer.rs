//! Where a message came from.

use std::net::SocketAddr;

use crate::export::{Account, Client};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
}

/// The sender of a message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    pub remote: SocketAddr,
    pub(super) local: SocketAddr,
    pub(super) protocol: Protocol,
    pub(super) max_transfer: u32,
    /// The size of WRITE that it is asked to keep to.
    pub max_write: u32,
    /// `None` if that could not be found out, for want of a descriptor or because it has gone.
    pub(super) account: Option<Account>,
}

impl Peer {
    /// A socket that its owner has closed shows no owner. Its calls must not be judged as a
    /// stranger's: no one hears the answer, and their resends would meet it.
    pub fn unless_orphaned(self, has_ended: impl FnOnce() -> bool) -> Self {
        let is_orphaned = self.account == Some(Account::Unknown) && has_ended();
        Self { account: self.account.filter(|_| !is_orphaned), ..self }
    }

    pub(super) fn client(&self) -> Client {
        let account = self.account.unwrap_or(Account::Unknown);
        Client { address: canonical(self.remote), account }
    }
}

/// An IPv6 socket shows IPv4 addresses in a mapped form.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
