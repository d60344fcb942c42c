//! One walk through the export, with no recursion and only a few descriptors.
//!
//! A file can slip from a directory that is still to be read into one that has been. But that moves
//! the directory's change time. So after reading them all, the walk reads again those that have
//! changed. Once none has, what it read was true at one instant.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rustix::fs::FileType;

use super::Shared;
use super::clock::{FILE_CLOCK_TICK, has_settled};
use super::index::Worth;
use super::search::Wanted;
use super::tree::{Reached, leads_nowhere};
use super::volume::Key;
use crate::os::fs::{Access, Entries, Entry, Time};
use crate::store::Error;

const BATCH_BYTES: usize = 64 << 10;
/// A busy export never holds still. A file would have to dodge every one of these readings.
const SURVEYS: usize = 4;
const READINGS_PER_SURVEY: usize = 16;
const TIME_PER_SURVEY: Duration = Duration::from_millis(100);

/// The last name of a path, and the position in `Walk::steps` of the path before it.
struct Step {
    from: Option<usize>,
    name: Box<[u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Queued,
    /// Read at this change time, or at one too recent to show a further change.
    Read(Option<Time>),
    /// Not where it was met, or closed to the server.
    Lost,
}

#[derive(Clone, Copy)]
struct Directory {
    /// `None` for the root.
    step: Option<usize>,
    state: State,
}

pub(super) struct Walk<'a, 'b> {
    shared: &'a Shared,
    wanted: &'a mut Wanted<'b>,
    steps: Vec<Step>,
    directories: HashMap<Key, Directory>,
    queue: VecDeque<Key>,
    /// Whether to go on when nobody waits. After a restart, other calls are about to miss too.
    is_filling_index: bool,
    /// Other file systems may be huge, slow or broken, so they are entered only if need be.
    enters_volumes: bool,
    /// An error that hid part of the export.
    trouble: Option<Error>,
}

impl<'a, 'b> Walk<'a, 'b> {
    pub(super) fn new(shared: &'a Shared, wanted: &'a mut Wanted<'b>, fill_index: bool) -> Self {
        let root = shared.tree.root.key();
        Self {
            shared,
            enters_volumes: wanted.has_nested_volume(),
            wanted,
            steps: Vec::new(),
            directories: [(root, Directory { step: None, state: State::Queued })]
                .into_iter()
                .collect(),
            queue: [root].into(),
            is_filling_index: fill_index,
            trouble: None,
        }
    }

    /// Delivers what it finds, and returns what to tell those who are left.
    pub(super) fn run(mut self) -> Error {
        self.read_queued();
        self.is_filling_index = false;
        let mut verdict = Error::TryLater;
        for _ in 0..SURVEYS {
            let moves = self.shared.search.directory_moves.load(SeqCst);
            let everything: Vec<_> = self.directories.keys().copied().collect();
            let busy = self.queue_changed(&everything);
            if busy.is_empty() {
                verdict = Error::Stale;
                break;
            }
            self.chase(&busy);
            // The index follows a file that the store renames, but not what is inside a directory.
            let is_calm = self.shared.search.directory_moves.load(SeqCst) == moves;
            verdict = if is_calm { Error::Stale } else { Error::TryLater };
        }
        if self.shared.is_closing() { Error::TryLater } else { self.trouble.unwrap_or(verdict) }
    }

    fn is_needless(&self) -> bool {
        self.wanted.is_empty() && !self.is_filling_index || self.shared.is_closing()
    }

    /// Reads `busy` directories back to back while they keep changing.
    fn chase(&mut self, busy: &[Key]) {
        let started = Instant::now();
        for _ in 0..READINGS_PER_SURVEY {
            self.read_queued();
            if started.elapsed() > TIME_PER_SURVEY || self.queue_changed(busy).is_empty() {
                return;
            }
        }
        // If they are only too young to judge, this lets them settle.
        thread::sleep(FILE_CLOCK_TICK);
        self.read_queued();
    }

