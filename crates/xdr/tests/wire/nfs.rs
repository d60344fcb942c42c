//! The procedures of RFC 1813, section 3.3.

#![allow(clippy::result_large_err, reason = "the RFC sends attributes with each failure")]

use pacenfs_xdr::Payload;
use pacenfs_xdr::nfs::*;

use crate::nfs_types::*;
use crate::oracle::{Layout, Oracle};

fn created(o: &mut Oracle) -> Result<Created<'static>, Failure<Wcc>> {
    res(o, wcc_data, |o| Created {
        object: o.optional(nfs_fh3),
        attr: post_op_attr(o),
        dir_wcc: wcc_data(o),
    })
}

fn changed(o: &mut Oracle) -> Result<Wcc, Failure<Wcc>> {
    res(o, wcc_data, wcc_data)
}

fn renamed(o: &mut Oracle) -> Renamed {
    Renamed { from_dir_wcc: wcc_data(o), to_dir_wcc: wcc_data(o) }
}

fn linked(o: &mut Oracle) -> Linked {
    Linked { attr: post_op_attr(o), dir_wcc: wcc_data(o) }
}

procedures! {
    100_003, 3,
    null 0 "NULL": |_| NullArgs {} => |_| ();

    getattr 1 "GETATTR": |o| GetAttrArgs { object: nfs_fh3(o) } => |o| res(o, |_| (), fattr3);

    setattr 2 "SETATTR":
        |o| SetAttrArgs { object: nfs_fh3(o), attr: sattr3(o), guard: o.optional(nfstime3) }
        => changed;

    lookup 3 "LOOKUP": |o| LookupArgs { what: diropargs3(o) }
        => |o| res(o, post_op_attr, |o| LookupOk {
            object: nfs_fh3(o), attr: post_op_attr(o), dir_attr: post_op_attr(o),
        });

    access 4 "ACCESS": |o| AccessArgs { object: nfs_fh3(o), access: o.uint() }
        => |o| res(o, post_op_attr, |o| AccessOk { attr: post_op_attr(o), access: o.uint() });

    readlink 5 "READLINK": |o| ReadLinkArgs { link: nfs_fh3(o) }
        => |o| res(o, post_op_attr, |o| ReadLinkOk { attr: post_op_attr(o), target: o.bytes() });

    read 6 "READ": |o| ReadArgs { file: nfs_fh3(o), offset: o.hyper(), count: o.uint() }
        => |o| res(o, post_op_attr, |o| ReadOk {
            attr: post_op_attr(o), count: o.uint(), eof: o.bool(), data: Payload(o.bytes()),
        });

    write 7 "WRITE":
        |o| WriteArgs {
            file: nfs_fh3(o), offset: o.hyper(), count: o.uint(),
            stable: o.one_of(STABLE_HOW), data: Payload(o.bytes()),
        }
        => |o| res(o, wcc_data, |o| WriteOk {
            wcc: wcc_data(o), count: o.uint(),
            committed: o.one_of(STABLE_HOW), verifier: o.verifier(),
        });

    create 8 "CREATE": |o| CreateArgs { at: diropargs3(o), how: createhow3(o) } => created;

    mkdir 9 "MKDIR": |o| MkDirArgs { at: diropargs3(o), attr: sattr3(o) } => created;

    symlink 10 "SYMLINK":
        |o| SymlinkArgs { at: diropargs3(o), attr: sattr3(o), target: o.bytes() } => created;

    mknod 11 "MKNOD": |o| MkNodArgs { at: diropargs3(o), what: mknoddata3(o) } => created;

    remove 12 "REMOVE": |o| RemoveArgs { what: diropargs3(o) } => changed;

    rmdir 13 "RMDIR": |o| RmDirArgs { what: diropargs3(o) } => changed;

    rename 14 "RENAME": |o| RenameArgs { from: diropargs3(o), to: diropargs3(o) }
        => |o| res(o, renamed, renamed);

    link 15 "LINK": |o| LinkArgs { file: nfs_fh3(o), at: diropargs3(o) }
        => |o| res(o, linked, linked);

    readdir 16 "READDIR":
        |o| ReadDirArgs {
            dir: nfs_fh3(o), cookie: Cookie(o.hyper()), verifier: o.verifier(), count: o.uint(),
        }
        => |o| res(o, post_op_attr, |o| ReadDirOk {
            dir_attr: post_op_attr(o), verifier: o.verifier(),
            entries: o.list(entry3), eof: o.bool(),
        });

    readdirplus 17 "READDIRPLUS":
        |o| ReadDirPlusArgs {
            dir: nfs_fh3(o), cookie: Cookie(o.hyper()), verifier: o.verifier(),
            dir_count: o.uint(), max_count: o.uint(),
        }
        => |o| res(o, post_op_attr, |o| ReadDirPlusOk {
            dir_attr: post_op_attr(o), verifier: o.verifier(),
            entries: o.list(entryplus3), eof: o.bool(),
        });

    fsstat 18 "FSSTAT": |o| FsStatArgs { object: nfs_fh3(o) }
        => |o| res(o, post_op_attr, |o| FsStatOk {
            attr: post_op_attr(o),
            total_bytes: o.hyper(), free_bytes: o.hyper(), available_bytes: o.hyper(),
            total_files: o.hyper(), free_files: o.hyper(), available_files: o.hyper(),
            invariant_seconds: o.uint(),
        });

    fsinfo 19 "FSINFO": |o| FsInfoArgs { object: nfs_fh3(o) }
        => |o| res(o, post_op_attr, |o| FsInfoOk {
            attr: post_op_attr(o),
            read_max: o.uint(), read_preferred: o.uint(), read_multiple: o.uint(),
            write_max: o.uint(), write_preferred: o.uint(), write_multiple: o.uint(),
            readdir_preferred: o.uint(), max_file_size: o.hyper(),
            time_delta: nfstime3(o), properties: o.uint(),
        });

    pathconf 20 "PATHCONF": |o| PathConfArgs { object: nfs_fh3(o) }
        => |o| res(o, post_op_attr, |o| PathConfOk {
            attr: post_op_attr(o), link_max: o.uint(), name_max: o.uint(),
            no_trunc: o.bool(), chown_restricted: o.bool(),
            case_insensitive: o.bool(), case_preserving: o.bool(),
        });

    commit 21 "COMMIT": |o| CommitArgs { file: nfs_fh3(o), offset: o.hyper(), count: o.uint() }
        => |o| res(o, wcc_data, |o| CommitOk { wcc: wcc_data(o), verifier: o.verifier() });
}
