//! One call of each of the ten procedures that change something.

use pacenfs_xdr::nfs::*;
use support::{Call, Client, Fh, Op, mode, size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    SetAttr,
    Write,
    Create,
    MkDir,
    Symlink,
    MkNod,
    Remove,
    RmDir,
    Rename,
    Link,
}

/// A directory with what any one change needs to succeed.
pub struct Files {
    pub dir: Fh,
    pub file: Fh,
    pub subdir: Fh,
}

impl Files {
    pub fn new(nfs: &Client, root: Fh, change: Change) -> Self {
        let dir = nfs.mkdir(root, format!("{change:?}")).unwrap();
        let (file, subdir) = (nfs.create(dir, "file").unwrap(), nfs.mkdir(dir, "subdir").unwrap());
        Self { dir, file, subdir }
    }
}

impl Change {
    pub const ALL: [Self; 10] = [
        Self::SetAttr,
        Self::Write,
        Self::Create,
        Self::MkDir,
        Self::Symlink,
        Self::MkNod,
        Self::Remove,
        Self::RmDir,
        Self::Rename,
        Self::Link,
    ];

    /// Whatever it makes is named `new`.
    pub fn call(self, nfs: &Client, Files { dir, file, subdir }: &Files) -> Call {
        let (at, attr) = (dir.at("new"), mode(0o700));
        match self {
            Self::SetAttr => {
                nfs.prepare(&SetAttrArgs { object: file.arg(), attr: size(9), guard: None })
            }
            Self::Write => nfs.prepare(&file.write(0, b"data", Stable::Unstable)),
            Self::Create => nfs.prepare(&CreateArgs { at, how: CreateHow::Guarded { attr } }),
            Self::MkDir => nfs.prepare(&MkDirArgs { at, attr }),
            Self::Symlink => nfs.prepare(&SymlinkArgs { at, attr, target: b"file" }),
            Self::MkNod => nfs.prepare(&MkNodArgs { at, what: Node::Fifo { attr } }),
            Self::Remove => nfs.prepare(&RemoveArgs { what: dir.at("file") }),
            Self::RmDir => nfs.prepare(&RmDirArgs { what: dir.at("subdir") }),
            Self::Rename => nfs.prepare(&RenameArgs { from: dir.at("file"), to: subdir.at("new") }),
            Self::Link => nfs.prepare(&LinkArgs { file: file.arg(), at }),
        }
    }

    /// The store's method that makes it.
    pub fn op(self) -> Op {
        match self {
            Self::SetAttr => Op::SetAttributes,
            Self::Write => Op::Write,
            Self::Create | Self::MkDir | Self::Symlink | Self::MkNod => Op::Create,
            Self::Remove => Op::Remove,
            Self::RmDir => Op::RemoveDir,
            Self::Rename => Op::Rename,
            Self::Link => Op::Link,
        }
    }
}
