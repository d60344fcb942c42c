//! Who has mounted what. It is only advisory: no right is decided by it.

use std::collections::VecDeque;
use std::net::IpAddr;

use parking_lot::Mutex;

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
pub(crate) struct MountList(Mutex<VecDeque<Mounted>>);

impl MountList {
    pub(super) fn add(&self, entry: Mounted) {
        let mut entries = self.0.lock();
        entries.retain(|known| *known != entry);
        if entries.len() == MAX_ENTRIES {
            entries.pop_front();
        }
        entries.push_back(entry);
    }

    pub(super) fn remove(&self, is_gone: impl Fn(&Mounted) -> bool) -> Vec<Mounted> {
        let mut gone = Vec::new();
        self.0.lock().retain(|entry| {
            let goes = is_gone(entry);
            gone.extend(goes.then(|| entry.clone()));
            !goes
        });
        gone
    }

    pub(super) fn count(&self, export: ExportId) -> usize {
        self.0.lock().iter().filter(|entry| entry.export == export).count()
    }

    pub fn entries(&self) -> Vec<Mounted> {
        self.0.lock().iter().cloned().collect()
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
