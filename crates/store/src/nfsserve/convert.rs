//! Between nfsserve's types and the store's.

use ::nfsserve::nfs::{
    fattr3, fileid3, ftype3, nfsstat3, nfstime3, sattr3, set_atime, set_gid3, set_mode3, set_mtime,
    set_size3, set_uid3,
};

use crate::{Attributes, Device, Error, FileId, FileKind, SetAttributes, SetTime, Timestamp};

pub(super) fn error(status: nfsstat3) -> Error {
    use nfsstat3::*;
    match status {
        NFS3ERR_PERM => Error::NotPermitted,
        NFS3ERR_NOENT => Error::NotFound,
        NFS3ERR_ACCES => Error::AccessDenied,
        NFS3ERR_EXIST => Error::Exists,
        NFS3ERR_XDEV => Error::CrossesVolumes,
        NFS3ERR_NOTDIR => Error::NotDirectory,
        NFS3ERR_ISDIR => Error::IsDirectory,
        NFS3ERR_INVAL | NFS3ERR_BAD_COOKIE => Error::Invalid,
        NFS3ERR_FBIG => Error::TooLarge,
        NFS3ERR_NOSPC => Error::NoSpace,
        NFS3ERR_ROFS => Error::ReadOnly,
        NFS3ERR_MLINK => Error::TooManyLinks,
        NFS3ERR_NAMETOOLONG => Error::NameTooLong,
        NFS3ERR_NOTEMPTY => Error::NotEmpty,
        NFS3ERR_DQUOT => Error::QuotaExceeded,
        NFS3ERR_STALE | NFS3ERR_BADHANDLE => Error::Stale,
        NFS3ERR_NOTSUPP | NFS3ERR_BADTYPE => Error::Unsupported,
        NFS3ERR_JUKEBOX => Error::TryLater,
        NFS3_OK | NFS3ERR_IO | NFS3ERR_NXIO | NFS3ERR_NODEV | NFS3ERR_REMOTE | NFS3ERR_NOT_SYNC
        | NFS3ERR_TOOSMALL | NFS3ERR_SERVERFAULT => Error::Io,
    }
}

/// The id is the one that calls name the file by, whatever `file` says.
pub(super) fn attributes(id: fileid3, file: &fattr3) -> Attributes {
    let time =
        |time: nfstime3| Timestamp { seconds: time.seconds.into(), nanoseconds: time.nseconds };
    Attributes {
        id: FileId::new(id),
        kind: match file.ftype {
            ftype3::NF3REG => FileKind::Regular,
            ftype3::NF3DIR => FileKind::Directory,
            ftype3::NF3BLK => FileKind::BlockDevice,
            ftype3::NF3CHR => FileKind::CharDevice,
            ftype3::NF3LNK => FileKind::Symlink,
            ftype3::NF3SOCK => FileKind::Socket,
            ftype3::NF3FIFO => FileKind::Fifo,
        },
        mode: file.mode & 0o7777,
        links: file.nlink,
        uid: file.uid,
        gid: file.gid,
        size: file.size,
        used: file.used,
        device: Device { major: file.rdev.specdata1, minor: file.rdev.specdata2 },
        accessed: time(file.atime),
        modified: time(file.mtime),
        changed: time(file.ctime),
    }
}

pub(super) fn sattr(change: &SetAttributes) -> sattr3 {
    let time = |time: Timestamp| nfstime3 {
        seconds: time.seconds.clamp(0, u32::MAX.into()) as u32,
        nseconds: time.nanoseconds,
    };
    sattr3 {
        mode: change.mode.map_or(set_mode3::Void, set_mode3::mode),
        uid: change.uid.map_or(set_uid3::Void, set_uid3::uid),
        gid: change.gid.map_or(set_gid3::Void, set_gid3::gid),
        size: change.size.map_or(set_size3::Void, set_size3::size),
        atime: match change.accessed {
            None => set_atime::DONT_CHANGE,
            Some(SetTime::Now) => set_atime::SET_TO_SERVER_TIME,
            Some(SetTime::To(to)) => set_atime::SET_TO_CLIENT_TIME(time(to)),
        },
        mtime: match change.modified {
            None => set_mtime::DONT_CHANGE,
            Some(SetTime::Now) => set_mtime::SET_TO_SERVER_TIME,
            Some(SetTime::To(to)) => set_mtime::SET_TO_CLIENT_TIME(time(to)),
        },
    }
}
