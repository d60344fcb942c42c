//! Stands in for a service that takes only whole files. Put your own client here.

use std::fs::{self, File, FileTimes};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use pacenfs::store::{Attributes, Bytes, Name, Result};

/// Each change is atomic, and durable when it returns.
pub struct Remote {
    pub files: PathBuf,
    /// For files on their way to or from `files`.
    pub drafts: PathBuf,
}

impl Remote {
    pub fn stat(&self, path: &Path) -> Result<Attributes> {
        stat(&self.files.join(path))
    }

    pub fn list(&self, dir: &Path) -> Result<Vec<Name>> {
        list(&self.files.join(dir))
    }

    pub fn read(&self, path: &Path, offset: u64, count: u32) -> Result<Bytes> {
        read(&self.files.join(path), offset, count)
    }

    pub fn download(&self, path: &Path, to: &Path) -> Result<()> {
        self.copy(&self.files.join(path), to)
    }

    pub fn upload(&self, from: &Path, path: &Path) -> Result<()> {
        self.copy(from, &self.files.join(path))?;
        println!("uploaded {path:?}: {} bytes", self.stat(path)?.size);
        Ok(())
    }

    /// Runs `change` on the place of `path`.
    pub fn change(&self, path: &Path, change: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        let place = self.files.join(path);
        change(&place)?;
        sync_parent(&place)
    }

    fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        let (draft, stat) = (self.drafts.join(format!("{:x}", fastrand::u64(..))), stat(from)?);
        fs::copy(from, &draft)?;
        let times = FileTimes::new().set_accessed(stat.accessed.into());
        File::open(&draft)?.set_times(times.set_modified(stat.modified.into()))?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, to)?;
        sync_parent(to)
    }
}

pub fn stat(place: &Path) -> Result<Attributes> {
    Ok(Attributes::from(&place.symlink_metadata()?))
}

pub fn list(place: &Path) -> Result<Vec<Name>> {
    fs::read_dir(place)?.map(|entry| Name::try_from(&*entry?.file_name())).collect()
}

pub fn read(place: &Path, offset: u64, count: u32) -> Result<Bytes> {
    let mut data = vec![0; count as usize];
    let length = File::open(place)?.read_at(&mut data, offset)?;
    Ok(Bytes::from(data).slice(..length))
}

pub fn sync_parent(place: &Path) -> Result<()> {
    Ok(File::open(place.parent().unwrap_or(place))?.sync_all()?)
}
