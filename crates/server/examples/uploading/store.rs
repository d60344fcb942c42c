//! A file that is being changed is staged on the local disk, and is uploaded once it is idle.
//!
//! `commit` syncs the staged copy, which is removed only after its upload. So whatever a client was
//! told is durable is always in one of the two places.

use std::fs::{self, File, FileTimes};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pacenfs::store::*;

use crate::remote::{self, Remote};

/// It has files and directories. All are this process's, which may always read and write them.
pub struct Uploading(Arc<Stage>);

struct Stage {
    remote: Remote,
    /// It has the staged files under their paths.
    dir: PathBuf,
    owner: Caller,
    /// A write must not come between a file's upload and the removal of its staged copy.
    locks: [Mutex<()>; 64],
    hasher: RandomState,
}

impl Uploading {
    /// Uploads what the last run left, since a kill skips the idle notices.
    pub fn open(remote: Remote, dir: PathBuf) -> Result<Self> {
        let Attributes { uid, gid, .. } = remote::stat(&dir)?;
        let (locks, hasher) = ([const { Mutex::new(()) }; 64], RandomState::new());
        let stage = Stage { remote, dir, owner: Caller::new(uid, gid), locks, hasher };
        stage.upload(Path::new(""))?;
        Ok(Self(stage.into()))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(&Stage, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (stage, path) = (self.0.clone(), path.to_owned());
        tokio::task::spawn_blocking(move || work(&stage, &path)).await?
    }
}

/// `None` if the file is not there.
fn found<T>(result: Result<T, impl Into<Error>>) -> Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(Error::NotFound) => Ok(None),
        result => result.map(Some),
    }
}

fn apply(file: &File, change: &SetAttributes) -> std::io::Result<()> {
    let least = if file.metadata()?.is_dir() { 0o700 } else { 0o600 };
    change.size.map_or(Ok(()), |size| file.set_len(size))?;
    let mode = change.mode.map(|mode| PermissionsExt::from_mode(mode | least));
    mode.map_or(Ok(()), |mode| file.set_permissions(mode))?;
    let times = FileTimes::new();
    let times = change.accessed.map_or(times, |time| times.set_accessed(time.into()));
    file.set_times(change.modified.map_or(times, |time| times.set_modified(time.into())))
}

impl Stage {
    fn lock(&self, path: &Path) -> MutexGuard<'_, ()> {
        let lock = &self.locks[self.hasher.hash_one(path) as usize % self.locks.len()];
        lock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where `path` is staged, with the directories that lead there.
    fn make_place(&self, path: &Path) -> Result<PathBuf> {
        fs::create_dir_all(self.dir.join(path.parent().unwrap_or(path)))?;
        Ok(self.dir.join(path))
    }

    fn edit(&self, path: &Path, edit: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
        let (_alone, staged) = (self.lock(path), self.make_place(path)?);
        if !staged.try_exists()? {
            self.remote.download(path, &staged)?;
        }
        Ok(edit(&File::options().write(true).open(staged)?)?)
    }

    /// Leaves nothing staged at or below `path`.
    fn upload(&self, path: &Path) -> Result<()> {
        let staged = self.dir.join(path);
        if staged.is_dir() {
            remote::list(&staged)?.iter().try_for_each(|name| self.upload(&path.join(name)))?;
            return if path.parent().is_some() { Ok(fs::remove_dir(staged)?) } else { Ok(()) };
        }
        let _alone = self.lock(path);
        if staged.try_exists()? {
            self.remote.upload(&staged, path)?;
            fs::remove_file(&staged)?;
            remote::sync_parent(&staged)?;
        }
        Ok(())
    }
}

