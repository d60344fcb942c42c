//! A server in this process, on a runtime of its own.

use std::net::{Ipv4Addr, SocketAddr};

use pacenfs::store::Store;
use pacenfs::{Builder, Clients, Error, Export, Exports, LockConfig, Rule, Server, Squash, Stats};
use tokio::runtime::Runtime;

use crate::{Client, Fh, Transport};

/// The name that [`export`] gives.
pub const EXPORT: &str = "/export";

/// `store` as [`EXPORT`], for local clients, with no squashing.
pub fn export(store: impl Store) -> Export {
    Export::new(EXPORT, store).allow(Clients::local(), Rule::default().squash(Squash::None))
}

/// A builder that listens on a free port of 127.0.0.1, and never calls this machine's portmapper.
pub fn builder() -> Builder {
    let mut locks = LockConfig::default();
    locks.callback_port = 0;
    Server::builder().locks(locks).listen((Ipv4Addr::LOCALHOST, 0).into())
}

/// A running server. Dropping it stops it without finishing calls.
pub struct TestServer {
    server: Server,
    runtime: Runtime,
}

impl TestServer {
    /// Starts the server that `builder` describes.
    #[track_caller]
    pub fn start(builder: Builder) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).enable_all().build().expect("a runtime");
        Self { server: runtime.block_on(builder.start()).expect("the server starts"), runtime }
    }

    /// Serves `store` as [`export`] describes.
    #[track_caller]
    pub fn of(store: impl Store) -> Self {
        Self::start(builder().export(export(store)))
    }

    /// Where it listens.
    pub fn addr(&self) -> SocketAddr {
        self.server.local_addr()
    }

    /// A new client.
    #[track_caller]
    pub fn client(&self, transport: Transport) -> Client {
        Client::connect(self.addr(), transport)
    }

    /// A new client, and the handle of [`EXPORT`].
    #[track_caller]
    pub fn mounted(&self, transport: Transport) -> (Client, Fh) {
        let client = self.client(transport);
        let root = client.mount(EXPORT).expect("MNT");
        (client, root)
    }

    /// Its exports.
    pub fn exports(&self) -> &Exports {
        self.server.exports()
    }

    /// Removes the exports that have `path`, and waits for their data.
    pub fn remove(&self, path: &str) -> Result<bool, Error> {
        self.runtime.block_on(self.exports().remove(path))
    }

    /// The handle that other tasks would have.
    pub fn handle(&self) -> pacenfs::ServerHandle {
        self.server.handle()
    }

    /// Its counters.
    pub fn stats(&self) -> Stats {
        self.server.stats()
    }

    /// Finishes the calls in flight, flushes and stops.
    #[track_caller]
    pub fn shutdown(self) {
        self.try_shutdown().expect("shutdown succeeds");
    }

    /// The same, where a store may be stuck.
    pub fn try_shutdown(self) -> Result<(), Error> {
        let result = self.runtime.block_on(self.server.shutdown());
        if result.is_err() {
            self.runtime.shutdown_background();
        }
        result
    }
}
