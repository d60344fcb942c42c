//! One search through the export, with no recursion and only a few descriptors.
//!
//! It goes from descriptor to descriptor, so a directory that moves is followed once it is open.
//! But a file or directory can slip from a directory that is still to be read into one that has
//! been. That moves a change time. So the walk makes further passes, which read again only the
//! directories that have changed. If none has, what it read was true at one instant.

use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use pacenfs_os::fs::{Access, Entries, Entry, PathFd, Time};
use pacenfs_store::Error;
use rustix::fs::FileType;

use super::backend::Backend;
use super::clock::has_settled;
use super::index::Worth;
use super::reached::{Reached, leads_nowhere, worth};
use super::volume::Key;
use super::wanted::{Verdict, Wanted};

const BATCH_BYTES: usize = 64 << 10;
/// A busy export never holds still. A pass in random order misses what keeps moving about one time
/// in three, so nothing dodges this many.
const PASSES: usize = 24;
/// After the first pass, so that a file that is gone is stale within a minute.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const LEAST_PASSES: usize = 4;
/// Directories further above the present one are closed, and found again by their path.
const OPEN_LEVELS: usize = 8;

/// A directory that its parent lists.
#[derive(Clone)]
struct Child {
    key: Key,
    name: Box<[u8]>,
}

/// A directory that has been read.
struct Listed {
    /// Its change time then, unless that was too recent to show a further change.
    changed: Option<Time>,
    children: Vec<Child>,
    last_sweep: usize,
}

/// A directory on the way from the root to the present one.
struct Level {
    place: Child,
    open: Option<Reached>,
    unvisited: Vec<Child>,
}

pub(super) struct Walk<'a, 'b> {
    backend: &'a Backend,
    wanted: &'a mut Wanted<'b>,
    listed: HashMap<Key, Listed>,
    levels: Vec<Level>,
    pass: usize,
    sweeps: usize,
    is_underneath: bool,
    /// Whether this pass has found anything changed.
    saw_change: bool,
    elusive: HashSet<Key>,
    /// Whether this pass has added to them.
    was_eluded: bool,
    /// Whether to go on when nobody waits. After a restart, other calls are about to miss too.
    is_filling_index: bool,
    /// Whether to go everywhere, whoever waits.
    is_census: bool,
    /// Other file systems may be huge, slow or broken, so they are entered only if need be.
    enters_volumes: bool,
    /// An error that hid part of the export.
    trouble: Option<Error>,
}

impl<'a, 'b> Walk<'a, 'b> {
    pub(super) fn new(
        backend: &'a Backend,
        wanted: &'a mut Wanted<'b>,
        fill_index: bool,
        is_census: bool,
    ) -> Self {
        Self {
            backend,
            is_census,
            enters_volumes: is_census || wanted.has_nested_volume(),
            wanted,
            listed: HashMap::default(),
            levels: Vec::new(),
            pass: 0,
            sweeps: 0,
            is_underneath: false,
            saw_change: false,
            elusive: HashSet::default(),
            was_eluded: false,
            is_filling_index: fill_index,
            trouble: None,
        }
    }

    /// Delivers what it finds, and returns what to tell those who are left.
    pub(super) fn run(mut self) -> Verdict {
        self.make_pass();
        self.is_filling_index = false;
        let (started, mut whole_passes) = (Instant::now(), 0);
        while self.saw_change
            && !self.is_needless()
            && whole_passes < PASSES
            && (self.pass < LEAST_PASSES || started.elapsed() < TIME_LIMIT)
        {
            self.make_pass();
            whole_passes += usize::from(!self.was_eluded);
        }
        // Those that no longer showed up were removed.
        self.elusive.retain(|key| whole_passes < PASSES && !self.listed.contains_key(key));
        let error = self.trouble.unwrap_or(Error::Stale);
        Verdict {
            error: if self.backend.is_closing() { Error::TryLater } else { error },
            elusive: if self.saw_change { self.elusive } else { HashSet::default() },
        }
    }

