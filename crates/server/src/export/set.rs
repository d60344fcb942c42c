//! Changing the exports of a running server.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use futures_util::future::join_all;
use pacenfs_store::{Store, View};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{broadcast, watch};

use super::backing::{Backing, ExportKey, wait_for_state};
use super::choice::{MAX_CHOSEN, NotAdded};
use super::definition::Export;
use super::hook::{Hook, UnmountHook};
use super::idle::Notices;
use super::journal::Journals;
use super::lookups::Lookups;
use super::mounts::MountList;
use super::path::MountPath;
use super::served::{Served, mount_path};
use super::state_folder::StateFolders;
use super::table::Table;
use super::timeout::TimedStores;
use crate::backlog::{Backlog, Unflushed};
use crate::detached;
use crate::error::Error;
use crate::metrics::ExportStats;
use crate::writeback::WriteBack;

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
/// and for up to 5 s for another server to leave a state directory. The async methods do that on a
/// thread of their own. [`Stats::exports`](crate::Stats::exports) lists the exports.
#[derive(Clone)]
pub struct Exports(Arc<ExportSet>);

#[derive(Clone)]
pub(super) struct WeakExports(Weak<ExportSet>);

struct ExportSet {
    table: ArcSwap<Table>,
    /// Only changes take it; calls read the table without a lock.
    changing: Mutex<()>,
    /// Tells the mounts whose hook is running which exports were removed meanwhile. One that
    /// falls too far behind is refused.
    removals: broadcast::Sender<Removal>,
    mounts: MountList,
    unmount_hook: OnceLock<UnmountHook>,
    changed: watch::Sender<()>,
    notices: Notices,
    folders: Arc<StateFolders>,
    journals: Arc<Journals>,
    write_back: Arc<WriteBack>,
    timeouts: Timeouts,
    timed: TimedStores,
    /// The path that each store was last served under. Its data may outlast its export.
    names: Mutex<Vec<(Weak<dyn Store>, MountPath)>>,
}

/// The exports that are to be removed.
#[derive(Clone)]
pub(super) enum Removal {
    Path(MountPath),
    Id(Arc<str>),
}

impl Removal {
    fn takes(&self, export: &Served) -> bool {
        match self {
            Self::Path(path) => export.paths.contains(path),
            Self::Id(id) => export.id.as_ref() == Some(id),
        }
    }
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
            mounts: MountList::default(),
            unmount_hook: OnceLock::new(),
            changed: watch::Sender::new(()),
            notices: Notices::default(),
            folders: Arc::default(),
            journals: Arc::new(Journals::new(drc_entries)),
            write_back,
            timeouts,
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

    pub(crate) fn failing_lookups(&self) -> usize {
        self.table().lookups.failing()
    }

    pub(crate) fn failing_state_folders(&self) -> usize {
        self.0.folders.failing(std::time::Instant::now())
    }

    pub(crate) fn mounts(&self) -> &MountList {
        &self.0.mounts
    }

    pub(crate) fn on_unmount(&self, hook: UnmountHook) {
        self.0.unmount_hook.get_or_init(|| hook);
    }

    pub(super) fn unmount_hook(&self) -> Option<&UnmountHook> {
        self.0.unmount_hook.get()
    }

    /// Each export's figures, but for those of its queues.
    pub(crate) fn stats(&self) -> Vec<(ExportKey, ExportStats)> {
        let dirty = self.0.write_back.dirty_stores().into_iter();
        let dirty: HashMap<_, _> = dirty.map(|it| (address(&it.store), it.bytes)).collect();
        let mut mounts = HashMap::<_, Vec<_>>::new();
        for mount in self.0.mounts.entries() {
            mounts.entry(mount.export).or_default().push(mount.host);
        }
        let stats = |export: &Served| ExportStats {
            id: export.id.as_deref().map(String::from),
            paths: export.paths.iter().map(MountPath::to_string).collect(),
            is_hook_only: export.is_hook_only,
            is_withheld: export.is_withheld,
            mounts: mounts.get(&export.signer.export()).cloned().unwrap_or_default(),
            dirty_bytes: dirty.get(&address(&export.store)).copied().unwrap_or(0),
            ..export.meter.stats()
        };
        self.table().all().map(|export| (export.key, stats(export))).collect()
    }

