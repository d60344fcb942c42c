//! One search through one file system, depth first along a `trail`.
//!
//! It begins at the export's root if that is on the file system, and at each mount that shows it.
//! It opens no mount point, so a mount that hangs cannot hold it up.
//!
//! It goes from descriptor to descriptor, so a directory that moves is followed once it is open.
//! But a file or directory can slip from a directory that is still to be read into one that has
//! been. That moves a change time. So the walk makes further passes, which read again only the
//! directories that have changed. If none has, what it read was true at one instant.

use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use pacenfs_os::fs::{Access, Entries, Entry, Family, PathFd, Time};
use pacenfs_store::Error;
use rustix::fs::FileType;

use super::backend::Backend;
use super::borders::Borders;
use super::clock::has_settled;
use super::elusive::Elusive;
use super::entrances::Entrance;
use super::index::Worth;
use super::reached::{Reached, leads_nowhere, worth};
use super::trail::{Child, Lost, Trail};
use super::volume::{Key, Volume};
use super::wanted::{Verdict, Wanted};

const BATCH_BYTES: usize = 64 << 10;
/// After the first pass, so that a file that is gone is stale within a minute.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const LEAST_PASSES: usize = 4;

/// A directory, and the name by which it was reached.
type Named<'a> = (&'a Reached, &'a [u8]);

/// A directory that has been read.
struct Listed {
    /// Its change time then, unless that was too recent to show a further change.
    changed: Option<Time>,
    children: Vec<Child>,
    last_sweep: usize,
}

pub(super) struct Walk<'a, 'b> {
    backend: &'a Backend,
    wanted: &'a mut Wanted<'b>,
    listed: HashMap<Key, Listed>,
    trail: Trail<'b>,
    /// The mount points around the present directory.
    borders: Option<Borders>,
    pass: usize,
    sweeps: usize,
    is_underneath: bool,
    /// Whether this pass has found anything changed.
    saw_change: bool,
    elusive: Elusive,
    /// Whether to go on when nobody waits. After a restart, other calls are about to miss too.
    is_filling_index: bool,
    /// Whether to go everywhere, whoever waits.
    is_census: bool,
    /// The volumes to go through.
    volumes: HashSet<u32>,
    /// Those of them that are here.
    met: HashSet<u32>,
    /// Whether this pass has failed to reach a mount, because a directory above it moved.
    missed_entrance: bool,
    /// Whether some volume was not met on the mounts that are safe to reach.
    needs_remote: bool,
    /// An error that hid part of the export.
    trouble: Option<Error>,
}

impl<'a, 'b> Walk<'a, 'b> {
    pub(super) fn new(
        backend: &'a Backend,
        wanted: &'a mut Wanted<'b>,
        volumes: HashSet<u32>,
        fill_index: bool,
        is_census: bool,
    ) -> Self {
        Self {
            backend,
            is_census,
            // The export's own volume needs no finding.
            met: volumes.iter().copied().filter(|volume| *volume == 0).collect(),
            volumes,
            missed_entrance: false,
            needs_remote: false,
            trail: Trail::new(wanted.tree, &wanted.search.steps),
            borders: None,
            wanted,
            listed: HashMap::default(),
            pass: 0,
            sweeps: 0,
            is_underneath: false,
            saw_change: false,
            elusive: Elusive::default(),
            is_filling_index: fill_index,
            trouble: None,
        }
    }

    /// Delivers what it finds, and returns what to tell those who are left.
    pub(super) fn run(mut self) -> Verdict {
        self.make_pass();
        self.is_filling_index = false;
        let started = Instant::now();
        // A busy export never holds still.
        while self.saw_change
            && !self.is_needless()
            && !self.elusive.is_settled(self.pass)
            && (self.pass < LEAST_PASSES || started.elapsed() < TIME_LIMIT)
        {
            self.make_pass();
        }
        let elusive = if self.saw_change { self.elusive } else { Elusive::default() };
        let is_incomplete = self.missed_entrance || elusive.any_moves(self.pass);
        let error = self.trouble.or(is_incomplete.then_some(Error::TryLater));
        let error = error.unwrap_or(Error::Stale);
        Verdict {
            error: if self.backend.is_closing() { Error::TryLater } else { error },
            elusive: elusive.suspects(self.pass),
            met: self.met,
        }
    }

