//! What `stat` says about one file.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, FileType, Stat};
use rustix::path::Arg;

use crate::fs::Status;

pub(super) fn status_of_open(file: &File) -> io::Result<Status> {
    Ok(convert(&fs::fstat(file)?))
}

pub(super) fn status_at(dir: impl AsFd, name: impl Arg) -> io::Result<Status> {
    Ok(convert(&fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?))
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ from system to system")]
fn convert(raw: &Stat) -> Status {
    Status {
        device: raw.st_dev as u64,
        inode: raw.st_ino as u64,
        kind: FileType::from_raw_mode(raw.st_mode as _),
        mode: raw.st_mode as u32 & 0o7777,
        links: raw.st_nlink as u32,
        uid: raw.st_uid,
        gid: raw.st_gid,
        size: raw.st_size as u64,
        used: (raw.st_blocks as u64).saturating_mul(512),
        special: (fs::major(raw.st_rdev), fs::minor(raw.st_rdev)),
        accessed: (raw.st_atime as i64, raw.st_atime_nsec as u32),
        modified: (raw.st_mtime as i64, raw.st_mtime_nsec as u32),
        changed: (raw.st_ctime as i64, raw.st_ctime_nsec as u32),
        // Ids may rest on it, and macOS moves it back when an earlier modification time is set.
        born: None,
        is_mount_root: false,
        is_protected: false,
    }
}
