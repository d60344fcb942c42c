//! The exported tree: from ids and names to descriptors, always starting at the root.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::{ArcSwap, ArcSwapOption};
use foldhash::HashMap;
use pacenfs_os::fs::{IoMode, PathFd, Status};
use pacenfs_store::{Error, FileId, Result};
use parking_lot::RwLock;

use super::borders::{AUTOMOUNTER, Borders, kind_of};
use super::clock::Moment;
use super::config::Tuning;
use super::index::Index;
use super::modes::Modes;
use super::node::{Node, Nodes};
use super::reached::{Dir, Found, Reached, leads_nowhere, worth};
use super::recording::{RECORDED_ROOT, Recording};
use super::reserved::Reserved;
use super::root::{OpenRoot, Root};
use super::snapshot::Snapshots;
use super::volume::{Key, Volume};
use super::wakeup::Wakeup;
use super::writers::Writers;

pub(super) struct Tree {
    pub root: Arc<Root>,
    pub tuning: Tuning,
    pub index: Index,
    pub nodes: Nodes,
    pub writers: Writers,
    pub recording: Recording,
    pub snapshots: Snapshots,
    pub modes: Modes,
    pub wakeup: Wakeup,
    pub reserved: ArcSwap<Reserved>,
    /// The ways to the exports inside, as the server knows them.
    pub reserved_inner: ArcSwapOption<Reserved>,
    /// Set once some rule hides mounts.
    pub is_uncovered: AtomicBool,
    /// Whether the kernel has `openat2` and `RESOLVE_CACHED`: Linux 5.12 or later.
    has_openat2: bool,
    nested_volumes: RwLock<HashMap<u32, Volume>>,
}

impl Tree {
    /// `only_user` is the ordinary user that the server runs as, if it does.
    pub(super) fn open(
        fd: PathFd,
        tuning: Tuning,
        only_user: Option<u32>,
        may_close: bool,
    ) -> io::Result<Self> {
        if let Err(error) = fd.again() {
            return Err(io::Error::other(format!("/proc must be mounted, but gave: {error}")));
        }
        // Fails now, not at each call, if the server may not look inside. Its own directory it can
        // always open, and must: a client may have closed it, and needs the server to undo that.
        let status = match fd.status()? {
            own if only_user == Some(own.uid) => own,
            _ => fd.status_of(c".")?,
        };
        let volume = Volume::root(&fd, &status, tuning.use_kernel_handles)?;
        let root = Reached::new(fd, status, volume);
        let id = if volume.is_recorded { RECORDED_ROOT } else { root.id()? };
        let (recording, fd) = (Recording::new(&root)?, root.fd);
        let trial = fd.beneath(b".", IoMode::CachedOnly).err().map(|error| error.kind());
        Ok(Self {
            root: Arc::new(Root::new(id, volume, (fd, &status), may_close)),
            tuning,
            index: Index::new(id.into(), tuning.index_bytes),
            nodes: Nodes::new(tuning.nodes, &tuning.usage.nodes),
            writers: Writers::new(tuning.writers, &tuning.usage.writers),
            recording,
            snapshots: Snapshots::new(),
            modes: Modes::new(only_user),
            wakeup: Wakeup::default(),
            reserved: ArcSwap::default(),
            reserved_inner: ArcSwapOption::default(),
            is_uncovered: AtomicBool::new(false),
            has_openat2: tuning.use_openat2
                && matches!(trial, None | Some(io::ErrorKind::WouldBlock)),
            nested_volumes: RwLock::default(),
        })
    }

    /// The root's id as clients know it.
    pub(super) fn root_id(&self) -> FileId {
        if self.root.volume.is_recorded { self.recording.root_id() } else { self.root.id }
    }

    /// This may block.
    pub(super) fn open_root(&self) -> io::Result<Arc<OpenRoot>> {
        let root = self.opening(|| self.root.open())?;
        if self.root.is_to_close() {
            self.wakeup.wake();
        }
        Ok(root)
    }

    /// Takes up the table in the first state directory offered, or writes it again if it is gone.
    pub(super) fn open_id_table(&self, dir: &Path) -> io::Result<()> {
        if !self.recording.id_table().is_kept() {
            self.recording.open(dir, &self.descend(b"")?.ok_or(io::ErrorKind::NotFound)?)?;
            self.nodes.evict(|_| true);
        }
        self.recording.id_table().save()
    }

    /// The volume with this id, if it has been met since the start.
    pub(super) fn volume(&self, id: u32) -> Option<Volume> {
        if id == 0 { Some(self.root.volume) } else { self.nested_volumes.read().get(&id).copied() }
    }

    /// The volumes that have been met since the start.
    pub(super) fn volumes(&self) -> Vec<Volume> {
        self.nested_volumes.read().values().copied().chain([self.root.volume]).collect()
    }

