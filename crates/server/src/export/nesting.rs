//! Which of the served exports lie inside others.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use pacenfs_os::mounts::MountTable;

use super::bypass::{find_bypasses, nested};
use super::handle::ExportId;
use super::served::Served;
use super::table::Table;
use crate::error::Error;

impl Served {
    fn dir(&self) -> Option<&Path> {
        self.place.as_ref().map(|place| &*place.dir)
    }
}

/// For each export, the listed ones inside it, deepest first.
pub(super) fn inner_exports(all: &[Arc<Served>]) -> HashMap<ExportId, Vec<Arc<Served>>> {
    let mut pairs = nested(all.iter().map(|export| export.dir()));
    pairs.sort_by_key(|&(_, inner)| Reverse(all[inner].dir().map(|dir| dir.iter().count())));
    // Their paths are about to be compared with those of mount points.
    MountTable::refresh();
    let mut inside: HashMap<_, Vec<_>> = HashMap::default();
    for (outer, inner) in pairs.into_iter().filter(|&(_, inner)| !all[inner].is_hook_only) {
        inside.entry(all[outer].signer.export()).or_default().push(Arc::clone(&all[inner]));
    }
    inside
}

/// Keeps clients from changing the way to an inner export that is known by its path: a mount, or one
/// that is withheld.
pub(super) fn reserve_ways(table: &Table) {
    for (export, local) in table.all().filter_map(|export| Some((export, export.local()?))) {
        let is_mount = |inner: &Served| inner.place.as_ref().is_some_and(|at| at.mount.is_some());
        let inner = table.inside(export).iter().filter(|it| it.is_withheld || is_mount(it));
        local.reserve_inner(&Vec::from_iter(inner.filter_map(|it| it.dir())));
    }
}

/// Refuses a pair of `listed` exports where one `is_new`, and the inner rules would not hold.
pub(super) fn check(listed: &[Arc<Served>], is_new: impl Fn(&Served) -> bool) -> Result<(), Error> {
    let placed =
        listed.iter().filter_map(|export| Some((&**export, (export.dir()?, &export.rules[..]))));
    let (served, all): (Vec<_>, Vec<_>) = placed.unzip();
    let is_due = |at: usize| {
        served[at].place.as_ref().is_some_and(|place| !place.is_configured) && is_new(served[at])
    };
    if all.len() < 2 || !(0..all.len()).any(is_due) {
        return Ok(());
    }
    let mounts = MountTable::read().map_err(Error::Start)?;
    let mut found = find_bypasses(&all, |dir, outer| mounts.is_border(dir, outer)).into_iter();
    let due = found.find(|&(outer, inner, _)| is_due(outer) || is_due(inner));
    due.map_or(Ok(()), |(.., error)| Err(error))
}
