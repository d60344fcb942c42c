//! Closes idle descriptors: they keep a removed file's space, and block unmounting and execution.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::backend::Backend;
use super::clock::Moment;
use super::tree::Tree;

const PERIOD: Duration = Duration::from_millis(250);

pub(super) fn start(backend: &Arc<Backend>) -> io::Result<JoinHandle<()>> {
    let backend = Arc::clone(backend);
    thread::Builder::new().name("pacenfs-sweep".into()).spawn(move || {
        let tree = &backend.tree;
        tree.wakeup.sweeper.get_or_init(thread::current);
        while !backend.is_closing() {
            sweep(&backend);
            tree.wakeup.is_asleep.store(true, SeqCst);
            if tree.nodes.is_empty() && tree.writers.is_empty() && tree.snapshots.is_empty() {
                thread::park();
            } else {
                tree.wakeup.is_asleep.store(false, SeqCst);
                thread::park_timeout(PERIOD);
            }
        }
    })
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
