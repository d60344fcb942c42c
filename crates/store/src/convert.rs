//! Conversions to and from the types of the standard library and of tokio.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, major, minor};
use tokio::task::JoinError;

use crate::{Attributes, Device, Error, FileKind, Name, SetTime, Timestamp};

impl From<JoinError> for Error {
    /// The task panicked, or its runtime is ending.
    fn from(_: JoinError) -> Self {
        Self::Io
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::from_raw_os_error(match error {
            Error::NotPermitted => libc::EPERM,
            Error::AccessDenied => libc::EACCES,
            Error::NotFound => libc::ENOENT,
            Error::Stale => libc::ESTALE,
            Error::Exists => libc::EEXIST,
            Error::NotDirectory => libc::ENOTDIR,
            Error::IsDirectory => libc::EISDIR,
            Error::NotEmpty => libc::ENOTEMPTY,
            Error::CrossesVolumes => libc::EXDEV,
            Error::Invalid => libc::EINVAL,
            Error::NameTooLong => libc::ENAMETOOLONG,
            Error::TooManyLinks => libc::EMLINK,
            Error::TooLarge => libc::EFBIG,
            Error::NoSpace => libc::ENOSPC,
            Error::QuotaExceeded => libc::EDQUOT,
            Error::ReadOnly => libc::EROFS,
            Error::Unsupported => libc::EOPNOTSUPP,
            Error::TryLater => libc::EAGAIN,
            Error::Io => libc::EIO,
        })
    }
}

impl From<Timestamp> for SystemTime {
    /// A time that the system cannot hold becomes the start of 1970.
    fn from(time: Timestamp) -> Self {
        let whole = Duration::from_secs(time.seconds.unsigned_abs());
        let second = if time.seconds < 0 {
            UNIX_EPOCH.checked_sub(whole)
        } else {
            UNIX_EPOCH.checked_add(whole)
        };
        let rest = Duration::from_nanos(time.nanoseconds.into());
        second.and_then(|second| second.checked_add(rest)).unwrap_or(UNIX_EPOCH)
    }
}

impl From<SystemTime> for SetTime {
    fn from(time: SystemTime) -> Self {
        Self::To(time.into())
    }
}

impl From<SetTime> for SystemTime {
    /// [`SetTime::Now`] reads the clock.
    fn from(time: SetTime) -> Self {
        if let SetTime::To(time) = time { time.into() } else { Self::now() }
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        OsStr::from_bytes(self.as_bytes()).as_ref()
    }
}

impl TryFrom<&OsStr> for Name {
    type Error = Error;

    fn try_from(name: &OsStr) -> Result<Self, Error> {
        Self::new(name.as_bytes())
    }
}

impl TryFrom<&Path> for Name {
    type Error = Error;

    /// Fails unless the path is a single name.
    fn try_from(name: &Path) -> Result<Self, Error> {
        name.as_os_str().try_into()
    }
}

impl From<&Metadata> for Attributes {
    /// All but the id, which [`with_id`](Self::with_id) gives.
    fn from(file: &Metadata) -> Self {
        let kind = match FileType::from_raw_mode(file.mode() as _) {
            FileType::Directory => FileKind::Directory,
            FileType::Symlink => FileKind::Symlink,
            FileType::Fifo => FileKind::Fifo,
            FileType::Socket => FileKind::Socket,
            FileType::CharacterDevice => FileKind::CharDevice,
            FileType::BlockDevice => FileKind::BlockDevice,
            FileType::RegularFile | FileType::Unknown => FileKind::Regular,
        };
        let time = |seconds, nanoseconds| Timestamp { seconds, nanoseconds: nanoseconds as u32 };
        Self {
            mode: file.mode() & 0o7777,
            links: file.nlink().try_into().unwrap_or(u32::MAX),
            uid: file.uid(),
            gid: file.gid(),
            size: file.size(),
            used: file.blocks().saturating_mul(512),
            device: Device { major: major(file.rdev() as _), minor: minor(file.rdev() as _) },
            accessed: time(file.atime(), file.atime_nsec()),
            modified: time(file.mtime(), file.mtime_nsec()),
            changed: time(file.ctime(), file.ctime_nsec()),
            ..Self::of_kind(kind)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_times_and_names_come_back_as_they_were() {
        use Error::*;
        for error in [
            NotPermitted,
            AccessDenied,
            NotFound,
            Stale,
            Exists,
            NotDirectory,
            IsDirectory,
            NotEmpty,
            CrossesVolumes,
            Invalid,
            NameTooLong,
            TooManyLinks,
            TooLarge,
            NoSpace,
            QuotaExceeded,
            ReadOnly,
            Unsupported,
            TryLater,
            Io,
        ] {
            assert_eq!(Error::from(io::Error::from(error)), error);
        }
        let time = Timestamp { seconds: 1_700_000_000, nanoseconds: 7 };
        assert_eq!(Timestamp::from(SystemTime::from(time)), time);
        let early = SystemTime::from(Timestamp { seconds: -1, nanoseconds: 750_000_000 });
        assert_eq!(early, UNIX_EPOCH - Duration::from_millis(250));
        let name = Name::new(b"\xff").unwrap();
        assert_eq!(Name::try_from(name.as_ref()), Ok(name));
        assert_eq!(Name::try_from(Path::new("a/b")), Err(Invalid));
    }
}
