//! Serves a file system that was written for the nfsserve crate.

mod convert;

use std::hash::BuildHasher;

use ::nfsserve::nfs::{FSF_SYMLINK, fileid3, filename3, nfsstat3};
use ::nfsserve::vfs::{NFSFileSystem, VFSCapabilities};
use foldhash::fast::RandomState;
use tokio::sync::Mutex;

use self::convert::{attributes, error, sattr};
use super::{
    Attributes, ByteRange, Bytes, Caller, Capabilities, Cookie, DirEntry, DirPage, Error, FileId,
    Listing, Name, NewFile, Result, SetAttributes, Space, Stability, Store, Written, async_trait,
};

/// Names that share a lock only wait for each other's creation.
const NAME_LOCKS: usize = 64;
/// The trait has no way to say, and these are what nfsserve tells clients.
const CLAIMED_BYTES: u64 = 1 << 40;
const CLAIMED_FILES: u64 = 1 << 30;

/// Any `NFSFileSystem` of nfsserve 0.11, as a [`Store`]. Needs the feature `nfsserve`.
///
/// That trait cannot express:
///
/// - **Who is calling.** As under nfsserve, no mode is checked: every client that the export's
///   rules let in acts as root, and owners are whatever the file system says.
/// - **COMMIT.** A change is reported durable as soon as its method returns. If it is not, a crash
///   loses data that was acknowledged.
/// - **Hard links, devices, sockets and pipes.** Making one is refused.
/// - **Free space.** Clients are told 1 TiB.
/// - **Generations.** If an id is used again, old handles name the new file. Give the export a
///   `state_dir` only if ids outlast the process.
/// - **Positions in a directory.** A listing resumes after a file's id, so the file system decides
///   what happens when that file has gone.
/// - **Idle notices, and hints** of what will be read or committed next.
///
/// It is also called a little differently:
///
/// - `create`, `mkdir` and `symlink` come only after `lookup` has not found the name. `create`
///   stands in for `create_exclusive`, and `setattr` gives a new directory its mode.
/// - A listing asks `lookup` for `..`, and does without if it is not found.
/// - `capabilities` and `fsinfo` are asked once; of the latter, only the largest file size and the
///   support for symbolic links count.
/// - `readdir_simple`, `path_to_id`, `id_to_fh`, `fh_to_id` and `serverid` are never called.
pub struct NfsServeStore<F> {
    files: F,
    capabilities: Capabilities,
    /// Held from the look for a name to its creation, which may overwrite.
    name_locks: [Mutex<()>; NAME_LOCKS],
    hasher: RandomState,
}

impl<F: NFSFileSystem + Send + 'static> NfsServeStore<F> {
    /// Asks `files` what it can do.
    pub async fn new(files: F) -> Self {
        let mut capabilities = Capabilities {
            read_only: matches!(files.capabilities(), VFSCapabilities::ReadOnly),
            acts_as: Some(Caller::new(0, 0)),
            ..Capabilities::default()
        };
        if let Ok(info) = files.fsinfo(files.root_dir()).await {
            capabilities.symlinks = info.properties & FSF_SYMLINK != 0;
            // To clients, zero means no limit.
            if (1..capabilities.max_file_size).contains(&info.maxfilesize) {
                capabilities.max_file_size = info.maxfilesize;
            }
        }
        let name_locks = std::array::from_fn(|_| Mutex::default());
        Self { files, capabilities, name_locks, hasher: RandomState::default() }
    }

    async fn stat(&self, id: fileid3) -> Result<Attributes> {
        Ok(attributes(id, &self.files.getattr(id).await.map_err(error)?))
    }

    async fn make(
        &self,
        dir: fileid3,
        name: &filename3,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let made = match file {
            NewFile::Regular => self.files.create(dir, name, sattr(initial)).await,
            NewFile::Directory => self.files.mkdir(dir, name).await,
            NewFile::Symlink(to) => {
                self.files.symlink(dir, name, &to.into(), &sattr(initial)).await
            }
            _ => return Err(Error::Unsupported),
        };
        let (id, mut made) = made.map_err(error)?;
        let as_made = SetAttributes { mode: Some(made.mode & 0o7777), ..SetAttributes::default() };
        if file == NewFile::Directory && *initial != as_made {
            // The directory exists either way, and nfsserve would not have tried.
            made = self.files.setattr(id, sattr(initial)).await.unwrap_or(made);
        }
        Ok(attributes(id, &made))
    }
}

fn fileid(id: FileId) -> Result<fileid3> {
    if id == FileId::new(id.inode) { Ok(id.inode) } else { Err(Error::Stale) }
}

