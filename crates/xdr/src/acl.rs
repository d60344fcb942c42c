//! NFSACL version 3, which carries POSIX access control lists beside NFSv3. It has no RFC: this is
//! what Solaris and Linux send.

use crate::encode::put_length;
use crate::nfs::{Attr, Failure, Handle};
use crate::{Decode, Encode, Error, Reader, Sink};

/// The program's number.
pub const PROGRAM: u32 = 100_227;
/// The version described here.
pub const VERSION: u32 = 3;
/// The most entries in one list.
pub const MAX_ENTRIES: u32 = 1024;

/// The bits of [`GetAclArgs::mask`] and [`Lists::mask`].
pub mod mask {
    /// The entries of the file's own list.
    pub const ACCESS: u32 = 0x1;
    /// Their number.
    pub const ACCESS_COUNT: u32 = 0x2;
    /// The entries of the list that a directory hands down.
    pub const DEFAULT: u32 = 0x4;
    /// Their number.
    pub const DEFAULT_COUNT: u32 = 0x8;
    /// Every bit that has a meaning.
    pub const ALL: u32 = 0xf;
}

/// The values of [`Entry::tag`].
pub mod tag {
    /// The file's owner.
    pub const OWNER: u32 = 0x01;
    /// A named user.
    pub const USER: u32 = 0x02;
    /// The file's group.
    pub const OWNING_GROUP: u32 = 0x04;
    /// A named group.
    pub const GROUP: u32 = 0x08;
    /// The most that named users and all groups get.
    pub const MASK: u32 = 0x10;
    /// Everyone else.
    pub const OTHERS: u32 = 0x20;
    /// Added to each tag of a default list.
    pub const DEFAULT: u32 = 0x1000;
}

procedures! {
    0 Null "NULL": NullArgs => ();
    1 GetAcl "GETACL": GetAclArgs<'_> => Result<GetAclOk<'r>, Failure<Option<Attr>>>;
    2 SetAcl "SETACL": SetAclArgs<'_> => Result<Option<Attr>, Failure<Option<Attr>>>;
}

structs! {
    /// Does nothing.
    NullArgs {}
    /// Asks for the parts of a file's lists that `mask` names.
    GetAclArgs<'a> { object: Handle<'a>, mask: u32 }
    /// `GETACL3resok`.
    GetAclOk<'a> { attr: Option<Attr>, lists: Lists<'a> }
    /// Replaces the lists that the mask names.
    SetAclArgs<'a> { object: Handle<'a>, lists: Lists<'a> }
    /// `secattr`. A count without its entries answers a question for the count alone.
    Lists<'a> {
        mask: u32,
        access_count: u32,
        access: Entries<'a>,
        default_count: u32,
        default: Entries<'a>,
    }
    /// `aclent`. `rights` has the `rwx` bits of a mode.
    Entry { tag: u32, id: u32, rights: u32 }
}

/// An [`Entry`] as it is on the wire.
pub type RawEntry = [[u8; 4]; 3];

impl From<Entry> for RawEntry {
    fn from(Entry { tag, id, rights }: Entry) -> Self {
        [tag, id, rights].map(u32::to_be_bytes)
    }
}

/// A counted array of at most [`MAX_ENTRIES`]. Encoding does not check that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entries<'a>(pub &'a [RawEntry]);

impl<'a> Entries<'a> {
    /// The entries in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Entry> + use<'a> {
        let words = self.0.iter().map(|raw| raw.map(u32::from_be_bytes));
        words.map(|[tag, id, rights]| Entry { tag, id, rights })
    }
}

impl Encode for Entries<'_> {
    fn encode(&self, sink: &mut impl Sink) {
        put_length(self.0.len(), sink);
        sink.put(self.0.as_flattened().as_flattened());
    }
}

impl<'a> Decode<'a> for Entries<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let length = reader.length(MAX_ENTRIES)? * size_of::<RawEntry>();
        Ok(Self(reader.take(length)?.as_chunks().0.as_chunks().0))
    }
}
