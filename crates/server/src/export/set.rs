//! Changing the exports of a running server.

use std::collections::HashSet;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use futures_util::future::join_all;
use pacenfs_store::Store;
use parking_lot::Mutex;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{broadcast, watch};

use super::backing::Backing;
use super::definition::Export;
use super::hook::Hook;
use super::idle::Notices;
use super::journal::Journals;
use super::lookups::Lookups;
use super::path::MountPath;
use super::served::{Served, mount_path};
use super::state_folder::StateFolders;
use super::table::Table;
use super::timeout::TimedStores;
use crate::backlog::{Backlog, Unflushed};
use crate::detached;
use crate::error::Error;
use crate::writeback::WriteBack;

/// How many hook-only exports clients can bring about by mounting.
const MAX_CHOSEN: usize = 4096;

/// How long stores are waited for.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub stop: Duration,
    pub store: Option<Duration>,
}

impl Timeouts {
    pub const DEFAULT: Self = Self { stop: Duration::from_secs(30), store: None };
}

/// The exports of a running server. Its clones refer to the same exports.
///
/// A change is atomic, drops no connection, and leaves everything as it was if it fails. Calls that
/// are running finish under the old rules. It may wait for the disk, to load or make a handle key,
/// and for up to 5 s for another server to leave a state directory.
#[derive(Clone)]
pub struct Exports(Arc<ExportSet>);

pub(super) struct WeakExports(Weak<ExportSet>);

struct ExportSet {
    table: ArcSwap<Table>,
    /// Only changes take it; calls read the table without a lock.
    changing: Mutex<()>,
    /// Tells the mounts whose hook is running which paths were removed meanwhile. One that
    /// falls too far behind is refused.
    removals: broadcast::Sender<MountPath>,
    changed: watch::Sender<()>,
    notices: Notices,
    folders: Arc<StateFolders>,
    journals: Arc<Journals>,
    write_back: Arc<WriteBack>,
    stop_timeout: Duration,
    timed: TimedStores,
    /// The path that each store was last served under. Its data may outlast its export.
    names: Mutex<Vec<(Weak<dyn Store>, MountPath)>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum NotAdded {
    #[error("it was removed while the hook ran")]
    Removed,
    #[error("{MAX_CHOSEN} such exports are served already")]
    TooMany,
    #[error(
        "another store with its handle key is served, and may show other files; return that one's \
         `Arc` again, or give each view its own `handle_key` or state directory"
    )]
    OtherView,
    #[error(
        "its store is served to the same clients with other rights, and they share its handles; \
         give each tenant a wrapper with its own `handle_key` or state directory"
    )]
    OtherRights,
    #[error(transparent)]
    Unfit(#[from] Error),
}

impl WeakExports {
    pub fn upgrade(&self) -> Option<Exports> {
        self.0.upgrade().map(Exports)
    }
}

impl Exports {
    pub(crate) fn open(
        exports: Vec<Export>,
        hook: Option<Hook>,
        drc_entries: usize,
        write_back: Arc<WriteBack>,
        timeouts: Timeouts,
    ) -> Result<Self, Error> {
        let opened = Self(Arc::new(ExportSet {
            table: ArcSwap::from_pointee(Table::empty(
                Arc::new(Lookups::new()),
                hook.map(Arc::new),
            )),
            changing: Mutex::default(),
            removals: broadcast::Sender::new(1024),
            changed: watch::Sender::new(()),
            notices: Notices::default(),
            folders: Arc::default(),
            journals: Arc::new(Journals::new(drc_entries)),
            write_back,
            stop_timeout: timeouts.stop,
            timed: TimedStores::new(timeouts.store),
            names: Mutex::default(),
        }));
        opened.replace(exports).map(|()| opened)
    }

    pub(crate) fn table(&self) -> Guard<Arc<Table>> {
        self.0.table.load()
    }

