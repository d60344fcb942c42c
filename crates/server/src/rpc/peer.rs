//! Where a message came from.

use std::hash::Hasher;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use siphasher::sip::SipHasher13;

use crate::export::{Account, Client, Errand, Expected, Proof};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
}

/// The sender of a message.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub remote: SocketAddr,
    pub(super) local: SocketAddr,
    pub(super) protocol: Protocol,
    pub(super) max_transfer: u32,
    /// The size of WRITE that it is asked to keep to.
    pub max_write: u32,
    /// `None` if that could not be found out, for want of a descriptor or because it has gone.
    pub(super) account: Option<Account>,
    /// What its connection has proved, and in a call also what the call has.
    pub proof: Option<Arc<Proof>>,
    pub(super) expected: Expected,
    /// Set for each call.
    pub(super) errand: Errand,
}

impl Peer {
    pub(super) fn new(
        remote: SocketAddr,
        local: SocketAddr,
        protocol: Protocol,
        max_transfer: u32,
    ) -> Self {
        let (account, proof, expected, errand) = Default::default();
        Self {
            remote,
            local,
            protocol,
            max_transfer,
            max_write: max_transfer,
            account,
            proof,
            expected,
            errand,
        }
    }

    /// As [`Client::resend_port`].
    pub(super) fn resend_port(&self) -> u16 {
        if self.proof.is_some() { 0 } else { self.remote.port() }
    }

    /// Whose share its calls take. Each certificate at an address stands for an address of its own,
    /// in the prefix that no host has (RFC 6666).
    pub(super) fn share_holder(&self) -> SocketAddr {
        let Some(name) = self.proof.as_ref().and_then(|proof| proof.names.first()) else {
            return self.remote;
        };
        let mut hasher = SipHasher13::new();
        std::hash::Hash::hash(&(self.remote.ip(), name), &mut hasher);
        (Ipv6Addr::from(1 << 120 | u128::from(hasher.finish())), self.remote.port()).into()
    }

    /// A socket that its owner has closed shows no owner. Its calls must not be judged as a
    /// stranger's: no one hears the answer, and their resends would meet it.
    pub fn unless_orphaned(self, has_ended: impl FnOnce() -> bool) -> Self {
        let is_orphaned = self.account == Some(Account::Unknown) && has_ended();
        Self { account: self.account.filter(|_| !is_orphaned), ..self }
    }

    pub(super) fn client(&self) -> Client {
        let account = self.account.unwrap_or(Account::Unknown);
        let (proof, expected, errand) = (self.proof.clone(), self.expected, self.errand);
        Client { proof, expected, errand, ..Client::new(canonical(self.remote), account) }
    }
}

/// An IPv6 socket shows IPv4 addresses in a mapped form.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
