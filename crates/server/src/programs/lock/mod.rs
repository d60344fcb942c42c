//! File locks: the lock manager (NLM version 4) and its status monitor. See docs/locks.md.
//!
//! `nlm` and `nsm` decode calls, and `access` checks them. A file's `turn` then changes the `table`,
//! which decides, and the `mirror`, which tells the store. `waking` offers freed locks to waiters
//! through `callbacks`. For each export, `sites` has a `monitor` that keeps its `client_list`.

mod access;
mod callbacks;
pub(crate) mod channel;
mod claim;
pub(crate) mod client_list;
mod config;
mod mirror;
mod monitor;
mod nlm;
mod nsm;
pub(crate) mod ports;
mod recent;
mod sites;
mod table;
mod tasks;
mod turn;
pub(crate) mod waking;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pacenfs_xdr::nlm::Status;
use parking_lot::Mutex;

use self::callbacks::Callbacks;
pub use self::config::{LockConfig, LockStats};
pub(crate) use self::nlm::{file_of, must_run_once};
pub(crate) use self::ports::LocalPorts;
use self::ports::Ports;
use self::recent::Recent;
use self::sites::{Site, SiteKey};
use self::table::{Limits, Table};
use self::tasks::Tasks;
use self::turn::Slot;
use self::waking::Callback;
use crate::export::{Exports, HandleBytes};
use crate::program::{Garbage, Reply, Request};
use crate::store;

pub(crate) struct Manager {
    config: LockConfig,
    exports: Exports,
    /// Taken before `table` where both are held.
    slots: Mutex<HashMap<HandleBytes, Slot>>,
    table: Mutex<Table<Callback>>,
    recent: Mutex<Recent>,
    sites: Mutex<HashMap<SiteKey, Arc<Site>>>,
    /// Held while the sites change.
    state_number: tokio::sync::Mutex<u32>,
    callbacks: Arc<Callbacks>,
    refused: AtomicU64,
    tasks: Tasks,
}

impl Manager {
    pub async fn serve_nlm(
        self: &Arc<Self>,
        procedure: pacenfs_xdr::nlm::Procedure,
        request: &Request<'_>,
    ) -> Result<Reply, Garbage> {
        nlm::serve(self, procedure, request).await
    }

    pub async fn serve_nsm(
        self: &Arc<Self>,
        procedure: pacenfs_xdr::nsm::Procedure,
        request: &Request<'_>,
    ) -> Result<Reply, Garbage> {
        nsm::serve(self, procedure, request).await
    }

    fn refuse(&self) -> Status {
        self.refused.fetch_add(1, Relaxed);
        Status::DeniedNoLocks
    }
}

/// Owns a lock manager. Dropping it frees every lock, and leaves the lists of clients as they are.
pub(crate) struct Locks(Arc<Manager>);

impl Locks {
    pub fn new(config: LockConfig, exports: Exports, local_ports: LocalPorts) -> Self {
        let (tasks, ports) = (Tasks::default(), Ports::new(config.callback_port, local_ports));
        let limits = Limits { per_client: config.client_limit, total: config.limit };
        Self(Arc::new(Manager {
            config,
            exports,
            slots: Mutex::default(),
            table: Mutex::new(Table::new(limits)),
            recent: Mutex::default(),
            sites: Mutex::default(),
            state_number: sites::next_state(0).into(),
            callbacks: Callbacks::new(ports, tasks.clone()),
            refused: AtomicU64::new(0),
            tasks,
        }))
    }

    pub fn manager(&self) -> Arc<Manager> {
        Arc::clone(&self.0)
    }

    /// Tells clients of the restart, so the server must be ready for their calls.
    pub async fn start(&self) {
        let (manager, mut changes) = (self.manager(), self.0.exports.changes());
        manager.follow_exports().await;
        self.0.tasks.spawn(async move {
            while changes.changed().await.is_ok() {
                manager.follow_exports().await;
            }
        });
    }

    /// Leaves on the lists only those who hold locks, so that the next start waits for no one else.
    pub async fn shutdown(self) {
        let sites: Vec<_> = self.0.sites.lock().values().cloned().collect();
        for site in sites {
            site.monitor.forget_idle().await;
        }
        self.0.tasks.stop();
        self.0.tasks.ended().await;
    }

    pub fn stats(&self) -> LockStats {
        let Manager { table, sites, callbacks, refused, .. } = &*self.0;
        let exports_in_grace =
            sites.lock().values().filter(|site| site.monitor.is_in_grace()).count();
        let table = table.lock();
        LockStats {
            held: table.usage().held,
            waiting: table.usage().waiting,
            clients: table.clients(),
            exports_in_grace,
            refused: refused.load(Relaxed),
            failed_callbacks: callbacks.failures(),
        }
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.0.tasks.stop();
        // Not left to the last task, since a new server in this process must find the files free.
        let slots = std::mem::take(&mut *self.0.slots.lock());
        let sites = std::mem::take(&mut *self.0.sites.lock());
        drop((slots, sites));
    }
}

fn status_of(error: store::Error) -> Status {
    match error {
        store::Error::Stale | store::Error::NotFound => Status::StaleFh,
        store::Error::ReadOnly => Status::RoFs,
        store::Error::TryLater => Status::DeniedNoLocks,
        _ => Status::Failed,
    }
}

fn wire_length(range: &Range<u64>) -> u64 {
    if range.end == u64::MAX { 0 } else { range.end - range.start }
}
