//! Version 2 of what a bucket holds, which only adds to version 1. Both must open for ever;
//! docs/formats.md describes them.
//!
//! Numbers are big-endian, so that keys sort as their numbers do.

use std::ops::Bound;

use bytes::{BufMut, Bytes};
use hex::FromHex;
use pacenfs_store::{
    Acl, AclTag, Attributes, CallId, Cookie, Device, FileAcls, FileId, FileKind, Name, Permissions,
    Recalled, Timestamp,
};

use super::chunk::{CHUNK_LEN, ChunkId, Extent, Extents, Form, ObjectId};

pub(super) const MARKER: &str = "pacenfs";
pub(super) const LEASE: &str = "lease";
pub(super) const INDEX_FOLDER: &str = "index";
pub(super) const DATA_FOLDER: &str = "data";
pub(super) const PROBE_FOLDER: &str = "probe";
pub(super) const ROOT: FileId = FileId::new(1);
/// The directory that holds the snapshots' tops. No name leads to it, and no inode is higher.
pub(super) const SNAPSHOTS: FileId = FileId::new((1 << INODE_BITS) - 1);
/// Keeps the inode numbers that clients see positive.
pub(super) const LAST_SNAPSHOT: u64 = (1 << (63 - INODE_BITS)) - 1;

const INODE_BITS: u32 = 40;
const VERSION: u32 = 2;
const MARKER_START: &str = "pacenfs layout ";
const LEASE_START: &str = "pacenfs lease 1";
/// A form is stored as its place in this list, in the byte above an object's length. The six higher
/// bits of that byte are kept to name a compression and a cipher.
const FORMS: [Form; 3] = [Form::Unchecked, Form::Checked, Form::Inline];
const FORM_SHIFT: u32 = 24;
/// A kind is stored as its place in this list.
const KINDS: [FileKind; 7] = [
    FileKind::Regular,
    FileKind::Directory,
    FileKind::Symlink,
    FileKind::BlockDevice,
    FileKind::CharDevice,
    FileKind::Socket,
    FileKind::Fifo,
];

pub type HandleKey = [u8; 16];

/// The inode number that clients see. With a volume of its own, a snapshot would become a mount
/// point on Linux, which `rmdir` refuses.
pub(super) fn in_snapshot(snapshot: u64, inode: u64) -> u64 {
    snapshot << INODE_BITS | inode
}

/// The snapshot, which is 0 for a live file, and the inode in its index.
pub(super) fn split_inode(inode: u64) -> (u64, u64) {
    (inode >> INODE_BITS, inode & SNAPSHOTS.inode)
}

#[derive(Debug, PartialEq, Eq)]
pub enum Marker {
    Current(HandleKey),
    /// Of layout 1.
    Earlier(HandleKey),
    OtherVersion(u32),
    Foreign,
}

impl Marker {
    pub fn encode(key: HandleKey) -> String {
        format!("{MARKER_START}{VERSION}\nhandle key {:032x}\n", u128::from_be_bytes(key))
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let mut lines = text.lines();
        let mut field = |label| lines.next()?.strip_prefix(label);
        match field(MARKER_START).and_then(|version| version.parse().ok()) {
            Some(version @ 1..=VERSION) => {
                field("handle key ").and_then(|digits| FromHex::from_hex(digits).ok()).map_or(
                    Self::Foreign,
                    if version == VERSION { Self::Current } else { Self::Earlier },
                )
            }
            Some(other) => Self::OtherVersion(other),
            None => Self::Foreign,
        }
    }
}

/// What the lease says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holder {
    /// Drawn each time that a server asks for the lease. `None` if it is free.
    pub run: Option<u128>,
    /// What that server's next process will know it by.
    pub seat: Option<u128>,
    /// A run that was told to go, and may still be answering calls.
    pub replaces: Option<u128>,
    /// How often the lease has been written.
    pub count: u64,
}

impl Holder {
    /// Stands for a lease that cannot be read, and so must be waited out.
    pub const UNKNOWN: Self = Self { run: Some(0), seat: None, replaces: None, count: 0 };

    pub fn encode(&self) -> String {
        let [run, seat, replaces] = [self.run, self.seat, self.replaces]
            .map(|id| id.map_or("-".into(), |id| format!("{id:032x}")));
        format!(
            "{LEASE_START}\nrun {run}\nseat {seat}\nreplaces {replaces}\ncount {}\n",
            self.count
        )
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.lines();
        lines.next().filter(|&first| first == LEASE_START)?;
        let mut field = |label| lines.next()?.strip_prefix(label);
        let mut id = |label| match field(label)? {
            "-" => Some(None),
            digits => u128::from_str_radix(digits, 16).ok().map(Some),
        };
        let (run, seat, replaces) = (id("run ")?, id("seat ")?, id("replaces ")?);
        Some(Self { run, seat, replaces, count: field("count ")?.parse().ok()? })
    }
}

