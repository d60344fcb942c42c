//! The arguments and results of each procedure (RFC 1813, section 3.3).

use super::{
    Attr, Cookie, Device, DirOp, Failure, Handle, PROGRAM, SetAttr, Stable, Time, VERSION,
    Verifier, Wcc,
};
use crate::{List, Payload};

procedures! {
    0 Null "NULL": NullArgs => ();
    1 GetAttr "GETATTR": GetAttrArgs<'_> => Result<Attr, Failure<()>>;
    2 SetAttr "SETATTR": SetAttrArgs<'_> => Result<Wcc, Failure<Wcc>>;
    3 Lookup "LOOKUP": LookupArgs<'_> => Result<LookupOk<'r>, Failure<Option<Attr>>>;
    4 Access "ACCESS": AccessArgs<'_> => Result<AccessOk, Failure<Option<Attr>>>;
    5 ReadLink "READLINK": ReadLinkArgs<'_> => Result<ReadLinkOk<'r>, Failure<Option<Attr>>>;
    6 Read "READ": ReadArgs<'_> => Result<ReadOk<'r>, Failure<Option<Attr>>>;
    7 Write "WRITE": WriteArgs<'_> => Result<WriteOk, Failure<Wcc>>;
    8 Create "CREATE": CreateArgs<'_> => Result<Created<'r>, Failure<Wcc>>;
    9 MkDir "MKDIR": MkDirArgs<'_> => Result<Created<'r>, Failure<Wcc>>;
    10 Symlink "SYMLINK": SymlinkArgs<'_> => Result<Created<'r>, Failure<Wcc>>;
    11 MkNod "MKNOD": MkNodArgs<'_> => Result<Created<'r>, Failure<Wcc>>;
    12 Remove "REMOVE": RemoveArgs<'_> => Result<Wcc, Failure<Wcc>>;
    13 RmDir "RMDIR": RmDirArgs<'_> => Result<Wcc, Failure<Wcc>>;
    14 Rename "RENAME": RenameArgs<'_> => Result<Renamed, Failure<Renamed>>;
    15 Link "LINK": LinkArgs<'_> => Result<Linked, Failure<Linked>>;
    16 ReadDir "READDIR": ReadDirArgs<'_> => Result<ReadDirOk<'r>, Failure<Option<Attr>>>;
    17 ReadDirPlus "READDIRPLUS": ReadDirPlusArgs<'_> => Result<ReadDirPlusOk<'r>, Failure<Option<Attr>>>;
    18 FsStat "FSSTAT": FsStatArgs<'_> => Result<FsStatOk, Failure<Option<Attr>>>;
    19 FsInfo "FSINFO": FsInfoArgs<'_> => Result<FsInfoOk, Failure<Option<Attr>>>;
    20 PathConf "PATHCONF": PathConfArgs<'_> => Result<PathConfOk, Failure<Option<Attr>>>;
    21 Commit "COMMIT": CommitArgs<'_> => Result<CommitOk, Failure<Wcc>>;
}

