//! What the store shares with its threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::acting::Acting;
use super::config::{LocalConfig, RangeSync};
use super::pool::{Length, Pool};
use super::tree::Tree;
use super::wanted::Searches;

pub(super) struct Backend {
    pub tree: Tree,
    pub acting: Arc<Acting>,
    pub searches: Searches,
    pub range_sync: RangeSync,
    pub is_closing: AtomicBool,
    // Each kind of wait has its own budget, so that none can hold up another.
    pub queries: Pool,
    pub reads: Pool,
    pub writes: Pool,
    pub stable_writes: Pool,
    pub changes: Pool,
    pub syncs: Pool,
    pub hints: Pool,
    pub sweeps: Pool,
    /// At most one job for each file system in the export.
    pub walker: Pool,
}

impl Backend {
    pub(super) fn new(tree: Tree, acting: Arc<Acting>, config: &LocalConfig) -> io::Result<Self> {
        let threads = tree.tuning.threads;
        Ok(Self {
            tree,
            searches: Searches::default(),
            range_sync: config.range_sync.settle()?,
            is_closing: AtomicBool::new(false),
            queries: Pool::new(threads, Length::Long, &acting)?,
            reads: Pool::new(threads, Length::Long, &acting)?,
            writes: Pool::new(threads, Length::Brief, &acting)?,
            stable_writes: Pool::new(threads, Length::Long, &acting)?,
            changes: Pool::new(threads, Length::Brief, &acting)?,
            syncs: Pool::new(threads, Length::Long, &acting)?,
            hints: Pool::new(threads, Length::Brief, &acting)?,
            sweeps: Pool::new(1, Length::Brief, &acting)?,
            walker: Pool::new(usize::MAX, Length::Long, &acting)?,
            acting,
        })
    }

    /// Drops the jobs that have not started. Those that run end in their own time, and the last to
    /// end drops the backend.
    pub(super) fn close(&self) {
        let Self {
            queries,
            reads,
            writes,
            stable_writes,
            changes,
            syncs,
            hints,
            sweeps,
            walker,
            ..
        } = self;
        self.is_closing.store(true, SeqCst);
        let pools = [queries, reads, writes, stable_writes, changes, syncs, hints, sweeps, walker];
        pools.into_iter().for_each(Pool::close);
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(SeqCst)
    }
}
