//! Closes idle descriptors: they keep a removed file's space, and block unmounting and execution.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backend::Backend;
use super::clock::Moment;
use super::tree::Tree;

const PERIOD: Duration = Duration::from_millis(250);

/// Has the store swept from now on, for as long as its caches hold anything.
pub(super) fn attach(backend: &Arc<Backend>) {
    let weak = Arc::downgrade(backend);
    backend.tree.wakeup.order.get_or_init(|| Box::new(move || order_sweep(&weak)));
    if backend.tree.root.is_to_close() {
        backend.tree.wakeup.wake();
    }
}

fn order_sweep(backend: &Weak<Backend>) -> bool {
    let Some(backend) = backend.upgrade() else { return false };
    let job = Arc::clone(&backend);
    let sweep_and_go_on = move || {
        let tree = &job.tree;
        tree.wakeup.is_ordered.store(false, SeqCst);
        sweep(&job);
        let is_empty =
            tree.nodes.is_empty() && tree.writers.is_empty() && tree.snapshots.is_empty();
        if is_empty {
            tree.root.close(|used| used.plus(tree.tuning.node_idle) <= Moment::now());
        }
        if !is_empty || tree.root.is_to_close() {
            tree.wakeup.wake();
        }
    };
    backend.sweeps.start_after(PERIOD, sweep_and_go_on).is_ok()
}

fn sweep(backend: &Arc<Backend>) {
    let (tree, now) = (&backend.tree, Moment::now());
    tree.nodes.evict(|used| used.plus(tree.tuning.node_idle) <= now);
    tree.snapshots.release_idle(now);
    let idle = tree.writers.idle(|used| used.plus(tree.tuning.writer_idle) <= now);
    let (dirty, clean): (Vec<_>, _) = idle.into_iter().partition(|writer| writer.is_dirty());
    clean.into_iter().for_each(|writer| tree.writers.close_if_clean(writer));
    if !dirty.is_empty() {
        let job = Arc::clone(backend);
        // If it is refused, the next sweep tries again.
        let _ = backend.hints.start(move || {
            let Tree { writers, tuning, .. } = &job.tree;
            writers.rest(dirty, |used| used.plus(tuning.dirty_idle) <= now);
        });
    }
}
