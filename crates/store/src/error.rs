//! Why a store refused or failed a call.

use std::io;

/// The result of a store's method.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a store can tell a client. Each has its NFS status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Only the owner or root may do this.
    #[error("operation not permitted")]
    NotPermitted,
    /// The file's permissions forbid this.
    #[error("permission denied")]
    AccessDenied,
    /// The directory has no such name.
    #[error("no such file or directory")]
    NotFound,
    /// The file with this id is gone for good. Clients never retry, so it is not for passing faults.
    #[error("the file no longer exists")]
    Stale,
    /// The name is taken.
    #[error("the name exists")]
    Exists,
    /// A directory was needed.
    #[error("not a directory")]
    NotDirectory,
    /// Anything but a directory was needed.
    #[error("is a directory")]
    IsDirectory,
    /// The directory has entries.
    #[error("directory not empty")]
    NotEmpty,
    /// A link or rename would cross volumes.
    #[error("not on the same file system")]
    CrossesVolumes,
    /// The arguments make no sense for this file.
    #[error("invalid argument")]
    Invalid,
    /// The name or link target is too long.
    #[error("name too long")]
    NameTooLong,
    /// The file has as many names as it can have.
    #[error("too many links")]
    TooManyLinks,
    /// The file would grow past the largest size.
    #[error("file too large")]
    TooLarge,
    /// The store is full.
    #[error("no space left")]
    NoSpace,
    /// The caller's quota is used up.
    #[error("quota exceeded")]
    QuotaExceeded,
    /// The store cannot be changed.
    #[error("read-only file system")]
    ReadOnly,
    /// The store cannot do this at all. Programs on Linux see error 524, which has no text.
    #[error("not supported")]
    Unsupported,
    /// A passing shortage. Linux clients ask again after five seconds.
    #[error("try again later")]
    TryLater,
    /// The storage failed.
    #[error("input/output error")]
    Io,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Kind;
        match (error.raw_os_error(), error.kind()) {
            (Some(libc::EPERM), _) => Self::NotPermitted,
            (Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS), _) => Self::TryLater,
            // macOS has two words for it, and its file systems take only names in UTF-8.
            (Some(code), _) if code == libc::ENOTSUP => Self::Unsupported,
            (Some(libc::EILSEQ), _) => Self::Invalid,
            (Some(libc::EOPNOTSUPP), _) | (_, Kind::Unsupported) => Self::Unsupported,
            (_, Kind::PermissionDenied | Kind::ExecutableFileBusy | Kind::ResourceBusy) => {
                Self::AccessDenied
            }
            (_, Kind::NotFound) => Self::NotFound,
            (_, Kind::StaleNetworkFileHandle) => Self::Stale,
            (_, Kind::AlreadyExists) => Self::Exists,
            (_, Kind::NotADirectory) => Self::NotDirectory,
            (_, Kind::IsADirectory) => Self::IsDirectory,
            (_, Kind::DirectoryNotEmpty) => Self::NotEmpty,
            (_, Kind::CrossesDevices) => Self::CrossesVolumes,
            (_, Kind::InvalidInput) => Self::Invalid,
            (_, Kind::InvalidFilename) => Self::NameTooLong,
            (_, Kind::TooManyLinks) => Self::TooManyLinks,
            (_, Kind::FileTooLarge) => Self::TooLarge,
            (_, Kind::StorageFull) => Self::NoSpace,
            (_, Kind::QuotaExceeded) => Self::QuotaExceeded,
            (_, Kind::ReadOnlyFilesystem) => Self::ReadOnly,
            (_, Kind::WouldBlock | Kind::Interrupted | Kind::TimedOut | Kind::OutOfMemory) => {
                Self::TryLater
            }
            _ => Self::Io,
        }
    }
}
