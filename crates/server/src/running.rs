//! The parts of a server that has started, its one owner, and the handles that others hold.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::discovery::Discovery;
use crate::error::Error;
use crate::export::{Exports, StateKeeper};
use crate::net::{Given, Transport};
use crate::programs::lock::Locks;
use crate::rpc::{Dispatcher, StreamClient};
use crate::server::Stats;
use crate::stopping;
use crate::writeback::WriteBack;

pub(crate) struct Running {
    pub discovery: Discovery,
    pub transport: Transport,
    pub dispatcher: Arc<Dispatcher>,
    pub write_back: Arc<WriteBack>,
    pub locks: Locks,
    /// Dropped last.
    pub state: StateKeeper,
}

impl Running {
    pub fn stats(&self) -> Stats {
        let exports = self.dispatcher.exports().stats().into_iter().map(|(key, mut stats)| {
            self.transport.report_export(key, &mut stats);
            stats
        });
        Stats {
            calls: self.dispatcher.call_stats(),
            drc: self.dispatcher.drc_stats(),
            pacing: self.transport.stats(),
            write_back: self.write_back.stats(),
            locks: self.locks.stats(),
            security: self.dispatcher.security().stats(),
            failing_lookups: self.dispatcher.exports().failing_lookups(),
            failing_state_folders: self.dispatcher.exports().failing_state_folders(),
            exports: exports.collect(),
        }
    }

    async fn finish(self) -> Result<(), Error> {
        self.write_back.hold_replies_briefly();
        let calls = async {
            self.discovery.shutdown().await;
            self.transport.shutdown().await;
        };
        let flushed = stopping::drain(calls, &self.write_back, self.dispatcher.exports()).await;
        self.locks.shutdown().await;
        self.state.restore_now().await;
        let told = self.dispatcher.exports().finish_notices().await;
        flushed.map_err(Error::Flush).and(told.map_err(Error::Idle))
    }
}

/// A [`Server`](crate::Server) as other tasks and threads see it. It is cheap to clone, and does not
/// keep the server or its stores alive. Once that begins to stop, it answers [`Error::Stopped`].
#[derive(Clone, derive_more::Debug)]
#[debug("ServerHandle({})", _0.address)]
pub struct ServerHandle(Arc<Shared>);

struct Shared {
    address: SocketAddr,
    running: RwLock<Option<Running>>,
    stopped: CancellationToken,
}

impl ServerHandle {
    /// The address that the server listens on, with the port that was picked.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }

    /// Its exports, which can be changed while it runs.
    pub fn exports(&self) -> Result<Exports, Error> {
        self.with(|running| running.dispatcher.exports().clone())
    }

    /// What it has counted since it started.
    pub fn stats(&self) -> Result<Stats, Error> {
        self.with(Running::stats)
    }

    /// Serves `stream` like a TCP connection from `client`, and returns when it has ended. It can be
    /// a Unix socket, a vsock, or a pipe in memory.
    ///
    /// It counts against the limits on connections, and is closed when it is idle, as they are.
    /// Dropping the future does not close it. It has no locks and no portmapper, so its client must
    /// mount with `nolock`.
    ///
    /// ```no_run
    /// # async fn serve(server: pacenfs::ServerHandle) -> std::io::Result<()> {
    /// let socket = tokio::net::UnixListener::bind("/run/sandbox-7/nfs")?;
    /// loop {
    ///     let ((stream, _), server) = (socket.accept().await?, server.clone());
    ///     let client = pacenfs::StreamClient::at([10, 88, 0, 7]);
    ///     tokio::spawn(async move { server.serve_stream(stream, client).await });
    /// }
    /// # }
    /// ```
    pub async fn serve_stream(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        client: StreamClient,
    ) -> Result<(), Error> {
        let entrance = self.with(|running| running.transport.entrance())?;
        let (stream, (served, ended)) = (Box::new(Box::pin(stream)), oneshot::channel());
        entrance.send(Given { stream, client, served }).await.map_err(|_| Error::Stopped)?;
        ended.await.or_else(|_| self.with(|_| ()).and(Err(Error::TurnedAway)))
    }

    /// Waits until the server has been shut down or dropped.
    pub async fn stopped(&self) {
        self.0.stopped.cancelled().await;
    }

    /// A stop waits for `look`, which must therefore wait for nothing.
    pub(crate) fn with<T>(&self, look: impl FnOnce(&Running) -> T) -> Result<T, Error> {
        self.0.running.read().as_ref().map(look).ok_or(Error::Stopped)
    }
}

/// Stops the server when it is dropped.
pub(crate) struct Owner(ServerHandle, Weak<WriteBack>);

impl Owner {
    pub fn new(address: SocketAddr, running: Running) -> Self {
        let write_back = Arc::downgrade(&running.write_back);
        let (running, stopped) = (RwLock::new(Some(running)), CancellationToken::new());
        Self(ServerHandle(Arc::new(Shared { address, running, stopped })), write_back)
    }

    pub fn handle(&self) -> ServerHandle {
        self.0.clone()
    }

    pub fn with<T>(&self, look: impl FnOnce(&Running) -> T) -> T {
        self.0.with(look).expect("only its owner stops a server")
    }

    pub async fn finish(self) -> Result<(), Error> {
        self.take().ok_or(Error::Stopped)?.finish().await
    }

    fn take(&self) -> Option<Running> {
        self.0.0.running.write().take()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        drop(self.take());
        self.1.upgrade().inspect(|write_back| write_back.hold_replies([].into(), None));
        self.0.0.stopped.cancel();
    }
}
