//! One change, and the call that makes it.

use std::io;
use std::ops::Range;

use pacenfs_xdr::Payload;
use pacenfs_xdr::nfs::*;
use pacenfs_xdr::rpc::Arguments;
use support::{Client, DEADLINE, Fh, Reply, mode};

use crate::file::{CELL, Version};

/// A name in a directory. A client never uses one name in two directories.
#[derive(Clone, Debug)]
pub struct Place {
    pub dir: Fh,
    pub name: String,
}

impl Place {
    fn arg(&self) -> DirOp<'_> {
        self.dir.at(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Symlink,
}

#[derive(Clone, Debug)]
pub enum Step {
    Make(Place, Kind),
    Link(Fh, Place),
    Rename(Place, Place),
    Remove(Place, Kind),
    Change(Fh, Change),
}

/// A step within a regular file. Positions count cells from the start of the file.
#[derive(Clone, Debug)]
pub enum Change {
    Write(Range<u64>, Version, Stable),
    /// As in the protocol, a count of zero reaches the end of the file.
    Commit {
        first: u64,
        count: u64,
    },
    SetMode(u32),
    SetModified(Time),
    SetSize(u64),
}

/// What a reply says beyond success.
#[derive(Clone, Copy, Default)]
pub struct Answer {
    pub made: Option<Fh>,
    pub modified: Option<Time>,
    pub stable: Option<Stable>,
}

impl Step {
    /// What to count it as.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Make(_, Kind::File) => "CREATE",
            Self::Make(_, Kind::Directory) => "MKDIR",
            Self::Make(_, Kind::Symlink) => "SYMLINK",
            Self::Link(..) => "LINK",
            Self::Rename(..) => "RENAME",
            Self::Remove(_, Kind::Directory) => "RMDIR",
            Self::Remove(..) => "REMOVE",
            Self::Change(_, Change::Write(.., Stable::Unstable)) => "WRITE unstable",
            Self::Change(_, Change::Write(.., Stable::DataSync)) => "WRITE DATA_SYNC",
            Self::Change(_, Change::Write(.., Stable::FileSync)) => "WRITE FILE_SYNC",
            Self::Change(_, Change::Commit { first: 0, count: 0 }) => "COMMIT(0, 0)",
            Self::Change(_, Change::Commit { .. }) => "COMMIT of a range",
            Self::Change(..) => "SETATTR",
        }
    }

    /// Fails if no reply comes. Every step is valid, so a refusal panics.
    pub fn perform(&self, client: &Client) -> io::Result<Answer> {
        let plain = |_| Answer::default();
        match self {
            Self::Make(place, kind) => make(client, place.arg(), *kind),
            Self::Link(file, at) => {
                call(client, &LinkArgs { file: file.arg(), at: at.arg() }).map(plain)
            }
            Self::Rename(from, to) => {
                call(client, &RenameArgs { from: from.arg(), to: to.arg() }).map(plain)
            }
            Self::Remove(place, Kind::Directory) => {
                call(client, &RmDirArgs { what: place.arg() }).map(plain)
            }
            Self::Remove(place, _) => call(client, &RemoveArgs { what: place.arg() }).map(plain),
            Self::Change(file, change) => change.perform(client, file.arg()),
        }
    }
}

impl Change {
    fn perform(&self, client: &Client, file: Handle<'_>) -> io::Result<Answer> {
        let set = |attr| {
            call(client, &SetAttrArgs { object: file, attr, guard: None })?;
            Ok(Answer::default())
        };
        match *self {
            Self::Write(ref cells, version, stable) => write(client, file, cells, version, stable),
            Self::Commit { first, count } => {
                let args = CommitArgs { file, offset: first * CELL, count: (count * CELL) as u32 };
                let done = call(client, &args)?.results::<CommitArgs>().expect("success");
                Ok(Answer { modified: modified(done.wcc), ..Answer::default() })
            }
            Self::SetMode(bits) => set(mode(bits)),
            Self::SetModified(time) => {
                set(SetAttr { mtime: SetTime::Client { time }, ..SetAttr::default() })
            }
            Self::SetSize(cells) => set(support::size(cells * CELL)),
        }
    }
}

fn make(client: &Client, at: DirOp<'_>, kind: Kind) -> io::Result<Answer> {
    let attr = mode(0o755);
    let reply = match kind {
        Kind::File => call(client, &CreateArgs { at, how: CreateHow::Guarded { attr } }),
        Kind::Directory => call(client, &MkDirArgs { at, attr }),
        Kind::Symlink => call(client, &SymlinkArgs { at, attr, target: b"target" }),
    }?;
    // The three have the same results.
    let handle = reply.results::<CreateArgs>().ok().and_then(|created| created.object);
    Ok(Answer { made: Some(Fh::new(handle.expect("a handle").0)), ..Answer::default() })
}

fn write(
    client: &Client,
    file: Handle<'_>,
    cells: &Range<u64>,
    version: Version,
    stable: Stable,
) -> io::Result<Answer> {
    let offset = cells.start * CELL;
    let data: Vec<u8> = (offset..cells.end * CELL).map(|at| version.byte(at)).collect();
    let args = WriteArgs { file, offset, count: data.len() as u32, stable, data: Payload(&data) };
    let done = call(client, &args)?.results::<WriteArgs>().expect("success");
    assert_eq!(done.count, args.count, "a short write");
    assert!(done.committed as u32 >= stable as u32, "a write is less stable than was asked");
    Ok(Answer { made: None, modified: modified(done.wcc), stable: Some(done.committed) })
}

fn modified(wcc: Wcc) -> Option<Time> {
    wcc.after.map(|attr| attr.mtime)
}

#[track_caller]
fn call(client: &Client, args: &impl Arguments) -> io::Result<Reply> {
    let call = client.prepare(args);
    client.wire().send(&call.bytes)?;
    let reply = Reply(client.wire().receive(DEADLINE)?);
    assert_eq!((reply.xid(), reply.status()), (call.xid, Ok(())));
    Ok(reply)
}
