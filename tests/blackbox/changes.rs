//! One call of each NFS procedure: the ten that change something, and the rest.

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

/// The eleven other procedures that reach the store, each with the method that answers it.
pub fn queries(nfs: &Client, root: Fh, file: Fh, link: Fh) -> [(Call, Op); 11] {
    let (object, dir, cookie, verifier) = (file.arg(), root.arg(), Cookie(0), [0; 8]);
    let plus = ReadDirPlusArgs { dir, cookie, verifier, dir_count: 4096, max_count: 4096 };
    [
        (nfs.prepare(&GetAttrArgs { object }), Op::Attributes),
        (nfs.prepare(&LookupArgs { what: root.at("file") }), Op::Lookup),
        (nfs.prepare(&AccessArgs { object, access: 1 }), Op::Attributes),
        (nfs.prepare(&ReadLinkArgs { link: link.arg() }), Op::ReadLink),
        (nfs.prepare(&ReadArgs { file: object, offset: 0, count: 4 }), Op::Read),
        (nfs.prepare(&ReadDirArgs { dir, cookie, verifier, count: 4096 }), Op::ReadDir),
        (nfs.prepare(&plus), Op::ReadDir),
        (nfs.prepare(&FsStatArgs { object }), Op::Space),
        (nfs.prepare(&FsInfoArgs { object }), Op::Attributes),
        (nfs.prepare(&PathConfArgs { object }), Op::Attributes),
        (nfs.prepare(&CommitArgs { file: object, offset: 0, count: 0 }), Op::Commit),
    ]
}
