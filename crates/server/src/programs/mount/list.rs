//! Who has mounted what. It is only advisory: nothing is decided by it.

use std::collections::VecDeque;
use std::net::IpAddr;

use parking_lot::Mutex;

/// Clients that crash never unmount, so past this many the oldest entry is forgotten.
const MAX_ENTRIES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub host: IpAddr,
    pub path: Vec<u8>,
}

#[derive(Default)]
pub(super) struct MountList(Mutex<VecDeque<Entry>>);

impl MountList {
    pub(super) fn add(&self, host: IpAddr, path: Vec<u8>) {
        let entry = Entry { host, path };
        let mut entries = self.0.lock();
        entries.retain(|known| *known != entry);
        if entries.len() == MAX_ENTRIES {
            entries.pop_front();
        }
        entries.push_back(entry);
    }

    pub(super) fn remove(&self, is_gone: impl Fn(&Entry) -> bool) {
        self.0.lock().retain(|entry| !is_gone(entry));
    }

    pub(super) fn entries(&self) -> Vec<Entry> {
        self.0.lock().iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_full_list_forgets_the_entry_mounted_longest_ago() {
        let list = MountList::default();
        let host = |number: usize| IpAddr::from(Ipv4Addr::from_bits(number as u32));
        for number in (0..MAX_ENTRIES).chain([0, MAX_ENTRIES]) {
            list.add(host(number), b"/a".to_vec());
        }
        let hosts: Vec<_> = list.entries().iter().map(|entry| entry.host).collect();
        assert_eq!(hosts, (2..MAX_ENTRIES).chain([0, MAX_ENTRIES]).map(host).collect::<Vec<_>>());
    }
}
