//! Closes files on FUSE and network file systems in the background.
//!
//! There `close` waits for a server, which may hang. A cached file is closed by whoever pushes it
//! out of the cache or drops the store, and they have no business with that file system.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::ops::Deref;

use pacenfs_pool::{Budget, Length};
use parking_lot::Mutex;

use super::volume::Volume;

const THREADS_PER_DEVICE: usize = 16;

/// Not a store's own, since its files are closed after it. The system reuses device numbers.
static BY_DEVICE: Mutex<BTreeMap<u64, Budget>> = Mutex::new(BTreeMap::new());

pub(super) fn close(file: File, volume: &Volume) {
    if volume.is_local() {
        return;
    }
    let mut budgets = BY_DEVICE.lock();
    let budget = match budgets.entry(volume.device()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => match Budget::new(THREADS_PER_DEVICE) {
            Ok(budget) => new.insert(budget),
            Err(_) => return,
        },
    };
    // The limit on descriptors bounds the queue. If the job is refused, the file is closed here.
    let _ = budget.start(Length::Long, usize::MAX, move || drop(file));
}

/// A file that is given to [`close`] when it is dropped.
pub(super) struct CachedFile {
    file: Option<File>,
    volume: Volume,
}

impl CachedFile {
    pub(super) fn new(file: File, volume: Volume) -> Self {
        Self { file: Some(file), volume }
    }
}

impl Deref for CachedFile {
    type Target = File;

    fn deref(&self) -> &File {
        self.file.as_ref().expect("only dropping takes it")
    }
}

impl Drop for CachedFile {
    fn drop(&mut self) {
        self.file.take().into_iter().for_each(|file| close(file, &self.volume));
    }
}