fn filename(name: &Name) -> filename3 {
    name.as_bytes().into()
}

#[async_trait]
impl<F: NFSFileSystem + Send + 'static> Store for NfsServeStore<F> {
    fn root(&self) -> FileId {
        FileId::new(self.files.root_dir())
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        self.stat(fileid(id)?).await
    }

    async fn lookup(&self, _: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        let (dir, name, mut vanished) = (fileid(dir)?, filename(name), None);
        loop {
            let id = self.files.lookup(dir, &name).await.map_err(error)?;
            match self.stat(id).await {
                // Removed or replaced between the two calls.
                Err(Error::Stale | Error::NotFound) if vanished != Some(id) => vanished = Some(id),
                // To a client, a stale lookup would mean that the directory is gone.
                Err(Error::Stale) => return Err(Error::NotFound),
                found => return found,
            }
        }
    }

    async fn parent(&self, _: &Caller, dir: FileId) -> Result<FileId> {
        // Many file systems do not expect this name, and refuse it in a way of their own.
        let found = self.files.lookup(fileid(dir)?, &b"..".as_slice().into()).await;
        found.map(FileId::new).map_err(|_| Error::Unsupported)
    }

    async fn read_dir(&self, _: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        let (dir, mut after) = (fileid(dir)?, listing.after.0);
        loop {
            let page = self.files.readdir(dir, after, listing.limit).await.map_err(error)?;
            // The server adds its own `.` and `..`, and no client could use another bad name.
            let named = page.entries.iter().filter_map(|entry| {
                let (name, id) = (Name::new(&entry.name).ok()?, entry.fileid);
                Some(DirEntry::with_attributes(name, attributes(id, &entry.attr), Cookie(id)))
            });
            let entries: Vec<_> = named.collect();
            match page.entries.last() {
                _ if page.end || !entries.is_empty() => {
                    return Ok(DirPage { entries, is_last: page.end });
                }
                Some(last) if last.fileid != after => after = last.fileid,
                _ => return Err(Error::Io),
            }
        }
    }

    async fn read(&self, _: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        let (data, _) = self.files.read(fileid(id)?, offset, count).await.map_err(error)?;
        Ok(data.into())
    }

    async fn read_link(&self, _: &Caller, id: FileId) -> Result<Vec<u8>> {
        Ok(self.files.readlink(fileid(id)?).await.map_err(error)?.0)
    }

    async fn space(&self, _: &Caller, _: FileId) -> Result<Space> {
        Ok(Space {
            total_bytes: CLAIMED_BYTES,
            free_bytes: CLAIMED_BYTES,
            available_bytes: CLAIMED_BYTES,
            total_files: CLAIMED_FILES,
            free_files: CLAIMED_FILES,
            available_files: CLAIMED_FILES,
        })
    }

    async fn set_attributes(&self, _: &Caller, id: FileId, change: &SetAttributes) -> Result<()> {
        self.files.setattr(fileid(id)?, sattr(change)).await.map(drop).map_err(error)
    }

    async fn write(
        &self,
        _: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        _: Stability,
    ) -> Result<Written> {
        let (id, mut count) = (fileid(id)?, 0);
        for piece in data.iter().filter(|piece| !piece.is_empty()) {
            match self.files.write(id, offset + count as u64, piece).await.map_err(error) {
                Ok(_) => count += piece.len(),
                Err(Error::NoSpace | Error::QuotaExceeded) if count > 0 => break,
                Err(error) => return Err(error),
            }
        }
        Ok(Written { count, stability: Stability::File })
    }

    /// Not the default, which would fail a wrapper that holds writes back and ends its commit here.
    async fn commit(&self, _: &Caller, _: FileId, _: ByteRange) -> Result<()> {
        Ok(())
    }

    async fn create(
        &self,
        _: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let lock = &self.name_locks[self.hasher.hash_one((dir, name)) as usize % NAME_LOCKS];
        let (dir, name, _alone) = (fileid(dir)?, filename(name), lock.lock().await);
        match self.files.lookup(dir, &name).await {
            Ok(_) => Err(Error::Exists),
            Err(nfsstat3::NFS3ERR_NOENT) => self.make(dir, &name, file, initial).await,
            Err(status) => Err(error(status)),
        }
    }

    async fn remove(&self, _: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.files.remove(fileid(dir)?, &filename(name)).await.map_err(error)
    }

    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.remove(caller, dir, name).await
    }

    async fn rename(
        &self,
        _: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        let (from, to) = (filename(from_name), filename(to_name));
        self.files.rename(fileid(from_dir)?, &from, fileid(to_dir)?, &to).await.map_err(error)
    }
}
