//! A file system in memory that knows only nfsserve. It does little, so that the server's cost shows.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use nfsserve::nfs::nfsstat3::*;
use nfsserve::nfs::*;
use nfsserve::vfs::{DirEntry, NFSFileSystem, ReadDirResult, VFSCapabilities};
use parking_lot::{Mutex, RwLock};

const ROOT: fileid3 = 1;
/// Holes take memory too.
const MAX_SIZE: u64 = 4 << 30;

type Result<T> = std::result::Result<T, nfsstat3>;

pub struct MemoryFs {
    files: RwLock<HashMap<fileid3, Arc<RwLock<File>>>>,
    next_id: AtomicU64,
    renaming: Mutex<()>,
}

#[derive(Default)]
struct File {
    attr: fattr3,
    parent: fileid3,
    data: Vec<u8>,
    entries: HashMap<Vec<u8>, fileid3>,
    names: BTreeMap<fileid3, Vec<u8>>,
}

fn now() -> nfstime3 {
    let since = UNIX_EPOCH.elapsed().unwrap_or_default();
    nfstime3 { seconds: since.as_secs() as u32, nseconds: since.subsec_nanos() }
}

impl File {
    fn is_dir(&self) -> bool {
        matches!(self.attr.ftype, ftype3::NF3DIR)
    }

    fn touch(&mut self) {
        self.attr.mtime = now();
        self.attr.ctime = self.attr.mtime;
    }

    fn resize(&mut self, size: u64) -> Result<()> {
        if size > MAX_SIZE {
            return Err(NFS3ERR_FBIG);
        }
        self.data.resize(size as usize, 0);
        (self.attr.size, self.attr.used) = (size, size);
        Ok(())
    }

    fn apply(&mut self, change: &sattr3) -> Result<fattr3> {
        let (now, old) = (now(), self.attr);
        if let set_size3::size(size) = change.size {
            self.resize(size)?;
            self.attr.mtime = now;
        }
        self.attr.mode = if let set_mode3::mode(mode) = change.mode { mode } else { old.mode };
        self.attr.uid = if let set_uid3::uid(uid) = change.uid { uid } else { old.uid };
        self.attr.gid = if let set_gid3::gid(gid) = change.gid { gid } else { old.gid };
        match change.atime {
            set_atime::DONT_CHANGE => {}
            set_atime::SET_TO_SERVER_TIME => self.attr.atime = now,
            set_atime::SET_TO_CLIENT_TIME(time) => self.attr.atime = time,
        }
        match change.mtime {
            set_mtime::DONT_CHANGE => {}
            set_mtime::SET_TO_SERVER_TIME => self.attr.mtime = now,
            set_mtime::SET_TO_CLIENT_TIME(time) => self.attr.mtime = time,
        }
        self.attr.ctime = now;
        Ok(self.attr)
    }

    /// Points `name` at `id`, or at nothing, and returns what it pointed at.
    fn set_entry(&mut self, name: &[u8], id: Option<fileid3>) -> Option<fileid3> {
        let old = self.entries.remove(name);
        // Within one directory, a rename has by now given the file its new name.
        if let Some(old) = old.filter(|old| self.names.get(old).is_some_and(|own| own == name)) {
            self.names.remove(&old);
        }
        if let Some(id) = id {
            self.entries.insert(name.to_vec(), id);
            self.names.insert(id, name.to_vec());
        }
        self.touch();
        old
    }
}

impl Default for MemoryFs {
    fn default() -> Self {
        let attr = fattr3 {
            ftype: ftype3::NF3DIR,
            fileid: ROOT,
            mode: 0o777,
            nlink: 1,
            ..fattr3::default()
        };
        let root = Arc::new(RwLock::new(File { attr, parent: ROOT, ..File::default() }));
        let files = RwLock::new(HashMap::from([(ROOT, root)]));
        Self { files, next_id: (ROOT + 1).into(), renaming: Mutex::default() }
    }
}

impl MemoryFs {
    fn get(&self, id: fileid3) -> Result<Arc<RwLock<File>>> {
        self.files.read().get(&id).cloned().ok_or(NFS3ERR_STALE)
    }

    fn find(&self, dir: fileid3, name: &[u8]) -> Result<fileid3> {
        let dir = self.get(dir)?;
        let dir = dir.read();
        match name {
            _ if !dir.is_dir() => Err(NFS3ERR_NOTDIR),
            b".." => Ok(dir.parent),
            name => dir.entries.get(name).copied().ok_or(NFS3ERR_NOENT),
        }
    }

    /// Replaces whatever has the name.
    fn add(
        &self,
        (parent, name): (fileid3, &filename3),
        ftype: ftype3,
        data: &[u8],
        initial: &sattr3,
    ) -> Result<(fileid3, fattr3)> {
        let (dir, fileid, size) =
            (self.get(parent)?, self.next_id.fetch_add(1, Relaxed), data.len() as u64);
        let attr = fattr3 {
            ftype,
            fileid,
            size,
            mode: 0o755,
            nlink: 1,
            mtime: now(),
            ..fattr3::default()
        };
        let mut file = File { attr, parent, data: data.to_vec(), ..File::default() };
        let attr = file.apply(initial)?;
        self.files.write().insert(fileid, Arc::new(RwLock::new(file)));
        self.set_entry(&dir, name, Some(fileid));
        Ok((fileid, attr))
    }

