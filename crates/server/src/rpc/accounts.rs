//! Which account a caller on this machine belongs to.
//!
//! Any local program can claim any uid in a call, so the kernel is asked who owns its socket.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use pacenfs_os::{FIRST_UNPRIVILEGED_PORT, socket_owner};

use super::peer::{Peer, Protocol, canonical};
use crate::export::{Account, Table};

/// Asking costs as much as serving a call, so a UDP sender that passed is trusted for this long.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// Past this many senders, all are forgotten.
const MAX_REMEMBERED: usize = 4096;

type FindOwner = fn(SocketAddr, SocketAddr) -> std::io::Result<Option<u32>>;

/// Its methods give `None` if the kernel cannot be asked just now.
pub(super) struct Accounts {
    own_uid: u32,
    /// Any account of this machine may bind this port and those above it.
    first_open_port: u16,
    passed: DashMap<SocketAddr, (Account, Instant), foldhash::fast::RandomState>,
}

impl Accounts {
    pub fn new() -> Self {
        Self {
            own_uid: rustix::process::geteuid().as_raw(),
            first_open_port: socket_owner::first_open_port(),
            passed: DashMap::default(),
        }
    }

    pub fn of(&self, peer: &Peer, exports: &Table) -> Option<Account> {
        let is_open_port = peer.remote.port() >= self.first_open_port;
        if !peer.remote.ip().to_canonical().is_loopback() {
            let is_in_doubt = is_open_port && peer.remote.port() < FIRST_UNPRIVILEGED_PORT;
            return if is_in_doubt { self.of_low_port(peer) } else { Some(Account::Remote) };
        }
        match peer.protocol {
            // A connection is asked about only once, and may outlive the present rules.
            Protocol::Tcp => self.ask(peer, socket_owner::of_tcp),
            // Other accounts have handles then, so one datagram under root's name would do harm.
            Protocol::Udp if exports.tells_accounts_apart && is_open_port => {
                self.ask(peer, socket_owner::of_udp_sender)
            }
            Protocol::Udp if exports.tells_accounts_apart || exports.has_local_rule => {
                self.recall(peer).or_else(|| {
                    let account = self.of_receiver(peer)?;
                    Some(if account.is_trusted() { self.remember(peer, account) } else { account })
                })
            }
            Protocol::Udp => Some(Account::Unknown),
        }
    }

    /// Whom a reply to this datagram would reach at this moment.
    pub fn of_receiver(&self, peer: &Peer) -> Option<Account> {
        self.ask(peer, socket_owner::of_udp)
    }

    /// Where any account may bind a low port, one could call this machine by its network address
    /// and pass for another machine's root.
    fn of_low_port(&self, peer: &Peer) -> Option<Account> {
        if let Some(account) = self.recall(peer) {
            return Some(account);
        }
        // A link-local address needs its scope.
        let address = Some(canonical(peer.remote)).filter(SocketAddr::is_ipv4);
        if !socket_owner::is_own_address(address.unwrap_or(peer.remote)).ok()? {
            return Some(self.remember(peer, Account::Remote));
        }
        let owner = match peer.protocol {
            Protocol::Tcp => self.ask(peer, socket_owner::of_tcp)?,
            Protocol::Udp => self.ask(peer, socket_owner::of_udp_sender)?,
        };
        Some(if owner.is_trusted() { Account::Remote } else { Account::Unknown })
    }

    fn recall(&self, peer: &Peer) -> Option<Account> {
        let (account, at) = *self.passed.get(&peer.remote)?;
        (at.elapsed() < TRUSTED_FOR).then_some(account)
    }

    fn remember(&self, peer: &Peer, account: Account) -> Account {
        if self.passed.len() >= MAX_REMEMBERED {
            self.passed.clear();
        }
        self.passed.insert(peer.remote, (account, Instant::now()));
        account
    }

    fn ask(&self, peer: &Peer, owner: FindOwner) -> Option<Account> {
        let (client, server) = (canonical(peer.remote), canonical(peer.local));
        // The server's own socket sends no calls, but any account can put its address on one.
        if client == server {
            return Some(Account::Unknown);
        }
        Some(match owner(client, server).ok()? {
            Some(uid) if uid == self.own_uid => Account::Own,
            Some(0) => Account::Root,
            Some(uid) => Account::Other(uid),
            None => Account::Unknown,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_low_port_that_anyone_may_bind_needs_an_owner_unless_it_is_another_machines() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let account = |remote| {
            let peer = Peer::new(remote, local, Protocol::Tcp, 0);
            Accounts::new().of_low_port(&peer).unwrap()
        };
        let own = TcpStream::connect(local).unwrap();
        assert_eq!(account(own.local_addr().unwrap()), Account::Remote);
        for (remote, expected) in [
            ("127.0.0.1:700", Account::Unknown),
            ("[::ffff:127.0.0.1]:700", Account::Unknown),
            ("198.51.100.1:700", Account::Remote),
            ("[2001:db8::1]:700", Account::Remote),
        ] {
            assert_eq!(account(remote.parse().unwrap()), expected, "{remote}");
        }
    }
}
