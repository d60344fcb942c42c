//! What a client meets at a mount inside an export: its files, another export, or what it covers.
//!
//! For an exports file this follows Linux: `nfsd_cross_mnt` in the kernel, and `lookup_export` in
//! mountd.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use futures_util::future::BoxFuture;
use pacenfs_local::{Covered, LocalStore};
use pacenfs_os::mounts::{Crossed, MountTable};
use pacenfs_store::{Attributes, Caller, DirEntry, Error, FileId, Name};

use super::clients::Client;
use super::grant::Grant;
use super::refusal::{Refusal, Refused};
use super::rules::Rule;
use super::served::Served;
use super::spelling;
use super::table::Table;

type Result<T> = std::result::Result<T, Refused>;

/// The file that a name leads to.
pub(crate) struct Found<'a> {
    pub file: Attributes,
    /// The caller's right to the export that it is in, if that is another one.
    pub entered: Option<Box<Grant<'a>>>,
}

impl From<Attributes> for Found<'_> {
    fn from(file: Attributes) -> Self {
        Self { file, entered: None }
    }
}

enum Way<'a> {
    Through,
    Hidden,
    /// The export that takes over, and the path to the mount from its root.
    Into(&'a Served, Vec<Name>),
}

/// One call's view of the exports.
#[derive(Clone, Copy)]
pub(crate) struct Visitor<'a> {
    pub table: &'a Table,
    pub client: &'a Client,
    pub claimed: Option<&'a Caller>,
}

impl<'a> Visitor<'a> {
    /// The file that `handle` names, and the rights that hold where it lies.
    pub async fn open(self, handle: &[u8]) -> Result<(Grant<'a>, FileId)> {
        let (grant, id) = self.table.by_handle(handle, self.client, self.claimed).await?;
        if let Some((dir, name)) = grant.export.stand_ins.place_of(id) {
            return Box::pin(self.open_stand_in(grant, dir, name)).await.map(|grant| (grant, id));
        }
        match self.guarded(&grant) {
            Some(local) if !local.is_on_root_mount(id) => {
                Box::pin(self.admit(local, grant, id)).await
            }
            _ => Ok((grant, id)),
        }
    }

