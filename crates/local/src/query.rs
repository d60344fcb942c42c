//! Calls that only look: attributes, names and listings.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use pacenfs_os::fs::{Access, Entries, Entry, FileSystem, Status, Time};
use pacenfs_store::{
    Attributes, Cookie, Device, DirEntry, DirPage, Error, FileId, FileKind, Listing, Name, Result,
    Space, Timestamp,
};
use rustix::fs::FileType;

use super::abandoned::Topic;
use super::borders::Borders;
use super::clock::Moment;
use super::node::Node;
use super::reached::{Found, Reached};
use super::store::LocalStore;
use super::tree::Tree;

/// What the kernel needs for an entry with a name of ordinary length.
const TYPICAL_ENTRY_BYTES: usize = 40;
const MAX_ENTRIES_PER_PAGE: usize = 1 << 14;

impl LocalStore {
    /// The node for `id`.
    pub(super) async fn node(&self, id: FileId) -> Result<Arc<Node>> {
        match self.tree().trusted(id) {
            Some(node) => Ok(node),
            None => Ok(self.find(id).await?.0),
        }
    }

    /// Finds `id` from the root, by the cheapest way that works.
    async fn find(&self, id: FileId) -> Result<Found> {
        match self.tree().locate_now(id)? {
            Some(found) => Ok(found),
            None => Box::pin(self.find_slowly(id)).await,
        }
    }

    async fn find_slowly(&self, id: FileId) -> Result<Found> {
        if self.tree().root.if_open(|_| ()).is_none() {
            let root = Topic::of(self.tree().root_id());
            self.read_off_thread(root, |tree| Ok(tree.open_root().map(drop)?)).await?;
        }
        let index = &self.tree().index;
        if index.is_absent(id) && index.parent(id.into()).is_none() {
            return Err(Error::Stale);
        }
        let failure =
            match self.identify_off_thread(Topic::of(id), move |tree| tree.locate(id)).await {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => Error::Stale,
                // A directory on the way is closed to the server, but the file may have left it.
                Err(Error::AccessDenied) => Error::AccessDenied,
                Err(error) => return Err(error),
            };
        if index.is_absent(id) {
            return Err(failure);
        }
        let found = self.search(id).await?;
        self.save_ids().await.map(|()| found)
    }

