//! A store that serves a directory of this machine.
//!
//! A call first turns its ids into nodes: from the descriptor cache (`node`), else by the path that
//! the `index` remembers (`tree`), else by a `search`. What the kernel's caches can answer is then
//! done on the spot, and the rest on a `pool`.

mod acl;
mod acting;
mod change;
mod clock;
mod commit;
mod config;
mod create;
mod data;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod id_table;
mod index;
mod loans;
mod locks;
mod modes;
mod mounts;
mod node;
mod pool;
mod query;
mod recording;
mod rights;
mod search;
mod snapshot;
mod sweeper;
#[cfg(test)]
mod tests;
mod tree;
mod underneath;
mod usage;
mod volume;
mod walk;
mod writers;

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fmt, io};

pub use config::{LocalConfig, RangeSync};
use pacenfs_os::fs::{Anchor, FileSystem};
use pacenfs_store::{
    Attributes, ByteRange, Bytes, Caller, Capabilities, DirPage, FileId, FileLocks, Listing,
    LockKind, Name, NewFile, Permissions, Result, SetAttributes, Space, Stability, Store, View,
    Written, async_trait,
};
pub use underneath::Covered;

use self::acting::Acting;
use self::config::Tuning;
use self::create::Creation;
use self::pool::Pool;
use self::search::Search;
use self::tree::Tree;

/// The most threads in each of the pools for reads, changes and syncs.
const POOL_THREADS: usize = 16;
/// Longer than a read or change takes when it does not wait for the disk.
const PATIENCE: Duration = Duration::from_micros(200);

/// Serves a directory of this machine, and never anything outside it.
///
/// Its ids survive renames and restarts, and other programs may use the directory meanwhile. In a
/// process of root's it changes files as each caller (on macOS, for root alone); in any other, as
/// that user for everyone. On Linux it needs `/proc`. It starts a few threads, which dropping it
/// waits for.
pub struct LocalStore {
    shared: Arc<Shared>,
    capabilities: Capabilities,
    sweeper: Option<JoinHandle<()>>,
}

/// What the store shares with its threads.
struct Shared {
    tree: Tree,
    acting: Arc<Acting>,
    search: Search,
    range_sync: RangeSync,
    is_closing: AtomicBool,
    // Each kind of wait has its own threads, so that none can hold up another.
    reads: Pool,
    changes: Pool,
    syncs: Pool,
    hints: Pool,
    walker: Pool,
}

impl Shared {
    fn is_closing(&self) -> bool {
        self.is_closing.load(SeqCst)
    }
}

impl LocalStore {
    /// Serves `dir` with the default settings. Nothing inside it is read yet.
    pub fn open(dir: impl AsRef<Path>) -> io::Result<Self> {
        Self::open_with(dir, LocalConfig::default())
    }

    /// Serves `dir` with the settings in `config`.
    pub fn open_with(dir: impl AsRef<Path>, config: LocalConfig) -> io::Result<Self> {
        Self::open_tuned(dir.as_ref(), &config, Tuning::default())
    }

    fn open_tuned(dir: &Path, config: &LocalConfig, tuning: Tuning) -> io::Result<Self> {
        Self::open_anchor(Anchor::directory(dir)?, config, tuning)
    }

    /// Serves a directory that is open already, wherever its path leads by now.
    pub fn open_pinned(dir: Anchor, config: &LocalConfig) -> io::Result<Self> {
        Self::open_anchor(dir, config, Tuning::default())
    }

    fn open_anchor(dir: Anchor, config: &LocalConfig, tuning: Tuning) -> io::Result<Self> {
        let acting = Arc::new(Acting::detect()?);
        let tree = Tree::open(dir, tuning, acting.only_user().map(|user| user.uid))?;
        let file_system = FileSystem::of(&tree.root.anchor)?;
        let capabilities = {
            let mut capabilities = Capabilities::default();
            capabilities.hard_links = file_system.max_links() > 1;
            capabilities.symlinks = file_system.has_symlinks();
            capabilities.ignores_case = FileSystem::ignores_case(&tree.root.anchor);
            capabilities.max_links = file_system.max_links();
            capabilities.max_name_len = file_system.max_name_len.min(Name::MAX_LEN as u64) as u32;
            capabilities.max_file_size = file_system.max_file_size();
            capabilities.acts_as = acting.only_user().cloned();
            capabilities
        };
        let shared = Arc::new(Shared {
            tree,
            search: Search::default(),
            range_sync: commit::choose(config.range_sync)?,
            is_closing: AtomicBool::new(false),
            reads: Pool::new("pacenfs-read", POOL_THREADS, Duration::ZERO, &acting),
            changes: Pool::new("pacenfs-change", POOL_THREADS, PATIENCE, &acting),
            syncs: Pool::new("pacenfs-sync", POOL_THREADS, Duration::ZERO, &acting),
            hints: Pool::new("pacenfs-hint", 4, PATIENCE, &acting),
            walker: Pool::new("pacenfs-walk", 1, Duration::ZERO, &acting),
            acting,
        });
        let sweeper = Some(sweeper::start(&shared)?);
        Ok(Self { shared, capabilities, sweeper })
    }