    /// How to touch `volume` from a thread that must not block, if there is a way.
    pub(super) fn without_blocking(&self, volume: &Volume) -> Option<IoMode> {
        // tmpfs caches no missing names and refuses RWF_NOWAIT, but has nothing to wait for.
        let io_mode = if volume.is_in_memory() { IoMode::Wait } else { IoMode::CachedOnly };
        (self.has_openat2 && volume.is_local()).then_some(io_mode)
    }

    /// Runs `open`, and once more after emptying the caches if descriptors have run out.
    pub(super) fn opening<T>(&self, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match open() {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                self.nodes.evict(|_| true);
                self.writers.settle_and_close(self.writers.unused(|_| true));
                open()
            }
            opened => opened,
        }
    }

    pub(super) fn status(&self, fd: &PathFd) -> io::Result<Status> {
        self.modes.status(fd)
    }

    /// The node for `id`, if it is cached and was seen inside the export lately.
    pub(super) fn trusted(&self, id: FileId) -> Option<Arc<Node>> {
        if id == self.root_id() {
            return self.root.if_open(|root| Arc::clone(&root.node));
        }
        let now = Moment::now();
        self.nodes
            .get(id.into(), now)
            .filter(|node| node.id == id && now < node.trusted_until.get())
            // Looking could block, unless the volume is local.
            .filter(|node| PathFd::FOLLOWS_FILE || node.volume.is_local() && node.fd.is_in_place())
    }

    /// Finds `id` where the index says, if the kernel's caches can confirm that.
    pub(super) fn locate_now(&self, id: FileId) -> Result<Option<Found>> {
        let reach = || {
            let volume = self.volume(id.volume).filter(|volume| !volume.is_recorded)?;
            self.without_blocking(&self.root.volume)?;
            let route = self.index.route(id.into()).filter(|_| volume.is_local())?;
            // Even from tmpfs: a file system that hangs may have been mounted on the way.
            let leap =
                |root: &OpenRoot| self.leap(root, &route, id.into(), volume, IoMode::CachedOnly);
            self.root.if_open(leap)?.ok()?
        };
        let trusted_until = self.trust_from_now();
        reach().map(|reached| self.confirm(id, reached, trusted_until)).transpose()
    }

    /// Finds `id` where the index says, or where the kernel saw its cached descriptor go.
    pub(super) fn locate(&self, id: FileId) -> Result<Option<Found>> {
        if id == self.root_id() {
            let node = Arc::clone(&self.open_root()?.node);
            return Ok(Some((Arc::clone(&node), self.status(&node.fd)?)));
        }
        let (key, trusted_until) = (id.into(), self.trust_from_now());
        let by_index = self.index.route(key).map_or(Ok(None), |route| self.follow(&route, key));
        if let Ok(Some(reached)) = by_index {
            return self.confirm(id, reached, trusted_until).map(Some);
        }
        if let Some(node) = self.nodes.remove(key) {
            if self.status(&node.fd).is_ok_and(|status| node.volume.has_removed(&status)) {
                self.evict(node.id);
            } else if let Some(route) = self.present_route(&node.fd)
                && let Ok(Some(reached)) = self.descend_to(&route, key)
            {
                return self.confirm(id, reached, trusted_until).map(Some);
            }
        }
        Ok(by_index.map(|_| None)?)
    }

    /// The path that the kernel shows for `file`, if that is below the root.
    pub(super) fn present_route(&self, file: &PathFd) -> Option<Vec<u8>> {
        let (root, path) =
            (self.open_root().ok()?.node.fd.last_path().ok()?, file.last_path().ok()?);
        let root = root.strip_suffix(b"/").unwrap_or(&root);
        Some(path.strip_prefix(root)?.strip_prefix(b"/")?.to_vec())
    }

    /// Opens `route`, if it leads to `key`, or would if nothing were mounted.
    pub(super) fn follow(&self, route: &[u8], key: Key) -> io::Result<Option<Reached>> {
        match self.follow_over_mounts(route, key)? {
            None => Ok(self.descend_underneath(route)?.filter(|reached| reached.key() == key)),
            found => Ok(found),
        }
    }

    fn follow_over_mounts(&self, route: &[u8], key: Key) -> io::Result<Option<Reached>> {
        if let Some(volume) = self
            .volume(key.volume)
            .filter(|it| self.has_openat2 && !it.is_recorded && !route.is_empty())
        {
            let root = self.open_root()?;
            match self.opening(|| self.leap(&root, route, key, volume, IoMode::Wait)) {
                Ok(Some(reached)) => return Ok(Some(reached)),
                Err(error) if leads_nowhere(&error) => return Ok(None),
                // There may be a mount on the way.
                _ => {}
            }
        }
        self.descend_to(route, key)
    }

    /// Opens `route` in one call, if it leads to `key`.
    fn leap(
        &self,
        root: &OpenRoot,
        route: &[u8],
        key: Key,
        volume: Volume,
        io_mode: IoMode,
    ) -> io::Result<Option<Reached>> {
        let fd = root.node.fd.beneath(route, io_mode)?;
        let status = match io_mode {
            IoMode::CachedOnly => self.modes.true_status(|| fd.cached_status_of(c""))?,
            IoMode::Wait => self.status(&fd)?,
        };
        let is_right = volume.holds(&status) && volume.key(status.inode) == key;
        Ok(is_right.then_some(Reached::new(fd, status, volume)))
    }

    /// Like [`descend_toward`](Self::descend_toward), if `route` leads to `key`.
    pub(super) fn descend_to(&self, route: &[u8], key: Key) -> io::Result<Option<Reached>> {
        let Some(volume) = self.volume(key.volume) else { return Ok(None) };
        Ok(self.descend_toward(route, volume.file_system)?.filter(|reached| reached.key() == key))
    }

    /// Like [`descend`](Self::descend), but stops at a mount that does not lead to `file_system`.
    pub(super) fn descend_toward(
        &self,
        route: &[u8],
        file_system: u64,
    ) -> io::Result<Option<Reached>> {
        self.descend_from(&self.open_root()?.node.fd, route, Some(file_system))
    }

    /// Opens `route` one name at a time, and indexes all that it meets.
    pub(super) fn descend(&self, route: &[u8]) -> io::Result<Option<Reached>> {
        self.descend_from(&self.open_root()?.node.fd, route, None)
    }

    /// Opens `route` as if nothing were mounted.
    pub(super) fn descend_underneath(&self, route: &[u8]) -> io::Result<Option<Reached>> {
        self.open_bare_root()?.map_or(Ok(None), |root| self.descend_from(&root, route, None))
    }

    pub(super) fn open_bare_root(&self) -> io::Result<Option<PathFd>> {
        if !self.is_uncovered.load(Relaxed) {
            return Ok(None);
        }
        let root = self.open_root()?;
        self.opening(|| root.bare.open(&root.node))
    }

    /// Whether `node` was reached as if nothing were mounted.
    pub(super) fn is_on_bare_root(&self, node: &Node) -> bool {
        self.is_uncovered.load(Relaxed)
            && self.root.if_open(|root| root.bare.has_reached(node)) == Some(true)
    }

    fn descend_from(
        &self,
        root: &PathFd,
        route: &[u8],
        toward: Option<u64>,
    ) -> io::Result<Option<Reached>> {
        let fd = self.opening(|| root.again())?;
        let mut at = Reached {
            status: self.status(&fd)?,
            fd,
            volume: self.root.volume,
            known_id: Some(self.root.id),
        };
        for name in route.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
            if let Some(file_system) = toward
                && self.opening(|| Borders::around(&at.fd))?.bars(&at.fd, name, file_system)
            {
                return Ok(None);
            }
            let next = match self.enter_mounting(at.as_dir(), name, toward.is_some()) {
                Err(error) if leads_nowhere(&error) => return Ok(None),
                next => next?,
            };
            self.index.learn(next.key(), at.key(), name, worth(&next.status));
            at = next;
        }
        Ok(Some(at))
    }

    /// Opens the entry `name` of `dir`.
    pub(super) fn enter(&self, dir: Dir<'_>, name: &[u8]) -> io::Result<Reached> {
        self.enter_mounting(dir, name, false)
    }

    /// The same. If it `mounts`, it first has an automounter mount what belongs there.
    pub(super) fn enter_mounting(
        &self,
        dir: Dir<'_>,
        name: &[u8],
        mounts: bool,
    ) -> io::Result<Reached> {
        let _locked = self.recording.lock_names(&[(dir, name)]);
        let mut reached = self.open_entry_mounting(dir, name, mounts)?;
        if reached.volume.is_recorded {
            reached.known_id = self.recognize((dir, name), &mut reached, true)?;
        }
        Ok(reached)
    }

    /// Like [`enter`](Self::enter), but adds only directories to the `id_table`. A file that is not
    /// there goes by its own number, or is `None` if another has that.
    pub(super) fn pass(&self, dir: Dir<'_>, name: &[u8]) -> io::Result<Option<Reached>> {
        let _locked = self.recording.lock_names(&[(dir, name)]);
        let mut reached = self.open_entry(dir, name)?;
        if !reached.volume.is_recorded {
            return Ok(Some(reached));
        }
        let needs_id = reached.status.is_dir();
        reached.known_id = self.recognize((dir, name), &mut reached, needs_id)?;
        let is_taken = || self.recording.id_table().with(|records| records.has(reached.key()));
        Ok((reached.known_id.is_some() || !is_taken()).then_some(reached))
    }

    fn recognize(
        &self,
        entry: (Dir<'_>, &[u8]),
        file: &mut Reached,
        needs_id: bool,
    ) -> io::Result<Option<FileId>> {
        self.recording.recognize(entry, file, needs_id, (&self.nodes, &self.modes))
    }

    /// Opens the entry `name` of `dir`, without asking the `id_table` for its id.
    pub(super) fn open_entry(&self, dir: Dir<'_>, name: &[u8]) -> io::Result<Reached> {
        self.open_entry_mounting(dir, name, false)
    }

    fn open_entry_mounting(&self, dir: Dir<'_>, name: &[u8], mounts: bool) -> io::Result<Reached> {
        let fd = self.opening(|| self.modes.child(dir.fd, name))?;
        let (status, own) = (self.status(&fd)?, self.root.volume);
        self.check_unhidden((dir.fd, name), &status)?;
        if dir.volume.is_automounter || !dir.volume.holds(&status) {
            match self.opening(|| kind_of(&fd))?.as_deref() {
                // It shows the server's own memory, and so its keys.
                Some("proc") => return Err(rustix::io::Errno::ACCESS.into()),
                Some(AUTOMOUNTER) if mounts && status.is_dir() => {
                    // Only a path that goes on past the name asks for the mount.
                    self.opening(|| dir.fd.child(&[name, b"/."].concat()))?;
                    return self.open_entry(dir, name);
                }
                _ => {}
            }
        }
        // The table would take what a bind mount shows for files that have moved.
        let volume =
            if dir.volume.holds(&status) && !(dir.volume.is_recorded && status.is_mount_root) {
                dir.volume
            } else if own.is_native() && !own.is_recorded && own.holds(&status) {
                own
            } else {
                let (place, table) =
                    ((self.recording.lasting_key(dir), name), self.recording.id_table());
                let settle = |mark, own| table.with(|records| records.volume(mark, own));
                let use_handles = self.tuning.use_kernel_handles;
                let nested =
                    self.opening(|| dir.volume.nested((&fd, &status), place, use_handles, settle))?;
                self.nested_volumes.write().insert(nested.id, nested);
                nested
            };
        Ok(Reached::new(fd, status, volume))
    }

    pub(super) fn trust_from_now(&self) -> Moment {
        Moment::now().plus(self.tuning.trust)
    }

    /// Caches `reached`, which has the inode number of `id`. If it is another file, `id` is gone.
    pub(super) fn confirm(&self, id: FileId, reached: Reached, until: Moment) -> Result<Found> {
        Some(self.adopt(reached, until)?).filter(|(node, _)| node.id == id).ok_or(Error::Stale)
    }

    /// Caches `reached`, which can be trusted to be inside the export `until` then.
    pub(super) fn adopt(&self, reached: Reached, until: Moment) -> io::Result<Found> {
        let cached = self.nodes.get(reached.key(), Moment::now()).filter(|_| PathFd::FOLLOWS_FILE);
        // The mount that covered it may have gone.
        let cached = cached.filter(|node| !self.is_on_bare_root(node));
        // A cached descriptor keeps its inode number from being reused.
        let id = match &cached {
            Some(node) if node.volume.is_native() && reached.known_id.is_none() => node.id,
            _ => reached.id()?,
        };
        let Reached { fd, status, volume, .. } = reached;
        // Elsewhere an old descriptor may lag behind the name, as after overlayfs copies a file up.
        if let Some(node) = cached.filter(|node| node.id == id && node.volume.is_native()) {
            node.trusted_until.advance(until);
            return Ok((node, status));
        }
        let node = Arc::new(Node::new(id, status.kind, volume, fd, until));
        self.nodes.insert(&node);
        self.wakeup.wake();
        Ok((node, status))
    }

    /// Caches and indexes `reached`, which has `name` in `dir`.
    pub(super) fn adopt_entry(
        &self,
        dir: &Node,
        name: &[u8],
        reached: Reached,
    ) -> io::Result<Found> {
        // It is inside the export only as surely as its directory is.
        let (node, status) =
            self.adopt(reached, dir.trusted_until.get().min(self.trust_from_now()))?;
        self.note_entry(dir, name, node.id, &status);
        self.nodes.note_name(&node, dir.key(), name);
        Ok((node, status))
    }

    /// Indexes a file whose id is about to be given out.
    pub(super) fn note_entry(&self, dir: &Node, name: &[u8], id: FileId, status: &Status) {
        self.index.learn(id.into(), dir.key(), name, worth(status));
        self.index.note_present(id);
    }

    /// Lets go of a file that has lost its last name. Freeing its space may block.
    pub(super) fn evict(&self, id: FileId) {
        self.index.note_removed(id);
        self.nodes.remove(id.into());
        self.writers.discard(id);
    }
}
