//! RPC over UDP, on a thread of its own: a busy runtime cannot keep it from emptying the socket,
//! and it can time replies more finely than the runtime's millisecond.

mod completions;
mod drain;
mod endpoint;
mod pacing;

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use self::completions::{Completions, Order};
use self::drain::Drain;
use self::endpoint::{Endpoint, MAX_TRANSFER};
use super::admission::AdmissionControl;
use crate::rpc::Dispatcher;
use crate::schedule::{PacingConfig, PacingMode, PacingStats};

const QUIT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Udp {
    endpoint: Arc<Endpoint>,
    completions: Arc<Completions>,
    thread: Option<JoinHandle<()>>,
    /// Closes when the thread ends.
    ended: oneshot::Receiver<()>,
}

impl Udp {
    pub fn start(
        socket: UdpSocket,
        dispatcher: Arc<Dispatcher>,
        admission: Arc<AdmissionControl>,
        config: &PacingConfig,
    ) -> io::Result<Self> {
        let capacity = SockRef::from(&socket).recv_buffer_size()?;
        let transfer_size = transfer_size(capacity, config);
        let endpoint =
            Arc::new(Endpoint { socket, capacity, transfer_size, counts: Mutex::default() });
        let completions = Arc::new(Completions::new()?);
        let drain =
            Drain::new(endpoint.clone(), completions.clone(), dispatcher, admission, config)?;
        let runtime = Handle::current();
        let (alive, ended) = oneshot::channel();
        let thread = thread::Builder::new().name("pacenfs-udp".into()).spawn(move || {
            let (_alive, _context) = (alive, runtime.enter());
            drain.run();
        })?;
        Ok(Self { endpoint, completions, thread: Some(thread), ended })
    }

    pub fn report(&self, stats: &mut PacingStats) {
        let counts = *self.endpoint.counts.lock();
        stats.socket_buffer = self.endpoint.capacity / 2;
        stats.socket_drops = self.endpoint.socket_state().drops.into();
        stats.udp_transfer_size = self.endpoint.transfer_size;
        stats.udp_bytes = counts.bytes;
        stats.shed_calls = counts.shed;
        stats.held_replies = counts.held;
        stats.lost_replies = counts.lost;
    }

    pub async fn shutdown(&mut self) {
        self.completions.order(Order::Finish);
        (&mut self.ended).await.ok();
    }
}

impl Drop for Udp {
    fn drop(&mut self) {
        self.completions.order(Order::Quit);
        // So that the port is free afterwards. It is brief, unless a store blocks the thread.
        let deadline = Instant::now() + QUIT_TIMEOUT;
        while self.thread.as_ref().is_some_and(|it| !it.is_finished()) && Instant::now() < deadline
        {
            thread::sleep(Duration::from_micros(200));
        }
        if self.thread.take_if(|it| it.is_finished()).is_some_and(|it| it.join().is_err()) {
            tracing::error!("the UDP thread panicked");
        }
    }
}

fn transfer_size(capacity: usize, config: &PacingConfig) -> u32 {
    if config.mode == PacingMode::Off {
        return MAX_TRANSFER;
    }
    let size = pacing::transfer_size(capacity);
    if let Some(wanted) = config.wanted_socket_buffer()
        && size < MAX_TRANSFER
        && capacity / 2 < wanted
    {
        tracing::warn!(
            "UDP writes are limited to {} KiB by a small socket buffer; \
             `sysctl -w net.core.rmem_max={wanted}` lifts that (TCP is not affected)",
            size >> 10
        );
    }
    size
}