    fn is_needless(&self) -> bool {
        self.wanted.is_empty() && !self.is_filling_index && !self.is_census
            || self.backend.is_closing()
    }

    fn make_pass(&mut self) {
        (self.pass, self.saw_change) = (self.pass + 1, false);
        self.wanted.drop_departed();
        self.sweep_mounts();
        if self.is_on_root() && (!self.wanted.is_empty() || self.is_census) {
            (self.sweeps, self.is_underneath) = (self.sweeps + 1, true);
            self.sweep_root(self.backend.tree.descend_underneath(b""));
        }
    }

    fn is_on_root(&self) -> bool {
        self.backend.tree.root.volume.file_system == self.wanted.search.file_system
    }

    /// Whether `volume` is wanted, or may have one in it that is.
    fn enters(&self, volume: &Volume) -> bool {
        self.volumes.contains(&volume.id)
            || volume.family == Family::Btrfs && self.volumes.iter().any(|id| *id != 0)
    }

    /// Visits once each directory that a path leads to.
    fn sweep_mounts(&mut self) {
        (self.sweeps, self.is_underneath, self.missed_entrance) = (self.sweeps + 1, false, false);
        let (tree, file_system) = (&self.backend.tree, self.wanted.search.file_system);
        if self.is_on_root() {
            self.sweep_root(tree.descend(b""));
        }
        let entrances = if self.is_needless() { Ok(Vec::new()) } else { tree.entrances() };
        let entrances = self.tolerate(entrances).into_iter().flatten();
        let (remote, near): (Vec<_>, Vec<_>) =
            entrances.filter(|it| it.file_system == file_system).partition(|it| it.is_remote);
        near.iter().for_each(|entrance| self.sweep_entrance(entrance));
        // The way to these may hang, and is needed only for a volume that begins there.
        self.needs_remote |= !self.volumes.is_subset(&self.met);
        if self.needs_remote {
            remote.iter().for_each(|entrance| self.sweep_entrance(entrance));
        }
    }

    fn sweep_root(&mut self, root: io::Result<Option<Reached>>) {
        if let Some(root) = self.tolerate(root).flatten() {
            self.sweep(root, b"");
        }
    }

    fn sweep_entrance(&mut self, entrance: &Entrance) {
        if self.is_needless() {
            return;
        }
        let (tree, until) = (&self.backend.tree, self.backend.tree.trust_from_now());
        let Some(top) = self.tolerate(tree.open_entrance(entrance)) else { return };
        let Some((above, top)) = top else {
            (self.saw_change, self.missed_entrance) = (true, true);
            return;
        };
        let (key, route) = (top.key(), &entrance.route);
        if top.status.is_dir() && self.is_new(key) {
            self.learn(key, above, entrance.name(), Worth::Directory);
        }
        if self.wanted.contains(key) {
            let found = tree.descend_to(route, key).ok().flatten();
            self.wanted.deliver(key, found.and_then(|found| tree.adopt(found, until).ok()));
        }
        self.sweep(top, route);
    }

    /// Visits `top`, which `route` leads to, and all below it on the same mount.
    fn sweep(&mut self, top: Reached, route: &[u8]) {
        self.trail = Trail::new(self.wanted.tree, &self.wanted.search.steps);
        self.visit(top, route.into());
        while !self.is_needless()
            && let Some(step) = self.trail.next()
        {
            match step {
                Ok((dir, child)) => self.go_down(dir, child),
                Err(Lost { children, failure }) => {
                    self.tolerate(failure);
                    children.iter().for_each(|child| self.note_miss(child));
                }
            }
        }
    }

    /// Visits `child` of `dir`, which is the present directory.
    fn go_down(&mut self, dir: Reached, child: Child) {
        self.wanted.admit_arrivals();
        let (above, reached) = (dir.key(), self.open_child(&dir, &child));
        self.trail.hand_back(dir);
        if let Some(reached) = reached.filter(|it| it.status.is_dir() && self.is_new(it.key())) {
            self.learn(reached.key(), above, &child.name, Worth::Directory);
            self.visit(reached, child.name);
        }
    }

