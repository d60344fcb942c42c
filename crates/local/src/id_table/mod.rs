//! Ids for the files of volumes whose inode numbers do not last, or are used again unnoticed.
//!
//! There a file is known by its directory and name, and checked by its `marks`. The store's own
//! changes are recorded as they happen; those of local programs are worked out from the marks.

mod entry;
mod journal;
mod marks;
mod records;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use foldhash::HashSet;
use pacenfs_os::fs::Status;
use pacenfs_store::{FileId, Timestamp};
use parking_lot::Mutex;

use self::entry::Entry;
pub(super) use self::entry::Place;
use self::journal::Journal;
pub(super) use self::marks::Sighting;
use self::records::Records;
pub(super) use self::records::{ABOVE_TOP, OwnId};

/// A census is due when the table has doubled, and grown by this many files at least.
const LEAST_GROWTH: usize = 100_000;

/// While an export's directory is swapped, two stores have its state directory.
static OPEN: Mutex<BTreeMap<PathBuf, Weak<IdTable>>> = Mutex::new(BTreeMap::new());

pub(super) struct IdTable {
    records: Mutex<Records>,
    /// `None` without a state directory. It is locked before `records`.
    journal: Option<Mutex<Journal>>,
    /// Stays set until the changes are written, not merely taken for that.
    has_unsaved: AtomicBool,
    size_for_census: AtomicUsize,
}

impl IdTable {
    /// A table that ends with the process.
    pub(super) fn in_memory() -> Self {
        Self::new(new_records(), None)
    }

    /// The table in the state directory `dir`. Nothing is written until it has a file in it.
    pub(super) fn open(dir: &Path) -> io::Result<Arc<Self>> {
        let mut open = OPEN.lock();
        open.retain(|_, table| table.strong_count() > 0);
        if let Some(table) = open.get(dir).and_then(Weak::upgrade) {
            return Ok(table);
        }
        let mut records = new_records();
        let journal = Journal::open(dir, &mut records)?;
        let table = Arc::new(Self::new(records, Some(journal)));
        open.insert(dir.into(), Arc::downgrade(&table));
        Ok(table)
    }

    fn new(records: Records, journal: Option<Journal>) -> Self {
        Self {
            size_for_census: AtomicUsize::new(size_for_census(records.len())),
            records: Mutex::new(records),
            journal: journal.map(Mutex::new),
            has_unsaved: AtomicBool::new(false),
        }
    }

    /// For a table that ends before the handle key does. A file's own id may be another's by then.
    pub(super) fn adopt_no_ids(&self) {
        if !self.is_kept() {
            self.records.lock().apply(&Entry::Began(0));
        }
    }

    /// Reads or changes the table. An id may go to a client only after [`save`](Self::save).
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Records) -> T) -> T {
        let mut records = self.records.lock();
        let result = work(&mut records);
        if !records.unsaved.is_empty() {
            self.has_unsaved.store(true, SeqCst);
        }
        result
    }

    /// Whether `id` has been seen with other times or another size than in `status`.
    pub(super) fn is_outdated(&self, id: FileId, status: &Status) -> bool {
        let marks = self.records.lock().marks(id).filter(|marks| marks.lasting == 0);
        marks.is_some_and(|marks| (marks.content, marks.changed) != marks::stamps(status))
    }

    /// Whether the file that was last seen at `place` is unchanged, going by `status`.
    pub(super) fn is_unchanged(
        &self,
        place: &Place,
        status: impl FnOnce() -> Option<Status>,
    ) -> bool {
        let known = self.records.lock().at(place).map(|(_, marks)| (marks.content, marks.changed));
        known.is_some() && known == status().as_ref().map(marks::stamps)
    }

    /// Whether it has a state directory.
    pub(super) fn is_kept(&self) -> bool {
        self.journal.is_some()
    }

    pub(super) fn has_unsaved(&self) -> bool {
        self.has_unsaved.load(SeqCst)
    }

    /// Writes the changes so far. Those who call meanwhile share the next sync.
    pub(super) fn save(&self) -> io::Result<()> {
        let Some(journal) = &self.journal else {
            let mut records = self.records.lock();
            records.unsaved.clear();
            self.has_unsaved.store(false, SeqCst);
            return Ok(());
        };
        let mut journal = journal.lock();
        if !self.has_unsaved() && !journal.is_removed() {
            return Ok(());
        }
        let is_snapshot = journal.needs_snapshot();
        let (lines, sync) = {
            let mut records = self.records.lock();
            let changes = std::mem::take(&mut records.unsaved);
            let lines = if is_snapshot { lines(records.entries()) } else { lines(changes) };
            (lines, std::mem::take(&mut records.needs_sync))
        };
        let saved =
            if is_snapshot { journal.replace(&lines) } else { journal.append(&lines, sync) };
        let records = self.records.lock();
        self.has_unsaved.store(saved.is_err() || !records.unsaved.is_empty(), SeqCst);
        match saved {
            // The state directory is gone. It is offered again when it has been put back.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            saved => saved.inspect_err(|error| {
                tracing::error!("cannot write {:?}: {error}", journal.path());
            }),
        }
    }

    /// Whether so many files have come that those which local programs removed should be dropped.
    /// It says so once, and [`Records::begin_census`] has then been called.
    pub(super) fn begin_census_if_due(&self) -> bool {
        let mut records = self.records.lock();
        let is_due = records.len() >= self.size_for_census.load(SeqCst);
        if is_due {
            self.size_for_census.store(size_for_census(records.len()), SeqCst);
            records.begin_census();
        }
        is_due
    }

    /// To be called when a walk for `census` has seen every file of `volumes`.
    pub(super) fn end_census(&self, census: u32, volumes: &HashSet<u32>) {
        self.with(|records| {
            records.end_census(census, volumes);
            self.size_for_census.store(size_for_census(records.len()), SeqCst);
        });
    }
}

impl Drop for IdTable {
    fn drop(&mut self) {
        // It has logged any error. Without the last line, the next boot only presumes more.
        if self.save().is_ok()
            && let Some(journal) = &mut self.journal
        {
            drop(journal.get_mut().append(&Entry::Closed.to_string(), true));
        }
    }
}

fn new_records() -> Records {
    let mut records = Records::default();
    // Rounded up, to take in the files of this very second.
    records.apply(&Entry::Began(Timestamp::now().seconds as u64 + 1));
    records
}

fn size_for_census(size: usize) -> usize {
    size + size.max(LEAST_GROWTH)
}

fn lines(entries: impl IntoIterator<Item = Entry>) -> String {
    entries.into_iter().map(|entry| entry.to_string()).collect()
}