    pub(crate) fn stop_timeout(&self) -> Duration {
        self.0.timeouts.stop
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
    pub(crate) async fn finish_notices(&self) -> pacenfs_store::Result<()> {
        self.0.notices.finish().await
    }

    /// Serves one more export.
    pub async fn insert(&self, export: Export) -> Result<(), Error> {
        let this = self.clone();
        detached::run(async move { this.add(export) }).await
    }

    /// [`insert`](Self::insert), for a thread that may block.
    pub fn add(&self, export: Export) -> Result<(), Error> {
        let _folder = wait_for_state(&export, &self.0.folders);
        self.change(|old| Ok([&old.all[..], &[self.serve(export, old, &[])?.into()]].concat()))
    }

    /// Stops serving every export that has `path` as its path or alias, and says whether one had.
    ///
    /// It then makes their uncommitted writes durable, and gives the idle notices that are owed and
    /// waits for them. The exports are gone even if that fails. Their stores are dropped when the
    /// calls that are running have ended.
    ///
    /// After [`Builder::stop_timeout`](crate::Builder::stop_timeout) it gives up, and says what was
    /// left. If that data is served again, its clients send it again.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<bool, Error> {
        let Some(path) = mount_path(path.as_ref()) else { return Ok(false) };
        self.remove_in_time(Removal::Path(path)).await
    }

    /// The same as [`remove`](Self::remove), for the export that has this [`id`](Export::id).
    pub async fn remove_id(&self, id: impl AsRef<str>) -> Result<bool, Error> {
        self.remove_in_time(Removal::Id(id.as_ref().into())).await
    }

    async fn remove_in_time(&self, removal: Removal) -> Result<bool, Error> {
        let (timeout, flushing) = (self.stop_timeout(), Arc::default());
        let work = self.clone().remove_and_flush(removal, Arc::clone(&flushing));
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
        removal: Removal,
        flushing: Arc<Mutex<Vec<usize>>>,
    ) -> Result<bool, Error> {
        let mut gone = Vec::new();
        self.change(|old| {
            let kept;
            (gone, kept) = old.all.iter().cloned().partition(|served| removal.takes(served));
            // It fails only when no hook is running.
            drop(self.0.removals.send(removal));
            Ok::<_, Error>(kept)
        })?;
        self.0.mounts.remove(|mount| gone.iter().any(|it| it.signer.export() == mount.export));
        flushing.lock().extend(gone.iter().map(|served| address(&served.store)));
        let dirty = self.0.write_back.dirty_stores().into_iter().map(|dirty| dirty.store);
        let flushes =
            dirty.filter(|store| flushing.lock().contains(&address(store))).map(|store| {
                let write_back = Arc::clone(&self.0.write_back);
                detached::run(async move { write_back.flush(&store).await })
            });
        let flushed: Result<(), _> = join_all(flushes).await.into_iter().collect();
        let is_last = |export: &&Arc<Served>| {
            self.table().all().all(|other| !Arc::ptr_eq(&other.backing, &export.backing))
        };
        let notices = gone.iter().filter(is_last).map(|it| self.0.notices.finish_store(&it.given));
        let notices = Vec::from_iter(notices);
        let told: Result<(), _> = join_all(notices).await.into_iter().collect();
        flushed.map_err(Error::Flush).and(told.map_err(Error::Idle)).map(|()| !gone.is_empty())
    }

