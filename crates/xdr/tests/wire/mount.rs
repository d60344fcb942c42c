//! RFC 1813, appendix I.

use pacenfs_xdr::Words;
use pacenfs_xdr::mount::*;

use crate::oracle::{Layout, Oracle};

pub const MOUNTSTAT3: &[(i32, Status)] = &[
    (1, Status::Perm),
    (2, Status::NoEnt),
    (5, Status::Io),
    (13, Status::Access),
    (20, Status::NotDir),
    (22, Status::Inval),
    (63, Status::NameTooLong),
    (10004, Status::NotSupp),
    (10006, Status::ServerFault),
];

fn dirpath(o: &mut Oracle) -> Path<'static> {
    o.opaque(1024)
}

fn name(o: &mut Oracle) -> Name<'static> {
    o.opaque(255)
}

procedures! {
    100_005, 3,
    null 0 "NULL": |_| NullArgs {} => |_| ();
    mnt 1 "MNT": |o| MountArgs { path: dirpath(o) } => |o| o.result(
        |o| MountOk { handle: o.opaque(64), auth_flavors: Words(o.uints(100)) },
        |o| o.one_of(MOUNTSTAT3),
    );
    dump 2 "DUMP": |_| DumpArgs {} => |o| o.list(|o| Mounted { host: name(o), path: dirpath(o) });
    umnt 3 "UMNT": |o| UnmountArgs { path: dirpath(o) } => |_| ();
    umntall 4 "UMNTALL": |_| UnmountAllArgs {} => |_| ();
    export 5 "EXPORT": |_| ExportArgs {}
        => |o| o.list(|o| Exported { path: dirpath(o), groups: o.list(name) });
}
