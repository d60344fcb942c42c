//! A reentrant lock for each name. No two names share one, since the holder may hang in its volume.

use std::collections::hash_map::Entry;
use std::thread::{self, ThreadId};

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct NameLocks {
    /// By the hash of the directory and name.
    holders: Mutex<HashMap<u64, ThreadId>>,
    released: Condvar,
}

/// Empty if the thread held the lock already.
pub(super) struct NameGuard<'a>(Option<(&'a NameLocks, u64)>);

impl NameLocks {
    pub(super) fn lock(&self, name: u64) -> NameGuard<'_> {
        let (me, mut holders) = (thread::current().id(), self.holders.lock());
        loop {
            match holders.entry(name) {
                Entry::Vacant(free) => {
                    free.insert(me);
                    return NameGuard(Some((self, name)));
                }
                Entry::Occupied(held) if *held.get() == me => return NameGuard(None),
                Entry::Occupied(_) => self.released.wait(&mut holders),
            }
        }
    }
}

impl Drop for NameGuard<'_> {
    fn drop(&mut self) {
        if let Some((locks, name)) = self.0 {
            locks.holders.lock().remove(&name);
            locks.released.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_held_name_holds_up_only_other_threads_that_want_that_name() {
        let (locks, is_released) = (NameLocks::default(), AtomicBool::new(false));
        let (tell, told) = mpsc::channel();
        let held = locks.lock(0);
        drop(locks.lock(0));
        thread::scope(|scope| {
            scope.spawn(|| {
                (1..10_000).for_each(|name| drop(locks.lock(name)));
                tell.send(()).unwrap();
                let _mine = locks.lock(0);
                assert!(is_released.load(SeqCst));
            });
            told.recv().unwrap();
            thread::sleep(std::time::Duration::from_millis(10));
            is_released.store(true, SeqCst);
            drop(held);
        });
    }
}
