//! Files that were used lately, each held by a descriptor.

use std::fs::File;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use pacenfs_os::fs::{PathFd, Status};
use pacenfs_store::FileId;
use parking_lot::RwLock;
use rustix::fs::FileType;

use super::access_cache::AccessCache;
use super::clock::{Moment, SharedMoment};
use super::closing;
use super::usage::Counted;
use super::volume::{Key, Volume};

/// How many files with colliding hashes the cache can hold.
const WAYS: usize = 8;

/// A file that was found inside the export.
pub(super) struct Node {
    pub id: FileId,
    pub kind: FileType,
    pub volume: Volume,
    pub fd: PathFd,
    /// The mount that the path descriptor was opened on, once that has been asked.
    pub mount: OnceLock<u64>,
    /// After this it must be found from the root again, since it may have been moved out.
    pub trusted_until: SharedMoment,
    /// Never used for writing, and never consumes the writing descriptor's errors.
    pub reader: OnceLock<File>,
    pub access: AccessCache,
    /// Set on a new file that a sync of its directory would cover completely.
    pub is_as_created: AtomicBool,
    /// Held while a file is made in this directory. The kernel makes them one at a time too, but
    /// spins while it waits, on a core that the syncs of the earlier ones need.
    pub adding: std::sync::Mutex<()>,
    /// Unset while its latest attributes show that it is neither immutable nor append-only.
    may_be_protected: AtomicBool,
    /// Unset while its latest attributes show that no one may run it.
    pub may_be_program: AtomicBool,
    /// Until then its mount is taken to be writable.
    pub writable_until: SharedMoment,
    used: SharedMoment,
    /// A hash of the directory and name that it was last looked up by.
    name_tag: AtomicU64,
}

impl Node {
    pub(super) fn new(
        id: FileId,
        kind: FileType,
        volume: Volume,
        fd: PathFd,
        trusted_until: Moment,
    ) -> Self {
        Self {
            id,
            kind,
            volume,
            fd,
            mount: OnceLock::new(),
            trusted_until: SharedMoment::new(trusted_until),
            reader: OnceLock::new(),
            access: AccessCache::default(),
            is_as_created: AtomicBool::new(false),
            adding: std::sync::Mutex::default(),
            may_be_protected: AtomicBool::new(true),
            may_be_program: AtomicBool::new(true),
            writable_until: SharedMoment::new(Moment::now()),
            used: SharedMoment::new(Moment::now()),
            name_tag: AtomicU64::new(0),
        }
    }

    pub(super) fn key(&self) -> Key {
        self.id.into()
    }

    pub(super) fn note_status(&self, status: Status) -> Status {
        // Reading first keeps a hot file's cache line shared between cores.
        let note = |flag: &AtomicBool, value| {
            if flag.load(Relaxed) != value {
                flag.store(value, Relaxed);
            }
        };
        note(&self.may_be_protected, status.is_protected);
        note(&self.may_be_program, status.mode & 0o111 != 0);
        status
    }

    /// Usually costs no system call, since the server reads a file's attributes before a change.
    pub(super) fn is_protected(&self) -> std::io::Result<bool> {
        Ok(self.may_be_protected.load(Relaxed) && self.fd.is_protected()?)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.reader.take().into_iter().for_each(|file| closing::close(file, &self.volume));
    }
}

struct Way {
    /// Repeated here so that a search of the set stays within it.
    key: Key,
    node: Arc<Node>,
    _counted: Counted,
}

type Set = [Option<Way>; WAYS];

/// A set-associative cache: bounded by construction, with a lock for every few files.
pub(super) struct Nodes {
    in_process: &'static AtomicUsize,
    hasher: RandomState,
    sets: Box<[RwLock<Set>]>,
    /// Inode numbers by name tag. They are guesses, which the node's own tag confirms.
    named: Box<[AtomicU64]>,
}

impl Nodes {
    pub(super) fn new(capacity: usize, in_process: &'static AtomicUsize) -> Self {
        let sets = (capacity / WAYS).max(1);
        Self {
            in_process,
            hasher: RandomState::default(),
            sets: (0..sets).map(|_| RwLock::default()).collect(),
            named: (0..sets * WAYS * 4).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    fn set(&self, key: Key) -> &RwLock<Set> {
        &self.sets[pick(self.hasher.hash_one(key), self.sets.len())]
    }

    pub(super) fn get(&self, key: Key, now: Moment) -> Option<Arc<Node>> {
        let set = self.set(key).read();
        let Way { node, .. } = set.iter().flatten().find(|way| way.key == key)?;
        node.used.advance(now);
        Some(Arc::clone(node))
    }

    /// Replaces the node with the same key, or else the one that has gone unused the longest.
    pub(super) fn insert(&self, node: &Arc<Node>) {
        let key = node.key();
        // Other stores may have used up the process's share of descriptors.
        let may_grow = self.in_process.load(Relaxed) < self.sets.len() * WAYS;
        let mut set = self.set(key).write();
        let victim = set.iter_mut().min_by_key(|way| match way {
            Some(way) if way.key == key => (0, None),
            None if may_grow => (1, None),
            Some(way) => (2, Some(way.node.used.get())),
            None => (3, None),
        });
        let way = Way { key, node: Arc::clone(node), _counted: Counted::within(self.in_process) };
        let evicted = victim.and_then(|victim| victim.replace(way));
        drop((set, evicted));
    }

    pub(super) fn remove(&self, key: Key) -> Option<Arc<Node>> {
        let mut set = self.set(key).write();
        set.iter_mut().find_map(|way| way.take_if(|way| way.key == key)).map(|way| way.node)
    }

    /// Drops each node whose last use `is_idle`.
    pub(super) fn evict(&self, is_idle: impl Fn(Moment) -> bool) {
        let take_idle = |way: &mut Option<Way>| way.take_if(|way| is_idle(way.node.used.get()));
        for set in &self.sets {
            // Closing can block, so it waits until the lock is free.
            let evicted = set.write().each_mut().map(take_idle);
            drop(evicted);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sets.iter().all(|set| set.read().iter().all(Option::is_none))
    }

    /// Remembers that `node` was just found as `name` in `dir`.
    pub(super) fn note_name(&self, node: &Node, dir: Key, name: &[u8]) {
        let tag = self.hasher.hash_one((dir, name));
        node.name_tag.store(tag, Relaxed);
        self.named[pick(tag, self.named.len())].store(node.id.inode, Relaxed);
    }

    /// The node that was last found as `name` in `dir`. It keeps that name in the kernel's cache.
    pub(super) fn by_name(&self, dir: Key, name: &[u8], now: Moment) -> Option<Arc<Node>> {
        let tag = self.hasher.hash_one((dir, name));
        let inode = self.named[pick(tag, self.named.len())].load(Relaxed);
        self.get(Key { inode, ..dir }, now).filter(|node| node.name_tag.load(Relaxed) == tag)
    }
}

/// Maps a hash evenly onto `0..count` without a division.
fn pick(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}
