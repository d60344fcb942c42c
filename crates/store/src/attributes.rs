//! What identifies and describes a file.

use std::time::{SystemTime, UNIX_EPOCH};

/// A file's identity: the same for all its names, for as long as it exists, and never another's.
///
/// Clients hold it inside file handles, so a store that outlives the server keeps its ids too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId {
    /// Tells apart the file systems within one store. Most stores have only volume zero.
    pub volume: u32,
    /// The number that clients show. It is unique among the volume's present files.
    pub inode: u64,
    /// Tells apart the files that have had one inode number.
    pub generation: u32,
}

impl FileId {
    /// An id for a store that has one volume and never reuses a number.
    pub const fn new(inode: u64) -> Self {
        Self { volume: 0, inode, generation: 0 }
    }
}

/// The seven kinds of file that NFS knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    /// A regular file.
    Regular,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A block device.
    BlockDevice,
    /// A character device.
    CharDevice,
    /// A Unix socket.
    Socket,
    /// A named pipe.
    Fifo,
}

/// A device's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Device {
    /// The driver.
    pub major: u32,
    /// The device among the driver's.
    pub minor: u32,
}

/// A time since the start of 1970. NFSv3 shows clients only the years up to 2106.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    /// Whole seconds.
    pub seconds: i64,
    /// Under a billion.
    pub nanoseconds: u32,
}

impl Timestamp {
    /// The time on this machine's clock.
    pub fn now() -> Self {
        SystemTime::now().into()
    }
}

impl From<SystemTime> for Timestamp {
    /// Times before 1970 become its start.
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        let seconds = i64::try_from(since.as_secs()).unwrap_or(i64::MAX);
        Self { seconds, nanoseconds: since.subsec_nanos() }
    }
}

/// What `stat` would say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// Which file this is.
    pub id: FileId,
    /// Its kind.
    pub kind: FileKind,
    /// The twelve permission bits.
    pub mode: u32,
    /// How many names it has.
    pub links: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// Its length in bytes.
    pub size: u64,
    /// The bytes of storage that it takes.
    pub used: u64,
    /// The numbers, if it is a device.
    pub device: Device,
    /// When its data was last read.
    pub accessed: Timestamp,
    /// When its data last changed.
    pub modified: Timestamp,
    /// When its data or attributes last changed. Clients drop their caches when this moves.
    pub changed: Timestamp,
}

impl Attributes {
    /// An empty file of root's that all may read, with one name and times of zero.
    ///
    /// Its mode is 644, or 755 for a directory. A client's root is squashed by
    /// default, so no one can write to it until it has another owner or mode.
    pub fn new(id: FileId, kind: FileKind) -> Self {
        Self {
            id,
            kind,
            mode: if kind == FileKind::Directory { 0o755 } else { 0o644 },
            links: 1,
            uid: 0,
            gid: 0,
            size: 0,
            used: 0,
            device: Device::default(),
            accessed: Timestamp::default(),
            modified: Timestamp::default(),
            changed: Timestamp::default(),
        }
    }

    /// The same as [`new`](Self::new) without an id, for a [`PathStore`](crate::PathStore).
    pub fn of_kind(kind: FileKind) -> Self {
        Self::new(FileId::new(0), kind)
    }

    /// The same, with this id.
    #[must_use]
    pub fn with_id(self, id: FileId) -> Self {
        Self { id, ..self }
    }

    /// The same, with the twelve permission bits of `mode`.
    #[must_use]
    pub fn with_mode(self, mode: u32) -> Self {
        Self { mode: mode & 0o7777, ..self }
    }

    /// The same, with this many names.
    #[must_use]
    pub fn with_links(self, links: u32) -> Self {
        Self { links, ..self }
    }

    /// The same, with this owner and group.
    #[must_use]
    pub fn with_owner(self, uid: u32, gid: u32) -> Self {
        Self { uid, gid, ..self }
    }

    /// The same, with this length and as many bytes used.
    #[must_use]
    pub fn with_size(self, size: u64) -> Self {
        Self { size, used: size, ..self }
    }

    /// The same, with all three times set to `time`.
    #[must_use]
    pub fn with_times(self, time: impl Into<Timestamp>) -> Self {
        let time = time.into();
        Self { accessed: time, modified: time, changed: time, ..self }
    }

    /// Whether this is a directory.
    pub fn is_dir(&self) -> bool {
        self.kind == FileKind::Directory
    }
}

/// A new value for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetTime {
    /// The store's clock.
    Now,
    /// The time given.
    To(Timestamp),
}

/// A change of attributes. What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetAttributes {
    /// The twelve permission bits.
    pub mode: Option<u32>,
    /// The owner.
    pub uid: Option<u32>,
    /// The group.
    pub gid: Option<u32>,
    /// The length of a regular file, which is cut or extended with zeros.
    pub size: Option<u64>,
    /// The time of last access.
    pub accessed: Option<SetTime>,
    /// The time of last modification.
    pub modified: Option<SetTime>,
}

impl SetAttributes {
    /// The same, with this mode, or with no change to it for `None`.
    pub fn with_mode(self, mode: impl Into<Option<u32>>) -> Self {
        Self { mode: mode.into(), ..self }
    }

    /// The same, with this owner, or with no change to it for `None`.
    pub fn with_uid(self, uid: impl Into<Option<u32>>) -> Self {
        Self { uid: uid.into(), ..self }
    }

    /// The same, with this group, or with no change to it for `None`.
    pub fn with_gid(self, gid: impl Into<Option<u32>>) -> Self {
        Self { gid: gid.into(), ..self }
    }

    /// The same, with this size, or with no change to it for `None`.
    pub fn with_size(self, size: impl Into<Option<u64>>) -> Self {
        Self { size: size.into(), ..self }
    }

    /// The same, with this access time, or with no change to it for `None`.
    pub fn with_accessed(self, accessed: impl Into<Option<SetTime>>) -> Self {
        Self { accessed: accessed.into(), ..self }
    }

    /// The same, with this modification time, or with no change to it for `None`.
    pub fn with_modified(self, modified: impl Into<Option<SetTime>>) -> Self {
        Self { modified: modified.into(), ..self }
    }
}
