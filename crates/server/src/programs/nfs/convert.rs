//! Between the store's types and the wire's.

use pacenfs_xdr::nfs::{self as wire, FileType, Stable};

use super::error::Error;
use crate::store::{Attributes, FileKind, SetAttributes, SetTime, Stability, Timestamp};

const PERMISSION_BITS: u32 = 0o7777;
const NANOSECONDS_PER_SECOND: u32 = 1_000_000_000;

pub(super) fn attr(file: &Attributes, fsid: u64, fileid: u64) -> wire::Attr {
    wire::Attr {
        kind: match file.kind {
            FileKind::Regular => FileType::Regular,
            FileKind::Directory => FileType::Directory,
            FileKind::Symlink => FileType::Symlink,
            FileKind::BlockDevice => FileType::Block,
            FileKind::CharDevice => FileType::Character,
            FileKind::Socket => FileType::Socket,
            FileKind::Fifo => FileType::Fifo,
        },
        mode: file.mode & PERMISSION_BITS,
        nlink: file.links,
        uid: file.uid,
        gid: file.gid,
        size: file.size,
        used: file.used,
        rdev: wire::Device { major: file.device.major, minor: file.device.minor },
        fsid,
        fileid,
        atime: time(file.accessed),
        mtime: time(file.modified),
        ctime: time(file.changed),
    }
}

/// An id that fits in 32 bits stays as it is. None becomes 0, which old programs take for no file.
pub(super) fn short_id(id: u64) -> u64 {
    // Both halves may be small numbers, as a snapshot's and an inode's are, so one is spread out.
    let spread = ((id >> 32) as u32).wrapping_mul(0x9e37_79b1);
    u64::from((id as u32 ^ spread).max(1))
}

pub(super) fn wcc_attr(file: &Attributes) -> wire::WccAttr {
    wire::WccAttr { size: file.size, mtime: time(file.modified), ctime: time(file.changed) }
}

/// Times outside 1970 to 2106 stop at the nearer end.
pub(super) fn time(time: Timestamp) -> wire::Time {
    let seconds = time.seconds.clamp(0, u32::MAX.into()) as u32;
    wire::Time { seconds, nanoseconds: time.nanoseconds }
}

pub(super) fn change(attr: wire::SetAttr) -> Result<SetAttributes, Error> {
    // As in chown(2), an id of -1 means no change.
    let id = |id: Option<u32>| id.filter(|&id| id != u32::MAX);
    Ok(SetAttributes::default()
        .with_mode(attr.mode.map(|mode| mode & PERMISSION_BITS))
        .with_uid(id(attr.uid))
        .with_gid(id(attr.gid))
        .with_size(attr.size)
        .with_accessed(set_time(attr.atime)?)
        .with_modified(set_time(attr.mtime)?))
}

fn set_time(time: wire::SetTime) -> Result<Option<SetTime>, Error> {
    match time {
        wire::SetTime::Keep => Ok(None),
        wire::SetTime::Server => Ok(Some(SetTime::Now)),
        wire::SetTime::Client { time } if time.nanoseconds >= NANOSECONDS_PER_SECOND => {
            Err(Error::Inval)
        }
        wire::SetTime::Client { time: wire::Time { seconds, nanoseconds } } => {
            Ok(Some(SetTime::To(Timestamp { seconds: seconds.into(), nanoseconds })))
        }
    }
}

pub(super) fn stability(stable: Stable) -> Stability {
    match stable {
        Stable::Unstable => Stability::Unstable,
        Stable::DataSync => Stability::Data,
        Stable::FileSync => Stability::File,
    }
}

pub(super) fn stable(stability: Stability) -> Stable {
    match stability {
        Stability::Unstable => Stable::Unstable,
        Stability::Data => Stable::DataSync,
        Stability::File => Stable::FileSync,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn ids_with_small_halves_stay_apart_when_short() {
        let ids = (0..256).flat_map(|high| (1..=256).map(move |low| short_id(high << 32 | low)));
        assert_eq!(HashSet::<u64>::from_iter(ids).len(), 256 * 256);
        assert_eq!(short_id(0xffff_ffff), 0xffff_ffff);
    }
}