    /// Runs `work`, which needs nothing but what the kernel keeps for an open file.
    pub(super) async fn with_node<T: Send + 'static>(
        &self,
        node: Arc<Node>,
        work: impl FnOnce(&Tree, &Node) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if node.volume.is_local() {
            return work(self.tree(), &node);
        }
        Box::pin(self.read_off_thread(Topic::of(node.id), move |tree| work(tree, &node))).await
    }

    pub(super) async fn attributes_of(&self, id: FileId) -> Result<Attributes> {
        let Some(node) = self.tree().trusted(id) else {
            let (node, status) = self.find(id).await?;
            return Ok(describe(id, &node.note_status(status)));
        };
        let volume = node.volume;
        let status = match volume.is_recorded {
            true => {
                let ask = move |tree: &Tree| Ok(node.note_status(tree.recorded_status(&node)?));
                Box::pin(self.identify_off_thread(Topic::of(id), ask)).await?
            }
            false => {
                self.with_node(node, |tree, node| Ok(node.note_status(tree.status(&node.fd)?)))
                    .await?
            }
        };
        if volume.has_removed(&status) {
            Box::pin(self.evict_off_thread(id)).await?;
            return Err(Error::Stale);
        }
        Ok(describe(id, &status))
    }

    async fn evict_off_thread(&self, id: FileId) -> Result<()> {
        self.read_off_thread(Topic::of(id), move |tree| {
            tree.evict(id);
            Ok(())
        })
        .await
    }

    pub(super) async fn look_up(&self, dir: FileId, name: &Name) -> Result<Attributes> {
        let dir = self.node(dir).await?;
        if let Some(answer) = self.tree().look_up_now(&dir, name.as_bytes()) {
            return answer;
        }
        let name = name.clone();
        Box::pin(self.identify_off_thread(Topic::of((dir.id, &name)), move |tree| {
            let reached = tree.enter_mounting(dir.as_dir(), name.as_bytes(), true)?;
            let (node, status) = tree.adopt_entry(&dir, name.as_bytes(), reached)?;
            Ok(describe(node.id, &status))
        }))
        .await
    }

    pub(super) async fn parent_of(&self, dir: FileId) -> Result<FileId> {
        let tree = self.tree();
        if dir == tree.root_id() {
            return Ok(dir);
        }
        // Finding it afresh proves that its path is right, and so that the parent is in the export.
        let (node, _) = self.find(dir).await?;
        // But another directory may have taken the parent's place on that path.
        let is_cheap = tree.without_blocking(&node.volume).filter(|_| !node.volume.is_recorded);
        let above = is_cheap.and_then(|_| node.fd.cached_status_of(c"..").ok());
        let above = above.filter(|it| node.volume.holds(it)).map(|it| node.volume.key(it.inode));
        let parent = tree.index.parent(dir.into()).filter(|&key| Some(key) == above);
        let cached = parent.and_then(|key| tree.nodes.get(key, Moment::now()));
        match cached.filter(|parent| parent.volume.is_native()) {
            _ if parent == Some(tree.root.key()) => Ok(tree.root.id),
            Some(parent) => Ok(parent.id),
            None => {
                self.identify_off_thread(Topic::of(dir), move |tree| tree.identify_parent(&node))
                    .await
            }
        }
    }

    pub(super) async fn list(&self, dir: FileId, listing: Listing) -> Result<DirPage> {
        let dir = self.node(dir).await?;
        if dir.kind != FileType::Directory {
            return Err(Error::NotDirectory);
        }
        self.identify_off_thread(Topic::of(dir.id), move |tree| tree.list(&dir, listing)).await
    }

    pub(super) async fn link_target(&self, id: FileId) -> Result<Vec<u8>> {
        let node = self.node(id).await?;
        if node.kind != FileType::Symlink {
            return Err(Error::Invalid);
        }
        self.read_off_thread(Topic::of(id), move |_| Ok(node.fd.link_target()?)).await
    }

    pub(super) async fn space_around(&self, id: FileId) -> Result<Space> {
        let node = self.node(id).await?;
        let figures =
            self.read_off_thread(Topic::of(id), move |_| Ok(FileSystem::of(&node.fd)?)).await?;
        let bytes = |blocks: u64| blocks.saturating_mul(figures.block_size);
        let mut space = Space::default();
        space.total_bytes = bytes(figures.blocks);
        space.free_bytes = bytes(figures.free_blocks);
        space.available_bytes = bytes(figures.available_blocks);
        space.total_files = figures.files;
        space.free_files = figures.free_files;
        space.available_files = figures.free_files;
        Ok(space)
    }
}

