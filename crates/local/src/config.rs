//! The local store's settings.

use std::io;
use std::time::Duration;

use pacenfs_os::fs::{self, descriptor_limit};

use super::usage::{PROCESS_USAGE, Usage};

/// Settings for a [`LocalStore`](super::LocalStore).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LocalConfig {
    /// How a commit of part of a file is made durable.
    pub range_sync: RangeSync,
}

/// A way to make part of a file durable. Where a range is too large for it, or the file system
/// refuses it, the whole file is synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RangeSync {
    /// [`IoUring`](Self::IoUring) where it is allowed, or else [`Msync`](Self::Msync).
    #[default]
    Auto,
    /// io_uring's ranged `fsync`, which covers all of the file's attributes. The store does not
    /// open where io_uring is missing or forbidden.
    IoUring,
    /// `msync` on a mapping of the range. It covers the data and the size, so a power cut can still
    /// lose the modification time.
    Msync,
    /// `fsync` of the whole file, which costs as much as all of its unsynced data.
    Fsync,
}

impl RangeSync {
    /// Settles what `Auto` means here.
    pub(super) fn settle(self) -> io::Result<Self> {
        match self {
            Self::Auto if fs::check_ring().is_ok() => Ok(Self::IoUring),
            Self::Auto => Ok(Self::Msync),
            Self::IoUring => fs::check_ring().map(|()| self).map_err(|error| {
                io::Error::new(
                    io::ErrorKind::Unsupported,
                    format!("io_uring is not available: {error}"),
                )
            }),
            Self::Msync | Self::Fsync => Ok(self),
        }
    }
}

/// Bounds and fallbacks that only tests choose.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    /// How many files the descriptor cache holds, each with one or two descriptors.
    pub nodes: usize,
    /// How many files may be open for writing.
    pub writers: usize,
    /// The most threads for one kind of call. The server starts as many calls of a kind by default,
    /// and a quarter of them for one file, so a file that hangs leaves threads for the others.
    pub threads: usize,
    pub usage: &'static Usage,
    pub index_bytes: usize,
    /// How long a cached file is believed to be inside the export without looking.
    pub trust: Duration,
    pub node_idle: Duration,
    /// Short, because a program cannot be run while it is open for writing.
    pub writer_idle: Duration,
    /// How long an idle file's unsynced data is watched for write errors before it is waited for.
    /// By then the kernel has written it out.
    pub dirty_idle: Duration,
    /// The least time for which a search's "not found" stands.
    pub absence: Duration,
    pub use_openat2: bool,
    pub use_kernel_handles: bool,
    pub use_unnamed_files: bool,
    pub use_open_by_handle: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        // At most three eighths of the limit, which leaves the rest for connections.
        let share = descriptor_limit() / 8;
        Self {
            nodes: share.min(8192),
            writers: share.clamp(1, 1024),
            threads: 512,
            usage: &PROCESS_USAGE,
            index_bytes: 160 << 20,
            trust: Duration::from_millis(500),
            node_idle: Duration::from_secs(2),
            writer_idle: Duration::from_millis(750),
            dirty_idle: Duration::from_secs(60),
            absence: Duration::from_secs(2),
            use_openat2: true,
            use_kernel_handles: true,
            use_unnamed_files: true,
            use_open_by_handle: true,
        }
    }
}
