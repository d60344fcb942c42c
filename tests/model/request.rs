//! Calls and their answers, in terms that do not depend on the store.

use std::fmt;

use pacenfs_xdr::nfs::{SetAttr, Stable};

/// Files are numbered as they are made, and no number is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileNo(pub usize);

pub const ROOT: FileNo = FileNo(0);
pub const LINK_TARGET: &[u8] = b"../a";

#[derive(Clone, Copy, Debug)]
pub struct Person {
    pub uid: u32,
    pub gid: u32,
    pub groups: &'static [u32],
}

pub const USERS: [Person; 4] = [
    Person { uid: 0, gid: 0, groups: &[] },
    Person { uid: 61_001, gid: 62_001, groups: &[] },
    Person { uid: 61_002, gid: 62_002, groups: &[62_001] },
    Person { uid: 61_003, gid: 62_003, groups: &[] },
];

#[derive(Clone)]
pub struct Entry {
    pub dir: FileNo,
    pub name: Vec<u8>,
}

#[derive(Clone, Debug)]
pub enum Action {
    GetAttr,
    SetAttr {
        attr: SetAttr,
        has_old_guard: bool,
    },
    Access,
    Lookup,
    ReadLink,
    Read {
        offset: usize,
        count: usize,
    },
    Write {
        offset: usize,
        count: usize,
        stable: Stable,
    },
    Commit,
    /// All pages of READDIR or READDIRPLUS.
    List {
        is_plus: bool,
    },
    Create(New, SetAttr),
    Remove,
    RmDir,
    Rename,
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum New {
    Unchecked,
    Guarded,
    /// With the byte that fills the verifier.
    Exclusive(u8),
    Directory,
    Symlink,
    Fifo,
    Socket,
}

#[derive(Clone)]
pub struct Request {
    pub user: &'static Person,
    pub action: Action,
    /// The first handle of the call.
    pub file: FileNo,
    /// The name in `file`, if the call has one.
    pub name: Vec<u8>,
    /// The new name, for RENAME and LINK.
    pub to: Option<Entry>,
}

impl Request {
    pub fn to(&self) -> &Entry {
        self.to.as_ref().expect("a new name")
    }

    pub fn is_change(&self) -> bool {
        use Action::{Create, Link, Remove, Rename, RmDir, SetAttr, Write};
        matches!(
            self.action,
            SetAttr { .. } | Write { .. } | Create(..) | Remove | RmDir | Rename | Link
        )
    }
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, action, file, name, to } = self;
        write!(
            formatter,
            "uid {}: #{} \"{:.9}\"",
            user.uid,
            file.0,
            name.escape_ascii().to_string()
        )?;
        if let Some(Entry { dir, name }) = to {
            write!(formatter, " to #{} \"{:.9}\"", dir.0, name.escape_ascii().to_string())?;
        }
        write!(formatter, " {action:?}")?;
        match action {
            Action::SetAttr { attr, .. } | Action::Create(_, attr) => {
                attr.mode.iter().try_for_each(|mode| write!(formatter, " (mode {mode:o})"))
            }
            _ => Ok(()),
        }
    }
}

/// What a call that succeeded says, beside attributes.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    File(FileNo),
    Access(u32),
    Data {
        bytes: Vec<u8>,
        eof: bool,
    },
    /// In the order of their names, and whether they came with handles.
    Entries(Vec<(Vec<u8>, FileNo)>, bool),
}

/// What a WRITE carries. It differs from write to write, and has no zero to pass for a hole.
pub fn data(offset: usize, count: usize) -> Vec<u8> {
    (0..count).map(|at| 1 + ((at + offset * 7 + count) % 251) as u8).collect()
}