    fn is_needless(&self) -> bool {
        self.wanted.is_empty() && !self.is_filling_index && !self.is_census
            || self.backend.is_closing()
    }

    fn make_pass(&mut self) {
        (self.pass, self.saw_change, self.was_eluded) = (self.pass + 1, false, false);
        self.sweep(false);
        if !self.wanted.is_empty() || self.is_census {
            self.sweep(true);
        }
    }

    /// Visits each directory once: those that paths lead to, or those `underneath` the mounts.
    fn sweep(&mut self, underneath: bool) {
        (self.sweeps, self.is_underneath) = (self.sweeps + 1, underneath);
        let tree = &self.backend.tree;
        let root = if underneath { tree.descend_underneath(b"") } else { tree.descend(b"") };
        if let Some(root) = self.tolerate(root).flatten() {
            self.visit(root, Box::default());
        }
        while !self.is_needless()
            && let Some(level) = self.levels.last_mut()
        {
            match level.unvisited.pop() {
                Some(child) => self.go_down(child),
                None => drop(self.levels.pop()),
            }
        }
        self.levels.clear();
    }

    /// Visits `child` of the present directory.
    fn go_down(&mut self, child: Child) {
        self.wanted.admit_arrivals();
        let (tree, last) = (&self.backend.tree, self.levels.len() - 1);
        let Some(dir) = self.levels[last].open.take().or_else(|| self.reopen()) else {
            return self.note_miss(child.key);
        };
        let entered = tree.enter(dir.as_dir(), &child.name);
        if entered.as_ref().is_err_and(leads_nowhere) {
            self.note_miss(child.key);
        }
        let reached = self.tolerate(entered).filter(|reached| reached.status.is_dir());
        if let Some(reached) = &reached {
            let (key, is_mount) = (reached.key(), reached.status.is_mount_root);
            if key != child.key && key.volume == child.key.volume && !is_mount {
                self.note_miss(child.key);
            }
            self.offer(key, &dir, &child.name);
        }
        let above = dir.key();
        self.levels[last].open = Some(dir);
        // A bind mount can show a directory a second time, even below itself.
        let is_new = |it: &Reached| {
            self.listed.get(&it.key()).is_none_or(|listed| listed.last_sweep < self.sweeps)
        };
        let Some(reached) = reached.filter(is_new) else { return };
        self.learn(reached.key(), above, &child.name, Worth::Directory);
        if reached.volume.id == 0 || self.enters_volumes {
            self.visit(reached, child.name);
        }
    }

    fn note_miss(&mut self, key: Key) {
        self.saw_change = true;
        if !self.listed.contains_key(&key) {
            self.elusive.insert(key);
            self.was_eluded = true;
        }
    }

    /// Makes `dir` the present directory, and reads it unless it is as it was read.
    fn visit(&mut self, dir: Reached, name: Box<[u8]>) {
        let (key, changed) = (dir.key(), dir.status.changed);
        let place = Child { key, name };
        self.levels.push(Level { place, open: None, unvisited: Vec::new() });
        let mut listed = match self.listed.remove(&key) {
            Some(listed) if listed.changed == Some(changed) => listed,
            _ => {
                self.saw_change = true;
                let changed = Some(changed).filter(|time| has_settled(*time));
                let mut children = Vec::new();
                let read = self.read(&dir, &mut children);
                self.tolerate(read);
                Listed { changed, children, last_sweep: 0 }
            }
        };
        listed.last_sweep = self.sweeps;
        let mut unvisited = listed.children.clone();
        self.listed.insert(key, listed);
        fastrand::shuffle(&mut unvisited);
        // Those that were never read go first, before they can move on.
        unvisited.sort_by_key(|child| !self.listed.contains_key(&child.key));
        let last = self.levels.len() - 1;
        (self.levels[last].open, self.levels[last].unvisited) = (Some(dir), unvisited);
        if let Some(far) = last.checked_sub(OPEN_LEVELS) {
            self.levels[far].open = None;
        }
    }

