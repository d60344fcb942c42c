//! What the kernel says about one file.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, FileType, StatxAttributes, StatxFlags, StatxTimestamp};
use rustix::path::Arg;

use super::PathFd;
use crate::fs::{HandleKind, KernelHandle, Status};

impl PathFd {
    pub fn status(&self) -> io::Result<Status> {
        self.status_of(c"")
    }

    /// Has the kernel ask the file system again, where it caches a file's status.
    pub fn refresh(&self) -> io::Result<()> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        Ok(fs::statx(self, c"", flags, StatxFlags::BASIC_STATS).map(drop)?)
    }

    /// The status of this directory's entry `name`, or of the file itself if that is empty.
    pub fn status_of(&self, name: impl Arg) -> io::Result<Status> {
        self.statx(name, AtFlags::empty())
    }

    /// Like [`status_of`](Self::status_of), but never asks the server of a FUSE or network file
    /// system that turns out to be mounted there. What it says of such a file may be old.
    pub fn cached_status_of(&self, name: impl Arg) -> io::Result<Status> {
        self.statx(name, AtFlags::STATX_DONT_SYNC)
    }

    fn statx(&self, name: impl Arg, more: AtFlags) -> io::Result<Status> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | more;
        let raw = fs::statx(self, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |time: StatxTimestamp| (time.tv_sec, time.tv_nsec);
        Ok(Status {
            device: fs::makedev(raw.stx_dev_major, raw.stx_dev_minor),
            inode: raw.stx_ino,
            kind: FileType::from_raw_mode(raw.stx_mode.into()),
            mode: u32::from(raw.stx_mode) & 0o7777,
            links: raw.stx_nlink,
            uid: raw.stx_uid,
            gid: raw.stx_gid,
            size: raw.stx_size,
            used: raw.stx_blocks.saturating_mul(512),
            special: (raw.stx_rdev_major, raw.stx_rdev_minor),
            accessed: time(raw.stx_atime),
            modified: time(raw.stx_mtime),
            changed: time(raw.stx_ctime),
            born: (raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(raw.stx_btime)),
            is_mount_root: raw.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            is_protected: raw
                .stx_attributes
                .intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND),
        })
    }

    /// The handle of this directory's entry `name`, or of the file itself if that is empty.
    pub fn handle_of(&self, name: impl Arg, kind: HandleKind) -> io::Result<KernelHandle> {
        KernelHandle::of(self.as_fd(), name, kind)
    }

    /// The file that has `handle`, anywhere on the file system of `dir`. Needs
    /// `CAP_DAC_READ_SEARCH`.
    pub fn by_handle(dir: &File, handle: &KernelHandle) -> io::Result<Self> {
        handle.open(dir.as_fd()).map(Self)
    }
}
