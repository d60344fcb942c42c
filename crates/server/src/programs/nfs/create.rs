//! CREATE, MKDIR, SYMLINK and MKNOD.

use pacenfs_xdr::nfs::{
    self as wire, CreateArgs, CreateHow, Created, DirOp, Handle, MkDirArgs, MkNodArgs, Node,
    SetAttr, SymlinkArgs, Time, Verifier, Wcc,
};

use super::error::{Error, Outcome};
use super::intent::Intent;
use super::object::Changing;
use super::{attributes, convert};
use crate::rpc::{Request, Results};
use crate::store::{self, Attributes, Change, Device, FileKind, Name, NewFile, SetAttributes};

/// The longest target that Linux can follow.
const MAX_TARGET_LEN: usize = 4095;

/// What to do if the name is taken by a regular file.
#[derive(Clone, Copy)]
enum IfTaken {
    Fail,
    Reuse,
    ReuseIfMadeWith(Verifier),
}

/// What a call asks to have made.
struct Order<'a> {
    file: NewFile<'a>,
    attr: SetAttr,
    if_taken: IfTaken,
}

impl<'a> Order<'a> {
    fn new(file: NewFile<'a>, attr: SetAttr) -> Self {
        Self { file, attr, if_taken: IfTaken::Fail }
    }
}

pub(super) async fn file(request: &Request<'_>, args: CreateArgs<'_>) -> Outcome<Wcc> {
    let (attr, if_taken) = match args.how {
        CreateHow::Guarded { attr } => (attr, IfTaken::Fail),
        CreateHow::Unchecked { attr } => (attr, IfTaken::Reuse),
        CreateHow::Exclusive { verifier } => {
            // The client sets the real mode and times next.
            let [atime, mtime] =
                verifier_times(verifier).map(|time| wire::SetTime::Client { time });
            let attr = SetAttr { mode: Some(0o600), atime, mtime, ..SetAttr::default() };
            (attr, IfTaken::ReuseIfMadeWith(verifier))
        }
    };
    serve(request, args.at, Ok(Order { file: NewFile::Regular, attr, if_taken })).await
}

pub(super) async fn directory(request: &Request<'_>, args: MkDirArgs<'_>) -> Outcome<Wcc> {
    serve(request, args.at, Ok(Order::new(NewFile::Directory, args.attr))).await
}

pub(super) async fn symlink(request: &Request<'_>, args: SymlinkArgs<'_>) -> Outcome<Wcc> {
    let order = match args.target {
        target if target.len() > MAX_TARGET_LEN => Err(Error::NameTooLong),
        target if target.is_empty() || target.contains(&0) => Err(Error::Inval),
        target => Ok(Order::new(NewFile::Symlink(target), args.attr)),
    };
    serve(request, args.at, order).await
}

pub(super) async fn node(request: &Request<'_>, args: MkNodArgs<'_>) -> Outcome<Wcc> {
    let numbers = |wire::Device { major, minor }| Device { major, minor };
    let order = match args.what {
        Node::Block { attr, device } => Ok(Order::new(NewFile::BlockDevice(numbers(device)), attr)),
        Node::Character { attr, device } => {
            Ok(Order::new(NewFile::CharDevice(numbers(device)), attr))
        }
        Node::Socket { attr } => Ok(Order::new(NewFile::Socket, attr)),
        Node::Fifo { attr } => Ok(Order::new(NewFile::Fifo, attr)),
        Node::Regular | Node::Directory | Node::Symlink => Err(Error::BadType),
    };
    serve(request, args.at, order).await
}

