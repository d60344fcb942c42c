//! Listing locks and freeing a client's, for an administrator.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::net::IpAddr;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::claim::Owner;
use super::manager::Manager;
use crate::export::handle::claimed_file;
use crate::export::{FilePaths, HandleBytes, Served};
use crate::store::LockKind;

/// How long a listing waits for the stores to tell paths.
const PATH_TIMEOUT: Duration = Duration::from_secs(2);

/// A file that clients have locked, or wait to lock.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LockedFile {
    /// The path of its export.
    pub export: PathBuf,
    /// Its path, which begins with the export's. `None` if it was removed, or not found in time.
    pub path: Option<PathBuf>,
    /// Its inode number.
    pub inode: u64,
    /// The locks and shares on it.
    pub held: Vec<FileLock>,
    /// The requests that wait, in the order of their arrival.
    pub waiting: Vec<FileLock>,
}

/// A lock that is held or asked for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileLock {
    /// The client's address.
    pub address: IpAddr,
    /// The name that the client gives itself, which may be any bytes.
    pub host_name: Vec<u8>,
    /// The client's number for the owner, which it chooses freely.
    pub owner: u32,
    /// `None` for a share, which is how DOS opens a file.
    pub kind: Option<LockKind>,
    /// One that ends at `u64::MAX` has no end.
    pub range: Range<u64>,
    /// How long the owner has held some of the file, or has waited. It is not known of a share.
    pub age: Option<Duration>,
}

impl FileLock {
    pub(super) fn new(
        owner: &Owner,
        kind: Option<LockKind>,
        range: Range<u64>,
        age: Option<Duration>,
    ) -> Self {
        let (address, host_name) = (owner.address, owner.host_name.to_vec());
        Self { address, host_name, owner: owner.svid, kind, range, age }
    }
}

/// A file, its locks and its waiters.
pub(super) type Listed = (HandleBytes, Vec<FileLock>, Vec<FileLock>);

impl Manager {
    /// How many locks, shares and waiting requests each address has.
    pub fn counts(&self) -> BTreeMap<IpAddr, usize> {
        self.table.lock().entries_by_client().collect()
    }

    /// An export that hangs costs only its own paths.
    pub async fn list(&self) -> Vec<LockedFile> {
        let (exports, paths) = (Arc::clone(&self.exports.table()), FilePaths::new());
        let mut by_export = HashMap::new();
        let all_listed = self.table.lock().list();
        for listed in all_listed {
            let export = exports.all().find(|export| export.has_lock_key(&listed.0));
            // The locks of an export that has just gone are about to be freed.
            if let Some(export) = export {
                by_export.entry(export.key).or_insert((export, Vec::new())).1.push(listed);
            }
        }
        let deadline = Instant::now() + PATH_TIMEOUT;
        let named =
            by_export.into_values().map(|(export, files)| name(files, export, &paths, deadline));
        let mut all = Vec::from_iter(join_all(named).await.into_iter().flatten());
        all.sort_by(|a, b| (&a.export, &a.path, a.inode).cmp(&(&b.export, &b.path, b.inode)));
        all
    }

    /// Each file apart, since a call that is stuck in its store holds up its file's turn. The work
    /// goes on if the future is dropped.
    pub async fn free_client(self: &Arc<Self>, address: IpAddr) {
        let files = self.table.lock().files_of(address);
        self.recent.lock().forget(address);
        let free = |file| {
            let (manager, (freed, wait)) =
                (Arc::clone(self), tokio::sync::oneshot::channel::<()>());
            self.tasks.spawn(async move {
                if let Some(mut guard) = manager.guard_if_locked(file).await {
                    manager.table.lock().free_client(&file, address);
                    guard.settle(address, &(0..u64::MAX)).await;
                }
                drop(freed);
            });
            wait
        };
        join_all(files.into_iter().map(free)).await;
    }
}

async fn name(
    files: Vec<Listed>,
    export: &Served,
    paths: &FilePaths,
    deadline: Instant,
) -> Vec<LockedFile> {
    let to_path = |bytes| PathBuf::from(OsString::from_vec(bytes));
    let mut named = Vec::new();
    for (handle, held, waiting) in files {
        let Some(id) = claimed_file(&handle) else { continue };
        let mut path = None;
        if Instant::now() < deadline {
            path = timeout_at(deadline, paths.of(export, id)).await.ok().flatten().map(to_path);
        }
        let export = to_path(export.paths[0].to_bytes());
        named.push(LockedFile { export, path, inode: id.inode, held, waiting });
    }
    named
}
