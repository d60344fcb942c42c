//! LOOKUP, REMOVE, RMDIR, RENAME and LINK.

use pacenfs_xdr::nfs::{
    Attr, DirOp, Handle, LinkArgs, Linked, LookupArgs, LookupOk, RemoveArgs, RenameArgs, Renamed,
    RmDirArgs, Wcc,
};

use super::create;
use super::error::{Error, Failure, Outcome};
use super::intent::Intent;
use super::object::{Changing, Object};
use crate::export::Found;
use crate::rpc::{Request, Results};
use crate::store::{self, Attributes, Change, FileKind};

pub(super) async fn lookup(request: &Request<'_>, args: LookupArgs<'_>) -> Outcome<Option<Attr>> {
    let mut dir = Object::open(request, args.what.dir).await?;
    let result = async {
        dir.require_search().await?;
        Ok::<_, Error>(match args.what.name {
            b"." => dir.attributes.into(),
            b".." => Box::pin(dir.visitor.parent(&dir.grant, &dir.attributes)).await?,
            name => dir.visitor.look_up(&dir.grant, &dir.attributes, &dir.name(name)?).await?,
        })
    };
    let Found { file, entered } = result.await.map_err(|error| dir.fail(error))?;
    let dir_attr = dir.attr();
    if let Some(inner) = &entered {
        // The handle that a mount of that export would get, unless this mount is older.
        dir.version = dir.version.min(inner.export.handle_version);
    }
    let grant = entered.as_deref().unwrap_or(&dir.grant);
    let handle = grant.export.handle(dir.version, file.id);
    Ok(Results::ok(LookupOk {
        object: Handle::new(&handle),
        attr: Some(dir.describe_in(grant, &file)),
        dir_attr,
    }))
}

pub(super) async fn remove(request: &Request<'_>, args: RemoveArgs<'_>) -> Outcome<Wcc> {
    unlink(request, args.what, false).await
}

pub(super) async fn remove_dir(request: &Request<'_>, args: RmDirArgs<'_>) -> Outcome<Wcc> {
    unlink(request, args.what, true).await
}

async fn unlink(request: &Request<'_>, what: DirOp<'_>, wants_dir: bool) -> Outcome<Wcc> {
    let dir = Changing::open(request, what.dir).await?;
    let result = async {
        let may_remove = dir.may_change_entries().await?;
        let name = dir.name(what.name)?;
        let entry = dir.child(&name).await?;
        if !may_remove {
            return Err(Error::Access);
        }
        dir.require_unlink(&entry)?;
        let change = match (wants_dir, entry.is_dir()) {
            (true, true) => Change::RemoveDir { dir: dir.id(), name: &name },
            (false, false) => Change::Remove { dir: dir.id(), name: &name },
            (true, false) => return Err(Error::NotDir),
            (false, true) => return Err(Error::IsDir),
        };
        let caller = dir.intend(|| Intent::Remove { at: dir.at(&name), file: entry.id }).await;
        dir.change(&caller, change).await?;
        dir.applied(None);
        note_unlinked(&dir, &entry);
        dir.sync(&[dir.id()]).await
    };
    let ((), wcc) = dir.finish(result.await).await?;
    Ok(Results::ok(wcc))
}

fn note_unlinked(dir: &Object<'_>, entry: &Attributes) {
    if entry.is_dir() || entry.links <= 1 {
        dir.grant.export.writer.note_removed(entry.id);
    }
}

pub(super) async fn rename(request: &Request<'_>, args: RenameArgs<'_>) -> Outcome<Renamed> {
    let from = Changing::open(request, args.from.dir).await?;
    // Opened twice, one directory would seem to be changed by two calls.
    let other = if args.to.dir == args.from.dir {
        None
    } else {
        Some(Changing::open(request, args.to.dir).await?)
    };
    let result =
        move_entry(&from, args.from.name, other.as_ref().unwrap_or(&from), args.to.name).await;

    let from_dir_wcc = from.wcc().await;
    let to_dir_wcc = match &other {
        Some(to) => to.wcc().await,
        None => from_dir_wcc,
    };
    let body = Renamed { from_dir_wcc, to_dir_wcc };
    result.map(|()| Results::ok(body)).map_err(|error| Failure { error, body })
}

async fn move_entry(
    from: &Changing<'_>,
    from_name: &[u8],
    to: &Changing<'_>,
    to_name: &[u8],
) -> Result<(), Error> {
    require_same_volume(from, to)?;
    from.require_change_entries().await?;
    to.require_change_entries().await?;
    let (from_name, to_name) = (from.name(from_name)?, to.name(to_name)?);
    let moved = from.child(&from_name).await?;
    let replaced = match to.child(&to_name).await {
        Err(store::Error::NotFound) => None,
        found => Some(found?),
    };
    from.require_unlink(&moved)?;
    replaced.iter().try_for_each(|replaced| to.require_unlink(replaced))?;
    let dirs = if from.id() == to.id() { &[from.id()][..] } else { &[to.id(), from.id()] };
    if dirs.len() > 1 {
        from.require_reparent(&moved).await?;
    }

    let intent = || Intent::Rename {
        from: from.at(&from_name),
        to: to.at(&to_name),
        file: moved.id,
        replaced: replaced.map(|replaced| replaced.id),
    };
    let caller = from.intend(intent).await;
    from.store().rename(&caller, from.id(), &from_name, to.id(), &to_name).await?;
    from.applied(None);
    if let Some(replaced) = replaced.filter(|replaced| replaced.id != moved.id) {
        note_unlinked(to, &replaced);
    }
    from.sync(dirs).await
}

pub(super) async fn link(request: &Request<'_>, args: LinkArgs<'_>) -> Outcome<Linked> {
    let file = Object::open(request, args.file).await?;
    let dir = Changing::open(request, args.at.dir).await?;
    let result = async {
        require_same_volume(&file, &dir)?;
        dir.require_change_entries().await?;
        let name = create::new_name(&dir, args.at.name)?;
        if file.attributes.is_dir() {
            return Err(Error::IsDir);
        }
        file.require_link().await?;
        let intent = || Intent::Link { at: dir.at(&name), file: file.id() };
        let caller = dir.intend_to_add(&name, intent).await;
        dir.store().link(&caller, file.id(), dir.id(), &name).await?;
        dir.applied(None);
        match file.attributes.kind {
            FileKind::Regular => dir.sync(&[file.id(), dir.id()]).await,
            _ => dir.sync(&[dir.id()]).await,
        }
    };
    let result = result.await;
    let body = Linked { attr: file.attr_now().await, dir_wcc: dir.wcc().await };
    result.map(|()| Results::ok(body)).map_err(|error| Failure { error, body })
}

fn require_same_volume(one: &Object<'_>, other: &Object<'_>) -> Result<(), Error> {
    let is_same = one.is_in_export_of(other) && one.id().volume == other.id().volume;
    if is_same { Ok(()) } else { Err(Error::XDev) }
}