impl ObjectId {
    pub fn name(self) -> String {
        let Self { chunk: ChunkId { inode, index }, epoch, serial } = self;
        format!("{inode:016x}-{index:010x}-{epoch:x}-{serial:x}")
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let mut numbers = name.split('-').map(|digits| u64::from_str_radix(digits, 16).ok());
        let mut next = || numbers.next()?;
        let chunk = ChunkId { inode: next()?, index: next()? };
        let id = Self { chunk, epoch: next()?.try_into().ok()?, serial: next()? };
        (id.name() == name).then_some(id)
    }
}

pub type KeyRange = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// A key of the index.
#[derive(Clone, Copy)]
pub enum Key<'a> {
    /// Holds the [`Summary`].
    Summary,
    /// An inode number. Holds a [`Node`].
    Node(u64),
    /// A directory and a name. Holds an [`Entry`].
    Name(u64, &'a Name),
    /// A directory and a place in it. Holds a [`Listed`].
    Listed(u64, Cookie),
    /// Holds [`Extents`].
    Chunk(ChunkId),
    /// A removed file whose chunks have yet to go. Holds nothing.
    Removed(u64),
    /// A place in the queue of objects to delete. Holds an [`ObjectId`].
    Garbage(u64),
    /// Holds the bytes of an object of [`Form::Inline`].
    Inline(ObjectId),
    /// A period and a call that was carried out in it. Holds a [`Recalled`].
    Call(u64, CallId),
    /// Holds the number of the present period.
    Period,
    /// An export's id. Holds its list of lock holders.
    LockHolders(u64),
    /// Holds the inode below which the data of layout 1 has been rewritten.
    Migrated,
    /// A snapshot's number. Holds a [`Snapshot`].
    Snapshot(u64),
    /// An object that only snapshots need. Holds the number of the newest of those.
    Kept(ObjectId),
}

impl Key<'_> {
    pub fn encode(self) -> Vec<u8> {
        let join =
            |tag: u8, first: u64, rest: &[u8]| [&[tag][..], &first.to_be_bytes(), rest].concat();
        match self {
            Self::Summary => vec![b's'],
            Self::Node(inode) => join(b'i', inode, &[]),
            Self::Name(dir, name) => join(b'n', dir, name.as_bytes()),
            Self::Listed(dir, cookie) => join(b'l', dir, &cookie.0.to_be_bytes()),
            Self::Chunk(chunk) => join(b'c', chunk.inode, &chunk.index.to_be_bytes()),
            Self::Removed(inode) => join(b'r', inode, &[]),
            Self::Garbage(place) => join(b'g', place, &[]),
            Self::Inline(object) => [b"d", &object.encode()[..]].concat(),
            Self::Call(period, call) => join(b'a', period, &call.0),
            Self::Period => vec![b'p'],
            Self::LockHolders(export) => join(b'h', export, &[]),
            Self::Migrated => vec![b'm'],
            Self::Snapshot(number) => join(b'v', number, &[]),
            Self::Kept(object) => [b"k", &object.encode()[..]].concat(),
        }
    }

    pub fn through(self, last: Self) -> KeyRange {
        (Bound::Included(self.encode()), Bound::Included(last.encode()))
    }

    /// The number that follows an encoded key's letter.
    pub fn first_number(key: &[u8]) -> Option<u64> {
        key.get(1..)?.first_chunk().copied().map(u64::from_be_bytes)
    }

    /// The number that an encoded key ends with.
    pub fn last_number(key: &[u8]) -> Option<u64> {
        key.last_chunk().copied().map(u64::from_be_bytes)
    }
}

/// A value of the index.
pub trait Record: Sized {
    fn write(&self, to: &mut Vec<u8>);
    fn read(from: &mut Fields<'_>) -> Option<Self>;

    fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        // The index keeps it in memory for a while, and counts only its length.
        bytes.into_boxed_slice().into()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        Self::read(&mut fields).filter(|_| fields.0.is_empty())
    }
}

pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn time(&mut self) -> Option<Timestamp> {
        Some(Timestamp { seconds: self.u64()?.cast_signed(), nanoseconds: self.u32()? })
    }

    fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }
}