    /// Drops the file that had the name.
    fn set_entry(&self, dir: &RwLock<File>, name: &[u8], id: Option<fileid3>) {
        let old = dir.write().set_entry(name, id);
        if let Some(old) = old {
            self.files.write().remove(&old);
        }
    }

    fn require_no_entries(&self, id: fileid3) -> Result<()> {
        if self.get(id)?.read().entries.is_empty() { Ok(()) } else { Err(NFS3ERR_NOTEMPTY) }
    }
}

#[async_trait]
impl NFSFileSystem for MemoryFs {
    fn capabilities(&self) -> VFSCapabilities {
        VFSCapabilities::ReadWrite
    }

    fn root_dir(&self) -> fileid3 {
        ROOT
    }

    async fn lookup(&self, dir: fileid3, name: &filename3) -> Result<fileid3> {
        self.find(dir, name)
    }

    async fn getattr(&self, id: fileid3) -> Result<fattr3> {
        Ok(self.get(id)?.read().attr)
    }

    async fn setattr(&self, id: fileid3, change: sattr3) -> Result<fattr3> {
        self.get(id)?.write().apply(&change)
    }

    async fn read(&self, id: fileid3, offset: u64, count: u32) -> Result<(Vec<u8>, bool)> {
        let file = self.get(id)?;
        let data = &file.read().data;
        let rest = data.get(offset as usize..).unwrap_or_default();
        Ok((rest[..rest.len().min(count as usize)].to_vec(), rest.len() <= count as usize))
    }

    async fn write(&self, id: fileid3, offset: u64, data: &[u8]) -> Result<fattr3> {
        let (file, end) = (self.get(id)?, offset.saturating_add(data.len() as u64));
        let mut file = file.write();
        if end > file.attr.size {
            file.resize(end)?;
        }
        file.data[offset as usize..end as usize].copy_from_slice(data);
        file.touch();
        Ok(file.attr)
    }

    async fn create(
        &self,
        dir: fileid3,
        name: &filename3,
        attr: sattr3,
    ) -> Result<(fileid3, fattr3)> {
        self.add((dir, name), ftype3::NF3REG, b"", &attr)
    }

    async fn create_exclusive(&self, dir: fileid3, name: &filename3) -> Result<fileid3> {
        match self.find(dir, name) {
            Ok(_) => Err(NFS3ERR_EXIST),
            Err(_) => Ok(self.add((dir, name), ftype3::NF3REG, b"", &sattr3::default())?.0),
        }
    }

    async fn mkdir(&self, dir: fileid3, name: &filename3) -> Result<(fileid3, fattr3)> {
        self.add((dir, name), ftype3::NF3DIR, b"", &sattr3::default())
    }

    async fn symlink(
        &self,
        dir: fileid3,
        name: &filename3,
        target: &nfspath3,
        attr: &sattr3,
    ) -> Result<(fileid3, fattr3)> {
        self.add((dir, name), ftype3::NF3LNK, target, attr)
    }

    async fn readlink(&self, id: fileid3) -> Result<nfspath3> {
        Ok(self.get(id)?.read().data.clone().into())
    }

    async fn remove(&self, dir: fileid3, name: &filename3) -> Result<()> {
        self.require_no_entries(self.find(dir, name)?)?;
        self.set_entry(&*self.get(dir)?, name, None);
        Ok(())
    }

    async fn rename(
        &self,
        from_dir: fileid3,
        from: &filename3,
        to_dir: fileid3,
        to: &filename3,
    ) -> Result<()> {
        let _alone = self.renaming.lock();
        let id = self.find(from_dir, from)?;
        let (moved, mut above) = (self.get(id)?, to_dir);
        while above != ROOT {
            above = if above == id { return Err(NFS3ERR_INVAL) } else { self.find(above, b"..")? };
        }
        if let Ok(old) = self.find(to_dir, to) {
            let moves_dir = moved.read().is_dir();
            let replaces_dir = self.get(old)?.read().is_dir();
            match (moves_dir, replaces_dir) {
                _ if old == id => return Ok(()),
                (true, false) => return Err(NFS3ERR_NOTDIR),
                (false, true) => return Err(NFS3ERR_ISDIR),
                _ => self.require_no_entries(old)?,
            }
        }
        self.set_entry(&*self.get(to_dir)?, to, Some(id));
        self.get(from_dir)?.write().set_entry(from, None);
        moved.write().parent = to_dir;
        Ok(())
    }

    async fn readdir(&self, dir: fileid3, after: fileid3, limit: usize) -> Result<ReadDirResult> {
        let dir = self.get(dir)?;
        let dir = dir.read();
        let mut rest =
            dir.names.range((Excluded(after), Unbounded)).filter_map(|(&fileid, name)| {
                let attr = self.get(fileid).ok()?.read().attr;
                Some(DirEntry { fileid, name: name.clone().into(), attr })
            });
        let entries = rest.by_ref().take(limit).collect();
        Ok(ReadDirResult { entries, end: rest.next().is_none() })
    }
}
