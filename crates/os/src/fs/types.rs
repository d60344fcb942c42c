//! What both sets of file system calls take and give.

use std::io;

use rustix::fs::{self, FileType, Gid, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;

/// Whether a call may wait for storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoMode {
    /// Fail with `WouldBlock` unless the kernel's caches have the answer.
    CachedOnly,
    /// Take as long as it takes.
    Wait,
}

/// What a file is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    ReadWrite,
}

/// What to do with one of a file's times.
#[derive(Clone, Copy, Debug)]
pub enum TimeChange {
    Keep,
    Now,
    To(Time),
}

/// What a write waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteSync {
    Nothing,
    Data,
    DataAndAttributes,
}

/// One name in a directory.
pub struct Entry<'a> {
    pub name: &'a [u8],
    /// At a mount point, the number of the directory that the mount hides.
    pub inode: u64,
    /// `Unknown` on file systems that do not record it.
    pub kind: FileType,
    /// The offset of the next entry.
    pub next: u64,
}

/// Seconds and nanoseconds since the start of 1970.
pub type Time = (i64, u32);

/// What the kernel says about one file.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// The file system's device number, which lasts only until it is unmounted.
    pub device: u64,
    pub inode: u64,
    pub kind: FileType,
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub used: u64,
    /// The major and minor number of a device file.
    pub special: (u32, u32),
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
    pub born: Option<Time>,
    pub is_mount_root: bool,
    /// Immutable or append-only.
    pub is_protected: bool,
}

impl Status {
    pub fn is_dir(&self) -> bool {
        self.kind == FileType::Directory
    }
}

impl Access {
    pub(super) fn flags(self) -> OFlags {
        match self {
            Self::Read => OFlags::RDONLY,
            Self::Write => OFlags::WRONLY,
            Self::ReadWrite => OFlags::RDWR,
        }
    }
}

pub(super) fn timestamps(accessed: TimeChange, modified: TimeChange) -> Timestamps {
    let encode = |change| match change {
        TimeChange::Keep => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        TimeChange::Now => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
        TimeChange::To((seconds, nanos)) => Timespec { tv_sec: seconds, tv_nsec: nanos.into() },
    };
    Timestamps { last_access: encode(accessed), last_modification: encode(modified) }
}

/// To the kernel the largest id means "no change".
pub(super) fn owner_ids(
    uid: Option<u32>,
    gid: Option<u32>,
) -> io::Result<(Option<Uid>, Option<Gid>)> {
    if uid == Some(u32::MAX) || gid == Some(u32::MAX) {
        return Err(Errno::INVAL.into());
    }
    Ok((uid.map(Uid::from_raw), gid.map(Gid::from_raw)))
}
