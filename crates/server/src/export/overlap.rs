//! Notices when changes to one file overlap.
//!
//! A client whose cache matches a reply's "before" attributes takes its own change to be the only
//! one. So those may be sent only if no other change ran between "before" and "after". Watching for
//! that, instead of locking the file, lets changes run together and share their syncs.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use pacenfs_store::FileId;

/// Files that share a counter only lose some "before" attributes.
const COUNTERS: usize = 1024;
/// A counter holds the changes ever begun in its upper half, and those running in its lower.
const BEGUN: u64 = 1 << 32;
const RUNNING: u64 = 1;

pub(super) struct Overlaps(Box<[AtomicU64]>);

impl Overlaps {
    pub fn new() -> Self {
        Self((0..COUNTERS).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn watch(&self, id: FileId) -> Watch<'_> {
        let counter = &self.0[(id.inode % COUNTERS as u64) as usize];
        Watch { counter, found: counter.fetch_add(BEGUN + RUNNING, SeqCst) }
    }
}

/// One running change.
pub(crate) struct Watch<'a> {
    counter: &'a AtomicU64,
    found: u64,
}

impl Watch<'_> {
    /// Whether no other change to the file has run since this one began.
    pub fn is_alone(&self) -> bool {
        self.found.is_multiple_of(BEGUN)
            && self.counter.load(SeqCst) == self.found.wrapping_add(BEGUN + RUNNING)
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.counter.fetch_sub(RUNNING, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_that_no_other_touched_is_alone() {
        let (overlaps, file) = (Overlaps::new(), FileId::new(1));
        let outer = overlaps.watch(file);
        assert!(overlaps.watch(FileId::new(2)).is_alone());
        assert!(outer.is_alone());

        drop(overlaps.watch(file));
        assert!(!outer.is_alone(), "one began and ended inside it");

        let later = overlaps.watch(file);
        assert!(!later.is_alone(), "one is running throughout");
        drop(outer);
        assert!(!later.is_alone(), "one was running when it began");

        drop(later);
        assert!(overlaps.watch(file).is_alone());
    }
}
