//! RPC over TCP. Nothing is shed: a connection that is past its bounds is not read.

mod connection;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod memory;
mod newcomers;
mod outbox;
mod quota;
mod records;
mod redirects;
mod resumed;
mod spare;
#[cfg(test)]
mod tests;
mod watchdog;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use futures_util::FutureExt;
use pacenfs_os::fs::descriptor_limit;
use pacenfs_os::stream::unpace_on_loopback;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::connection::{Connection, ConnectionId};
use self::memory::Pool;
use self::newcomers::{Newcomers, Standing};
use self::quota::Quota;
use self::records::MAX_TRANSFER;
use self::redirects::Redirects;
use super::gate::Gate;
use crate::rpc::{Dispatcher, Protocol};
use crate::schedule::{PacingConfig, PacingStats};

/// The pause after `accept` fails, as it does while the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// After this much silence the kernel checks that the client's machine is still there.
const KEEPALIVE: Duration = Duration::from_secs(120);

pub(super) struct Tcp {
    shared: Arc<Shared>,
    stop: CancellationToken,
    listener: AbortOnDropHandle<()>,
}

/// What all connections use.
struct Shared {
    dispatcher: Arc<Dispatcher>,
    gate: Arc<Gate>,
    config: PacingConfig,
    pool: Arc<Pool>,
    redirects: Redirects,
    open: AtomicUsize,
    refused: AtomicU64,
    stalled: AtomicU64,
}

impl Tcp {
    pub fn start(
        listener: std::net::TcpListener,
        dispatcher: Arc<Dispatcher>,
        gate: Arc<Gate>,
        config: &PacingConfig,
    ) -> io::Result<Self> {
        // Accepted sockets inherit both.
        SockRef::from(&listener).set_tcp_nodelay(true)?;
        SockRef::from(&listener).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        let listener = TcpListener::from_std(listener)?;
        let shared = Arc::new(Shared {
            dispatcher,
            gate,
            config: config.clone(),
            pool: Arc::new(Pool::new(config.tcp_total_bytes, config.tcp_connection_bytes)),
            redirects: Redirects::default(),
            open: AtomicUsize::new(0),
            refused: AtomicU64::new(0),
            stalled: AtomicU64::new(0),
        });
        let stop = CancellationToken::new();
        let task = tokio::spawn(listen(listener, shared.clone(), stop.clone()));
        Ok(Self { shared, stop, listener: AbortOnDropHandle::new(task) })
    }

    pub fn report(&self, stats: &mut PacingStats) {
        stats.connections = self.shared.open.load(Relaxed);
        stats.tcp_bytes = self.shared.pool.used();
        stats.refused_connections = self.shared.refused.load(Relaxed);
        stats.stalled_connections = self.shared.stalled.load(Relaxed);
    }

    pub async fn shutdown(&mut self) {
        self.stop.cancel();
        if let Err(error) = (&mut self.listener).await {
            tracing::error!(%error, "the TCP listener failed");
        }
    }
}

async fn listen(listener: TcpListener, shared: Arc<Shared>, stop: CancellationToken) {
    let mut connections = JoinSet::new();
    let mut id = ConnectionId::default();
    let mut newcomers = Newcomers::default();
    // The other half is left to the stores.
    let limit = shared.config.tcp_connections.min(descriptor_limit() / 2);
    let quota = Quota::new(shared.config.tcp_address_connections, limit);
    let (mut warned, mut warned_of_address) = (false, false);
    loop {
        shared.open.store(connections.len(), Relaxed);
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let trouble = match accepted {
            Ok((stream, remote)) => {
                let Some(seat) = quota.take(remote.ip()) else {
                    shared.refused.fetch_add(1, Relaxed);
                    if !std::mem::replace(&mut warned_of_address, true) {
                        let cause = "it has as many as tcp_address_connections allows";
                        tracing::warn!(client = %remote.ip(), "turning connections away: {cause}");
                    }
                    continue;
                };
                let is_full = connections.len() >= limit;
                shared.refused.fetch_add(is_full.into(), Relaxed);
                // Those that have given way have no socket, but last as long as their calls.
                if !is_full || connections.len() < 2 * limit && newcomers.displace_oldest() {
                    id = id.next();
                    let standing = newcomers.add(stop.child_token(), connections.len());
                    let serving = serve(stream, remote, id, standing, shared.clone());
                    connections.spawn(serving.map(|()| drop(seat)));
                }
                if !is_full {
                    continue;
                }
                format!("the limit of {limit} is reached (tcp_connections, or half of `ulimit -n`)")
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                error.to_string()
            }
        };
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!("turning TCP connections away: {trouble}");
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn serve(
    stream: TcpStream,
    remote: SocketAddr,
    id: ConnectionId,
    standing: Arc<Standing>,
    shared: Arc<Shared>,
) {
    let Ok(local) = stream.local_addr() else { return };
    unpace_on_loopback(SockRef::from(&stream), remote.ip());
    let peer = shared.dispatcher.peer(remote, local, Protocol::Tcp, MAX_TRANSFER);
    Connection::new(stream, peer, id, standing, shared).serve().await;
}