    /// Which of `keys` are not as they were read. Those that are still there are queued.
    fn queue_changed(&mut self, keys: &[Key]) -> Vec<Key> {
        let mut changed = Vec::new();
        for &key in keys {
            if self.is_needless() {
                return Vec::new();
            }
            let before = self.directories[&key].state;
            let after = match self.open(key) {
                None => State::Lost,
                Some(dir) if before == State::Read(Some(dir.status.changed)) => before,
                Some(_) => State::Queued,
            };
            if after != before {
                self.set_state(key, after);
                changed.push(key);
            }
        }
        changed
    }

    fn set_state(&mut self, key: Key, state: State) {
        self.directories.entry(key).and_modify(|directory| directory.state = state);
        if state == State::Queued {
            self.queue.push_back(key);
        }
    }

    fn read_queued(&mut self) {
        while !self.is_needless()
            && let Some(key) = self.queue.pop_front()
        {
            let state = self.open(key).map_or(State::Lost, |dir| {
                let changed = Some(dir.status.changed).filter(|time| has_settled(*time));
                let read = self.read(&dir);
                self.tolerate(read);
                State::Read(changed)
            });
            self.set_state(key, state);
        }
    }

    fn read(&mut self, dir: &Reached) -> io::Result<()> {
        let tree = &self.shared.tree;
        let file = tree.opening(|| tree.modes.open(&dir.anchor, Access::Read))?;
        let Some(entries) = Entries::from_offset(file, 0) else { return Ok(()) };
        // A listing may not show true inode numbers, and never shows that of a mounted file.
        let opens_all = !dir.volume.is_native() || self.wanted.has_unknown_volume();
        let visit = |entry: Entry<'_>| {
            self.wanted.admit_arrivals();
            self.meet(dir, &entry, opens_all);
            if self.is_needless() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        entries.visit(BATCH_BYTES, visit).map(drop)
    }

    fn meet(&mut self, dir: &Reached, entry: &Entry<'_>, opens_all: bool) {
        let tree = &self.shared.tree;
        let (mut key, mut is_dir) = (dir.volume.key(entry.inode), false);
        if opens_all || matches!(entry.kind, FileType::Directory | FileType::Unknown) {
            let entered = tree.enter(dir.as_dir(), entry.name);
            if let Some(reached) = self.tolerate(entered) {
                (key, is_dir) = (reached.key(), reached.status.is_dir());
            }
        }
        if self.wanted.contains(key) {
            let above = self.route(self.directories[&dir.key()].step);
            self.wanted.deliver(key, &[&above, &b"/"[..], entry.name].concat());
        }
        let is_entered = is_dir && (key.volume == 0 || self.enters_volumes);
        let is_new = !is_entered || self.note_directory(key, dir.key(), entry.name);
        let worth = if is_dir { Worth::Directory } else { Worth::Passed };
        if is_new && !tree.index.learn(key, dir.key(), entry.name, worth) {
            self.is_filling_index = false;
        }
    }

    /// Queues a directory, unless it is known by a path that still works.
    fn note_directory(&mut self, key: Key, parent: Key, name: &[u8]) -> bool {
        let from = self.directories[&parent].step;
        if let Some(known) = self.directories.get(&key).copied()
            && known.state != State::Lost
        {
            let step = known.step.map(|at| &self.steps[at]);
            if step.is_some_and(|it| it.from == from && *it.name == *name)
                || self.open(key).is_some()
            {
                return false;
            }
        }
        let step = Some(self.steps.len());
        self.steps.push(Step { from, name: name.into() });
        self.directories.insert(key, Directory { step, state: State::Queued });
        self.queue.push_back(key);
        true
    }

    fn open(&mut self, key: Key) -> Option<Reached> {
        let followed = self.shared.tree.follow(&self.route(self.directories[&key].step), key);
        self.tolerate(followed).flatten()
    }

    fn route(&self, last: Option<usize>) -> Vec<u8> {
        let steps = std::iter::successors(last, |at| self.steps[*at].from);
        let mut names: Vec<&[u8]> = steps.map(|at| &*self.steps[at].name).collect();
        names.reverse();
        names.join(&b'/')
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
            Err(error) => self.trouble = Some(trouble(error)),
        }
        None
    }
}
