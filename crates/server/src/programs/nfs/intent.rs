//! What a change found and meant to do, as the journal keeps it. docs/formats.md describes it.

use pacenfs_xdr::{Decode, Encode, Error, Reader, Sink};
use siphasher::sip::SipHasher24;

use super::acl::lists::Digest;
use crate::export::journal::StoredId;
use crate::store::{
    AclKind, Attributes, Caller, Device, FileId, NewFile, SetAttributes, SetTime, Timestamp,
};

/// More than this many groups would not fit an entry. Only half-made changes need them.
const MAX_GROUPS: usize = 512;

/// A name in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct At<'a> {
    pub dir: FileId,
    pub name: &'a [u8],
}

/// A change that has passed every check but the store's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Intent<'a> {
    /// `found` is all that `file` had of what a change can set.
    SetAttr { file: FileId, found: SetAttributes, change: SetAttributes, caller: Caller },
    /// The name was free.
    Create { at: At<'a>, shape: Shape, initial: SetAttributes, caller: Caller },
    /// The name was that of `file`.
    Remove { at: At<'a>, file: FileId },
    /// `from` was a name of `file`, and `to` of `replaced`.
    Rename { from: At<'a>, to: At<'a>, file: FileId, replaced: Option<FileId> },
    /// The name was free.
    Link { at: At<'a>, file: FileId },
    /// The list of that `kind` is to become another than the one `found`.
    SetAcl { file: FileId, kind: AclKind, found: Digest },
}

/// A hash of a file's kind, with its device numbers or its target. So no target is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape(u64);

impl From<NewFile<'_>> for Shape {
    fn from(file: NewFile<'_>) -> Self {
        let numbers = |it: Device| [it.major, it.minor].map(u32::to_be_bytes).concat();
        let (kind, detail) = match file {
            NewFile::Regular => (1, Vec::new()),
            NewFile::Directory => (2, Vec::new()),
            NewFile::BlockDevice(device) => (3, numbers(device)),
            NewFile::CharDevice(device) => (4, numbers(device)),
            NewFile::Symlink(target) => (5, target.to_vec()),
            NewFile::Socket => (6, Vec::new()),
            NewFile::Fifo => (7, Vec::new()),
        };
        Self(SipHasher24::new_with_keys(kind, 0).hash(&detail))
    }
}

/// The change that would give any file the attributes of `file`.
pub(super) fn settable(file: &Attributes) -> SetAttributes {
    SetAttributes::default()
        .with_mode(file.mode)
        .with_uid(file.uid)
        .with_gid(file.gid)
        .with_size(file.size)
        .with_accessed(SetTime::To(file.accessed))
        .with_modified(SetTime::To(file.modified))
}

impl Encode for Intent<'_> {
    fn encode(&self, sink: &mut impl Sink) {
        match self {
            Self::SetAttr { file, found, change, caller } => {
                1u32.encode(sink);
                StoredId(*file).encode(sink);
                [found, change].into_iter().for_each(|it| put_attributes(it, sink));
                put_caller(caller, sink);
            }
            Self::Create { at, shape, initial, caller } => {
                2u32.encode(sink);
                at.encode(sink);
                shape.0.encode(sink);
                put_attributes(initial, sink);
                put_caller(caller, sink);
            }
            Self::Remove { at, file } => {
                3u32.encode(sink);
                at.encode(sink);
                StoredId(*file).encode(sink);
            }
            Self::Rename { from, to, file, replaced } => {
                4u32.encode(sink);
                [from, to].into_iter().for_each(|at| at.encode(sink));
                StoredId(*file).encode(sink);
                replaced.map(StoredId).encode(sink);
            }
            Self::Link { at, file } => {
                5u32.encode(sink);
                at.encode(sink);
                StoredId(*file).encode(sink);
            }
            Self::SetAcl { file, kind, found } => {
                6u32.encode(sink);
                StoredId(*file).encode(sink);
                (*kind == AclKind::Default).encode(sink);
                found.0.encode(sink);
            }
        }
    }
}