#[async_trait]
impl PathStore for Uploading {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.acts_as = Some(self.0.owner.clone());
        capabilities.idle_after = Some(Duration::from_secs(2));
        (capabilities.persistent, capabilities.symlinks) = (true, false);
        capabilities
    }

    async fn stat(&self, path: &Path) -> Result<Attributes> {
        self.blocking(path, |stage, path| match found(remote::stat(&stage.dir.join(path)))? {
            Some(staged) if staged.is_dir() => {
                // A file that is only staged has changed the directory too.
                let mut dir = stage.remote.stat(path)?;
                dir.changed = dir.changed.max(staged.changed);
                Ok(dir)
            }
            Some(staged) => Ok(staged),
            None => stage.remote.stat(path),
        })
        .await
    }

    async fn list(&self, dir: &Path) -> Result<Vec<Name>> {
        // In this order, a file that is uploaded meanwhile is not missed.
        self.blocking(dir, |stage, dir| {
            let staged = found(remote::list(&stage.dir.join(dir)))?.unwrap_or_default();
            Ok([staged, stage.remote.list(dir)?].concat())
        })
        .await
    }

    async fn read(&self, path: &Path, offset: u64, count: u32) -> Result<Bytes> {
        self.blocking(path, move |stage, path| {
            let staged = found(remote::read(&stage.dir.join(path), offset, count))?;
            staged.map_or_else(|| stage.remote.read(path, offset, count), Ok)
        })
        .await
    }

    async fn space(&self) -> Result<Space> {
        let mut space = Space::default();
        [space.total_bytes, space.free_bytes, space.available_bytes] = [1 << 40; 3];
        Ok(space)
    }

    async fn create(&self, path: &Path, file: NewFile<'_>, initial: &SetAttributes) -> Result<()> {
        let (kind, initial) = (file.kind(), *initial);
        self.blocking(path, move |stage, path| match kind {
            FileKind::Regular => Ok(apply(&File::create_new(stage.make_place(path)?)?, &initial)?),
            FileKind::Directory => stage.remote.change(path, |place| {
                fs::create_dir(place).and_then(|()| apply(&File::open(place)?, &initial))
            }),
            _ => Err(Error::Unsupported),
        })
        .await
    }

    async fn write(&self, path: &Path, offset: u64, data: Bytes) -> Result<Stability> {
        let write = move |file: &File| file.write_all_at(&data, offset);
        self.blocking(path, |stage, path| stage.edit(path, write)).await?;
        Ok(Stability::Unstable)
    }

    async fn set_attributes(&self, path: &Path, change: &SetAttributes) -> Result<()> {
        let (change, is_dir) = (*change, self.stat(path).await?.is_dir());
        self.blocking(path, move |stage, path| match (is_dir, change.size) {
            (false, Some(_)) => stage.edit(path, |file| apply(file, &change)),
            _ => {
                let _alone = stage.lock(path);
                match found(File::open(stage.dir.join(path)))?.filter(|_| !is_dir) {
                    Some(staged) => Ok(apply(&staged, &change)?),
                    None => stage.remote.change(path, |place| apply(&File::open(place)?, &change)),
                }
            }
        })
        .await
    }

    async fn remove(&self, path: &Path) -> Result<()> {
        let remove = |at: &Path| if at.is_dir() { fs::remove_dir(at) } else { fs::remove_file(at) };
        // In the other order, a kill could bring old contents back.
        self.blocking(path, move |stage, path| {
            found(stage.remote.change(path, remove))?;
            found(remove(&stage.dir.join(path))).map(drop)
        })
        .await
    }

    /// With nothing staged, it is one step, which a kill cannot split.
    async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let to = to.to_owned();
        self.blocking(from, move |stage, from| {
            stage.upload(from).and_then(|()| stage.upload(&to))?;
            stage.remote.change(&to, |place| fs::rename(stage.remote.files.join(from), place))
        })
        .await
    }

    async fn commit(&self, path: &Path) -> Result<()> {
        self.blocking(path, |stage, path| {
            let Some(staged) = found(File::open(stage.dir.join(path)))? else { return Ok(()) };
            staged.sync_all()?;
            // The staged directories that lead to it may be new too.
            for step in path.ancestors() {
                remote::sync_parent(&stage.dir.join(step))?;
            }
            Ok(())
        })
        .await
    }

    /// If the upload fails, the server calls again.
    async fn idle(&self, path: &Path, notice: Idle) -> Result<()> {
        if notice.was_written { self.blocking(path, Stage::upload).await } else { Ok(()) }
    }
}
