//! The types that procedures share: RFC 1813, sections 2.5, 2.6 and 3.3.

use pacenfs_xdr::nfs::*;

use crate::oracle::{Layout, Oracle};

pub const NFSSTAT3: &[(i32, Status)] = &[
    (1, Status::Perm),
    (2, Status::NoEnt),
    (5, Status::Io),
    (6, Status::NxIo),
    (13, Status::Access),
    (17, Status::Exist),
    (18, Status::XDev),
    (19, Status::NoDev),
    (20, Status::NotDir),
    (21, Status::IsDir),
    (22, Status::Inval),
    (27, Status::FBig),
    (28, Status::NoSpc),
    (30, Status::RoFs),
    (31, Status::MLink),
    (63, Status::NameTooLong),
    (66, Status::NotEmpty),
    (69, Status::DQuot),
    (70, Status::Stale),
    (71, Status::Remote),
    (10001, Status::BadHandle),
    (10002, Status::NotSync),
    (10003, Status::BadCookie),
    (10004, Status::NotSupp),
    (10005, Status::TooSmall),
    (10006, Status::ServerFault),
    (10007, Status::BadType),
    (10008, Status::Jukebox),
];

pub const FTYPE3: &[(i32, FileType)] = &[
    (1, FileType::Regular),
    (2, FileType::Directory),
    (3, FileType::Block),
    (4, FileType::Character),
    (5, FileType::Symlink),
    (6, FileType::Socket),
    (7, FileType::Fifo),
];

pub const STABLE_HOW: &[(i32, Stable)] =
    &[(0, Stable::Unstable), (1, Stable::DataSync), (2, Stable::FileSync)];

/// A union of `resok` and `resfail` on `nfsstat3`.
pub fn res<T, F>(o: &mut Oracle, resfail: Layout<F>, resok: Layout<T>) -> Result<T, Failure<F>> {
    o.result(resok, |o| Failure { status: o.one_of(NFSSTAT3), body: resfail(o) })
}

pub fn nfs_fh3(o: &mut Oracle) -> Handle<'static> {
    o.opaque(64)
}

pub fn nfstime3(o: &mut Oracle) -> Time {
    Time { seconds: o.uint(), nanoseconds: o.uint() }
}

fn specdata3(o: &mut Oracle) -> Device {
    Device { major: o.uint(), minor: o.uint() }
}

pub fn fattr3(o: &mut Oracle) -> Attr {
    Attr {
        kind: o.one_of(FTYPE3),
        mode: o.uint(),
        nlink: o.uint(),
        uid: o.uint(),
        gid: o.uint(),
        size: o.hyper(),
        used: o.hyper(),
        rdev: specdata3(o),
        fsid: o.hyper(),
        fileid: o.hyper(),
        atime: nfstime3(o),
        mtime: nfstime3(o),
        ctime: nfstime3(o),
    }
}

pub fn post_op_attr(o: &mut Oracle) -> Option<Attr> {
    o.optional(fattr3)
}

pub fn wcc_data(o: &mut Oracle) -> Wcc {
    let before =
        o.optional(|o| WccAttr { size: o.hyper(), mtime: nfstime3(o), ctime: nfstime3(o) });
    Wcc { before, after: post_op_attr(o) }
}

fn set_time(o: &mut Oracle) -> SetTime {
    o.switch(&[
        (0, |_| SetTime::Keep),
        (1, |_| SetTime::Server),
        (2, |o| SetTime::Client { time: nfstime3(o) }),
    ])
}

pub fn sattr3(o: &mut Oracle) -> SetAttr {
    SetAttr {
        mode: o.optional(Oracle::uint),
        uid: o.optional(Oracle::uint),
        gid: o.optional(Oracle::uint),
        size: o.optional(Oracle::hyper),
        atime: set_time(o),
        mtime: set_time(o),
    }
}

pub fn diropargs3(o: &mut Oracle) -> DirOp<'static> {
    DirOp { dir: nfs_fh3(o), name: o.bytes() }
}

pub fn createhow3(o: &mut Oracle) -> CreateHow {
    o.switch(&[
        (0, |o| CreateHow::Unchecked { attr: sattr3(o) }),
        (1, |o| CreateHow::Guarded { attr: sattr3(o) }),
        (2, |o| CreateHow::Exclusive { verifier: o.verifier() }),
    ])
}

pub fn mknoddata3(o: &mut Oracle) -> Node {
    o.switch(&[
        (1, |_| Node::Regular),
        (2, |_| Node::Directory),
        (3, |o| Node::Block { attr: sattr3(o), device: specdata3(o) }),
        (4, |o| Node::Character { attr: sattr3(o), device: specdata3(o) }),
        (5, |_| Node::Symlink),
        (6, |o| Node::Socket { attr: sattr3(o) }),
        (7, |o| Node::Fifo { attr: sattr3(o) }),
    ])
}

pub fn entry3(o: &mut Oracle) -> Entry<'static> {
    Entry { fileid: o.hyper(), name: o.bytes(), cookie: Cookie(o.hyper()) }
}

pub fn entryplus3(o: &mut Oracle) -> EntryPlus<'static> {
    EntryPlus { entry: entry3(o), attr: post_op_attr(o), handle: o.optional(nfs_fh3) }
}
