//! Making, removing and moving the names in a directory.

use std::fs::File;
use std::io;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{PathFd, unsupported};

impl PathFd {
    /// Makes and opens a regular file in this directory.
    pub fn make_file(&self, name: &[u8], mode: u32) -> io::Result<File> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(fs::openat(self.as_directory()?, name, flags | OFlags::NOFOLLOW, raw(mode))?.into())
    }

    pub fn make_unnamed_file(&self, _: u32) -> io::Result<File> {
        unsupported()
    }

    pub fn make_directory(&self, name: &[u8], mode: u32) -> io::Result<()> {
        Ok(fs::mkdirat(self.as_directory()?, name, raw(mode))?)
    }

    pub fn make_symlink(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(target, self.as_directory()?, name)?)
    }

    /// Makes a device, a socket or a FIFO.
    pub fn make_special(
        &self,
        name: &[u8],
        kind: FileType,
        mode: u32,
        (major, minor): (u32, u32),
    ) -> io::Result<()> {
        // The system call would silently drop the higher bits.
        if major >= 1 << 8 || minor >= 1 << 20 {
            return Err(Errno::INVAL.into());
        }
        Ok(fs::mknodat(self.as_directory()?, name, kind, raw(mode), fs::makedev(major, minor))?)
    }

    /// Gives `file` a name in this directory.
    pub fn link(&self, name: &[u8], file: &Self) -> io::Result<()> {
        let (dir, (from, _)) = (self.as_directory()?, file.checked_place()?);
        match fs::linkat(&from.dir, &*from.name, dir, name, AtFlags::empty()) {
            Err(Errno::NOENT) => file.checked_place().and(Err(Errno::NOENT.into())),
            linked => Ok(linked?),
        }
    }

    pub fn remove(&self, name: &[u8], is_directory: bool) -> io::Result<()> {
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let names_directory = || self.status_of(name).is_ok_and(|status| status.is_dir());
        match fs::unlinkat(self.as_directory()?, name, flags) {
            // POSIX has no clearer word for it.
            Err(Errno::PERM) if !is_directory && names_directory() => Err(Errno::ISDIR.into()),
            removed => Ok(removed?),
        }
    }

    pub fn rename(&self, name: &[u8], to_dir: &Self, to_name: &[u8]) -> io::Result<()> {
        Ok(fs::renameat(self.as_directory()?, name, to_dir.as_directory()?, to_name)?)
    }
}

fn raw(mode: u32) -> Mode {
    Mode::from_raw_mode(mode as _)
}
