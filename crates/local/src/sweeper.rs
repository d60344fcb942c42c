//! Closes idle descriptors: they keep a removed file's space, and block unmounting and execution.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use super::Shared;
use super::clock::Moment;
use super::tree::Tree;

const PERIOD: Duration = Duration::from_millis(250);

/// Wakes the sweeper, which sleeps for good while the caches are empty.
#[derive(Default)]
pub(super) struct Bell {
    sweeper: OnceLock<Thread>,
    is_asleep: AtomicBool,
}

impl Bell {
    /// To be called after a descriptor is cached.
    pub(super) fn ring(&self) {
        if self.is_asleep.load(SeqCst) && self.is_asleep.swap(false, SeqCst) {
            self.sweeper.get().inspect(|sweeper| sweeper.unpark());
        }
    }
}

pub(super) fn start(shared: &Arc<Shared>) -> io::Result<JoinHandle<()>> {
    let shared = Arc::clone(shared);
    thread::Builder::new().name("pacenfs-sweep".into()).spawn(move || {
        let tree = &shared.tree;
        tree.bell.sweeper.get_or_init(thread::current);
        while !shared.is_closing() {
            sweep(&shared);
            tree.bell.is_asleep.store(true, SeqCst);
            if tree.nodes.is_empty() && tree.writers.is_empty() && tree.snapshots.is_empty() {
                thread::park();
            } else {
                tree.bell.is_asleep.store(false, SeqCst);
                thread::park_timeout(PERIOD);
            }
        }
    })
}

fn sweep(shared: &Arc<Shared>) {
    let (tree, now) = (&shared.tree, Moment::now());
    tree.nodes.evict(|used| used.plus(tree.tuning.node_idle) <= now);
    tree.snapshots.release_idle(now);
    let idle = tree.writers.idle(|used| used.plus(tree.tuning.writer_idle) <= now);
    let (dirty, clean): (Vec<_>, _) = idle.into_iter().partition(|writer| writer.is_dirty());
    clean.into_iter().for_each(|writer| tree.writers.close_if_clean(writer));
    if !dirty.is_empty() {
        let job = Arc::clone(shared);
        // If it is refused, the next sweep tries again.
        let _ = shared.hints.start(move || {
            let Tree { writers, tuning, .. } = &job.tree;
            writers.rest(dirty, |used| used.plus(tuning.dirty_idle) <= now);
        });
    }
}