    /// Serves `exports` and no others, not even those that the mount hook chose. One whose store is
    /// served already (the same `Arc`, through [`Export::shared`]) keeps its handles and its
    /// uncommitted writes. Those of the other stores are synced in the background, and clients send
    /// them again to a store that takes over the handles.
    pub async fn set(&self, exports: Vec<Export>) -> Result<(), Error> {
        let this = self.clone();
        detached::run(async move { this.replace(exports) }).await
    }

    /// [`set`](Self::set), for a thread that may block.
    pub fn replace(&self, exports: Vec<Export>) -> Result<(), Error> {
        let wait = |export| wait_for_state(export, &self.0.folders);
        let _folders = Vec::from_iter(exports.iter().map(wait));
        self.change(|old| {
            exports.into_iter().try_fold(Vec::new(), |mut all, export| {
                all.push(Arc::new(self.serve(export, old, &all)?));
                Ok(all)
            })
        })
    }

    pub(super) fn removals(&self) -> broadcast::Receiver<Removal> {
        self.0.removals.subscribe()
    }

    /// Adds what the hook chose for a mount from `host`, or renews it if it is served already.
    /// `removals` dates from before the hook was asked.
    pub(super) fn add_chosen(
        &self,
        export: Export,
        host: IpAddr,
        mut removals: broadcast::Receiver<Removal>,
    ) -> Result<Arc<Served>, NotAdded> {
        let _folder = wait_for_state(&export, &self.0.folders);
        let _alone = self.0.changing.lock();
        let (old, store) = (self.0.table.load_full(), Arc::clone(&export.store));
        let named = export.id.as_ref().and_then(|id| {
            old.all().find(|known| known.is_hook_only && known.id.as_ref() == Some(id))
        });
        let mut new = match named {
            Some(known) => Served::new(known.backing(), export.hook_only(), &old)?,
            None => self.serve(export.hook_only(), &old, &[])?,
        };
        loop {
            match removals.try_recv() {
                Ok(removal) if !removal.takes(&new) => {}
                Err(TryRecvError::Empty) => break,
                _ => return Err(NotAdded::Removed),
            }
        }
        // Any other export with this key stays, and the table refuses the two.
        let is_renewed = |known: &Arc<Served>| {
            let is_reopened = || known.paths == new.paths && known.given.root() == store.root();
            known.is_hook_only
                && known.signer.export() == new.signer.export()
                && (Arc::ptr_eq(&known.backing, &new.backing) || is_reopened())
        };
        let mut all = old.all.clone();
        match all.iter().position(is_renewed) {
            Some(index) if named.is_none() && all[index].given.view() != store.view() => {
                return Err(NotAdded::OtherView);
            }
            Some(index) => new.renew(&all.remove(index), host)?,
            None if old.all.len() - old.listed().len() >= MAX_CHOSEN => {
                return Err(NotAdded::TooMany);
            }
            None => new.first_tenant = Some(host),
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
        self.0.write_back.hold_replies(served, self.0.timeouts.store);
        self.load_mounts(&self.0.table.load_full(), &table);
        super::nesting::reserve_ways(&table);
        self.0.table.store(Arc::new(table));
        self.0.changed.send_replace(());
    }

    /// `made` are the exports that come into the same table.
    fn serve(&self, export: Export, old: &Table, made: &[Arc<Served>]) -> Result<Served, Error> {
        // `Export::new` puts an `Arc` in another.
        let view = export.id.as_ref().map(|_| export.store.view());
        let view = view.filter(|view| *view != View::Directory);
        let has_store = |served: &&Arc<Served>| {
            Arc::ptr_eq(&served.given, &export.store)
                || view.is_some_and(|view| view == served.given.view())
        };
        let ExportSet { folders, journals, write_back, notices, timed, .. } = &*self.0;
        let backing = match old.all.iter().chain(made).find(has_store) {
            Some(served) => served.backing(),
            None => Backing::open(&export, folders, journals, write_back, notices, timed)?.into(),
        };
        Served::new(backing, export, old)
    }
}

fn address(store: &Arc<dyn Store>) -> usize {
    Arc::as_ptr(store).addr()
}