    fn open_child(&mut self, dir: &Reached, child: &Child) -> Option<Reached> {
        if self.is_mount_point(dir, &child.name) {
            return None;
        }
        let entered = self.backend.tree.enter(dir.as_dir(), &child.name);
        if entered.as_ref().is_err_and(leads_nowhere) {
            self.note_miss(child);
        }
        let reached = self.tolerate(entered)?;
        // It has been mounted just now, and the next pass begins there if need be.
        if reached.status.is_mount_root {
            self.saw_change = true;
            return None;
        }
        let key = reached.key();
        if key != child.key && key.volume == child.key.volume && !child.was_covered {
            self.note_miss(child);
        }
        self.offer(key, dir, &child.name, b"");
        Some(reached)
    }

    fn is_mount_point(&self, dir: &Reached, name: &[u8]) -> bool {
        self.borders.as_ref().is_some_and(|borders| borders.has_mount_on(&dir.fd, name))
    }

    /// A bind mount can show a directory a second time.
    fn is_new(&self, key: Key) -> bool {
        self.listed.get(&key).is_none_or(|listed| listed.last_sweep < self.sweeps)
    }

    fn note_miss(&mut self, child: &Child) {
        self.saw_change = true;
        if !self.listed.contains_key(&child.key) {
            self.elusive.saw(child.key, self.pass);
        }
    }

    /// Makes `dir` the present directory, and reads it unless it is as it was read.
    fn visit(&mut self, dir: Reached, name: Box<[u8]>) {
        let (key, changed) = (dir.key(), dir.status.changed);
        if self.volumes.contains(&dir.volume.id) {
            self.met.insert(dir.volume.id);
        }
        if !(dir.status.is_dir() && self.enters(&dir.volume) && self.is_new(key)) {
            return;
        }
        let borders = self.backend.tree.opening(|| Borders::around(&dir.fd));
        let Some(borders) = self.tolerate(borders) else { return };
        self.borders = Some(borders);
        let mut listed = match self.listed.remove(&key) {
            Some(listed) if listed.changed == Some(changed) => listed,
            _ => {
                self.saw_change = true;
                let changed = Some(changed).filter(|time| has_settled(*time));
                let mut children = Vec::new();
                let read = self.read((&dir, &name), &mut children);
                self.tolerate(read);
                Listed { changed, children, last_sweep: 0 }
            }
        };
        listed.last_sweep = self.sweeps;
        let mut unvisited = listed.children.clone();
        self.listed.insert(key, listed);
        self.elusive.caught(key, self.pass);
        fastrand::shuffle(&mut unvisited);
        // Those that were never read go first, before they can move on.
        unvisited.sort_by_key(|child| !self.listed.contains_key(&child.key));
        self.trail.push(dir, name, unvisited);
    }

    /// `dir` has `name` in the present directory.
    fn read(&mut self, (dir, name): Named<'_>, children: &mut Vec<Child>) -> io::Result<()> {
        let tree = &self.backend.tree;
        let file = tree.opening(|| tree.modes.open(&dir.fd, Access::Read))?;
        let Some(entries) = Entries::from_offset(file, 0) else { return Ok(()) };
        let is_hidden = tree.hider(dir.as_dir());
        let visit = |entry: Entry<'_>| {
            self.wanted.admit_arrivals();
            if !is_hidden(&entry) {
                children.extend(self.meet((dir, name), &entry));
            }
            if self.is_needless() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        entries.visit(BATCH_BYTES, visit).map(drop)
    }

