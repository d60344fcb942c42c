//! Exclusive creates whose SETATTR is still to come.

use std::collections::VecDeque;

use pacenfs_store::FileId;
use parking_lot::Mutex;

/// A client sends the SETATTR at once, so few are ever open. Past this, the oldest is forgotten.
const MAX_FILES: usize = 1024;

/// Each file, with the user who made it.
#[derive(Default)]
pub(crate) struct Unfinished(Mutex<VecDeque<(FileId, u32)>>);

impl Unfinished {
    pub fn insert(&self, file: FileId, uid: u32) {
        let mut files = self.0.lock();
        files.truncate(MAX_FILES - 1);
        files.push_front((file, uid));
    }

    /// Forgets the file, and says whether it was there.
    pub fn remove(&self, file: FileId, uid: u32) -> bool {
        let mut files = self.0.lock();
        files.iter().position(|it| *it == (file, uid)).and_then(|at| files.remove(at)).is_some()
    }
}

#[test]
fn only_the_newest_are_kept_and_each_for_its_maker() {
    let (files, last) = (Unfinished::default(), MAX_FILES as u64);
    (0..=last).for_each(|inode| files.insert(FileId::new(inode), 7));
    let asked = [(0, 7), (1, 8), (1, 7), (1, 7), (last, 7)];
    let found = asked.map(|(inode, uid)| files.remove(FileId::new(inode), uid));
    assert_eq!(found, [false, false, true, false, true]);
}