    /// Signals each later change of the table.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    pub(super) fn downgrade(&self) -> WeakExports {
        WeakExports(Arc::downgrade(&self.0))
    }

    pub(super) fn journals(&self) -> Arc<Journals> {
        Arc::clone(&self.0.journals)
    }

    pub(super) fn state_folders(&self) -> Arc<StateFolders> {
        Arc::clone(&self.0.folders)
    }

    pub(crate) fn stop_timeout(&self) -> Duration {
        self.0.stop_timeout
    }

    /// The dirty data of the stores that are `wanted`, whether or not they are still served.
    pub(crate) fn unflushed(&self, wanted: impl Fn(&Arc<dyn Store>) -> bool) -> Vec<Unflushed> {
        let (dirty, names) = (self.0.write_back.dirty_stores(), self.0.names.lock());
        let named = dirty.iter().filter(|dirty| wanted(&dirty.store)).map(|dirty| {
            let name = names.iter().find(|(it, _)| it.as_ptr().addr() == address(&dirty.store));
            let export = name.map(|(_, path)| path.to_string()).unwrap_or_default();
            Unflushed { export, files: dirty.files, bytes: dirty.bytes }
        });
        let mut all = Vec::from_iter(named);
        all.sort_by(|one, other| one.export.cmp(&other.export));
        all
    }

    pub(crate) fn hurry_notices(&self) {
        self.0.notices.hurry();
    }

    /// Gives the idle notices that are owed.
    pub(crate) async fn finish_notices(&self) {
        self.0.notices.finish().await;
    }

    /// Serves one more export.
    pub fn add(&self, export: Export) -> Result<(), Error> {
        self.change(|old| Ok([&old.all[..], &[self.serve(export, old)?]].concat()))
    }

    /// Stops serving every export that has `path` as its path or alias, and says whether one had.
    ///
    /// It then makes their uncommitted writes durable; they are gone even if that fails. Their
    /// stores are dropped when the calls that are running and the idle notices have ended.
    ///
    /// After [`Builder::stop_timeout`](crate::Builder::stop_timeout) it gives up, and says what was
    /// left. If that data is served again, its clients send it again.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<bool, Error> {
        let Some(path) = mount_path(path.as_ref()) else { return Ok(false) };
        let (timeout, flushing) = (self.0.stop_timeout, Arc::default());
        let work = self.clone().remove_and_flush(path, Arc::clone(&flushing));
        let mut removed = pin!(detached::run(work));
        tokio::select! {
            biased;
            result = &mut removed => result,
            () = detached::sleep(timeout) => {
                let flushing = flushing.lock();
                let unflushed = self.unflushed(|store| flushing.contains(&address(store)));
                self.0.write_back.give_up_on(|store| flushing.contains(&address(store)));
                let backlog = Backlog { unflushed, running: Vec::new() };
                Err(Error::StopTimeout { timeout, backlog })
            }
        }
    }

    /// Puts the addresses of the stores in `flushing`.
    async fn remove_and_flush(
        self,
        path: MountPath,
        flushing: Arc<Mutex<Vec<usize>>>,
    ) -> Result<bool, Error> {
        let mut gone = Vec::new();
        self.change(|old| {
            let kept;
            (gone, kept) = old.all.iter().cloned().partition(|served| served.paths.contains(&path));
            // It fails only when no hook is running.
            drop(self.0.removals.send(path));
            Ok::<_, Error>(kept)
        })?;
        flushing.lock().extend(gone.iter().map(|served| address(&served.store)));
        let dirty = self.0.write_back.dirty_stores().into_iter().map(|dirty| dirty.store);
        let flushes =
            dirty.filter(|store| flushing.lock().contains(&address(store))).map(|store| {
                let write_back = Arc::clone(&self.0.write_back);
                detached::run(async move { write_back.flush(&store).await })
            });
        let flushed: Result<(), _> = join_all(flushes).await.into_iter().collect();
        flushed.map(|()| !gone.is_empty()).map_err(Error::Flush)
    }

    /// Serves `exports` and no others, not even those that the mount hook chose. One whose store is
    /// served already (the same `Arc`, through [`Export::shared`]) keeps its handles and its
    /// uncommitted writes. Those of the other stores are synced in the background, and clients send
    /// them again to a store that takes over the handles.
    pub fn replace(&self, exports: Vec<Export>) -> Result<(), Error> {
        self.change(|old| exports.into_iter().map(|export| self.serve(export, old)).collect())
    }

    pub(super) fn removals(&self) -> broadcast::Receiver<MountPath> {
        self.0.removals.subscribe()
    }

    /// Adds what the hook chose, or renews it if it is served already. `removals` dates from
    /// before the hook was asked.
    pub(super) fn add_chosen(
        &self,
        export: Export,
        mut removals: broadcast::Receiver<MountPath>,
    ) -> Result<Arc<Served>, NotAdded> {
        let _alone = self.0.changing.lock();
        let (old, store) = (self.0.table.load_full(), Arc::clone(&export.store));
        let mut new = Served::new(self.backing(&export, &old)?, export.hook_only())?;
        loop {
            match removals.try_recv() {
                Ok(path) if !new.paths.contains(&path) => {}
                Err(TryRecvError::Empty) => break,
                _ => return Err(NotAdded::Removed),
            }
        }
        // Any other export with this key stays, and the table refuses the two.
        let is_renewed = |known: &Arc<Served>| {
            let is_reopened = || known.paths == new.paths && known.given.root() == store.root();
            known.is_hook_only
                && known.signer.export() == new.signer.export()
                && (Arc::ptr_eq(&known.given, &store) || is_reopened())
        };
        let mut all = old.all.clone();
        match all.iter().position(is_renewed) {
            Some(index) if all[index].given.view() != store.view() => {
                return Err(NotAdded::OtherView);
            }
            Some(index) if is_other_tenant(&all[index], &new) => return Err(NotAdded::OtherRights),
            Some(index) => new.backing = Arc::clone(&all.remove(index).backing),
            None if old.all.len() - old.listed().len() >= MAX_CHOSEN => {
                return Err(NotAdded::TooMany);
            }
            None => {}
        }
        let new = Arc::new(new);
        all.push(Arc::clone(&new));
        self.publish(old.with(all)?);
        Ok(new)
    }

    fn change(
        &self,
        make: impl FnOnce(&Table) -> Result<Vec<Arc<Served>>, Error>,
    ) -> Result<(), Error> {
        let alone = self.0.changing.lock();
        let old = self.0.table.load_full();
        self.publish(old.with(make(&old)?)?);
        // Before `old`, which may drop a store that is stuck.
        drop(alone);
        Ok(())
    }

    fn publish(&self, table: Table) {
        let served: HashSet<_> = table.all().map(|export| address(&export.store)).collect();
        let mut names = self.0.names.lock();
        names.retain(|(it, _)| it.strong_count() > 0 && !served.contains(&it.as_ptr().addr()));
        names.extend(table.all().map(|it| (Arc::downgrade(&it.store), it.paths[0].clone())));
        drop(names);
        self.0.table.store(Arc::new(table));
        self.0.changed.send_replace(());
    }

    fn serve(&self, export: Export, old: &Table) -> Result<Arc<Served>, Error> {
        Served::new(self.backing(&export, old)?, export).map(Arc::new)
    }

    fn backing(&self, export: &Export, old: &Table) -> Result<Arc<Backing>, Error> {
        match old.all.iter().find(|served| Arc::ptr_eq(&served.given, &export.store)) {
            Some(served) => Ok(Arc::clone(&served.backing)),
            None => {
                let ExportSet { folders, journals, write_back, notices, timed, .. } = &*self.0;
                Backing::open(export, folders, journals, write_back, notices, timed).map(Arc::new)
            }
        }
    }
}

fn address(store: &Arc<dyn Store>) -> usize {
    Arc::as_ptr(store).addr()
}

/// Whether clients who mounted `known` would get the rights that were meant for those of `new`.
/// Under the same paths, other rules are a change of mind.
fn is_other_tenant(known: &Served, new: &Served) -> bool {
    known.rules.iter().any(|(clients, before)| {
        new.rules.iter().find(|(it, _)| it == clients).is_some_and(|(_, after)| {
            known.acts_as != new.acts_as || (known.paths != new.paths && before != after)
        })
    })
}
