//! Counts of cached descriptors, which all the stores of a process must share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many files are cached by all the stores that share one limit on descriptors.
#[derive(Debug, Default)]
pub(super) struct Usage {
    pub nodes: AtomicUsize,
    pub writers: AtomicUsize,
}

pub(super) static PROCESS_USAGE: Usage =
    Usage { nodes: AtomicUsize::new(0), writers: AtomicUsize::new(0) };

/// One unit of a [`Usage`], given back on drop.
pub(super) struct Counted(&'static AtomicUsize);

impl Counted {
    pub(super) fn within(count: &'static AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
