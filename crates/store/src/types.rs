//! The arguments and results of a store's methods.

use std::time::Duration;

use smart_default::SmartDefault;

use super::{Attributes, Caller, Device, FileKind, Name};

/// What a store can do. Start from the default, and set fields.
#[derive(Clone, SmartDefault)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether every client is served read-only, whatever its rule says. Clients then know that
    /// a change will fail before they try it. Default: no.
    pub read_only: bool,
    /// Whether [`link`](super::Store::link) works. Default: no.
    pub hard_links: bool,
    /// Whether symbolic links work. Default: yes. It only tells clients: a store without them
    /// refuses them in [`create`](super::Store::create).
    #[default(true)]
    pub symlinks: bool,
    /// Whether names that differ only in case are the same name. Default: no.
    pub ignores_case: bool,
    /// The most names that a file can have. Default: 1.
    #[default(1)]
    pub max_links: u32,
    /// The most bytes in a name. Default, and at most: 255.
    #[default(Name::MAX_LEN as u32)]
    pub max_name_len: u32,
    /// The largest size of a file. The server refuses a write or size past it, but any client can
    /// ask for this much in one call. Default, and at most: 2⁶³ − 1.
    #[default(i64::MAX as u64)]
    pub max_file_size: u64,
    /// Set by a store that can act as only one user. Every caller is then treated as that user.
    ///
    /// The server also holds two kinds of caller to what the modes allow them: those whom a rule is
    /// told to squash, and, where root mounts an ordinary user's server as a
    /// local client, this machine's other accounts.
    pub acts_as: Option<Caller>,
    /// The secret that signs file handles, for a store that keeps it with its files, or whose files
    /// last no longer than it does. Otherwise the server keeps one in its state directory.
    pub handle_key: Option<[u8; 16]>,
    /// How long a file must go unused before [`idle`](super::Store::idle) is called. Default: never.
    pub idle_after: Option<Duration>,
    /// Whether the changes that it has committed outlive the server's process. Only then does the
    /// server keep replies in the state directory, for calls that are resent after a restart.
    /// Default: no.
    pub persistent: bool,
    /// Whether the store records each call with its change, and can [`recall`](super::Store::recall)
    /// it. The server then keeps no replies for it in the state directory. Default: no.
    pub remembers_calls: bool,
    /// How many changes can share one round trip to whatever holds the files. Adaptive pacing lets
    /// that many changes and commits run at once, up to `max_running`. Default: 1.
    #[default(1)]
    pub batch_len: u32,
}

impl Capabilities {
    /// The default, for a store that takes no change.
    pub fn read_only() -> Self {
        Self { read_only: true, ..Self::default() }
    }
}

/// The kind of file to create, with what that kind needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewFile<'a> {
    /// An empty regular file.
    Regular,
    /// An empty directory.
    Directory,
    /// A symbolic link to this target, which is not empty and has no NUL.
    Symlink(&'a [u8]),
    /// A block device.
    BlockDevice(Device),
    /// A character device.
    CharDevice(Device),
    /// A Unix socket.
    Socket,
    /// A named pipe.
    Fifo,
}

impl NewFile<'_> {
    /// The kind that the file will have.
    pub fn kind(&self) -> FileKind {
        match self {
            Self::Regular => FileKind::Regular,
            Self::Directory => FileKind::Directory,
            Self::Symlink(_) => FileKind::Symlink,
            Self::BlockDevice(_) => FileKind::BlockDevice,
            Self::CharDevice(_) => FileKind::CharDevice,
            Self::Socket => FileKind::Socket,
            Self::Fifo => FileKind::Fifo,
        }
    }
}

/// How much of a write survives a power cut, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stability {
    /// Maybe nothing, until it is committed.
    Unstable,
    /// The data, and the size needed to read it.
    Data,
    /// The data and all of the file's attributes.
    File,
}

/// The result of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// How many bytes were written.
    pub count: usize,
    /// How durable they are.
    pub stability: Stability,
}

impl Written {
    /// `count` bytes were written, and have `stability`.
    pub const fn new(count: usize, stability: Stability) -> Self {
        Self { count, stability }
    }
}

/// The bytes of a file from `start` up to, but not including, `end`. Either may be past its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteRange {
    /// The first byte.
    pub start: u64,
    /// The byte after the last.
    pub end: u64,
}

impl ByteRange {
    /// The whole file.
    pub const ALL: Self = Self { start: 0, end: u64::MAX };

    /// `length` bytes from `start`, or as many as there can be.
    pub const fn at(start: u64, length: u64) -> Self {
        Self { start, end: start.saturating_add(length) }
    }

    /// How many bytes it covers.
    pub const fn len(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// Whether it covers nothing.
    pub const fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A position in a directory, of the store's choosing. It comes back from clients, so it may be
/// any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Cookie(pub u64);

impl Cookie {
    /// Before the first entry. No entry may have this cookie.
    pub const START: Self = Self(0);
}

/// Which part of a directory is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// The cookie of the last entry that the client has.
    pub after: Cookie,
    /// About how many entries the reply has room for. More may be dropped; fewer cost a round trip.
    pub limit: usize,
    /// Whether the entries' attributes are wanted.
    pub with_attributes: bool,
}

impl Listing {
    /// Up to `limit` entries that follow `after`.
    pub const fn new(after: Cookie, limit: usize, with_attributes: bool) -> Self {
        Self { after, limit, with_attributes }
    }
}

/// One name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirEntry {
    /// The name.
    pub name: Name,
    /// The inode number of its file.
    pub inode: u64,
    /// Where to go on after this entry.
    pub cookie: Cookie,
    /// Its file's attributes. They can always be left out; clients then look the name up.
    pub attributes: Option<Attributes>,
}

impl DirEntry {
    /// An entry without attributes.
    pub fn new(name: Name, inode: u64, cookie: Cookie) -> Self {
        Self { name, inode, cookie, attributes: None }
    }

    /// An entry with its file's attributes.
    pub fn with_attributes(name: Name, attributes: Attributes, cookie: Cookie) -> Self {
        Self { name, inode: attributes.id.inode, cookie, attributes: Some(attributes) }
    }
}

/// Consecutive entries of a directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirPage {
    /// The entries.
    pub entries: Vec<DirEntry>,
    /// Whether none follows them.
    pub is_last: bool,
}

impl DirPage {
    /// With `is_last`, the directory ends after `entries`.
    pub const fn new(entries: Vec<DirEntry>, is_last: bool) -> Self {
        Self { entries, is_last }
    }
}

/// The size and use of a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// Its size.
    pub total_bytes: u64,
    /// What is unused.
    pub free_bytes: u64,
    /// What an ordinary user can still use.
    pub available_bytes: u64,
    /// How many files it can hold.
    pub total_files: u64,
    /// How many more it can hold.
    pub free_files: u64,
    /// How many more an ordinary user can make.
    pub available_files: u64,
}
