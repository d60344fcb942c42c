//! Whether a caller on loopback is root or the server's own user.
//!
//! Any local program can claim any uid in a call, so the kernel is asked who owns its socket.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use dashmap::DashMap;

use super::{Peer, Protocol, canonical};
use crate::os::socket_owner;

/// Asking costs as much as serving a call, so a UDP sender that passed is trusted for this long.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// Past this many senders, all are forgotten.
const MAX_REMEMBERED: usize = 4096;

pub(super) struct OwnAccount {
    uid: u32,
    passed_at: DashMap<SocketAddr, Instant, foldhash::fast::RandomState>,
}

impl OwnAccount {
    pub fn new() -> Self {
        Self { uid: rustix::process::geteuid().as_raw(), passed_at: DashMap::default() }
    }

    /// `None` if the kernel cannot be asked just now.
    pub fn owns(&self, peer: &Peer) -> Option<bool> {
        if peer.protocol == Protocol::Tcp {
            return self.owns_now(peer);
        }
        if self.passed_at.get(&peer.remote).is_some_and(|passed| passed.elapsed() < TRUSTED_FOR) {
            return Some(true);
        }
        let owns = self.owns_now(peer)?;
        if owns {
            if self.passed_at.len() >= MAX_REMEMBERED {
                self.passed_at.clear();
            }
            self.passed_at.insert(peer.remote, Instant::now());
        }
        Some(owns)
    }

    pub fn owns_now(&self, peer: &Peer) -> Option<bool> {
        let (client, server) = (canonical(peer.remote), canonical(peer.local));
        if !client.ip().is_loopback() {
            return Some(false);
        }
        let owner = match peer.protocol {
            Protocol::Tcp => socket_owner::of_tcp(client, server),
            Protocol::Udp => socket_owner::of_udp(client, server),
        };
        Some(owner.ok()?.is_some_and(|uid| uid == 0 || uid == self.uid))
    }
}