structs! {
    /// Does nothing.
    NullArgs {}

    /// `GETATTR3args`.
    GetAttrArgs<'a> { object: Handle<'a> }

    /// `SETATTR3args`. With a `guard`, the change is made only if that is the object's ctime.
    SetAttrArgs<'a> { object: Handle<'a>, attr: SetAttr, guard: Option<Time> }

    /// `LOOKUP3args`.
    LookupArgs<'a> { what: DirOp<'a> }
    /// `LOOKUP3resok`.
    LookupOk<'a> { object: Handle<'a>, attr: Option<Attr>, dir_attr: Option<Attr> }

    /// `ACCESS3args`, with the bits of [`access`](super::access).
    AccessArgs<'a> { object: Handle<'a>, access: u32 }
    /// `ACCESS3resok`.
    AccessOk { attr: Option<Attr>, access: u32 }

    /// `READLINK3args`.
    ReadLinkArgs<'a> { link: Handle<'a> }
    /// `READLINK3resok`.
    ReadLinkOk<'a> { attr: Option<Attr>, target: &'a [u8] }

    /// `READ3args`.
    ReadArgs<'a> { file: Handle<'a>, offset: u64, count: u32 }
    /// `READ3resok`.
    ReadOk<'a> { attr: Option<Attr>, count: u32, eof: bool, data: Payload<'a> }

    /// `WRITE3args`.
    WriteArgs<'a> { file: Handle<'a>, offset: u64, count: u32, stable: Stable, data: Payload<'a> }
    /// `WRITE3resok`.
    WriteOk { wcc: Wcc, count: u32, committed: Stable, verifier: Verifier }

    /// `CREATE3args`.
    CreateArgs<'a> { at: DirOp<'a>, how: CreateHow }
    /// `MKDIR3args`.
    MkDirArgs<'a> { at: DirOp<'a>, attr: SetAttr }
    /// `SYMLINK3args`.
    SymlinkArgs<'a> { at: DirOp<'a>, attr: SetAttr, target: &'a [u8] }
    /// `MKNOD3args`.
    MkNodArgs<'a> { at: DirOp<'a>, what: Node }
    /// The results of CREATE, MKDIR, SYMLINK and MKNOD.
    Created<'a> { object: Option<Handle<'a>>, attr: Option<Attr>, dir_wcc: Wcc }

    /// `REMOVE3args`.
    RemoveArgs<'a> { what: DirOp<'a> }
    /// `RMDIR3args`.
    RmDirArgs<'a> { what: DirOp<'a> }

    /// `RENAME3args`.
    RenameArgs<'a> { from: DirOp<'a>, to: DirOp<'a> }
    /// The results of RENAME, whether it failed or not.
    #[derive(Default)]
    Renamed { from_dir_wcc: Wcc, to_dir_wcc: Wcc }

    /// `LINK3args`.
    LinkArgs<'a> { file: Handle<'a>, at: DirOp<'a> }
    /// The results of LINK, whether it failed or not.
    #[derive(Default)]
    Linked { attr: Option<Attr>, dir_wcc: Wcc }

    /// `READDIR3args`.
    ReadDirArgs<'a> { dir: Handle<'a>, cookie: Cookie, verifier: Verifier, count: u32 }
    /// `entry3`.
    Entry<'a> { fileid: u64, name: &'a [u8], cookie: Cookie }
    /// `READDIR3resok`.
    ReadDirOk<'a> { dir_attr: Option<Attr>, verifier: Verifier, entries: List<'a, Entry<'a>>, eof: bool }

    /// `READDIRPLUS3args`.
    ReadDirPlusArgs<'a> { dir: Handle<'a>, cookie: Cookie, verifier: Verifier, dir_count: u32, max_count: u32 }
    /// `entryplus3`.
    EntryPlus<'a> { entry: Entry<'a>, attr: Option<Attr>, handle: Option<Handle<'a>> }
    /// `READDIRPLUS3resok`.
    ReadDirPlusOk<'a> {
        dir_attr: Option<Attr>,
        verifier: Verifier,
        entries: List<'a, EntryPlus<'a>>,
        eof: bool,
    }

    /// `FSSTAT3args`.
    FsStatArgs<'a> { object: Handle<'a> }
    /// `FSSTAT3resok`.
    FsStatOk {
        attr: Option<Attr>,
        total_bytes: u64,
        free_bytes: u64,
        available_bytes: u64,
        total_files: u64,
        free_files: u64,
        available_files: u64,
        invariant_seconds: u32,
    }

    /// `FSINFO3args`.
    FsInfoArgs<'a> { object: Handle<'a> }
    /// `FSINFO3resok`, with the bits of [`properties`](super::properties).
    FsInfoOk {
        attr: Option<Attr>,
        read_max: u32,
        read_preferred: u32,
        read_multiple: u32,
        write_max: u32,
        write_preferred: u32,
        write_multiple: u32,
        readdir_preferred: u32,
        max_file_size: u64,
        time_delta: Time,
        properties: u32,
    }

    /// `PATHCONF3args`.
    PathConfArgs<'a> { object: Handle<'a> }
    /// `PATHCONF3resok`.
    PathConfOk {
        attr: Option<Attr>,
        link_max: u32,
        name_max: u32,
        no_trunc: bool,
        chown_restricted: bool,
        case_insensitive: bool,
        case_preserving: bool,
    }

    /// `COMMIT3args`. A `count` of zero reaches the end of the file.
    CommitArgs<'a> { file: Handle<'a>, offset: u64, count: u32 }
    /// `COMMIT3resok`.
    CommitOk { wcc: Wcc, verifier: Verifier }
}

unions! {
    /// `createhow3`.
    CreateHow {
        0 => Unchecked { attr: SetAttr },
        1 => Guarded { attr: SetAttr },
        2 => Exclusive { verifier: Verifier },
    }

    /// `mknoddata3`. The arms without fields are legal on the wire, but not in a call.
    Node {
        1 => Regular,
        2 => Directory,
        3 => Block { attr: SetAttr, device: Device },
        4 => Character { attr: SetAttr, device: Device },
        5 => Symlink,
        6 => Socket { attr: SetAttr },
        7 => Fifo { attr: SetAttr },
    }
}