impl Tree {
    /// Looks up `name`, if the kernel's caches know the answer.
    fn look_up_now(&self, dir: &Node, name: &[u8]) -> Option<Result<Attributes>> {
        let volume = Some(dir.volume).filter(|volume| !volume.is_recorded)?;
        let io_mode = self.without_blocking(&volume)?;
        if volume.is_native()
            && let Some(node) = self.nodes.by_name(dir.key(), name, Moment::now())
            && let Ok(status) = self.modes.true_status(|| dir.fd.cached_status_of(name))
            && volume.holds(&status)
            && status.inode == node.id.inode
        {
            self.note_entry(dir, name, node.id, &status);
            return Some(Ok(describe(node.id, &status)));
        }
        let fd = match dir.fd.child_on_mount(name, io_mode) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Some(Err(Error::NotFound));
            }
            opened => opened.ok()?,
        };
        let status = self.status(&fd).ok().filter(|status| volume.holds(status))?;
        self.check_unhidden((&dir.fd, name), &status).ok()?;
        let (node, status) = self.adopt_entry(dir, name, Reached::new(fd, status, volume)).ok()?;
        Some(Ok(describe(node.id, &status)))
    }

    /// The id of the directory that holds `dir`, which has just been found inside the export.
    fn identify_parent(&self, dir: &Node) -> Result<FileId> {
        let route =
            self.index.route(dir.key()).or_else(|| self.present_route(&dir.fd).map(Into::into));
        let route = route.ok_or(Error::TryLater)?;
        let slash = route.iter().rposition(|byte| *byte == b'/').unwrap_or(0);
        let parent =
            self.descend_above(&route[..slash], (&route, dir.key()))?.ok_or(Error::TryLater)?;
        Ok(if parent.key() == self.root.key() { self.root_id() } else { parent.id()? })
    }

    /// The status of a file on a recorded volume. Clients ask for it after each change.
    fn recorded_status(&self, node: &Node) -> Result<Status> {
        let status = self.status(&node.fd).and_then(|status| {
            let may_lag = status.links > 1 && node.volume.caches_by_name(&status);
            if may_lag { self.modes.fresh_status(&node.fd) } else { Ok(status) }
        });
        let status = match status {
            // That is how FUSE says that it has been removed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Error::Stale),
            status => status?,
        };
        if self.recording.id_table().is_outdated(node.id, &status) {
            self.recording.record_changes(node.id, &node.fd, &node.volume);
        }
        Ok(status)
    }

    fn list(&self, dir: &Node, listing: Listing) -> Result<DirPage> {
        let limit = listing.limit.clamp(1, MAX_ENTRIES_PER_PAGE);
        let mut entries = Vec::with_capacity(limit.min(256));
        // Only a lookup has an automounter mount.
        let needs_look =
            (listing.with_attributes || dir.volume.is_recorded) && !dir.volume.is_automounter;
        let is_hidden = self.hider(dir.as_dir());
        let borders = needs_look.then(|| self.opening(|| Borders::around(&dir.fd))).transpose()?;
        let visit = |entry: Entry<'_>| {
            if entries.len() == limit {
                return ControlFlow::Break(());
            }
            if is_hidden(&entry) {
                return ControlFlow::Continue(());
            }
            // A mount may hang, so a client that wants to know of one has to look it up.
            let looks = borders.as_ref().is_some_and(|it| !it.has_mount_on(&dir.fd, entry.name));
            let file = looks.then(|| self.describe_entry(dir, entry.name).ok()).flatten();
            entries.extend(list_entry(&entry, file, listing.with_attributes));
            ControlFlow::Continue(())
        };
        // Only ramfs is both in memory and recorded, and it counts entries on every kernel.
        let is_ramfs = dir.volume.is_in_memory() && dir.volume.is_recorded;
        let open = || self.opening(|| self.modes.open(&dir.fd, Access::Read));
        let visited = if Entries::has_lasting_offsets(dir.volume.family) && !is_ramfs {
            let reader = Entries::from_offset(open()?, listing.after.0);
            reader.map_or(Ok(true), |it| it.visit((limit + 3) * TYPICAL_ENTRY_BYTES, visit))
        } else {
            self.snapshots.visit(dir, listing.after.0, open, visit).inspect(|_| self.wakeup.wake())
        };
        match visited {
            Ok(is_last) => Ok(DirPage::new(entries, is_last)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Stale),
            Err(error) => Err(error.into()),
        }
    }

    /// Caches no descriptor: a long listing would push out all the useful ones.
    fn describe_entry(&self, dir: &Node, name: &[u8]) -> io::Result<Attributes> {
        let by_name = || {
            let status = self.modes.true_status(|| dir.fd.status_of(name)).ok();
            let status = status.filter(|status| dir.volume.holds(status))?;
            Some((dir.volume.identify_entry(&dir.fd, name, &status)?, status))
        };
        let (id, status) = match (!dir.volume.is_recorded).then(by_name).flatten() {
            Some(found) => found,
            // This also works in a directory that is closed to its owner, as a lookup does.
            None => {
                let reached = self.enter(dir.as_dir(), name)?;
                (reached.id()?, reached.status)
            }
        };
        self.note_entry(dir, name, id, &status);
        Ok(describe(id, &status))
    }
}

/// Nothing for a name that NFS cannot carry.
fn list_entry(entry: &Entry<'_>, file: Option<Attributes>, in_full: bool) -> Option<DirEntry> {
    let (name, cookie) = (Name::new(entry.name).ok()?, Cookie(entry.next));
    Some(match file {
        Some(file) if in_full => DirEntry::with_attributes(name, file, cookie),
        Some(file) => DirEntry::new(name, file.id.inode, cookie),
        None => DirEntry::new(name, entry.inode, cookie),
    })
}

pub(super) fn describe(id: FileId, status: &Status) -> Attributes {
    let time = |(seconds, nanoseconds): Time| Timestamp { seconds, nanoseconds };
    let kind = match status.kind {
        FileType::Directory => FileKind::Directory,
        FileType::Symlink => FileKind::Symlink,
        FileType::BlockDevice => FileKind::BlockDevice,
        FileType::CharacterDevice => FileKind::CharDevice,
        FileType::Socket => FileKind::Socket,
        FileType::Fifo => FileKind::Fifo,
        FileType::RegularFile | FileType::Unknown => FileKind::Regular,
    };
    let mut file = Attributes::new(id, kind);
    file.mode = status.mode;
    file.links = status.links;
    file.uid = status.uid;
    file.gid = status.gid;
    file.size = status.size;
    file.used = status.used;
    file.device = Device { major: status.special.0, minor: status.special.1 };
    file.accessed = time(status.accessed);
    file.modified = time(status.modified);
    file.changed = time(status.changed);
    file
}
