//! Who has mounted what. It is only advisory: no right is decided by it.

use std::collections::{HashSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::handle::ExportId;

/// Clients that crash never unmount, so past this many the oldest entry is forgotten.
const MAX_ENTRIES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mounted {
    pub host: IpAddr,
    pub path: Vec<u8>,
    /// The paths of the hook's exports may be secrets.
    pub is_listed: bool,
    pub(super) export: ExportId,
}

#[derive(Default)]
pub(crate) struct MountList {
    entries: Mutex<VecDeque<Mounted>>,
    /// The exports whose entries are not as they were saved.
    changed: Mutex<HashSet<ExportId>>,
    /// Told when there are such exports.
    pub(super) unsaved: Arc<Notify>,
    /// Held while lists are written. It has the exports whose last write failed.
    pub(super) saving: Arc<Mutex<HashSet<ExportId>>>,
}

impl MountList {
    pub(super) fn add(&self, entry: Mounted) {
        let export = entry.export;
        if self.restore(entry) {
            self.note_changed([export]);
        }
    }

    /// Adds an entry that needs no saving, and says whether it is new.
    pub(super) fn restore(&self, entry: Mounted) -> bool {
        let mut entries = self.entries.lock();
        let before = entries.len();
        entries.retain(|known| *known != entry);
        let is_new = entries.len() == before;
        if entries.len() == MAX_ENTRIES {
            self.note_changed(entries.pop_front().map(|oldest| oldest.export));
        }
        entries.push_back(entry);
        is_new
    }

    pub(super) fn remove(&self, is_gone: impl Fn(&Mounted) -> bool) -> Vec<Mounted> {
        let mut gone = Vec::new();
        self.entries.lock().retain(|entry| {
            let goes = is_gone(entry);
            gone.extend(goes.then(|| entry.clone()));
            !goes
        });
        self.note_changed(gone.iter().map(|entry| entry.export));
        gone
    }

    pub(super) fn note_changed(&self, exports: impl IntoIterator<Item = ExportId>) {
        let mut changed = self.changed.lock();
        changed.extend(exports);
        if !changed.is_empty() {
            self.unsaved.notify_one();
        }
    }

    pub(super) fn take_changed(&self) -> HashSet<ExportId> {
        std::mem::take(&mut self.changed.lock())
    }

    pub(super) fn count(&self, export: ExportId) -> usize {
        self.entries.lock().iter().filter(|entry| entry.export == export).count()
    }

    pub fn entries(&self) -> Vec<Mounted> {
        self.entries.lock().iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::export::handle::Signer;

    #[test]
    fn a_full_list_forgets_the_entry_mounted_longest_ago() {
        let (list, export) = (MountList::default(), Signer::new(&[0; 16]).export());
        let host = |number: usize| IpAddr::from(Ipv4Addr::from_bits(number as u32));
        for number in (0..MAX_ENTRIES).chain([0, MAX_ENTRIES]) {
            list.add(Mounted { host: host(number), path: b"/a".into(), is_listed: true, export });
        }
        let hosts: Vec<_> = list.entries().iter().map(|entry| entry.host).collect();
        assert_eq!(hosts, (2..MAX_ENTRIES).chain([0, MAX_ENTRIES]).map(host).collect::<Vec<_>>());
    }
}