    /// Returns `entry` if it is a directory or a mount point.
    fn meet(&mut self, (dir, dir_name): Named<'_>, entry: &Entry<'_>) -> Option<Child> {
        let (mut key, mut is_dir) =
            (dir.volume.key(entry.inode), entry.kind == FileType::Directory);
        if self.is_mount_point(dir, entry.name) {
            return Some(Child { key, name: entry.name.into(), was_covered: true });
        }
        // There a listing may not show true inode numbers.
        if !dir.volume.is_native() || dir.volume.is_recorded || entry.kind == FileType::Unknown {
            let passed = self.backend.tree.pass(dir.as_dir(), entry.name);
            match self.tolerate(passed) {
                Some(Some(reached)) => (key, is_dir) = (reached.key(), reached.status.is_dir()),
                Some(None) => return None,
                // The number that is listed here may be another file's in the table.
                None if dir.volume.is_recorded => return None,
                None => {}
            }
        }
        self.offer(key, dir, entry.name, dir_name);
        if !is_dir {
            self.learn(key, dir.key(), entry.name, Worth::Passed);
        }
        is_dir.then(|| Child { key, name: entry.name.into(), was_covered: false })
    }

    fn learn(&mut self, key: Key, parent: Key, name: &[u8], worth: Worth) {
        self.is_filling_index &= self.backend.tree.index.learn(key, parent, name, worth);
    }

    /// Delivers `key` if it is wanted. It has `name` in `dir`, which is the present directory, or
    /// has `dir_name` in that.
    fn offer(&mut self, key: Key, dir: &Reached, name: &[u8], dir_name: &[u8]) {
        if !self.wanted.contains(key) {
            return;
        }
        let (tree, until) = (&self.backend.tree, self.backend.tree.trust_from_now());
        let reached = tree.enter(dir.as_dir(), name).ok();
        // A subvolume is listed under a number of its own kind. That is no glimpse of a file that moves.
        if reached.as_ref().is_some_and(|it| it.volume.id != key.volume) {
            return;
        }
        let reached = reached.filter(|reached| reached.key() == key);
        // The directory may have left the export since it was opened.
        let reached =
            reached.filter(|_| self.is_in_place(dir, dir_name) || self.is_below_root(dir));
        if let Some(reached) = &reached {
            tree.index.learn(key, dir.key(), name, worth(&reached.status));
        }
        self.wanted.deliver(key, reached.and_then(|reached| tree.adopt(reached, until).ok()));
    }

    /// Whether the path by which `dir` was reached still leads to it.
    fn is_in_place(&mut self, dir: &Reached, name: &[u8]) -> bool {
        let (tree, route) = (&self.backend.tree, self.trail.route(name));
        let followed = match self.is_underneath {
            true => tree.descend_underneath(&route),
            false => tree.follow(&route, dir.key()),
        };
        self.tolerate(followed).flatten().is_some_and(|there| there.key() == dir.key())
    }

    /// Goes up by `..`, which no move can outrun.
    fn is_below_root(&self, dir: &Reached) -> bool {
        let tree = &self.backend.tree;
        let climb = || -> io::Result<bool> {
            let (mut fd, mut at) = (None, (dir.status.device, dir.status.inode));
            while at != tree.root.identity {
                let above = tree.modes.child(fd.as_ref().unwrap_or(&dir.fd), b"..")?;
                let status = tree.status(&above)?;
                if at == (status.device, status.inode) {
                    return Ok(false);
                }
                (fd, at) = (Some(above), (status.device, status.inode));
            }
            Ok(true)
        };
        climb().unwrap_or(false)
    }

    /// What has vanished or is closed to the server is not in the export. Other errors may pass.
    fn tolerate<T>(&mut self, result: io::Result<T>) -> Option<T> {
        let is_final = |error: &io::Error| {
            leads_nowhere(error) || error.kind() == io::ErrorKind::PermissionDenied
        };
        let trouble = |error: io::Error| match error.into() {
            Error::TryLater => Error::TryLater,
            _ => Error::Io,
        };
        match result {
            Ok(value) => return Some(value),
            Err(error) if is_final(&error) => {}
            // Such a descriptor has lost a file that moved, which the next pass finds.
            Err(error) if !PathFd::FOLLOWS_FILE && error.kind() == io::ErrorKind::WouldBlock => {
                self.saw_change = true;
            }
            Err(error) => self.trouble = Some(trouble(error)),
        }
        None
    }
}
