//! RPC over UDP, on a thread of its own: a busy runtime cannot keep it from emptying the socket,
//! and it can time replies more finely than the runtime's millisecond.

mod drain;
mod mailbox;

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use pacenfs_os::datagram;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use self::drain::Drain;
use self::mailbox::{Mailbox, Order};
use super::gate::Gate;
use crate::rpc::Dispatcher;
use crate::schedule::{self, PacingConfig, PacingMode, PacingStats, SocketState};

/// The largest transfer that clients make over UDP.
const MAX_TRANSFER: u32 = 32 << 10;

pub(super) struct Udp {
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<()>>,
    /// Closes when the thread ends.
    ended: oneshot::Receiver<()>,
}

/// What the thread shares with those who ask for statistics.
struct Shared {
    socket: UdpSocket,
    capacity: usize,
    transfer_size: u32,
    /// The counts of the client table, and the bytes that it holds.
    published: Mutex<(schedule::Counts, usize)>,
}

impl Shared {
    fn socket_state(&self) -> SocketState {
        // Only Linux says, from 4.12. Pacing works without, from its own count.
        let (used, drops) = datagram::receive_usage(&self.socket).unwrap_or_default();
        SocketState { used, drops }
    }
}

impl Udp {
    pub fn start(
        socket: UdpSocket,
        dispatcher: Arc<Dispatcher>,
        gate: Arc<Gate>,
        config: &PacingConfig,
    ) -> io::Result<Self> {
        let capacity = SockRef::from(&socket).recv_buffer_size()?;
        let transfer_size = transfer_size(capacity, config);
        let shared =
            Arc::new(Shared { socket, capacity, transfer_size, published: Mutex::default() });
        let mailbox = Arc::new(Mailbox::new()?);
        let drain = Drain::new(shared.clone(), mailbox.clone(), dispatcher, gate, config)?;
        let runtime = Handle::current();
        let (alive, ended) = oneshot::channel();
        let thread = thread::Builder::new().name("pacenfs-udp".into()).spawn(move || {
            let (_alive, _context) = (alive, runtime.enter());
            drain.run();
        })?;
        Ok(Self { shared, mailbox, thread: Some(thread), ended })
    }

    pub fn report(&self, stats: &mut PacingStats) {
        let (counts, bytes) = *self.shared.published.lock();
        stats.socket_buffer = self.shared.capacity / 2;
        stats.socket_drops = self.shared.socket_state().drops.into();
        stats.udp_transfer_size = self.shared.transfer_size;
        stats.udp_bytes = bytes;
        stats.shed_calls = counts.shed;
        stats.held_replies = counts.held;
        stats.lost_replies = counts.lost;
    }

    pub async fn shutdown(&mut self) {
        self.mailbox.order(Order::Finish);
        (&mut self.ended).await.ok();
    }
}

impl Drop for Udp {
    fn drop(&mut self) {
        self.mailbox.order(Order::Quit);
        // The thread never blocks, so this is brief, and the port is free afterwards.
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the UDP thread panicked");
        }
    }
}

fn transfer_size(capacity: usize, config: &PacingConfig) -> u32 {
    if config.mode == PacingMode::Off {
        return MAX_TRANSFER;
    }
    let size = schedule::transfer_size(capacity);
    if let Some(wanted) = config.wanted_socket_buffer()
        && size < MAX_TRANSFER
        && capacity / 2 < wanted
    {
        tracing::warn!(
            "UDP transfers are limited to {} KiB by a small socket buffer; \
             `sysctl -w net.core.rmem_max={wanted}` lifts that (TCP is not affected)",
            size >> 10
        );
    }
    size
}
