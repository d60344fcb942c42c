//! RPC over TCP. Nothing is shed: a connection that is past its bounds is not read.

mod connection;
mod given;
mod in_flight;
mod ledger;
mod memory;
mod newcomers;
mod outbox;
mod pace;
mod quota;
mod reader;
mod records;
mod redirects;
mod resumed;
mod roster;
mod services;
mod stream;
#[cfg(test)]
mod stream_tests;
#[cfg(test)]
mod tests;
mod timers;
mod tls;
#[cfg(test)]
mod trickle_tests;
mod unconfirmed;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pacenfs_os::delivery::Probe;
use pacenfs_os::fs::descriptor_limit;
use pacenfs_os::stream::{set_delivery_timeout, shorten_queue_on_loopback, unpace_on_loopback};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::connection::Connection;
pub(crate) use self::given::Given;
use self::newcomers::{Control, Newcomers};
use self::quota::Quota;
use self::records::MAX_TRANSFER;
use self::redirects::ConnectionId;
pub(super) use self::roster::Roster;
use self::services::Services;
use self::stream::Stream;
use self::timers::SHORT_TIMEOUT;
use self::tls::{Opening, TlsStream};
use super::admission::AdmissionControl;
use super::tasks::Tasks;
use crate::rpc::{Dispatcher, Peer, Protocol};
use crate::schedule::{PacingConfig, PacingStats};
use crate::store::spare;

/// The pause after `accept` fails, as it does while the process has no descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// After this much silence the kernel checks that the client's machine is still there.
const KEEPALIVE: Duration = Duration::from_secs(120);

enum Incoming {
    Accepted(TcpStream, SocketAddr),
    Given(Given),
}

pub(super) struct Tcp {
    pub given: mpsc::Sender<Given>,
    services: Arc<Services>,
    stop: CancellationToken,
    listener: AbortOnDropHandle<()>,
}

impl Tcp {
    pub fn start(
        listener: std::net::TcpListener,
        dispatcher: Arc<Dispatcher>,
        admission: Arc<AdmissionControl>,
        tasks: Tasks,
        config: &PacingConfig,
    ) -> io::Result<Self> {
        // Accepted sockets inherit all three.
        SockRef::from(&listener).set_tcp_nodelay(true)?;
        SockRef::from(&listener).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        // For the few replies that a connection does not watch over, and those that outlast it.
        let timeout = config.tcp_stall_timeout.saturating_add(SHORT_TIMEOUT);
        set_delivery_timeout(SockRef::from(&listener), timeout)?;
        let listener = TcpListener::from_std(listener)?;
        let services = Arc::new(Services::new(dispatcher, admission, config.clone()));
        let stop = CancellationToken::new();
        let (given, streams) = mpsc::channel(1);
        let task = tokio::spawn(listen(listener, streams, services.clone(), tasks, stop.clone()));
        Ok(Self { given, services, stop, listener: AbortOnDropHandle::new(task) })
    }

    pub fn roster(&self) -> &Roster {
        &self.services.roster
    }

    pub fn report(&self, stats: &mut PacingStats) {
        stats.connections = self.services.open.load(Relaxed);
        stats.tcp_bytes = self.services.pool.used();
        stats.refused_connections = self.services.refused.load(Relaxed);
        stats.stalled_connections = self.services.stalled.load(Relaxed);
    }

    pub async fn shutdown(&mut self) {
        self.stop.cancel();
        if let Err(error) = (&mut self.listener).await {
            tracing::error!(%error, "the TCP listener failed");
        }
    }
}