    fn tree(&self) -> &Tree {
        &self.shared.tree
    }

    /// Runs `work` with the server's own rights, on a thread that may block.
    async fn read_off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = Arc::clone(&self.shared);
        self.shared.reads.run(None, move || work(&shared.tree)).await
    }

    /// The same, for `work` that gives out ids or learns of changes to their files.
    async fn identify_off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let done = self.read_off_thread(work).await?;
        self.save_ids().await.map(|()| done)
    }

    /// Runs `work` as `caller`, on a thread that may block.
    async fn change_as<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (identity, shared) =
            (self.shared.acting.identity_for(caller)?, Arc::clone(&self.shared));
        let done = self.shared.changes.run(identity, move || work(&shared)).await?;
        self.save_ids().await.map(|()| done)
    }
}

impl Drop for LocalStore {
    fn drop(&mut self) {
        let Shared { is_closing, reads, changes, syncs, hints, walker, .. } = &*self.shared;
        is_closing.store(true, SeqCst);
        if let Some(sweeper) = self.sweeper.take() {
            sweeper.thread().unpark();
            pool::join(sweeper);
        }
        [reads, changes, syncs, hints, walker].into_iter().for_each(Pool::close);
    }
}

impl fmt::Debug for LocalStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LocalStore").field("root", &self.root()).finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for LocalStore {
    fn root(&self) -> FileId {
        self.tree().root_id()
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn as_local(&self) -> Option<&dyn Any> {
        Some(self)
    }

    fn view(&self) -> View {
        View::Directory
    }

    fn open_state(&self, dir: &Path) -> io::Result<()> {
        self.tree().state_dir.get_or_init(|| dir.into());
        self.tree().open_id_table(dir)?;
        self.tree().modes.open_record(dir, &self.tree().root.anchor)
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        self.attributes_of(id).await
    }

    async fn lookup(&self, _: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.look_up(dir, name).await
    }

    async fn parent(&self, _: &Caller, dir: FileId) -> Result<FileId> {
        self.parent_of(dir).await
    }

    async fn read_dir(&self, _: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        self.list(dir, listing).await
    }

    async fn read(&self, _: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        self.read_data(id, offset, count).await
    }

    async fn read_link(&self, _: &Caller, id: FileId) -> Result<Vec<u8>> {
        self.link_target(id).await
    }

    async fn permissions(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        self.permissions_on(caller, file).await
    }

    async fn access_limit(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        self.access_limit_on(caller, file).await
    }

    async fn space(&self, _: &Caller, id: FileId) -> Result<Space> {
        self.space_around(id).await
    }

    async fn set_attributes(
        &self,
        caller: &Caller,
        id: FileId,
        change: &SetAttributes,
    ) -> Result<()> {
        let (node, change) = (self.node(id).await?, *change);
        let writer = match change.size {
            Some(_) => Some(self.writer(caller, Arc::clone(&node)).await?),
            None => None,
        };
        self.change_as(caller, move |shared| {
            node.is_as_created.store(false, SeqCst);
            let writing = writer.as_ref().map(|writer| &writer.file);
            shared.apply((&node.anchor, node.kind), writing, &change)
        })
        .await
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        self.write_data(caller, id, offset, data, stability).await
    }

    async fn commit(&self, _: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        self.make_durable(id, range).await
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let (dir, name, blueprint, initial) =
            (self.node(dir).await?, name.clone(), file.into(), *initial);
        self.change_as(caller, move |shared| {
            Creation { shared, dir: &dir, name: name.as_bytes(), initial }.run(&blueprint)
        })
        .await
    }

    async fn remove(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        let (dir, name) = (self.node(dir).await?, name.clone());
        self.change_as(caller, move |shared| shared.remove(&dir, name.as_bytes(), false)).await
    }

    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        let (dir, name) = (self.node(dir).await?, name.clone());
        self.change_as(caller, move |shared| shared.remove(&dir, name.as_bytes(), true)).await
    }

    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        let (from, to) = (self.node(from_dir).await?, self.node(to_dir).await?);
        let (name, new_name) = (from_name.clone(), to_name.clone());
        self.change_as(caller, move |shared| {
            shared.rename((&from, name.as_bytes()), (&to, new_name.as_bytes()))
        })
        .await
    }

    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        let (file, dir, name) = (self.node(id).await?, self.node(dir).await?, name.clone());
        self.change_as(caller, move |shared| shared.link(&file, &dir, name.as_bytes())).await
    }

    async fn open_locks(
        &self,
        id: FileId,
        strongest: LockKind,
    ) -> Result<Option<Box<dyn FileLocks>>> {
        self.open_for_locks(id, strongest).await
    }

    fn read_ahead(&self, id: FileId, range: ByteRange) {
        self.hint_read(id, range);
    }

    fn write_behind(&self, id: FileId, range: ByteRange) {
        self.hint_write(id, range);
    }
}
