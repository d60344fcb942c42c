//! The lock manager's state.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pacenfs_xdr::nlm::Status;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::DropGuard;

use super::callbacks::Callbacks;
use super::client_list::Contact;
use super::config::LockConfig;
use super::mirror::Mirror;
use super::monitor::{Monitor, Ticket};
use super::recent::Recent;
use super::statd::Watched;
use super::table::Table;
use super::tasks::Tasks;
use super::waiter::Callback;
use crate::export::{Exports, HandleBytes};
use crate::store::{self, Store};

pub(crate) struct Manager {
    pub(super) config: LockConfig,
    pub(super) exports: Exports,
    /// Taken before `table` where both are held.
    pub(super) slots: Mutex<HashMap<HandleBytes, Slot>>,
    pub(super) table: Mutex<Table<Callback>>,
    pub(super) recent: Mutex<Recent>,
    pub(super) sites: Mutex<HashMap<SiteKey, Arc<Site>>>,
    /// Held while the sites change.
    pub(super) state_number: tokio::sync::Mutex<u32>,
    pub(super) callbacks: Arc<Callbacks>,
    pub(super) refused: AtomicU64,
    /// Told when a client enters or leaves a list.
    pub(super) contacts_changed: Arc<Notify>,
    pub(super) watched: tokio::sync::Mutex<Watched>,
    pub(super) tasks: Tasks,
}

impl Manager {
    pub(super) fn refuse(&self) -> Status {
        self.refused.fetch_add(1, Relaxed);
        Status::DeniedNoLocks
    }
}

/// What the lock manager keeps for one export.
pub(super) struct Site {
    pub store: Arc<dyn Store>,
    pub monitor: Arc<Monitor>,
    /// It is a directory of this machine, so other exports may have its files too.
    pub is_local: bool,
    /// Stopped when the export is no longer served.
    pub tasks: Tasks,
}

/// Tells stores apart. A site keeps its store alive, so no other can have that address.
pub(super) type SiteKey = usize;

/// A file that has locks, or calls about them.
pub(super) struct Slot {
    pub site: Arc<Site>,
    pub users: usize,
    pub state: Arc<tokio::sync::Mutex<FileState>>,
}

/// What a file has beside its entry in the table.
pub(super) struct FileState {
    pub mirror: Mirror,
    /// Stops the task that asks the store again, for waiters whom its other users keep waiting.
    pub polling: Option<DropGuard>,
    pub tickets: HashMap<Contact, Ticket>,
}

pub(super) fn status_of(error: store::Error) -> Status {
    match error {
        store::Error::Stale | store::Error::NotFound => Status::StaleFh,
        store::Error::ReadOnly => Status::RoFs,
        // The one status that clients take for "try again".
        store::Error::TryLater => Status::DeniedGracePeriod,
        _ => Status::Failed,
    }
}
