//! Which files the list of lock holders names, so that after a restart only those must wait.
//!
//! Each new file costs a write of the list. So while files come quickly, or are many, the list
//! names none, which means that every file waits.

use std::collections::{BTreeMap, BTreeSet};

/// Inode numbers. Files on two volumes may share one, and then both wait.
pub(crate) type Inodes = BTreeSet<u64>;

const MAX_FILES: usize = 1024;
/// How many new files may each cost a write between two calls of `tidy`.
const MAX_NEWCOMERS: usize = 16;

/// Its methods add to the list's `version` when the list must be written again.
pub(super) struct LockedFiles {
    entries: BTreeMap<u64, Entry>,
    /// Those that the last server listed, until the grace period ends. `None` is every file.
    earlier: Option<Inodes>,
    /// The version since which the list stands for every file.
    every_since: Option<u64>,
    newcomers: usize,
}

struct Entry {
    tickets: usize,
    was_used: bool,
    since_version: u64,
}

impl LockedFiles {
    pub fn new(earlier: Option<Inodes>) -> Self {
        Self { entries: BTreeMap::new(), earlier, every_since: None, newcomers: 0 }
    }

    /// Returns the version that must be durable before the file is locked.
    pub fn enter(&mut self, inode: u64, version: &mut u64) -> u64 {
        if let Some(entry) = self.entries.get_mut(&inode) {
            entry.tickets += 1;
            return entry.since_version;
        }
        let is_earlier = self.earlier.as_ref().is_none_or(|earlier| earlier.contains(&inode));
        self.newcomers += usize::from(!is_earlier);
        let since_version = match self.every_since {
            _ if is_earlier => 0,
            Some(since) => since,
            None => {
                *version += 1;
                let is_busy = self.newcomers > MAX_NEWCOMERS || self.entries.len() >= MAX_FILES;
                self.every_since = is_busy.then_some(*version);
                *version
            }
        };
        self.entries.insert(inode, Entry { tickets: 1, was_used: true, since_version });
        since_version
    }

    pub fn leave(&mut self, inode: u64) {
        let Some(entry) = self.entries.get_mut(&inode) else { return };
        (entry.tickets, entry.was_used) = (entry.tickets - 1, true);
        if entry.tickets == 0 && self.entries.len() > MAX_FILES {
            self.entries.remove(&inode);
        }
    }

    pub fn end_grace(&mut self, version: &mut u64) {
        self.earlier = Some(Inodes::new());
        *version += 1;
    }

    /// Drops the files that have had no lock since the last time, or `at_once` all that have none.
    pub fn tidy(&mut self, at_once: bool, version: &mut u64) {
        let before = (self.entries.len(), self.every_since);
        self.entries.retain(|_, it| std::mem::take(&mut it.was_used) && !at_once || it.tickets > 0);
        let is_calm = std::mem::take(&mut self.newcomers) <= MAX_NEWCOMERS || at_once;
        self.every_since.take_if(|_| is_calm && self.entries.len() < MAX_FILES);
        let has_changed = before != (self.entries.len(), self.every_since);
        *version += u64::from(has_changed && self.every_since.is_none());
    }

    /// Whether [`tidy`](Self::tidy) has nothing to do.
    pub fn is_tidy(&self) -> bool {
        self.newcomers == 0
            && (self.every_since.is_none() || self.entries.len() >= MAX_FILES)
            && self.entries.values().all(|entry| entry.tickets > 0)
    }

    /// `None` is every file.
    pub fn listed(&self) -> Option<Inodes> {
        let earlier = self.earlier.as_ref().filter(|_| self.every_since.is_none())?;
        let all = Inodes::from_iter(earlier.iter().chain(self.entries.keys()).copied());
        Some(all).filter(|all| all.len() <= MAX_FILES)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_stream_of_new_files_costs_few_writes_and_the_list_is_exact_again_after_it() {
        let (mut files, mut version) = (LockedFiles::new(Some(Inodes::new())), 0);
        files.enter(0, &mut version);
        for inode in 1..10_000 {
            files.enter(inode, &mut version);
            files.leave(inode);
            if inode % 100 == 0 {
                files.tidy(false, &mut version);
            }
        }
        assert!(version <= MAX_NEWCOMERS as u64 + 2 && files.listed().is_none(), "{version}");
        while !files.is_tidy() {
            files.tidy(false, &mut version);
        }
        assert_eq!(files.listed(), Some([0].into()));
    }

    proptest! {
        /// The disk lags as far as the versions allow, or is written at any moment.
        #[test]
        fn the_disk_always_covers_every_locked_file(
            earlier in prop::option::of(prop::collection::btree_set(0..40_u64, 0..5)),
            steps in prop::collection::vec((0..40_u8, 0..40_u64), 0..300),
        ) {
            let (mut files, mut version) = (LockedFiles::new(earlier.clone()), 0);
            let (mut disk, mut durable, mut locked) = (earlier, 0, Vec::new());
            for (step, inode) in steps {
                let mut must_write = false;
                match step {
                    0 => files.end_grace(&mut version),
                    1 | 2 => files.tidy(step == 1, &mut version),
                    3..6 => must_write = true,
                    6..23 if !locked.is_empty() => {
                        files.leave(locked.swap_remove(inode as usize % locked.len()));
                    }
                    _ => {
                        must_write = files.enter(inode, &mut version) > durable;
                        locked.push(inode);
                    }
                }
                if must_write {
                    (disk, durable) = (files.listed(), version);
                }
                prop_assert!(disk.as_ref().is_none_or(|disk| locked.iter().all(|it| disk.contains(it))));
            }
        }
    }
}
