//! The directories between where a walk began and where it is, with only a few of them open.
//!
//! One that was closed is regained by `..` from the last that was left, or by name from the first
//! if that is nearer. Either costs no more than the levels that were left, so a walk stays linear
//! in any tree. `..` may lead anywhere after a move, so it counts only if it leads to the same inode.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pacenfs_os::fs::PathFd;
use pacenfs_store::FileId;

use super::borders::Borders;
use super::reached::{Reached, leads_nowhere};
use super::tree::Tree;
use super::volume::Key;

/// Beside the first, only this many of the deepest directories stay open.
const OPEN_LEVELS: usize = 8;

/// An entry that a walk has yet to open: a directory, or whatever a mount covers.
#[derive(Clone)]
pub(super) struct Child {
    pub key: Key,
    pub name: Box<[u8]>,
    /// Whether `key` is only what the listing said, because the entry was a mount point.
    pub was_covered: bool,
}

struct Level {
    key: Key,
    /// For the first level, its route from the export's root.
    name: Box<[u8]>,
    /// Its device and inode number.
    identity: (u64, u64),
    known_id: Option<FileId>,
    open: Option<Reached>,
    unvisited: Vec<Child>,
}

pub(super) struct Trail<'a> {
    tree: &'a Tree,
    steps: &'a AtomicU64,
    levels: Vec<Level>,
    /// The last open directory that was left, and its depth.
    left: Option<(Reached, usize)>,
}

/// The entries that were still to be opened, in directories that can no longer be reached.
pub(super) struct Lost {
    pub children: Vec<Child>,
    /// Why, unless they have only moved.
    pub failure: io::Result<()>,
}

impl<'a> Trail<'a> {
    pub(super) fn new(tree: &'a Tree, steps: &'a AtomicU64) -> Self {
        Self { tree, steps, levels: Vec::new(), left: None }
    }

    /// Makes `dir` the present directory. Its `unvisited` children come up from last to first.
    pub(super) fn push(&mut self, dir: Reached, name: Box<[u8]>, unvisited: Vec<Child>) {
        self.steps.fetch_add(1, Relaxed);
        let (key, identity) = (dir.key(), (dir.status.device, dir.status.inode));
        let known_id = dir.known_id;
        self.levels.push(Level { key, name, identity, known_id, open: Some(dir), unvisited });
        if let Some(far) = self.levels.len().checked_sub(OPEN_LEVELS + 1).filter(|far| *far > 0) {
            self.levels[far].open = None;
        }
    }

    /// The next entry to open and its directory, which must be handed back. `None` at the end.
    pub(super) fn next(&mut self) -> Option<Result<(Reached, Child), Lost>> {
        while let Some(done) = self.levels.pop_if(|level| level.unvisited.is_empty()) {
            self.left = done.open.map(|dir| (dir, self.levels.len())).or(self.left.take());
        }
        let (open, left) = (self.levels.last_mut()?.open.take(), self.left.take());
        let dir = match open.or_else(|| self.climb(left?)) {
            Some(dir) => dir,
            None => match self.retrace() {
                Ok(dir) => dir,
                Err(lost) => return Some(Err(lost)),
            },
        };
        Some(Ok((dir, self.levels.last_mut()?.unvisited.pop()?)))
    }

    pub(super) fn hand_back(&mut self, dir: Reached) {
        if let Some(level) = self.levels.last_mut() {
            level.open = Some(dir);
        }
    }

    /// The path by which the present directory was reached, and then `name` if that is not empty.
    pub(super) fn route(&self, name: &[u8]) -> Vec<u8> {
        let names = self.levels.iter().map(|level| &*level.name).chain([name]);
        names.filter(|name| !name.is_empty()).collect::<Vec<_>>().join(&b'/')
    }

    fn climb(&self, (from, from_depth): (Reached, usize)) -> Option<Reached> {
        let (level, depth) = (self.levels.last()?, self.levels.len() - 1);
        let distance = Some(from_depth - depth).filter(|distance| *distance <= depth)?;
        self.steps.fetch_add(distance as u64, Relaxed);
        let up = |fd: PathFd, _| self.tree.opening(|| self.tree.modes.child(&fd, b"..")).ok();
        let fd = (0..distance).try_fold(from.fd, up)?;
        let status = self.tree.status(&fd).ok()?;
        let (volume, known_id) = (self.tree.volume(level.key.volume)?, level.known_id);
        ((status.device, status.inode) == level.identity).then_some(Reached {
            fd,
            status,
            volume,
            known_id,
        })
    }

    /// Goes down again by name. If that fails, the trail ends where it still held.
    fn retrace(&mut self) -> Result<Reached, Lost> {
        let (mut at, mut depth, mut failure) = (None, 1, Ok(()));
        while let Some(level) = self.levels.get(depth)
            && let Some(above) = at.as_ref().or(self.levels[0].open.as_ref())
        {
            self.steps.fetch_add(1, Relaxed);
            match self.reenter(above, level) {
                Ok(Some(dir)) if depth + 1 == self.levels.len() => return Ok(dir),
                Ok(Some(dir)) => (at, depth) = (Some(dir), depth + 1),
                failed => {
                    failure = failed.map(drop);
                    break;
                }
            }
        }
        let children = self.levels.drain(depth..).flat_map(|level| level.unvisited).collect();
        at.into_iter().for_each(|dir| self.hand_back(dir));
        Err(Lost { children, failure })
    }

    fn reenter(&self, above: &Reached, level: &Level) -> io::Result<Option<Reached>> {
        if self.tree.opening(|| Borders::around(&above.fd))?.has_mount_on(&above.fd, &level.name) {
            return Ok(None);
        }
        match self.tree.enter(above.as_dir(), &level.name) {
            Err(error) if leads_nowhere(&error) => Ok(None),
            entered => Ok(Some(entered?).filter(|dir| dir.key() == level.key)),
        }
    }
}
