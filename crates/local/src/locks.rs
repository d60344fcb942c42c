//! Record locks that other programs on this machine see, on a descriptor that no cache closes.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use pacenfs_os::fs::{Access, descriptor_limit};
use pacenfs_os::record_locks::{self, Hold};
use pacenfs_store::{ByteRange, Error, FileId, FileLocks, LockKind, Result, async_trait};
use rustix::fs::FileType;

use super::abandoned::Topic;
use super::backend::Backend;
use super::store::LocalStore;
use super::usage::Counted;

/// The locked files of all the stores of this process.
static OPEN: AtomicUsize = AtomicUsize::new(0);
static MAX_OPEN: LazyLock<usize> = LazyLock::new(|| descriptor_limit() / 4);

struct Locked {
    /// `None` only while it is dropped.
    file: Option<Arc<File>>,
    backend: Arc<Backend>,
    /// Whether the kernel keeps the locks itself, and so answers without waiting.
    is_native: bool,
    _counted: Counted,
}

impl LocalStore {
    pub(super) async fn open_for_locks(
        &self,
        id: FileId,
        strongest: LockKind,
    ) -> Result<Option<Box<dyn FileLocks>>> {
        let node = self.node(id).await?;
        if !record_locks::ARE_SUPPORTED || node.kind != FileType::RegularFile {
            return Ok(None);
        }
        let counted = Counted::within(&OPEN);
        if OPEN.load(Relaxed) > *MAX_OPEN {
            tracing::warn!(
                "refused a lock: {} files are locked, a quarter of the limit on open files",
                *MAX_OPEN
            );
            return Err(Error::TryLater);
        }
        // A file that is open for writing cannot be run, and overlayfs would copy it up.
        let access = if strongest == LockKind::Shared { Access::Read } else { Access::ReadWrite };
        let is_native = node.volume.is_native();
        let opening = self.read_off_thread(Topic::of(id), move |tree| {
            Ok(Arc::new(tree.opening(|| tree.modes.open(&node.fd, access))?))
        });
        let (file, backend) = (Some(opening.await?), Arc::clone(&self.backend));
        Ok(Some(Box::new(Locked { file, backend, is_native, _counted: counted })))
    }
}

impl Locked {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.file.clone().ok_or(Error::Io)?;
        if self.is_native {
            return Ok(work(&file)?);
        }
        self.backend.queries.run(None, move || Ok(work(&file)?)).await
    }
}

fn hold(kind: LockKind) -> Hold {
    if kind == LockKind::Shared { Hold::Read } else { Hold::Write }
}

#[async_trait]
impl FileLocks for Locked {
    async fn try_lock(&self, range: ByteRange, kind: LockKind) -> Result<bool> {
        self.run(move |file| record_locks::set(file, range.start..range.end, hold(kind))).await
    }

    async fn unlock(&self, range: ByteRange) -> Result<()> {
        let free = move |file: &File| record_locks::set(file, range.start..range.end, Hold::Free);
        self.run(free).await.map(drop)
    }

    async fn blocker(
        &self,
        range: ByteRange,
        kind: LockKind,
    ) -> Result<Option<(ByteRange, LockKind)>> {
        let test = move |file: &File| record_locks::test(file, range.start..range.end, hold(kind));
        let (found, hold) = self.run(test).await?;
        let range = ByteRange { start: found.start, end: found.end };
        Ok(match hold {
            Hold::Free => None,
            Hold::Read => Some((range, LockKind::Shared)),
            Hold::Write => Some((range, LockKind::Exclusive)),
        })
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        let Some(file) = self.file.take() else { return };
        if self.is_native {
            // Closing would not do it while a child process has a copy of the descriptor.
            record_locks::set(&file, 0..u64::MAX, Hold::Free).ok();
        }
        // Closing can block: it frees the space of a removed file, or goes over a network.
        if !self.is_native || file.metadata().is_ok_and(|file| file.nlink() == 0) {
            let _ = self.backend.hints.start(move || drop(file));
        }
    }
}
