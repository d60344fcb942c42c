//! The socket, which the UDP thread shares with those who ask for statistics.

use std::net::UdpSocket;

use pacenfs_os::datagram;
use parking_lot::Mutex;

use super::pacing::{Counts, SocketState};

/// The largest transfer that clients make over UDP.
pub(super) const MAX_TRANSFER: u32 = 32 << 10;

pub(super) struct Endpoint {
    pub socket: UdpSocket,
    /// Of the receive buffer.
    pub capacity: usize,
    pub transfer_size: u32,
    pub counts: Mutex<Counts>,
}

impl Endpoint {
    pub fn socket_state(&self) -> SocketState {
        // Only Linux says, from 4.12. Pacing works without, from its own count.
        let (used, drops) = datagram::receive_usage(&self.socket).unwrap_or_default();
        SocketState { used, drops }
    }
}