    fn read(&mut self, dir: &Reached, children: &mut Vec<Child>) -> io::Result<()> {
        let tree = &self.backend.tree;
        let file = tree.opening(|| tree.modes.open(&dir.fd, Access::Read))?;
        let Some(entries) = Entries::from_offset(file, 0) else { return Ok(()) };
        // A listing may not show true inode numbers, and never shows that of a mounted file.
        let opens_all =
            !dir.volume.is_native() || dir.volume.is_recorded || self.wanted.has_unknown_volume();
        let visit = |entry: Entry<'_>| {
            self.wanted.admit_arrivals();
            children.extend(self.meet(dir, &entry, opens_all));
            if self.is_needless() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        entries.visit(BATCH_BYTES, visit).map(drop)
    }

    /// Returns `entry` if it is a directory.
    fn meet(&mut self, dir: &Reached, entry: &Entry<'_>, opens_all: bool) -> Option<Child> {
        let (mut key, mut is_dir) =
            (dir.volume.key(entry.inode), entry.kind == FileType::Directory);
        if opens_all || entry.kind == FileType::Unknown {
            let passed = self.backend.tree.pass(dir.as_dir(), entry.name);
            match self.tolerate(passed) {
                Some(Some(reached)) => (key, is_dir) = (reached.key(), reached.status.is_dir()),
                Some(None) => return None,
                // The number that is listed here may be another file's in the table.
                None if dir.volume.is_recorded => return None,
                None => {}
            }
        }
        self.offer(key, dir, entry.name);
        if !is_dir {
            self.learn(key, dir.key(), entry.name, Worth::Passed);
        }
        is_dir.then(|| Child { key, name: entry.name.into() })
    }

    fn learn(&mut self, key: Key, parent: Key, name: &[u8], worth: Worth) {
        self.is_filling_index &= self.backend.tree.index.learn(key, parent, name, worth);
    }

    /// Delivers `key` if it is wanted. The present directory, `dir`, has shown it under `name`.
    fn offer(&mut self, key: Key, dir: &Reached, name: &[u8]) {
        if !self.wanted.contains(key) {
            return;
        }
        let (tree, until) = (&self.backend.tree, self.backend.tree.trust_from_now());
        let reached = tree.enter(dir.as_dir(), name).ok();
        // A listing still shows the file that a mount covers. That is no glimpse of one that moves.
        let covers = |top: &Reached| top.status.is_mount_root || top.volume.id != key.volume;
        if reached.as_ref().is_some_and(|top| top.key() != key && covers(top)) {
            return;
        }
        let reached = reached.filter(|reached| reached.key() == key);
        // The directory may have left the export since it was opened.
        let reached = reached.filter(|_| self.reopen().is_some() || self.is_below_root(dir));
        if let Some(reached) = &reached {
            tree.index.learn(key, dir.key(), name, worth(&reached.status));
        }
        self.wanted.deliver(key, reached.and_then(|reached| tree.adopt(reached, until).ok()));
    }

    /// The present directory, if the path by which it was reached still leads to it.
    fn reopen(&mut self) -> Option<Reached> {
        let names: Vec<&[u8]> = self.levels[1..].iter().map(|level| &*level.place.name).collect();
        let (tree, route, key) =
            (&self.backend.tree, names.join(&b'/'), self.levels.last()?.place.key);
        let followed = match self.is_underneath {
            true => tree.descend_underneath(&route),
            false => tree.follow(&route, key),
        };
        self.tolerate(followed).flatten().filter(|dir| dir.key() == key)
    }

    /// Goes up by `..`, which no move can outrun.
    fn is_below_root(&self, dir: &Reached) -> bool {
        let tree = &self.backend.tree;
        let climb = || -> io::Result<bool> {
            let root = tree.status(&tree.root.fd)?;
            let (mut fd, mut at) = (None, (dir.status.device, dir.status.inode));
            while at != (root.device, root.inode) {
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
