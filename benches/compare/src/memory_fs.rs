//! nfsserve's listener over the least file system that the loads need, so that its own cost shows.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use nfsserve::nfs::{fattr3, fileid3, filename3, ftype3, nfspath3, nfsstat3, sattr3};
use nfsserve::tcp::{NFSTcp, NFSTcpListener};
use nfsserve::vfs::{NFSFileSystem, ReadDirResult, VFSCapabilities};
use parking_lot::RwLock;

const ROOT: fileid3 = 1;

type Result<T> = std::result::Result<T, nfsstat3>;

pub fn serve(port: u16) -> anyhow::Result<()> {
    let files = MemoryFs { files: RwLock::default(), next_id: ROOT.into() };
    files.add(ftype3::NF3DIR);
    tokio::runtime::Runtime::new()?.block_on(async {
        Ok(NFSTcpListener::bind(&format!("127.0.0.1:{port}"), files)
            .await?
            .handle_forever()
            .await?)
    })
}

struct MemoryFs {
    files: RwLock<HashMap<fileid3, Arc<RwLock<File>>>>,
    next_id: AtomicU64,
}

#[derive(Default)]
struct File {
    attr: fattr3,
    data: Vec<u8>,
    entries: HashMap<Vec<u8>, fileid3>,
}

impl MemoryFs {
    fn get(&self, id: fileid3) -> Result<Arc<RwLock<File>>> {
        self.files.read().get(&id).cloned().ok_or(nfsstat3::NFS3ERR_STALE)
    }

    fn add(&self, ftype: ftype3) -> fattr3 {
        let fileid = self.next_id.fetch_add(1, Relaxed);
        let attr = fattr3 { ftype, fileid, mode: 0o777, nlink: 1, ..fattr3::default() };
        self.files.write().insert(fileid, Arc::new(RwLock::new(File { attr, ..File::default() })));
        attr
    }

    fn add_entry(
        &self,
        dir: fileid3,
        name: &filename3,
        ftype: ftype3,
    ) -> Result<(fileid3, fattr3)> {
        let (dir, attr) = (self.get(dir)?, self.add(ftype));
        dir.write().entries.insert(name.to_vec(), attr.fileid);
        Ok((attr.fileid, attr))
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
        self.get(dir)?.read().entries.get(&name[..]).copied().ok_or(nfsstat3::NFS3ERR_NOENT)
    }

    async fn getattr(&self, id: fileid3) -> Result<fattr3> {
        Ok(self.get(id)?.read().attr)
    }

    async fn read(&self, id: fileid3, offset: u64, count: u32) -> Result<(Vec<u8>, bool)> {
        let file = self.get(id)?;
        let data = &file.read().data;
        let rest = data.get(offset as usize..).unwrap_or_default();
        Ok((rest[..rest.len().min(count as usize)].to_vec(), rest.len() <= count as usize))
    }

    async fn write(&self, id: fileid3, offset: u64, data: &[u8]) -> Result<fattr3> {
        let (file, end) = (self.get(id)?, offset as usize + data.len());
        let mut file = file.write();
        if end > file.data.len() {
            file.data.resize(end, 0);
            file.attr.size = end as u64;
        }
        file.data[offset as usize..end].copy_from_slice(data);
        Ok(file.attr)
    }

    async fn create(&self, dir: fileid3, name: &filename3, _: sattr3) -> Result<(fileid3, fattr3)> {
        self.add_entry(dir, name, ftype3::NF3REG)
    }

    async fn mkdir(&self, dir: fileid3, name: &filename3) -> Result<(fileid3, fattr3)> {
        self.add_entry(dir, name, ftype3::NF3DIR)
    }

    async fn remove(&self, dir: fileid3, name: &filename3) -> Result<()> {
        let id = self.get(dir)?.write().entries.remove(&name[..]).ok_or(nfsstat3::NFS3ERR_NOENT)?;
        self.files.write().remove(&id);
        Ok(())
    }

    async fn setattr(&self, _: fileid3, _: sattr3) -> Result<fattr3> {
        Err(nfsstat3::NFS3ERR_NOTSUPP)
    }

    async fn create_exclusive(&self, _: fileid3, _: &filename3) -> Result<fileid3> {
        Err(nfsstat3::NFS3ERR_NOTSUPP)
    }

    async fn rename(&self, _: fileid3, _: &filename3, _: fileid3, _: &filename3) -> Result<()> {
        Err(nfsstat3::NFS3ERR_NOTSUPP)
    }

    async fn readdir(&self, _: fileid3, _: fileid3, _: usize) -> Result<ReadDirResult> {
        Err(nfsstat3::NFS3ERR_NOTSUPP)
    }

    async fn symlink(
        &self,
        _: fileid3,
        _: &filename3,
        _: &nfspath3,
        _: &sattr3,
    ) -> Result<(fileid3, fattr3)> {
        Err(nfsstat3::NFS3ERR_NOTSUPP)
    }

    async fn readlink(&self, _: fileid3) -> Result<nfspath3> {
        Err(nfsstat3::NFS3ERR_NOTSUPP)
    }
}
