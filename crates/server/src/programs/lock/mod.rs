//! File locks: the lock manager (NLM version 4) and its status monitor.
//!
//! `nlm` and `nsm` decode calls, and `access` checks them. A `file_guard` then changes the `table`,
//! which decides, and the `mirror`, which tells the store. `waking` offers freed locks to waiters
//! through `callbacks`. For each export, `sites` has a `monitor` that keeps its `client_list`.
//! Where the system has a status monitor of its own, `statd` has it pass on the word of restarts.

mod access;
mod callbacks;
pub(crate) mod channel;
mod claim;
pub(crate) mod client_list;
mod config;
mod file_guard;
mod inspection;
mod list_home;
mod locked_files;
mod manager;
mod mirror;
mod monitor;
mod nlm;
mod nsm;
pub(crate) mod ports;
mod recent;
mod sites;
pub(crate) mod statd;
mod table;
mod tasks;
mod waiter;
pub(crate) mod waking;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use self::callbacks::Callbacks;
pub use self::config::{LockConfig, LockStats};
pub use self::inspection::{FileLock, LockedFile};
use self::manager::Manager;
pub(super) use self::nlm::{Nlm, file_of};
pub(super) use self::nsm::Nsm;
use self::ports::{LocalPorts, Ports};
use self::table::{Limits, Table};
use self::tasks::Tasks;
use crate::export::Exports;

const STATD_TIMEOUT: Duration = Duration::from_secs(1);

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
            recent: recent::Recent::new().into(),
            sites: Mutex::default(),
            state_number: sites::next_state(0).into(),
            callbacks: Callbacks::new(ports, tasks.clone()),
            refused: AtomicU64::new(0),
            contacts_changed: Arc::default(),
            watched: tokio::sync::Mutex::default(),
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
        // Or else the next boot's sm-notify would have them reclaim before a server runs.
        let _ = tokio::time::timeout(STATD_TIMEOUT, self.0.have_watched(&BTreeMap::new())).await;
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
