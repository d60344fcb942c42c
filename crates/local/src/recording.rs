//! Keeping the `id_table` in step with the volumes whose files have their ids from it.
//!
//! A name is locked from before it is opened or changed until the table has been told. Otherwise a
//! lookup could take a file that the store has just renamed for a new one.

use std::hash::BuildHasher;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::fast::RandomState;
use pacenfs_os::fs::{Access, Entries, Entry, Family, PathFd, Status};
use pacenfs_store::FileId;
use rustix::fs::FileType;
use smallvec::SmallVec;

use super::clock::Moment;
use super::id_table::{ABOVE_TOP, IdTable, OwnId, Place, Sighting};
use super::modes::Modes;
use super::name_locks::{NameGuard, NameLocks};
use super::node::Nodes;
use super::reached::{Dir, Reached, leads_nowhere};
use super::volume::{Key, Volume};

/// The root's id within the store, if its volume is recorded. The one that clients get is known
/// only when the table has been read.
pub(super) const RECORDED_ROOT: FileId = FileId::new(ABOVE_TOP);

pub(super) type NameGuards<'a> = SmallVec<[NameGuard<'a>; 2]>;

struct Opened {
    table: Arc<IdTable>,
    root: FileId,
}

pub(super) struct Recording {
    opened: ArcSwap<Opened>,
    hasher: RandomState,
    name_locks: NameLocks,
}

impl Opened {
    fn new(table: Arc<IdTable>, root: &Reached) -> io::Result<Self> {
        let mut id = root.volume.identify(&root.fd, &root.status)?;
        if root.volume.is_recorded {
            let (place, seen) = (top_of(root.volume), root.sighting(None)?);
            // Every mount of the export depends on it, however lately it has changed.
            let own = OwnId { id, since: i64::MIN };
            id = table.with(|records| records.recognize_or_add(&place, &seen, &[], own));
        }
        Ok(Self { table, root: id })
    }
}

impl Reached {
    fn sighting(&self, directory: Option<&Status>) -> io::Result<Sighting> {
        Sighting::of(&self.fd, &self.status, &self.volume, directory)
    }

    fn own_id(&self) -> io::Result<OwnId> {
        let (since, _) = self.status.born.unwrap_or(self.status.changed);
        Ok(OwnId { id: self.volume.identify(&self.fd, &self.status)?, since })
    }
}

impl Recording {
    /// Until there is a state directory, the table is in memory.
    pub(super) fn new(root: &Reached) -> io::Result<Self> {
        Ok(Self {
            opened: ArcSwap::from_pointee(Opened::new(Arc::new(IdTable::in_memory()), root)?),
            hasher: RandomState::default(),
            name_locks: NameLocks::default(),
        })
    }

    /// Takes up the table in `dir` in place of the one in memory.
    pub(super) fn open(&self, dir: &Path, root: &Reached) -> io::Result<()> {
        self.opened.store(Arc::new(Opened::new(IdTable::open(dir)?, root)?));
        Ok(())
    }

    /// The id that clients have for a root on a recorded volume.
    pub(super) fn root_id(&self) -> FileId {
        self.opened.load().root
    }

    pub(super) fn has_unsaved(&self) -> bool {
        self.opened.load().table.has_unsaved()
    }

    pub(super) fn id_table(&self) -> Arc<IdTable> {
        Arc::clone(&self.opened.load().table)
    }

    /// The key under which `dir` is known for good.
    pub(super) fn lasting_key(&self, dir: Dir<'_>) -> Key {
        if dir.key == RECORDED_ROOT.into() { self.root_id().into() } else { dir.key }
    }

    fn place(&self, dir: Dir<'_>, name: &[u8]) -> Place {
        let name = match dir.volume.family {
            Family::Fat => name.to_ascii_lowercase().into(),
            _ => name.into(),
        };
        Place { dir: self.lasting_key(dir), name }
    }