impl Record for () {
    fn write(&self, _: &mut Vec<u8>) {}

    fn read(_: &mut Fields<'_>) -> Option<Self> {
        Some(())
    }
}

impl Record for u64 {
    fn write(&self, to: &mut Vec<u8>) {
        to.put_u64(*self);
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        from.u64()
    }
}

impl Record for Bytes {
    fn write(&self, to: &mut Vec<u8>) {
        to.put_slice(self);
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        Some(Self::copy_from_slice(from.rest()))
    }
}

impl Record for Recalled {
    fn write(&self, to: &mut Vec<u8>) {
        if let Some(made) = self.made {
            to.put_u64(made.inode);
            to.put_u32(made.generation);
        }
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        if from.0.is_empty() {
            return Some(Self::new(None));
        }
        Some(Self::new(Some(FileId { volume: 0, inode: from.u64()?, generation: from.u32()? })))
    }
}

/// The counters of the whole file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// How many writers have opened it.
    pub epoch: u32,
    pub last_inode: u64,
    pub next_garbage: u64,
    pub names: u64,
    /// What the files' extents cover.
    pub bytes: u64,
    /// Left out while it is 0. So builds that would delete what snapshots need refuse the bucket.
    pub last_snapshot: u64,
}

impl Record for Summary {
    fn write(&self, to: &mut Vec<u8>) {
        to.put_u32(self.epoch);
        for number in [self.last_inode, self.next_garbage, self.names, self.bytes] {
            to.put_u64(number);
        }
        if self.last_snapshot > 0 {
            to.put_u64(self.last_snapshot);
        }
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        Some(Self {
            epoch: from.u32()?,
            last_inode: from.u64()?,
            next_garbage: from.u64()?,
            names: from.u64()?,
            bytes: from.u64()?,
            last_snapshot: if from.0.is_empty() { 0 } else { from.u64().filter(|&it| it > 0)? },
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The id of SlateDB's checkpoint.
    pub checkpoint: [u8; 16],
    /// The epoch and serial that the next object was to get. It needs none from that one on.
    pub next_object: (u32, u64),
    /// It has lost its name, and waits for followers to notice.
    pub is_freed: bool,
}

impl Record for Snapshot {
    fn write(&self, to: &mut Vec<u8>) {
        to.put_slice(&self.checkpoint);
        to.put_u32(self.next_object.0);
        to.put_u64(self.next_object.1);
        to.put_u8(self.is_freed.into());
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        let (checkpoint, next_object) = (from.array()?, (from.u32()?, from.u64()?));
        let [is_freed @ (0 | 1)] = from.array()? else { return None };
        Some(Self { checkpoint, next_object, is_freed: is_freed == 1 })
    }
}

impl Record for FileAcls {
    fn write(&self, to: &mut Vec<u8>) {
        for (list, acl) in (0..).zip([&self.access, &self.default]) {
            for &(tag, may) in acl.iter().flat_map(Acl::entries) {
                let (tag, id) = match tag {
                    AclTag::Owner => (0, 0),
                    AclTag::User(uid) => (1, uid),
                    AclTag::OwningGroup => (2, 0),
                    AclTag::Group(gid) => (3, gid),
                    AclTag::Mask => (4, 0),
                    AclTag::Others => (5, 0),
                };
                to.put_slice(&[list, tag, may.bits() as u8]);
                to.put_u32(id);
            }
        }
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        let mut lists = [Vec::new(), Vec::new()];
        while !from.0.is_empty() {
            let [list, tag, bits @ ..8] = from.array()? else { return None };
            let tag = match (tag, from.u32()?) {
                (0, 0) => AclTag::Owner,
                (1, uid) => AclTag::User(uid),
                (2, 0) => AclTag::OwningGroup,
                (3, gid) => AclTag::Group(gid),
                (4, 0) => AclTag::Mask,
                (5, 0) => AclTag::Others,
                _ => return None,
            };
            lists.get_mut(usize::from(list))?.push((tag, Permissions::from_bits(bits.into())));
        }
        let [access, default] =
            lists.map(|entries| (!entries.is_empty()).then(|| Acl::new(entries)).transpose().ok());
        Some(Self { access: access?, default: default? })
    }
}

/// One file of any kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub attributes: Attributes,
    /// The size that is stored. It leaves out what is only buffered, which a crash would turn to zeros.
    pub settled_size: u64,
    /// Of a directory, as are the next two.
    pub parent: u64,
    pub entries: u64,
    pub last_cookie: Cookie,
    /// A symbolic link's target, or any other file's [`FileAcls`].
    pub tail: Bytes,
}

impl Node {
    pub fn new(attributes: Attributes, parent: u64, tail: Bytes) -> Self {
        let (settled_size, last_cookie) = (attributes.size, Cookie::START);
        Self { attributes, settled_size, parent, entries: 0, last_cookie, tail }
    }

    pub fn inode(&self) -> u64 {
        self.attributes.id.inode
    }
}

impl Record for Node {
    fn write(&self, to: &mut Vec<u8>) {
        let file = &self.attributes;
        to.put_u64(file.id.inode);
        to.put_u32(file.id.generation);
        to.put_u32(KINDS.iter().take_while(|&&kind| kind != file.kind).count() as u32);
        let Device { major, minor } = file.device;
        for number in [file.mode, file.links, file.uid, file.gid, major, minor] {
            to.put_u32(number);
        }
        to.put_u64(self.settled_size);
        to.put_u64(file.used);
        for time in [file.accessed, file.modified, file.changed] {
            to.put_i64(time.seconds);
            to.put_u32(time.nanoseconds);
        }
        for number in [self.parent, self.entries, self.last_cookie.0] {
            to.put_u64(number);
        }
        to.put_slice(&self.tail);
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        let mut attributes = Attributes::new(
            FileId { volume: 0, inode: from.u64()?, generation: from.u32()? },
            *KINDS.get(from.u32()? as usize)?,
        );
        attributes.mode = from.u32()?;
        attributes.links = from.u32()?;
        attributes.uid = from.u32()?;
        attributes.gid = from.u32()?;
        attributes.device = Device { major: from.u32()?, minor: from.u32()? };
        attributes.size = from.u64()?;
        attributes.used = from.u64()?;
        attributes.accessed = from.time()?;
        attributes.modified = from.time()?;
        attributes.changed = from.time()?;
        Some(Self {
            attributes,
            settled_size: attributes.size,
            parent: from.u64()?,
            entries: from.u64()?,
            last_cookie: Cookie(from.u64()?),
            tail: Bytes::copy_from_slice(from.rest()),
        })
    }
}

/// What a name leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub inode: u64,
    pub cookie: Cookie,
}

impl Record for Entry {
    fn write(&self, to: &mut Vec<u8>) {
        to.put_u64(self.inode);
        to.put_u64(self.cookie.0);
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        Some(Self { inode: from.u64()?, cookie: Cookie(from.u64()?) })
    }
}

/// A name as a listing meets it.
pub struct Listed {
    pub inode: u64,
    pub name: Name,
}

impl Record for Listed {
    fn write(&self, to: &mut Vec<u8>) {
        to.put_u64(self.inode);
        to.put_slice(self.name.as_bytes());
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        Some(Self { inode: from.u64()?, name: Name::new(from.rest()).ok()? })
    }
}

impl Record for ObjectId {
    fn write(&self, to: &mut Vec<u8>) {
        to.put_u64(self.chunk.inode);
        to.put_u64(self.chunk.index);
        to.put_u32(self.epoch);
        to.put_u64(self.serial);
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        let chunk = ChunkId { inode: from.u64()?, index: from.u64()? };
        Some(Self { chunk, epoch: from.u32()?, serial: from.u64()? })
    }
}

impl Record for Extents {
    fn write(&self, to: &mut Vec<u8>) {
        for (place, extent) in self.iter() {
            extent.object.write(to);
            let form = FORMS.iter().take_while(|&&form| form != extent.form).count() as u32;
            for number in
                [form << FORM_SHIFT | extent.object_len, extent.offset, extent.len, place.start]
            {
                to.put_u32(number);
            }
        }
    }

    fn read(from: &mut Fields<'_>) -> Option<Self> {
        let mut extents = Self::default();
        while !from.0.is_empty() {
            let object = ObjectId::read(from)?;
            let [both, offset, len, start] = [from.u32()?, from.u32()?, from.u32()?, from.u32()?];
            let form = *FORMS.get((both >> FORM_SHIFT) as usize)?;
            let object_len = both % (1 << FORM_SHIFT);
            let ends = [start.checked_add(len)?, object_len];
            if offset.checked_add(len)? > object_len || ends.iter().any(|&end| end > CHUNK_LEN) {
                return None;
            }
            extents.insert(start, Extent { object, form, object_len, offset, len });
        }
        Some(extents)
    }
}
