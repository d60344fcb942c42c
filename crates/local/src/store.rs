//! Opening and closing the store, and handing work to the pool.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use pacenfs_os::fs::{FileSystem, PathFd};
use pacenfs_store::{Caller, Capabilities, Error, Name, Result};

use super::abandoned::Topic;
use super::acting::Acting;
use super::backend::Backend;
use super::config::{LocalConfig, Tuning};
use super::tree::Tree;
use super::{search, sweeper};

/// Serves a directory of this machine, and never anything outside it.
///
/// Its ids survive renames and restarts, and other programs may use the directory meanwhile. In a
/// process of root's it changes files as each caller (on macOS, for root alone); in any other, as
/// that user for everyone. On Linux it needs `/proc`. All the stores of a process share one pool
/// of threads. Dropping a store waits for none of them.
pub struct LocalStore {
    pub(super) backend: Arc<Backend>,
    pub(super) capabilities: Capabilities,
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

    pub(super) fn open_tuned(dir: &Path, config: &LocalConfig, tuning: Tuning) -> io::Result<Self> {
        Self::open_fd(PathFd::directory(dir)?, config, tuning, false)
    }

    /// Serves a directory that is open already, wherever its path leads by now. While it is idle, it
    /// lets its disk be unmounted.
    #[doc(hidden)]
    pub fn open_pinned(dir: PathFd, config: &LocalConfig) -> io::Result<Self> {
        Self::open_fd(dir, config, Tuning::default(), true)
    }

    fn open_fd(
        dir: PathFd,
        config: &LocalConfig,
        tuning: Tuning,
        may_close: bool,
    ) -> io::Result<Self> {
        let acting = Arc::new(Acting::detect()?);
        let tree = Tree::open(dir, tuning, acting.only_user().map(|user| user.uid), may_close)?;
        let root = tree.open_root()?;
        let file_system = FileSystem::of(&root.node.fd)?;
        let mut capabilities = Capabilities::default();
        capabilities.persistent = true;
        capabilities.hard_links = file_system.max_links() > 1;
        capabilities.symlinks = file_system.has_symlinks();
        capabilities.ignores_case = FileSystem::ignores_case(&root.node.fd);
        capabilities.max_links = file_system.max_links();
        capabilities.max_name_len = file_system.max_name_len.min(Name::MAX_LEN as u64) as u32;
        capabilities.max_file_size = file_system.max_file_size();
        capabilities.acts_as = acting.only_user().cloned();
        let backend = Arc::new(Backend::new(tree, acting, config)?);
        sweeper::attach(&backend);
        Ok(Self { backend, capabilities })
    }

    /// If so it is for good, and only a new store can serve that path.
    #[doc(hidden)]
    pub fn has_lost_directory(&self) -> bool {
        self.tree().root.check_watch().is_err()
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.backend.tree
    }

    /// Runs `work` with the server's own rights, on a thread that may block.
    pub(super) async fn read_off_thread<T: Send + 'static>(
        &self,
        topic: Topic,
        work: impl FnOnce(&Tree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let backend = Arc::clone(&self.backend);
        self.backend.queries.query(topic, move || work(&backend.tree)).await
    }

    /// The same, for `work` that gives out ids or learns of changes to their files.
    pub(super) async fn identify_off_thread<T: Send + 'static>(
        &self,
        topic: Topic,
        work: impl FnOnce(&Tree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let done = self.read_off_thread(topic, work).await?;
        self.save_ids().await.map(|()| done)
    }

    /// Runs `work` as `caller`, on a thread that may block.
    pub(super) async fn change_as<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Backend) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (identity, backend) =
            (self.backend.acting.identity_for(caller)?, Arc::clone(&self.backend));
        let done = self.backend.changes.run(identity, move || work(&backend)).await?;
        self.save_ids().await.map(|()| done)
    }

    /// Takes the place of `open_state` where another server has the state directory.
    #[doc(hidden)]
    pub fn do_without_state(&self, dir: &Path) {
        self.tree().hide_state(dir);
        self.tree().recording.id_table().adopt_no_ids();
    }

    /// Makes the ids that have been given out so far outlast a crash.
    pub(super) async fn save_ids(&self) -> Result<()> {
        if !self.tree().recording.has_unsaved() {
            return Ok(());
        }
        let backend = Arc::clone(&self.backend);
        let save = move || {
            let table = backend.tree.recording.id_table();
            if table.begin_census_if_due() {
                search::start_census(&backend);
            }
            table.save().map_err(|_| Error::Io)
        };
        Box::pin(self.backend.syncs.run(None, save)).await
    }
}

impl Drop for LocalStore {
    fn drop(&mut self) {
        self.backend.close();
    }
}

impl fmt::Debug for LocalStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("LocalStore")
            .field("root", &self.tree().root_id())
            .finish_non_exhaustive()
    }
}