    /// Locks those of `names` that are on a recorded volume.
    pub(super) fn lock_names(&self, names: &[(Dir<'_>, &[u8])]) -> NameGuards<'_> {
        let Self { hasher, name_locks, .. } = self;
        let recorded = names.iter().filter(|(dir, _)| dir.volume.is_recorded);
        let mut locks: SmallVec<[_; 2]> =
            recorded.map(|&(dir, name)| hasher.hash_one(self.place(dir, name))).collect();
        locks.sort_unstable();
        locks.into_iter().map(|lock| name_locks.lock(lock)).collect()
    }

    /// Where `file` is, which has `name` in `dir`, and how it looks.
    fn sight(&self, dir: Dir<'_>, name: &[u8], file: &Reached) -> io::Result<(Place, Sighting)> {
        if file.volume.id != dir.volume.id {
            return Ok((top_of(file.volume), file.sighting(None)?));
        }
        Ok((self.place(dir, name), file.sighting(Some(&dir.fd.status()?))?))
    }

    /// The id of `file`, which has `name` in `dir`. One that has none gets one if it `needs_id`.
    pub(super) fn recognize(
        &self,
        (dir, name): (Dir<'_>, &[u8]),
        file: &mut Reached,
        needs_id: bool,
        (nodes, modes): (&Nodes, &Modes),
    ) -> io::Result<Option<FileId>> {
        let ((place, mut seen), table) = (self.sight(dir, name, file)?, self.id_table());
        let mut candidates = table.with(|records| records.candidates(&place, &seen));
        if (seen.has_other_names || !candidates.is_empty()) && file.refresh(modes)? {
            (_, seen) = self.sight(dir, name, file)?;
            candidates = table.with(|records| records.candidates(&place, &seen));
        }
        let is_it = |id| {
            is_held(nodes, modes, id, &seen)
                .or_else(|| self.holds_child_of(modes, file, id).then_some(true))
        };
        let held: Vec<_> = candidates.into_iter().filter_map(|id| Some((id, is_it(id)?))).collect();
        let known = table.with(|records| records.recognize(&place, &seen, &held));
        if known.is_some() || !needs_id {
            return Ok(known);
        }
        let own = file.own_id()?;
        // It may have been met by another name meanwhile.
        Ok(Some(table.with(|records| records.recognize_or_add(&place, &seen, &held, own))))
    }

    /// Whether `file` is a directory with one of the files of `id` in it, as that was last seen.
    /// A move would have changed that file, so this is the same directory.
    fn holds_child_of(&self, modes: &Modes, file: &Reached, id: FileId) -> bool {
        let (dir, table) = (Dir { key: id.into(), ..file.as_dir() }, self.id_table());
        let check = |Entry { name, .. }: Entry<'_>| match table
            .is_unchanged(&self.place(dir, name), || dir.fd.status_of(name).ok())
        {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        // FAT has birth times, and its moves leave no other trace.
        let is_of_use = file.status.is_dir() && file.volume.family != Family::Fat;
        let opened = is_of_use.then(|| modes.open(dir.fd, Access::Read).ok()).flatten();
        let entries = opened.and_then(|opened| Entries::from_offset(opened, 0));
        entries.is_some_and(|entries| matches!(entries.visit(0, check), Ok(false)))
    }

    /// Gives an id to `file`, which the store has just made as `name` in `dir`.
    pub(super) fn record_new(
        &self,
        dir: Dir<'_>,
        name: &[u8],
        file: &mut Reached,
    ) -> io::Result<()> {
        if file.volume.is_recorded {
            let (place, seen) = self.sight(dir, name, file)?;
            let own = OwnId { since: i64::MAX, ..file.own_id()? };
            file.known_id = Some(self.id_table().with(|records| records.add(&place, &seen, own)));
        }
        Ok(())
    }

    /// Records that the store has given `id` the name `name` in `dir`.
    pub(super) fn record_link(&self, id: FileId, dir: Dir<'_>, name: &[u8]) {
        if dir.volume.is_recorded {
            self.id_table().with(|records| records.link(id, self.place(dir, name)));
        }
    }

    /// Records that the store has taken `name` in `dir` from `id`, and says whether it is gone.
    pub(super) fn record_unlink(
        &self,
        id: FileId,
        (dir, name): (Dir<'_>, &[u8]),
        has_other_names: bool,
    ) -> bool {
        self.id_table().with(|records| records.unlink(id, self.place(dir, name), has_other_names))
    }

    /// Records how `id` looks now, since a change that goes unseen can pass for a replacement.
    pub(super) fn record_changes(&self, id: FileId, file: &PathFd, volume: &Volume) {
        if let Ok(status) = file.status()
            && let Ok(seen) = Sighting::of(file, &status, volume, None)
        {
            self.id_table().with(|records| records.restamp(id, &seen));
        }
    }
}

/// Whether the cached descriptor of `id` is of the file that is `seen`, if that can be told.
fn is_held(nodes: &Nodes, modes: &Modes, id: FileId, seen: &Sighting) -> Option<bool> {
    let node = nodes.get(id.into(), Moment::now());
    let node = node.filter(|node| node.id == id)?;
    // Without `O_PATH`, other kinds of file are known only by their names.
    if !PathFd::FOLLOWS_FILE && !matches!(node.kind, FileType::RegularFile | FileType::Directory) {
        return None;
    }
    let status = match modes.fresh_status(&node.fd) {
        Ok(status) if status.links > 0 => status,
        Err(error) if !leads_nowhere(&error) => return None,
        // On FUSE, a descriptor may be of just one of a file's names.
        _ => return (!seen.has_other_names).then_some(false),
    };
    let is_it = seen.is(&Sighting::of(&node.fd, &status, &node.volume, None).ok()?);
    (is_it || !seen.has_other_names).then_some(is_it)
}

fn top_of(volume: Volume) -> Place {
    Place { dir: volume.key(ABOVE_TOP), name: Arc::default() }
}
