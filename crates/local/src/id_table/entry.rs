//! The lines of the file `file-ids`. docs/formats.md describes them.

use std::fmt;
use std::sync::Arc;

use pacenfs_store::FileId;

use super::marks::Marks;
use crate::volume::Key;

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub dir: Key,
    pub name: Arc<[u8]>,
}

/// One change to the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    /// When the table was first made, in seconds since 1970.
    Began(u64),
    /// The boot in which the lines that follow were written.
    Boot(u64),
    /// The server stopped in order.
    Closed,
    Volume {
        mark: u64,
        id: u32,
    },
    /// A new file, or new marks for one. It is `adopted` if its id is the file system's own.
    File {
        id: FileId,
        adopted: bool,
        marks: Marks,
    },
    /// The file with this number, on the volume of the place, has that name.
    Name(Place, u64),
    Unname(Place),
    Gone(Key),
    /// An adopted id whose file is gone. It is never adopted again.
    Retired(FileId),
}

impl fmt::Display for Entry {
    fn fmt(&self, line: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = |id: &FileId| vec![id.volume.into(), id.inode, id.generation.into()];
        let key = |key: &Key| vec![key.volume.into(), key.inode];
        let (word, numbers, place) = match self {
            Self::Began(seconds) => ("began", vec![*seconds], None),
            Self::Boot(boot) => ("boot", vec![*boot], None),
            Self::Closed => ("closed", vec![], None),
            Self::Volume { mark, id } => ("volume", vec![*mark, (*id).into()], None),
            Self::File { id: file, adopted, marks } => {
                let Marks { kind, inode, lasting, cached, content, changed, directory } = *marks;
                let (adopted, kind) = ((*adopted).into(), kind.into());
                let rest = vec![adopted, kind, inode, lasting, cached, content, changed, directory];
                ("file", [id(file), rest].concat(), None)
            }
            Self::Name(at, inode) => ("name", [key(&at.dir), vec![*inode]].concat(), Some(at)),
            Self::Unname(at) => ("unname", key(&at.dir), Some(at)),
            Self::Gone(file) => ("gone", key(file), None),
            Self::Retired(file) => ("retired", id(file), None),
        };
        line.write_str(word)?;
        numbers.iter().try_for_each(|number| write!(line, " {number:x}"))?;
        if let Some(place) = place {
            write!(line, " /{}", hex::encode(&place.name))?;
        }
        writeln!(line)
    }
}

impl Entry {
    /// `line` includes its end, so one that was cut short is no entry.
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?.strip_suffix('\n')?;
        let (line, name) = line.split_once(" /").map_or((line, None), |(a, b)| (a, Some(b)));
        let mut words = line.split(' ');
        let word = words.next()?;
        let numbers: Option<Vec<_>> = words.map(|it| u64::from_str_radix(it, 16).ok()).collect();
        let small = |number: u64| u32::try_from(number).ok();
        let key = |volume, inode| Some(Key { volume: small(volume)?, inode });
        let id = |volume, inode, generation| {
            Some(FileId { volume: small(volume)?, inode, generation: small(generation)? })
        };
        let place = |volume, inode| {
            Some(Place { dir: key(volume, inode)?, name: hex::decode(name?).ok()?.into() })
        };
        Some(match (word, &numbers?[..]) {
            ("began", &[seconds]) => Self::Began(seconds),
            ("boot", &[boot]) => Self::Boot(boot),
            ("closed", []) => Self::Closed,
            ("volume", &[mark, id]) => Self::Volume { mark, id: small(id)? },
            ("file", &[volume, number, generation, adopted, kind, ref hashes @ ..]) => {
                let &[inode, lasting, cached, content, changed, directory] = hashes else {
                    return None;
                };
                let kind = small(kind)?;
                let marks = Marks { kind, inode, lasting, cached, content, changed, directory };
                Self::File { id: id(volume, number, generation)?, adopted: adopted != 0, marks }
            }
            ("name", &[volume, dir, inode]) => Self::Name(place(volume, dir)?, inode),
            ("unname", &[volume, dir]) => Self::Unname(place(volume, dir)?),
            ("gone", &[volume, inode]) => Self::Gone(key(volume, inode)?),
            ("retired", &[volume, inode, generation]) => {
                Self::Retired(id(volume, inode, generation)?)
            }
            _ => return None,
        })
    }
}
