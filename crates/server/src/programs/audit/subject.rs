//! What a call is about, read from its arguments.

use pacenfs_xdr::nfs::{
    CreateArgs, CreateHow, DirOp, Handle, LinkArgs, RenameArgs, SetAttr, SetAttrArgs, SymlinkArgs,
};
use pacenfs_xdr::{acl, mount, nfs, nlm};

use crate::programs::lock;
use crate::rpc::Request;

#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    None,
    File(Handle<'a>),
    Entry(DirOp<'a>),
    /// A path to mount, or what a symbolic link holds.
    Text(&'a [u8]),
}

impl<'a> Place<'a> {
    /// The file's, or that of the entry's directory.
    pub fn handle(self) -> Option<Handle<'a>> {
        match self {
            Self::File(handle) | Self::Entry(DirOp { dir: handle, .. }) => Some(handle),
            Self::None | Self::Text(_) => None,
        }
    }
}

pub(super) struct Subject<'a> {
    pub procedure: &'static str,
    /// It is reported whatever its result, and other calls only if they are refused.
    pub is_change: bool,
    pub place: Place<'a>,
    pub target: Place<'a>,
    pub attributes: Vec<(&'static str, u64)>,
}

impl<'a> Subject<'a> {
    /// `None` for a call to `program` that is never reported, or cannot be read.
    pub fn of(program: u32, request: &Request<'a>) -> Option<Self> {
        match program {
            nfs::PROGRAM => Self::of_nfs(request.procedure().ok()?, request),
            acl::PROGRAM => {
                let (procedure, file): (acl::Procedure, _) =
                    (request.procedure().ok()?, Place::File(request.decode().ok()?));
                Some(Self::new(procedure.name(), procedure == acl::Procedure::SetAcl, file))
            }
            mount::PROGRAM => {
                let procedure: mount::Procedure = request.procedure().ok()?;
                let place = match procedure {
                    mount::Procedure::Mount | mount::Procedure::Unmount => {
                        Place::Text(request.decode::<mount::Path<'_>>().ok()?.0)
                    }
                    mount::Procedure::UnmountAll => Place::None,
                    _ => return None,
                };
                Some(Self::new(procedure.name(), true, place))
            }
            nlm::PROGRAM => {
                let procedure: nlm::Procedure = request.procedure().ok()?;
                let file = Handle::new(lock::file_of(procedure, request.arguments)?);
                Some(Self::new(procedure.name(), false, Place::File(file)))
            }
            _ => None,
        }
    }

    fn new(procedure: &'static str, is_change: bool, place: Place<'a>) -> Self {
        Self { procedure, is_change, place, target: Place::None, attributes: Vec::new() }
    }

    fn of_nfs(procedure: nfs::Procedure, request: &Request<'a>) -> Option<Self> {
        use nfs::Procedure as P;
        let (file, entry) =
            (|| request.decode().ok().map(Place::File), || request.decode().ok().map(Place::Entry));
        let change = |place| Self::new(procedure.name(), true, place);
        Some(match procedure {
            P::SetAttr => {
                let SetAttrArgs { object, attr, .. } = request.decode().ok()?;
                Self { attributes: list(attr), ..change(Place::File(object)) }
            }
            P::Create => {
                let CreateArgs { at, how } = request.decode().ok()?;
                let size = if let CreateHow::Unchecked { attr } = how { attr.size } else { None };
                let attributes = list(SetAttr { size, ..SetAttr::default() });
                Self { attributes, ..change(Place::Entry(at)) }
            }
            P::Symlink => {
                let SymlinkArgs { at, target, .. } = request.decode().ok()?;
                Self { target: Place::Text(target), ..change(Place::Entry(at)) }
            }
            P::Rename => {
                let RenameArgs { from, to } = request.decode().ok()?;
                Self { target: Place::Entry(to), ..change(Place::Entry(from)) }
            }
            P::Link => {
                let LinkArgs { file, at } = request.decode().ok()?;
                Self { target: Place::Entry(at), ..change(Place::File(file)) }
            }
            P::Write => change(file()?),
            P::MkDir | P::MkNod | P::Remove | P::RmDir => change(entry()?),
            P::Lookup => Self::new(procedure.name(), false, entry()?),
            _ => Self::new(procedure.name(), false, file()?),
        })
    }
}

fn list(SetAttr { mode, uid, gid, size, .. }: SetAttr) -> Vec<(&'static str, u64)> {
    let [mode, owner, group] = [mode, uid, gid].map(|value| value.map(u64::from));
    let all = [("mode", mode), ("owner", owner), ("group", group), ("size", size)];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