async fn serve(
    request: &Request<'_>,
    at: DirOp<'_>,
    order: Result<Order<'_>, Error>,
) -> Outcome<Wcc> {
    let dir = Changing::open(request, at.dir).await?;
    let result = async {
        let order = order?;
        let is_exclusive = matches!(order.if_taken, IfTaken::ReuseIfMadeWith(_));
        let made = make(&dir, at.name, order).await?;
        if is_exclusive {
            dir.grant.export.unfinished.insert(made.id, dir.caller().uid);
        }
        // Also when the file was there: the call that made it may have died before its sync.
        match made.kind {
            FileKind::Regular | FileKind::Directory => dir.sync(&[made.id, dir.id()]).await?,
            _ => dir.sync(&[dir.id()]).await?,
        }
        Ok(made)
    };
    let (made, dir_wcc) = dir.finish(result.await).await?;
    let handle = dir.handle(made.id);
    Ok(Results::ok(Created {
        object: Some(Handle::new(&handle)),
        attr: Some(dir.describe(&made)),
        dir_wcc,
    }))
}

async fn make(dir: &Changing<'_>, name: &[u8], order: Order<'_>) -> Result<Attributes, Error> {
    let may_add = dir.may_change_entries().await?;
    let name = new_name(dir, name)?;
    let asked = convert::change(order.attr)?;
    if may_add {
        let initial = dir.permit_initial(order.file.kind(), asked)?;
        let create =
            Change::Create { dir: dir.id(), name: &name, file: order.file, initial: &initial };
        let intent = || {
            let (at, shape) = (dir.at(&name), order.file.into());
            Intent::Create { at, shape, initial, caller: dir.caller().clone() }
        };
        let caller = dir.intend_to_add(&name, intent).await;
        match dir.change(&caller, create).await {
            Err(store::Error::Exists) if !matches!(order.if_taken, IfTaken::Fail) => {}
            made => {
                let made = made?.ok_or(Error::ServerFault)?;
                dir.applied(Some(made.id));
                dir.grant.guest.iter().for_each(|guest| guest.note_created(made.id));
                return Ok(made);
            }
        }
    }
    let existing = match dir.child(&name).await {
        // It was removed just now, so another try will create it.
        Err(store::Error::NotFound) if may_add => return Err(Error::Jukebox),
        Err(store::Error::NotFound) => return Err(Error::Access),
        found => found?,
    };
    match order.if_taken {
        _ if existing.kind != FileKind::Regular => Err(Error::Exist),
        IfTaken::Reuse => resize(dir, existing, asked.size).await,
        IfTaken::ReuseIfMadeWith(verifier) if has_verifier(&existing, verifier) => Ok(existing),
        _ => Err(Error::Exist),
    }
}

/// Like `open(2)`, an unchecked create applies nothing but the size to a file that exists.
async fn resize(
    dir: &Changing<'_>,
    file: Attributes,
    size: Option<u64>,
) -> Result<Attributes, Error> {
    if size.is_none() {
        return Ok(file);
    }
    // Linux 6.10 and later leave this check of `open(O_CREAT | O_TRUNC)` to the server. A resent
    // call, which made the file itself, finds the size that it asks for.
    if size != Some(file.size) {
        dir.require_write_by_name(&file).await?;
    }
    let _watch = dir.grant.export.watch(file.id);
    attributes::apply(dir, &file, SetAttributes::default().with_size(size)).await?;
    match dir.store().attributes(dir.caller(), file.id).await {
        // The file is resized, so the client must not be told to send the call again.
        Err(store::Error::TryLater) => Err(Error::Io),
        resized => Ok(resized?),
    }
}

pub(super) fn new_name(dir: &Changing<'_>, name: &[u8]) -> Result<Name, Error> {
    if matches!(name, b"." | b"..") { Err(Error::Exist) } else { Ok(dir.name(name)?) }
}

/// The verifier is kept in the access and modification times, so that it survives a restart.
/// Some file systems stop at 2038, so each top bit is folded into the others.
fn verifier_times(verifier: Verifier) -> [Time; 2] {
    let verifier = u64::from_be_bytes(verifier);
    [(verifier >> 32) as u32, verifier as u32].map(|word| {
        let seconds = if word >> 31 == 0 { word } else { word ^ 0xa545_f491 };
        Time { seconds, nanoseconds: 0 }
    })
}

fn has_verifier(file: &Attributes, verifier: Verifier) -> bool {
    file.size == 0 && [file.accessed, file.modified].map(convert::time) == verifier_times(verifier)
}
