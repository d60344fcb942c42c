//! The entries of a directory.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;

use crate::{Cookie, DirEntry, DirPage, FileId, Listing, Name};

/// What a name takes: a place in each of two tables, and its bytes in both.
pub(super) fn name_cost(name: &Name) -> u64 {
    320 + 2 * name.as_bytes().len() as u64
}

/// Names, each with a cookie that is never used again, so that a listing can resume anywhere.
pub(super) struct Directory {
    pub(super) parent: FileId,
    by_name: HashMap<Name, (Cookie, FileId)>,
    by_cookie: BTreeMap<Cookie, (Name, FileId)>,
    last_cookie: Cookie,
}

impl Directory {
    pub(super) fn new(parent: FileId) -> Self {
        let (by_name, by_cookie) = Default::default();
        Self { parent, by_name, by_cookie, last_cookie: Cookie::START }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(super) fn get(&self, name: &Name) -> Option<FileId> {
        self.by_name.get(name).map(|&(_, id)| id)
    }

    /// A name that is replaced keeps its place, so that a listing under way has it once.
    /// Returns whether the name is new.
    pub(super) fn insert(&mut self, name: &Name, id: FileId) -> bool {
        let (cookie, named) = self.by_name.entry(name.clone()).or_insert_with(|| {
            self.last_cookie.0 += 1;
            (self.last_cookie, id)
        });
        *named = id;
        self.by_cookie.insert(*cookie, (name.clone(), id)).is_none()
    }

    pub(super) fn remove(&mut self, name: &Name) {
        if let Some((cookie, _)) = self.by_name.remove(name) {
            self.by_cookie.remove(&cookie);
        }
        // The budget counts names, so the table must not keep the room of those that left.
        if self.by_name.len() * 4 < self.by_name.capacity() {
            self.by_name.shrink_to_fit();
        }
    }

    pub(super) fn page(&self, listing: Listing) -> DirPage {
        let mut rest = self.by_cookie.range((Bound::Excluded(listing.after), Bound::Unbounded));
        let entries = (rest.by_ref().take(listing.limit.max(1)))
            .map(|(&cookie, (name, id))| DirEntry::new(name.clone(), id.inode, cookie))
            .collect();
        DirPage { entries, is_last: rest.next().is_none() }
    }
}
