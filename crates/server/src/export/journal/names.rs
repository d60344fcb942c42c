//! A lock for each name that is being changed, granted in order of arrival.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

use super::record::NameKeys;

#[derive(Clone, Default)]
pub(super) struct NameLocks(Arc<Mutex<HashMap<u64, Name>>>);

#[derive(Default)]
struct Name {
    queue: Arc<Queue<()>>,
    /// The calls that hold or await it.
    users: usize,
}

/// A place in one name's queue.
pub(super) struct NameLock {
    locks: NameLocks,
    name: u64,
    guard: Option<OwnedMutexGuard<()>>,
}

pub(super) type Held = smallvec::SmallVec<[NameLock; 2]>;

impl NameLocks {
    pub async fn lock(&self, names: NameKeys) -> Held {
        let mut held = Held::new();
        for name in in_order(names) {
            let (mut lock, queue) = self.join(name);
            lock.guard = Some(queue.lock_owned().await);
            held.push(lock);
        }
        held
    }

    pub fn try_lock(&self, names: NameKeys) -> Option<Held> {
        let try_lock = |name| {
            let (mut lock, queue) = self.join(name);
            lock.guard = Some(queue.try_lock_owned().ok()?);
            Some(lock)
        };
        in_order(names).map(try_lock).collect()
    }

    fn join(&self, name: u64) -> (NameLock, Arc<Queue<()>>) {
        let mut all = self.0.lock();
        let Name { queue, users } = all.entry(name).or_default();
        *users += 1;
        (NameLock { locks: self.clone(), name, guard: None }, Arc::clone(queue))
    }
}

/// Lowest first, so that two renames cannot wait for each other.
fn in_order([one, other]: NameKeys) -> impl Iterator<Item = u64> {
    [one.min(other), one.max(other)].into_iter().take(if one == other { 1 } else { 2 })
}

impl Drop for NameLock {
    fn drop(&mut self) {
        self.guard = None;
        if let Entry::Occupied(mut entry) = self.locks.0.lock().entry(self.name) {
            entry.get_mut().users -= 1;
            if entry.get().users == 0 {
                entry.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_name_has_one_holder_and_leaves_nothing_behind() {
        let locks = NameLocks::default();
        let held = locks.try_lock([2, 2]).unwrap();
        assert!(locks.lock([2, 1]).now_or_never().is_none());
        assert!(locks.try_lock([1, 3]).is_some() && locks.try_lock([3, 2]).is_none());
        drop(held);
        assert!(locks.lock([2, 1]).now_or_never().is_some());
        assert!(locks.0.lock().is_empty());
    }
}