impl<'a> Decode<'a> for Intent<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(match reader.read()? {
            1u32 => Self::SetAttr {
                file: id(reader)?,
                found: attributes(reader)?,
                change: attributes(reader)?,
                caller: caller(reader)?,
            },
            2 => Self::Create {
                at: reader.read()?,
                shape: Shape(reader.read()?),
                initial: attributes(reader)?,
                caller: caller(reader)?,
            },
            3 => Self::Remove { at: reader.read()?, file: id(reader)? },
            4 => Self::Rename {
                from: reader.read()?,
                to: reader.read()?,
                file: id(reader)?,
                replaced: reader.read::<Option<StoredId>>()?.map(|id| id.0),
            },
            5 => Self::Link { at: reader.read()?, file: id(reader)? },
            6 => Self::SetAcl {
                file: id(reader)?,
                kind: if reader.read()? { AclKind::Default } else { AclKind::Access },
                found: Digest(reader.read()?),
            },
            value => return Err(Error::UnknownValue { of: "Intent", value }),
        })
    }
}

impl Encode for At<'_> {
    fn encode(&self, sink: &mut impl Sink) {
        StoredId(self.dir).encode(sink);
        self.name.encode(sink);
    }
}

impl<'a> Decode<'a> for At<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(Self { dir: id(reader)?, name: reader.read()? })
    }
}

fn id(reader: &mut Reader<'_>) -> Result<FileId, Error> {
    reader.read().map(|StoredId(id)| id)
}

fn put_attributes(it: &SetAttributes, sink: &mut impl Sink) {
    [it.mode, it.uid, it.gid].iter().for_each(|number| number.encode(sink));
    it.size.encode(sink);
    for time in [it.accessed, it.modified] {
        match time {
            None => 0u32.encode(sink),
            Some(SetTime::Now) => 1u32.encode(sink),
            Some(SetTime::To(Timestamp { seconds, nanoseconds })) => {
                2u32.encode(sink);
                seconds.cast_unsigned().encode(sink);
                nanoseconds.encode(sink);
            }
        }
    }
}

fn attributes(reader: &mut Reader<'_>) -> Result<SetAttributes, Error> {
    let mut it = SetAttributes::default();
    (it.mode, it.uid, it.gid) = (reader.read()?, reader.read()?, reader.read()?);
    it.size = reader.read()?;
    for time in [&mut it.accessed, &mut it.modified] {
        *time = match reader.read()? {
            0u32 => None,
            1 => Some(SetTime::Now),
            _ => {
                let seconds = reader.read::<u64>()?.cast_signed();
                Some(SetTime::To(Timestamp { seconds, nanoseconds: reader.read()? }))
            }
        };
    }
    Ok(it)
}

fn put_caller(caller: &Caller, sink: &mut impl Sink) {
    let groups = &caller.groups()[..caller.groups().len().min(MAX_GROUPS)];
    let head = [caller.uid, caller.gid, groups.len() as u32];
    head.iter().chain(groups).for_each(|number| number.encode(sink));
}

fn caller(reader: &mut Reader<'_>) -> Result<Caller, Error> {
    let (caller, count) = (Caller::new(reader.read()?, reader.read()?), reader.read::<u32>()?);
    Ok(caller.with_groups((0..count).map(|_| reader.read()).collect::<Result<Vec<_>, _>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_intents_keep_their_bytes() {
        let file = FileId { volume: 1, inode: 2, generation: 3 };
        let (at, caller) = (At { dir: FileId::new(9), name: b"a" }, Caller::new(4, 5));
        let time = SetTime::To(Timestamp { seconds: -1, nanoseconds: 6 });
        let found = SetAttributes::default().with_mode(0o644).with_size(7).with_modified(time);
        let change = SetAttributes::default().with_uid(8).with_accessed(SetTime::Now);
        let shape = NewFile::Symlink(b"target").into();
        let list = crate::store::Acl::from_mode(0o640);
        let intents = [
            Intent::SetAttr { file, found, change, caller: caller.clone().with_groups([6]) },
            Intent::Create { at, shape, initial: change, caller },
            Intent::Remove { at, file },
            Intent::Rename { from: at, to: At { name: b"b", ..at }, file, replaced: Some(at.dir) },
            Intent::Link { at, file },
            Intent::SetAcl { file, kind: AclKind::Default, found: Digest::of(Some(&list)) },
        ];
        let lines = intents.each_ref().map(|intent| hex::encode(intent.to_bytes()) + "\n");
        assert_eq!(lines.concat(), include_str!("intents-1.hex"));
        for intent in intents {
            assert_eq!(Intent::from_bytes(&intent.to_bytes()), Ok(intent));
        }
    }
}
