//! The export's own directory. Its descriptors keep its disk from being unmounted, so an idle store
//! may close them, and opens them again for the next call.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use pacenfs_os::fs::{Access, KernelHandle, PathFd, Status};
use pacenfs_os::is_shortage;
use pacenfs_os::mounts::{MountTable, UnmountWatch};
use pacenfs_store::FileId;
use parking_lot::Mutex;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::bare_root::BareRoot;
use super::clock::{Moment, SharedMoment};
use super::location::path_of;
use super::node::Node;
use super::reached::leads_nowhere;
use super::volume::{Key, Volume};

pub(super) struct Root {
    pub id: FileId,
    pub volume: Volume,
    /// Its device and inode number.
    pub identity: (u64, u64),
    opened: ArcSwapOption<OpenRoot>,
    used: SharedMoment,
    /// Without one it is never closed.
    way_back: Option<Mutex<WayBack>>,
    /// For a directory that its id does not tell from others. Every FAT or FUSE mount has the same
    /// top, and may get the same device number.
    watch: Option<UnmountWatch>,
}

pub(super) struct OpenRoot {
    pub node: Arc<Node>,
    /// For syncs when no descriptor is left. `None` if the server may not read the root.
    pub file: Option<File>,
    pub bare: BareRoot,
}

/// How to find the directory again, and know it.
struct WayBack {
    path: PathBuf,
    mount: u64,
    own_id: FileId,
    handle: Option<KernelHandle>,
}

impl OpenRoot {
    fn new(id: FileId, volume: Volume, fd: PathFd) -> Arc<Self> {
        let file = fd.open(Access::Read).ok();
        let node = Arc::new(Node::new(id, FileType::Directory, volume, fd, Moment::NEVER));
        Arc::new(Self { node, file, bare: BareRoot::default() })
    }
}

impl Root {
    pub(super) fn new(
        id: FileId,
        volume: Volume,
        (fd, status): (PathFd, &Status),
        may_close: bool,
    ) -> Self {
        let opened = OpenRoot::new(id, volume, fd);
        let way_back = may_close.then(|| WayBack::to(&opened.node, status)).flatten();
        let has_own_id = !volume.is_recorded
            && (status.is_mount_root || volume.is_native() && status.born.is_some());
        let needs_watch = way_back.is_some() && !has_own_id;
        let watch = needs_watch.then(|| UnmountWatch::new(&opened.node.fd).ok()).flatten();
        Self {
            id,
            volume,
            identity: (status.device, status.inode),
            way_back: way_back.filter(|_| has_own_id || watch.is_some()).map(Mutex::new),
            watch,
            opened: Some(opened).into(),
            used: SharedMoment::new(Moment::now()),
        }
    }

    pub(super) fn key(&self) -> Key {
        self.id.into()
    }

    /// Runs `look` on it, unless it is closed.
    pub(super) fn if_open<T>(&self, look: impl FnOnce(&OpenRoot) -> T) -> Option<T> {
        if self.way_back.is_some() {
            self.used.advance(Moment::now());
        }
        self.opened.load().as_deref().map(look)
    }

    /// This may block. It fails with `EACCES` while the disk is unmounted, since clients give up for
    /// good on a handle that is stale.
    pub(super) fn open(&self) -> io::Result<Arc<OpenRoot>> {
        self.used.advance(Moment::now());
        if let Some(opened) = self.opened.load_full() {
            return Ok(opened);
        }
        let way_back = self.way_back.as_ref().ok_or(Errno::STALE)?.lock();
        if let Some(opened) = self.opened.load_full() {
            return Ok(opened);
        }
        let opened = OpenRoot::new(self.id, self.volume, way_back.follow(self)?);
        self.opened.store(Some(Arc::clone(&opened)));
        Ok(opened)
    }

    /// Fails if it can never be opened again, not even when its disk is back.
    pub(super) fn check_watch(&self) -> io::Result<()> {
        self.watch.as_ref().map_or(Ok(()), UnmountWatch::check)
    }

    /// Whether it is open, and [`close`](Self::close) would close it.
    pub(super) fn is_to_close(&self) -> bool {
        self.way_back.is_some() && self.opened.load().is_some()
    }

    /// Closes it if its last use `is_idle`. Calls that are running keep their own references.
    pub(super) fn close(&self, is_idle: impl FnOnce(Moment) -> bool) {
        if let Some(mut way_back) = self.way_back.as_ref().and_then(Mutex::try_lock)
            && is_idle(self.used.get())
            && let Some(opened) = self.opened.swap(None)
            && let (Ok(path), Ok(mount)) = (path_of(&opened.node.fd), opened.node.mount())
        {
            (way_back.path, way_back.mount) = (path, mount);
        }
    }
}

impl WayBack {
    /// `None` if its disk is never unmounted.
    fn to(root: &Node, status: &Status) -> Option<Self> {
        let (volume, mount, table) = (root.volume, root.mount().ok()?, MountTable::current().ok()?);
        let can_unmount = table.origin(table.get(mount)?).point.parent().is_some();
        if !(PathFd::FOLLOWS_FILE && can_unmount) {
            return None;
        }
        let (path, own_id) = (path_of(&root.fd).ok()?, volume.identify(&root.fd, status).ok()?);
        Some(Self { path, mount, own_id, handle: volume.handle(&root.fd).ok()? })
    }

    fn follow(&self, root: &Root) -> io::Result<PathFd> {
        let (volume, is_watched) = (&root.volume, root.watch.is_some());
        let confirm = |opened: io::Result<PathFd>| {
            let check = |fd: PathFd| {
                let status = fd.status()?;
                let is_it = volume.holds(&status)
                    && !volume.has_removed(&status)
                    && match is_watched {
                        true => (status.device, status.inode) == root.identity,
                        false => volume.identify(&fd, &status)? == self.own_id,
                    };
                Ok(is_it.then_some(fd))
            };
            // A daemon or a server that fails says nothing of where the directory is.
            let may_pass = |it: &io::Error| is_shortage(it) || is_watched && !leads_nowhere(it);
            let found = opened.and_then(check);
            // Last, since from now on the descriptor keeps the disk mounted.
            root.check_watch()?;
            found.or_else(|it| if may_pass(&it) { Err(it) } else { Ok(None) })
        };
        if let Some(fd) = confirm(PathFd::directory(&self.path))? {
            return Ok(fd);
        }
        // It has moved, or a directory above its mount point has.
        let table = MountTable::read()?;
        let mount = table.get(self.mount).filter(|it| it.device == volume.file_system);
        let point = &mount.ok_or(Errno::ACCESS)?.point;
        if let Some(fd) = confirm(PathFd::directory(point))? {
            return Ok(fd);
        }
        let handle = self.handle.as_ref().ok_or(Errno::STALE)?;
        let by_handle = File::open(point).and_then(|dir| PathFd::by_handle(&dir, handle));
        Ok(confirm(by_handle)?.ok_or(Errno::STALE)?)
    }
}
