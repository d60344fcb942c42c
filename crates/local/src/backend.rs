//! What the store shares with its threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::acting::Acting;
use super::config::{LocalConfig, RangeSync};
use super::pool::Pool;
use super::tree::Tree;
use super::wanted::Search;

/// The most threads in each of the pools for reads, changes and syncs.
const POOL_THREADS: usize = 16;
/// Longer than a read or change takes when it does not wait for the disk.
const HAND_OFF_AFTER: Duration = Duration::from_micros(200);

pub(super) struct Backend {
    pub tree: Tree,
    pub acting: Arc<Acting>,
    pub search: Search,
    pub range_sync: RangeSync,
    pub is_closing: AtomicBool,
    // Each kind of wait has its own threads, so that none can hold up another.
    pub reads: Pool,
    pub changes: Pool,
    pub syncs: Pool,
    pub hints: Pool,
    pub walker: Pool,
}

impl Backend {
    pub(super) fn new(tree: Tree, acting: Arc<Acting>, config: &LocalConfig) -> io::Result<Self> {
        Ok(Self {
            tree,
            search: Search::default(),
            range_sync: config.range_sync.settle()?,
            is_closing: AtomicBool::new(false),
            reads: Pool::new("pacenfs-read", POOL_THREADS, Duration::ZERO, &acting),
            changes: Pool::new("pacenfs-change", POOL_THREADS, HAND_OFF_AFTER, &acting),
            syncs: Pool::new("pacenfs-sync", POOL_THREADS, Duration::ZERO, &acting),
            hints: Pool::new("pacenfs-hint", 4, HAND_OFF_AFTER, &acting),
            walker: Pool::new("pacenfs-walk", 1, Duration::ZERO, &acting),
            acting,
        })
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(SeqCst)
    }
}
