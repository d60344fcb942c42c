//! The record of one file, and the bounded table of them.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::bounds::{Account, Bounds};
use super::core::checkpoints::Checkpoints;
use super::core::gather::Writes;
use super::core::group_commit::Group;
use super::core::streams::Fresh;
use super::core::syncs::Syncs;
use super::dirty::CONCURRENT_SYNCS;
use super::handoff::{SyncWaiter, WaitingWrite};
use crate::store::{Error, FileId, Store};

const SHARDS: usize = 64;
/// How many records a shard may hold before it drops the idle ones.
const SHARD_RECORDS: usize = 112;

pub(super) struct File {
    pub(super) store: Arc<dyn Store>,
    pub(super) id: FileId,
    pub(super) state: Mutex<State>,
    /// Tells a sync that waits for its group that a request has come.
    pub(super) requested: Notify,
    /// How many calls have made a change or a stable write, and wait for its sync.
    pub(super) changes_waiting: AtomicUsize,
    /// Room for background syncs. Each store has its own, so that a stuck one holds up no other.
    pub(super) cleaners: Arc<Semaphore>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) writes: Writes<WaitingWrite>,
    pub(super) syncs: Syncs<SyncWaiter>,
    pub(super) group: Option<Group>,
    pub(super) charges: Charges,
    /// WRITE calls that have begun and not ended, by whether they must be durable.
    pub(super) unstable_calls: usize,
    pub(super) stable_calls: usize,
    /// Its place among the dirty files, while it has dirty data.
    pub(super) place: Option<Place>,
    pub(super) is_being_cleaned: bool,
    pub(super) fresh: Fresh,
    /// Few files ever have any.
    pub(super) checkpoints: Option<Box<Checkpoints>>,
    /// Whether the store has left a write for its `commit` to finish.
    pub(super) needs_commit: bool,
    pub(super) last_failure: Option<Failure>,
    /// The error of a sync that no call waited for, kept for the next COMMIT.
    pub(super) unreported: Option<Error>,
}

impl State {
    pub(super) fn is_in_checkpoint(&self) -> bool {
        self.checkpoints.as_ref().is_some_and(|all| all.is_running())
    }

    pub(super) fn expected_group(&self) -> Option<Group> {
        self.group.filter(|group| group.is_expected(Instant::now().into_std()))
    }
}

/// Orders dirty files by the age of their oldest data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) since: Instant,
    pub(super) serial: u64,
}

/// An error after which written data may be lost. No two of a file's are equal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Failure {
    pub(super) error: Error,
    pub(super) serial: u64,
}

/// Whom a file's dirty bytes count against, the earliest writer first.
#[derive(Default)]
pub(super) struct Charges(SmallVec<[(Account, u64); 1]>);

impl Charges {
    /// Takes over bytes that `account` has been charged for.
    pub(super) fn add(&mut self, account: Account, bytes: u64, bounds: &Bounds) {
        match self.0.iter_mut().find(|(other, _)| *other == account) {
            Some((_, owed)) => *owed += bytes,
            None if bytes == 0 => {}
            None => {
                bounds.charge_file(account);
                self.0.push((account, bytes));
            }
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.0.iter().map(|(_, owed)| owed).sum()
    }

    pub(super) fn release(&mut self, mut bytes: u64, bounds: &Bounds) {
        self.0.retain(|(account, owed)| {
            let part = bytes.min(*owed);
            bounds.release(*account, part);
            (bytes, *owed) = (bytes - part, *owed - part);
            if *owed == 0 {
                bounds.release_file(*account);
            }
            *owed > 0
        });
    }

    /// The highest level among those who would gain from a sync.
    pub(super) fn level(&self, bounds: &Bounds) -> f32 {
        self.0.iter().map(|&(account, _)| bounds.level(account)).fold(0.0, f32::max)
    }
}

#[derive(Default)]
struct Shard {
    files: HashMap<FileId, Arc<File>, RandomState>,
    /// How many records the last sweep had to keep.
    kept: usize,
}

/// One store's records. A record that a call or the list of dirty files holds is never dropped, and
/// a new one takes nothing for clean, so dropping the others costs no more than a sync.
pub(super) struct Files {
    shards: Box<[Mutex<Shard>]>,
    hasher: RandomState,
    cleaners: Arc<Semaphore>,
}

impl Files {
    pub(super) fn new() -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self {
            shards,
            hasher: RandomState::default(),
            cleaners: Semaphore::new(CONCURRENT_SYNCS).into(),
        }
    }

    pub(super) fn get(&self, id: FileId) -> Option<Arc<File>> {
        self.shard(id).lock().files.get(&id).cloned()
    }

    pub(super) fn get_or_add(&self, id: FileId, store: &Arc<dyn Store>) -> Arc<File> {
        let mut shard = self.shard(id).lock();
        if let Some(file) = shard.files.get(&id) {
            return Arc::clone(file);
        }
        if shard.files.len() >= SHARD_RECORDS + 2 * shard.kept {
            shard.files.retain(|_, file| Arc::strong_count(file) > 1);
            shard.kept = shard.files.len();
        }
        let (store, state, requested) = (Arc::clone(store), Mutex::default(), Notify::new());
        let (changes_waiting, cleaners) = (0.into(), Arc::clone(&self.cleaners));
        let file = Arc::new(File { store, id, state, requested, changes_waiting, cleaners });
        shard.files.insert(id, Arc::clone(&file));
        file
    }

    pub(super) fn drop_if_idle(&self, id: FileId) {
        let files = &mut self.shard(id).lock().files;
        if files.get(&id).is_some_and(|file| Arc::strong_count(file) == 1) {
            files.remove(&id);
        }
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().files.len()).sum()
    }

    fn shard(&self, id: FileId) -> &Mutex<Shard> {
        &self.shards[self.hasher.hash_one(id) as usize % SHARDS]
    }
}