    pub async fn look_up(
        self,
        grant: &Grant<'a>,
        dir: &Attributes,
        name: &Name,
    ) -> Result<Found<'a>> {
        let local = match self.guarded(grant) {
            Some(local) => local,
            None => match child(grant, dir.id, name).await {
                // The store never enters `/proc`, which is hidden in every export.
                Err(error @ Error::AccessDenied) => grant.export.local().ok_or(error)?,
                found => return Ok(found?.into()),
            },
        };
        Box::pin(self.look_up_guarded(local, grant, dir, name)).await
    }

    /// Takes out of a listing what it says of mounts that are hidden, or are other exports.
    pub async fn screen(
        self,
        grant: &Grant<'a>,
        dir: &Attributes,
        entries: &mut [DirEntry],
    ) -> Result<()> {
        let is_described = |entry: &DirEntry| entry.attributes.is_some();
        let Some(local) = self.guarded(grant).filter(|_| entries.iter().any(is_described)) else {
            return Ok(());
        };
        let may_be_covered = local.may_be_covered(dir.id).await?;
        for entry in entries {
            if is_described(entry)
                && (may_be_covered(&entry.name)
                    || self.blocked_as(grant, &entry.name).next().is_some())
                && !matches!(self.way_at(grant, dir.id, &entry.name).await, Ok(Way::Through))
            {
                entry.attributes = None;
                if let Ok(found) = self.look_up(grant, dir, &entry.name).await {
                    entry.inode = found.file.id.inode;
                }
            }
        }
        Ok(())
    }

    /// The file that has `name` in `dir`, for a call that would change it under `grant`.
    pub async fn entry(
        self,
        grant: &Grant<'a>,
        dir: FileId,
        name: &Name,
    ) -> std::result::Result<Attributes, Error> {
        match self.way_at(grant, dir, name).await {
            Ok(Way::Through) => child(grant, dir, name).await,
            Ok(Way::Hidden) => {
                match grant.export.local().ok_or(Error::Stale)?.covered(dir, name).await? {
                    Covered::Reached(file) => Ok(file),
                    Covered::OutOfReach { .. } => Err(Error::AccessDenied),
                }
            }
            Err(Refused::ByStore(error)) => Err(error),
            Err(Refused::ByRule(Refusal::TryLater)) => Err(Error::TryLater),
            _ => Err(Error::AccessDenied),
        }
    }

    /// Like [`look_up`](Self::look_up), but a hidden mount is refused, as it is to MNT.
    pub async fn step(self, grant: &Grant<'a>, dir: FileId, name: &Name) -> Result<Found<'a>> {
        match self.way_at(grant, dir, name).await? {
            Way::Through => Ok(child(grant, dir, name).await?.into()),
            Way::Hidden => Err(Refusal::Hidden.into()),
            Way::Into(inner, names) => {
                ask_wrapper(grant, dir, name).await?;
                found(self.enter(inner, names).await?).await
            }
        }
    }

    /// What `..` means in `dir`. Where it would lead out of bounds, it means `dir`.
    pub async fn parent(self, grant: &Grant<'a>, dir: &Attributes) -> Result<Found<'a>> {
        let (export, mounts) = (grant.export, grant.rule.mounts);
        if dir.id == export.store.root() {
            let above = if mounts.is_nohide { self.above(export).await? } else { None };
            return Ok(above.unwrap_or_else(|| (*dir).into()));
        }
        let store = export.store_of(dir.id);
        let mut parent = store.parent(&grant.caller, dir.id).await?;
        // To Linux, each mount that `crossmnt` shows is an export of its own.
        if let Some(local) = export.local().filter(|_| mounts.is_crossmnt() && !mounts.is_nohide) {
            let known = local.mounts_above(parent).await?.len();
            if local.mounts_above(dir.id).await?.iter().skip(known).any(|it| !it.is_self_bind) {
                if !local.take_shorter_way(dir.id).await? {
                    return Ok((*dir).into());
                }
                parent = store.parent(&grant.caller, dir.id).await?;
            }
        }
        if let Some(local) = self.guarded(grant)
            && !matches!(self.way_to(local, grant, parent).await?, Way::Through)
        {
            return Ok((*dir).into());
        }
        match export.store.attributes(&grant.caller, parent).await {
            Err(Error::NotFound) => Err(Error::Stale.into()),
            found => Ok(found?.into()),
        }
    }

    /// The store, if some mount in it could be closed to the caller.
    fn guarded(self, grant: &Grant<'a>) -> Option<&'a LocalStore> {
        let export = grant.export;
        let is_guarded = grant.rule.mounts.are_hidden || !self.table.inside(export).is_empty();
        is_guarded.then(|| export.local())?
    }

    async fn open_stand_in(
        self,
        mut grant: Grant<'a>,
        dir: FileId,
        name: Name,
    ) -> Result<Grant<'a>> {
        match self.way_in(grant.export.local(), &grant, dir, &name).await {
            Ok(Way::Hidden) => grant.rule = &grant.export.stand_ins.rule,
            Ok(_) | Err(Refused::ByStore(Error::NotFound)) => return Err(Error::Stale.into()),
            Err(refused) => return Err(refused),
        }
        Ok(grant)
    }

    /// A handle may date from other rules, or come from another client.
    async fn admit(
        self,
        local: &LocalStore,
        grant: Grant<'a>,
        id: FileId,
    ) -> Result<(Grant<'a>, FileId)> {
        match self.way_to(local, &grant, id).await? {
            Way::Through => Ok((grant, id)),
            Way::Hidden => Err(Error::Stale.into()),
            Way::Into(inner, _) => match Box::pin(self.hand_over(local, id, inner)).await {
                Err(Refused::ByRule(Refusal::Hidden))
                | Err(Refused::ByStore(Error::NotFound | Error::NotDirectory)) => {
                    Err(Error::Stale.into())
                }
                found => found,
            },
        }
    }

    /// Finds in `inner` the file that is `id` in `outer`.
    async fn hand_over(
        self,
        outer: &LocalStore,
        id: FileId,
        inner: &'a Served,
    ) -> Result<(Grant<'a>, FileId)> {
        let location = outer.location(id).await?;
        let names = names_between(inner, &location.path).ok_or(Error::Stale)?;
        let (grant, found) = self.enter(inner, names).await?;
        let is_same = grant.export.local().ok_or(Error::Stale)?.location(found).await? == location;
        // The path may have come to name another file meanwhile.
        if is_same { Ok((grant, found)) } else { Err(Error::Stale.into()) }
    }

    async fn look_up_guarded(
        self,
        local: &LocalStore,
        grant: &Grant<'a>,
        dir: &Attributes,
        name: &Name,
    ) -> Result<Found<'a>> {
        let (export, way) = (grant.export, self.way_in(Some(local), grant, dir.id, name).await?);
        if !matches!(way, Way::Through) {
            ask_wrapper(grant, dir.id, name).await?;
        }
        Ok(match way {
            Way::Through => child(grant, dir.id, name).await?.into(),
            Way::Into(inner, names) => found(self.enter(inner, names).await?).await?,
            Way::Hidden => match local.covered(dir.id, name).await? {
                Covered::Reached(file) => file.into(),
                Covered::OutOfReach { is_dir } => export.stand_ins.add(dir, name, is_dir).into(),
            },
        })
    }

    /// Follows `names` down from the root of `export`, without regard to modes.
    fn enter(
        self,
        export: &'a Served,
        names: Vec<Name>,
    ) -> BoxFuture<'a, Result<(Grant<'a>, FileId)>> {
        Box::pin(async move {
            let mut grant =
                Grant::new(export, self.client, self.claimed, &self.table.lookups).await?;
            let mut at = export.store.root();
            for name in names {
                let Found { file, entered } = self.step(&grant, at, &name).await?;
                (grant, at) = (entered.map_or(grant, |inner| *inner), file.id);
            }
            Ok((grant, at))
        })
    }

    /// The directory that holds `export`, in the nearest export above that serves the client.
    async fn above(self, export: &Served) -> Result<Option<Found<'a>>> {
        let Some(parent) = export.place.as_ref().and_then(|place| place.dir.parent()) else {
            return Ok(None);
        };
        let mut outer: Vec<_> =
            self.table.listed().filter_map(|it| Some((it, names_between(it, parent)?))).collect();
        outer.sort_by_key(|(_, names)| names.len());
        for (outer, names) in outer {
            match self.enter(outer, names).await {
                Err(Refused::ByRule(Refusal::NotAllowed)) => {}
                Err(Refused::ByRule(Refusal::Hidden)) => break,
                entered => return found(entered?).await.map(Some),
            }
        }
        Ok(None)
    }

    async fn way_at(self, grant: &Grant<'a>, dir: FileId, name: &Name) -> Result<Way<'a>> {
        self.way_in(self.guarded(grant), grant, dir, name).await
    }

    /// Without `local`, no mount is looked for.
    async fn way_in(
        self,
        local: Option<&LocalStore>,
        grant: &Grant<'a>,
        dir: FileId,
        name: &Name,
    ) -> Result<Way<'a>> {
        match local.filter(|_| grant.export.stand_ins.place_of(dir).is_none()) {
            Some(local) => {
                for blocked in self.blocked_as(grant, name) {
                    let here = Box::pin(local.location(dir)).await?.path;
                    if blocked.parent().is_some_and(|parent| spelling::is_alike(parent, &here)) {
                        return Err(Refusal::Withheld.into());
                    }
                }
                self.way(grant, &local.mounts_on(dir, name).await?).await
            }
            None => Ok(Way::Through),
        }
    }

    /// The directories that inner exports block in this one, if their last name may be `name`.
    fn blocked_as(self, grant: &Grant<'a>, name: &Name) -> impl Iterator<Item = &'a Path> {
        let blocking =
            self.table.inside(grant.export).iter().filter(|inner| inner.blocks_outer_exports);
        let dirs = blocking.filter_map(|inner| Some(inner.place.as_ref()?.dir.as_path()));
        dirs.filter(|dir| {
            dir.file_name()
                .is_some_and(|last| spelling::is_alike(last, OsStr::from_bytes(name.as_bytes())))
        })
    }

    async fn way_to(self, local: &LocalStore, grant: &Grant<'a>, id: FileId) -> Result<Way<'a>> {
        let way = self.way(grant, &local.mounts_above(id).await?).await?;
        if matches!(way, Way::Through) || !local.take_shorter_way(id).await? {
            return Ok(way);
        }
        self.way(grant, &local.mounts_above(id).await?).await
    }

    /// How far the caller gets through `mounts`, in their order.
    async fn way(self, grant: &Grant<'a>, mounts: &[Crossed]) -> Result<Way<'a>> {
        for mount in mounts {
            match Box::pin(self.way_over(grant, mount)).await? {
                Way::Through => {}
                // What it covers is what it shows.
                Way::Hidden if mount.is_self_bind => {}
                way => return Ok(way),
            }
        }
        Ok(Way::Through)
    }

    async fn way_over(self, grant: &Grant<'a>, mount: &Crossed) -> Result<Way<'a>> {
        let outer = grant.rule.mounts;
        let way_into = |inner, rule: &Rule, names| match outer.are_hidden && !rule.mounts.is_nohide
        {
            true => Way::Hidden,
            false => Way::Into(inner, names),
        };
        let mut is_exported = false;
        // The deepest come first, so an export of the mount itself precedes those above it.
        for inner in self.table.inside(grant.export) {
            let Some(place) = &inner.place else { continue };
            if place.is_top_of(mount) {
                if inner.blocks_outer_exports {
                    return Err(Refusal::Withheld.into());
                }
                is_exported = true;
                if let Some(rule) = self.rule_of(inner).await? {
                    return Ok(way_into(inner, rule, Vec::new()));
                }
            } else if outer.follows_linux
                && !mount.is_self_bind
                && let Some(names) = names_between(inner, &mount.point)
                && let Some(rule) = self.rule_of(inner).await?.filter(|it| it.mounts.is_crossmnt())
            {
                return Ok(way_into(inner, rule, names));
            }
        }
        let is_proc = |table: &MountTable| table.get(mount.id).is_some_and(|it| it.kind == "proc");
        let is_hidden = outer.are_hidden
            || is_exported && !outer.follows_linux
            || MountTable::current().is_ok_and(|table| is_proc(&table));
        Ok(if is_hidden { Way::Hidden } else { Way::Through })
    }

    async fn rule_of(self, export: &'a Served) -> Result<Option<&'a Rule>> {
        let lookups = &self.table.lookups;
        let rule = match export.rule_for(self.client, lookups) {
            Err(_) => export.look_up_rule(self.client, lookups).await,
            known => known,
        };
        Ok(rule.map_err(|_| Refusal::TryLater)?)
    }
}

async fn child(
    grant: &Grant<'_>,
    dir: FileId,
    name: &Name,
) -> std::result::Result<Attributes, Error> {
    grant.export.store_of(dir).lookup(&grant.caller, dir, name).await
}

/// A wrapper may keep a name from the client. Where there is none, the mount is left alone: it may hang.
async fn ask_wrapper(grant: &Grant<'_>, dir: FileId, name: &Name) -> Result<()> {
    if grant.export.place.as_ref().is_some_and(|place| !place.is_configured) {
        child(grant, dir, name).await?;
    }
    Ok(())
}

async fn found((grant, id): (Grant<'_>, FileId)) -> Result<Found<'_>> {
    let file = grant.export.store.attributes(&grant.caller, id).await?;
    Ok(Found { file, entered: Some(Box::new(grant)) })
}

/// The names that lead from the root of `export` to `path`, if it is there.
fn names_between(export: &Served, path: &Path) -> Option<Vec<Name>> {
    let rest = path.strip_prefix(&export.place.as_ref()?.dir).ok()?;
    rest.iter().map(|name| Name::new(name.as_bytes()).ok()).collect()
}