async fn listen(
    listener: TcpListener,
    mut streams: mpsc::Receiver<Given>,
    services: Arc<Services>,
    tasks: Tasks,
    stop: CancellationToken,
) {
    let _freeing = AbortOnDropHandle::new(tokio::spawn(spare::free_when_idle()));
    let mut connections = JoinSet::new();
    let mut id = ConnectionId::default();
    let mut newcomers = Newcomers::default();
    // The other half is left to the stores.
    let limit = services.config.tcp_connections.min(descriptor_limit() / 2);
    let quota = Quota::new(services.config.tcp_address_connections, limit);
    loop {
        services.open.store(connections.len(), Relaxed);
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            Some(given) = streams.recv() => Ok((given.client.address(), Incoming::Given(given))),
            accepted = listener.accept() => {
                accepted.map(|(stream, remote)| (remote.ip(), Incoming::Accepted(stream, remote)))
            }
        };
        let trouble = match accepted {
            Ok((address, incoming)) => {
                let Some(permit) = quota.take(address) else {
                    services.refused.fetch_add(1, Relaxed);
                    let cause = "it has as many as tcp_address_connections allows";
                    tracing::warn!(client = %address, "turning connections away: {cause}");
                    continue;
                };
                let is_full = connections.len() >= limit;
                services.refused.fetch_add(is_full.into(), Relaxed);
                // Those that have given way have no socket, but last as long as their calls.
                if !is_full || connections.len() < 2 * limit && newcomers.displace_oldest() {
                    id = id.next();
                    let control = newcomers.add(stop.child_token(), connections.len());
                    services.roster.add(address, &control, connections.len());
                    let (services, tasks) = (services.clone(), tasks.clone());
                    let serving = match incoming {
                        Incoming::Accepted(stream, remote) => {
                            serve(stream, remote, id, control, services, tasks).left_future()
                        }
                        Incoming::Given(given) => {
                            given.serve(id, control, services, tasks).right_future()
                        }
                    };
                    connections.spawn(serving.map(|()| drop(permit)));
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
        tracing::warn!("turning TCP connections away: {trouble}");
    }
    drop((listener, streams));
    while connections.join_next().await.is_some() {}
}

async fn serve(
    mut stream: TcpStream,
    remote: SocketAddr,
    id: ConnectionId,
    control: Arc<Control>,
    services: Arc<Services>,
    tasks: Tasks,
) {
    let Ok(local) = stream.local_addr() else { return };
    unpace_on_loopback(SockRef::from(&stream), remote.ip());
    shorten_queue_on_loopback(SockRef::from(&stream), remote.ip());
    let peer = services.dispatcher.peer(remote, local, Protocol::Tcp, MAX_TRANSFER);
    let mut peer = peer.unless_orphaned(|| has_ended(&stream));
    let mut opening = Some(Opening::Clear(Vec::new()));
    let security = services.dispatcher.security();
    if let Some(tls) = security.tls() {
        let (refusals, idle_timeout) = (&security.refusals, services.config.tcp_idle_timeout);
        let opened = services.handshakes.open(&mut stream, &mut peer, tls, refusals, idle_timeout);
        opening = control.stop.run_until_cancelled(Box::pin(opened)).await.flatten();
    }
    let Some(opening) = opening else { return };
    let Tasks::Pool(executor) = tasks else {
        return run(stream, opening, peer, id, control, services).await;
    };
    match stream.into_std().and_then(|stream| executor.watch(stream)) {
        Ok(socket) => {
            executor.spawn(run(socket, opening, peer, id, control, services)).await;
        }
        Err(error) => tracing::warn!(client = %remote, "cannot serve a connection: {error}"),
    }
}

fn run(
    socket: impl Stream + Send + 'static,
    opening: Opening,
    peer: Peer,
    id: ConnectionId,
    control: Arc<Control>,
    services: Arc<Services>,
) -> BoxFuture<'static, ()> {
    match opening {
        Opening::Clear(start) => {
            Box::pin(Connection::new(socket, peer, id, control, services).after(&start).serve())
        }
        Opening::Encrypted(session) => {
            let stream = TlsStream { socket, session };
            Box::pin(Connection::new(stream, peer, id, control, services).serve())
        }
    }
}

/// Asks the kernel, since the runtime has not looked at a new socket yet.
fn has_ended(stream: &TcpStream) -> bool {
    stream.peer_addr().is_err() || Probe::new(stream).delivery().is_some_and(|it| it.has_hung_up)
}
