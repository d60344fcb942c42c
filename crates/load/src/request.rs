//! The calls that a load is made of, and how each goes on the wire.

use pacenfs_client::Credential;
use pacenfs_xdr::Payload;
use pacenfs_xdr::nfs::{self, Cookie, DirOp, Handle, Procedure, Stable, Verifier};
use pacenfs_xdr::rpc::Xid;

use crate::block::{Block, FileIndex};
use crate::pattern;

/// How far a listing of the scratch folder has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub(crate) cookie: Cookie,
    pub(crate) verifier: Verifier,
    pub(crate) entries_before: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Null,
    GetAttr(FileIndex),
    Lookup(FileIndex),
    Access(FileIndex),
    Read(Block),
    Write(Block, Stable),
    /// A count of zero reaches the end of the file.
    Commit(Block),
    Create(FileIndex),
    Remove(FileIndex),
    /// Goes on, page by page, to the end of the folder.
    List(Page),
}

/// What every client of a run knows about the scratch folder.
pub(crate) struct Folder {
    pub credential: Credential,
    pub handle: Vec<u8>,
    /// The handles of the files that scripts use, each empty until a CREATE or LOOKUP tells it.
    pub files: Vec<Vec<u8>>,
    /// No file with this index or a higher one has been asked for.
    pub names_used: u32,
    /// The size of a READDIRPLUS reply to ask for.
    pub page_size: u32,
}

impl Folder {
    fn file(&self, index: FileIndex) -> Handle<'_> {
        Handle::new(&self.files[index.0 as usize])
    }

    fn entry<'a>(&'a self, name: &'a [u8]) -> DirOp<'a> {
        DirOp { dir: Handle::new(&self.handle), name }
    }
}

impl Request {
    /// COMMIT(0, 0).
    pub fn commit_all(file: FileIndex) -> Self {
        Self::Commit(Block { file, offset: 0, count: 0 })
    }

    pub(crate) fn procedure(&self) -> Procedure {
        match self {
            Self::Null => Procedure::Null,
            Self::GetAttr(_) => Procedure::GetAttr,
            Self::Lookup(_) => Procedure::Lookup,
            Self::Access(_) => Procedure::Access,
            Self::Read(_) => Procedure::Read,
            Self::Write(..) => Procedure::Write,
            Self::Commit(_) => Procedure::Commit,
            Self::Create(_) => Procedure::Create,
            Self::Remove(_) => Procedure::Remove,
            Self::List(_) => Procedure::ReadDirPlus,
        }
    }

    /// Appends the call to `out`, and returns the payload that must follow it.
    pub(crate) fn encode(&self, xid: Xid, folder: &Folder, out: &mut Vec<u8>) -> &'static [u8] {
        macro_rules! call {
            ($args:expr) => {
                folder.credential.encode_call(xid, &$args, out)
            };
        }
        match *self {
            Self::Null => call!(nfs::NullArgs {}),
            Self::GetAttr(file) => call!(nfs::GetAttrArgs { object: folder.file(file) }),
            Self::Lookup(file) => call!(nfs::LookupArgs { what: folder.entry(&file.name()) }),
            Self::Access(file) => {
                let access = nfs::access::READ | nfs::access::MODIFY | nfs::access::EXTEND;
                call!(nfs::AccessArgs { object: folder.file(file), access });
            }
            Self::Read(Block { file, offset, count }) => {
                call!(nfs::ReadArgs { file: folder.file(file), offset, count });
            }
            Self::Write(Block { file, offset, count }, stable) => {
                let data = Payload(pattern::at(file, offset, count));
                call!(nfs::WriteArgs { file: folder.file(file), offset, count, stable, data });
                return data.0;
            }
            Self::Commit(Block { file, offset, count }) => {
                call!(nfs::CommitArgs { file: folder.file(file), offset, count });
            }
            Self::Create(file) => {
                // Unchecked, so that a resend succeeds on a server that forgot the first call.
                let attr = nfs::SetAttr { mode: Some(0o644), ..Default::default() };
                let how = nfs::CreateHow::Unchecked { attr };
                call!(nfs::CreateArgs { at: folder.entry(&file.name()), how });
            }
            Self::Remove(file) => call!(nfs::RemoveArgs { what: folder.entry(&file.name()) }),
            Self::List(Page { cookie, verifier, .. }) => {
                let (dir, size) = (Handle::new(&folder.handle), folder.page_size);
                call!(nfs::ReadDirPlusArgs {
                    dir,
                    cookie,
                    verifier,
                    dir_count: size,
                    max_count: size
                });
            }
        }
        &[]
    }
}
