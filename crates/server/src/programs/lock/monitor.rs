//! Which clients of an export would have to be told of a restart, and the grace period after one.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::client_list::{ClientList, Contact};
use super::list_home::{ListHome, may_pass};
use super::locked_files::{Inodes, LockedFiles};
use super::tasks::Tasks;

/// The whole list is written for each newcomer.
const MAX_CONTACTS: usize = 16_384;
/// A client or file stays listed for one or two of these after its last lock, so that one that locks and
/// unlocks all the time costs no syncs.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct Monitor {
    /// Without one there is no list.
    home: Option<ListHome>,
    state: u32,
    list: Mutex<List>,
    /// Held from the reading of the list to its arrival on the disk.
    writing: Arc<tokio::sync::Mutex<()>>,
    became_untidy: Notify,
    contacts_changed: Arc<Notify>,
    /// Those who may reclaim. The grace period lasts while there are any.
    reclaimers: Mutex<HashSet<IpAddr>>,
    /// The files that they may have had locked. `None` is every file.
    awaited: Option<Inodes>,
    /// Once they stop, locks are dropped that their clients still hold, so no one leaves the list.
    tasks: Tasks,
}

struct List {
    entries: BTreeMap<Contact, Entry>,
    files: LockedFiles,
    version: u64,
    durable_version: u64,
    failed_writes: u64,
    last_failure: Unlisted,
}

/// Why a client could not be put on the list.
#[derive(Clone, Copy, Debug)]
pub(super) enum Unlisted {
    /// The cause has been logged.
    Refused,
    TryLater,
}

struct Entry {
    tickets: usize,
    was_used: bool,
    since_version: u64,
}

/// Keeps a client on the list, and perhaps a file.
pub(super) struct Ticket {
    monitor: Arc<Monitor>,
    pub contact: Contact,
    inode: Option<u64>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut list = self.monitor.list.lock();
        if let Some(entry) = list.entries.get_mut(&self.contact) {
            (entry.tickets, entry.was_used) = (entry.tickets - 1, true);
        }
        // Once the tasks stop, a file loses locks that its clients still believe in.
        if let Some(inode) = self.inode.filter(|_| !self.monitor.tasks.is_stopped()) {
            list.files.leave(inode);
        }
        self.monitor.became_untidy.notify_one();
    }
}

impl Monitor {
    /// Begins a grace period if there are `earlier` clients. Their tickets keep them listed, in
    /// case the server stops again before they have reclaimed.
    pub fn new(
        home: Option<ListHome>,
        state: u32,
        ClientList { contacts: earlier, files, .. }: ClientList,
        contacts_changed: Arc<Notify>,
        tasks: Tasks,
    ) -> (Arc<Self>, Vec<Ticket>) {
        let awaited = if earlier.is_empty() { Some(Inodes::new()) } else { files };
        let list = List {
            entries: BTreeMap::new(),
            files: LockedFiles::new(awaited.clone()),
            version: 0,
            durable_version: 0,
            failed_writes: 0,
            last_failure: Unlisted::Refused,
        };
        let monitor = Arc::new(Self {
            home,
            state,
            list: Mutex::new(list),
            writing: Arc::default(),
            became_untidy: Notify::new(),
            contacts_changed,
            awaited,
            reclaimers: Mutex::new(earlier.iter().map(|contact| contact.client).collect()),
            tasks,
        });
        monitor.tasks.spawn(Arc::clone(&monitor).tidy());
        let tickets = earlier.iter().filter_map(|&contact| Some(monitor.enter(contact, None)?.0));
        let tickets = tickets.collect();
        (monitor, tickets)
    }

    pub fn state(&self) -> u32 {
        self.state
    }

    /// Whether the server before this one may have been another machine.
    pub fn can_move(&self) -> bool {
        matches!(self.home, Some(ListHome::Store { .. }))
    }

    pub fn is_in_grace(&self) -> bool {
        !self.reclaimers.lock().is_empty()
    }

    /// Whether a lock on the file may yet be reclaimed.
    pub fn awaits(&self, inode: u64) -> bool {
        self.awaited.as_ref().is_none_or(|files| files.contains(&inode)) && self.is_in_grace()
    }

    pub fn contacts(&self) -> Vec<Contact> {
        self.list.lock().entries.keys().copied().collect()
    }

    pub fn may_reclaim(&self, client: IpAddr) -> bool {
        self.reclaimers.lock().contains(&client)
    }

    /// Those who have not reclaimed leave the list first. Otherwise, after another restart, they
    /// could reclaim what others have held in between.
    pub async fn end_grace(&self, earlier: Vec<Ticket>) {
        drop(earlier);
        if !self.tasks.is_stopped() {
            let List { files, version, .. } = &mut *self.list.lock();
            files.end_grace(version);
        }
        self.forget_idle().await;
        self.reclaimers.lock().clear();
    }

    /// Returns once the client would be told of a crash, and the file would then wait for it.
    pub async fn watch(self: &Arc<Self>, contact: Contact, inode: u64) -> Result<Ticket, Unlisted> {
        let Some((ticket, version)) = self.enter(contact, Some(inode)) else {
            tracing::warn!(client = %contact.client, "refused a lock: too many clients hold some");
            return Err(Unlisted::Refused);
        };
        self.save_through(version).await.map(|()| ticket)
    }

    /// Takes clients and files off the list when they have had no lock for a while.
    async fn tidy(self: Arc<Self>) {
        loop {
            self.became_untidy.notified().await;
            // Also after a false alarm, so that a stream of unlocks does not keep this busy.
            tokio::time::sleep(LINGER).await;
            self.drop_idle(false);
            self.save().await;
            let list = self.list.lock();
            if !list.files.is_tidy() || list.entries.values().any(|entry| entry.tickets == 0) {
                self.became_untidy.notify_one();
            }
        }
    }

    pub async fn forget_idle(&self) {
        self.drop_idle(true);
        self.save().await;
    }

    pub async fn save(&self) {
        let version = self.list.lock().version;
        let _ = self.save_through(version).await;
    }

    fn enter(self: &Arc<Self>, contact: Contact, inode: Option<u64>) -> Option<(Ticket, u64)> {
        let List { entries, files, version, .. } = &mut *self.list.lock();
        if entries.len() >= MAX_CONTACTS && !entries.contains_key(&contact) {
            return None;
        }
        let entry = entries.entry(contact).or_insert_with(|| {
            *version += 1;
            self.contacts_changed.notify_one();
            Entry { tickets: 0, was_used: true, since_version: *version }
        });
        entry.tickets += 1;
        let needed = entry.since_version.max(inode.map_or(0, |it| files.enter(it, version)));
        self.became_untidy.notify_one();
        Some((Ticket { monitor: Arc::clone(self), contact, inode }, needed))
    }

    /// Drops what has had no lock since the last time, or `at_once` all that has none.
    fn drop_idle(&self, at_once: bool) {
        let List { entries, files, version, .. } = &mut *self.list.lock();
        if self.tasks.is_stopped() {
            return;
        }
        files.tidy(at_once, version);
        let before = entries.len();
        entries.retain(|_, it| std::mem::take(&mut it.was_used) && !at_once || it.tickets > 0);
        if entries.len() < before {
            *version += 1;
            self.contacts_changed.notify_one();
        }
    }

    /// Newcomers that arrive during one write share the next, or its failure, which can take long.
    async fn save_through(&self, needed: u64) -> Result<(), Unlisted> {
        let is_durable = || self.list.lock().durable_version >= needed;
        let Some(home) = self.home.as_ref().filter(|_| !is_durable()) else { return Ok(()) };
        let failed_before = self.list.lock().failed_writes;
        let writing = Arc::clone(&self.writing).lock_owned().await;
        if is_durable() || self.list.lock().failed_writes > failed_before {
            return if is_durable() { Ok(()) } else { Err(self.list.lock().last_failure) };
        }
        let (contacts, files, version) = {
            let list = self.list.lock();
            let files = list.files.listed().filter(|_| !list.entries.is_empty());
            (list.entries.keys().copied().collect(), files, list.version)
        };
        let (list, to) = (ClientList { state: self.state, contacts, files }, home.clone());
        // The guard goes with the write, which outlives a call that is dropped.
        let saving = tokio::spawn(async move { (to.save(list).await, writing) });
        let Ok((saved, _writing)) = saving.await else { return Err(Unlisted::Refused) };
        let failure = match saved {
            Ok(()) => {
                self.list.lock().durable_version = version;
                return Ok(());
            }
            Err(error) if may_pass(&error) => Unlisted::TryLater,
            Err(error) => {
                tracing::error!(
                    "cannot write the list of lock holders {home}: {error}; locks are refused to new clients and on new files"
                );
                Unlisted::Refused
            }
        };
        let mut list = self.list.lock();
        (list.failed_writes, list.last_failure) = (list.failed_writes + 1, failure);
        Err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::StateFolder;

    fn contact(host: u8) -> Contact {
        Contact { client: [192, 0, 2, host].into(), server: [192, 0, 2, 100].into() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_is_listed_from_its_first_ticket_to_some_time_after_its_last() {
        let scratch = tempfile::tempdir().unwrap();
        let dir = Arc::new(StateFolder::new(scratch.path().into()));
        let listed = || ClientList::load(&dir).unwrap().contacts;
        let (monitor, _) = Monitor::new(
            Some(ListHome::Folder(dir.clone())),
            7,
            ClientList::default(),
            Arc::default(),
            Tasks::default(),
        );

        let _holding = monitor.watch(contact(1), 1).await.unwrap();
        for _ in 0..20 {
            drop(monitor.watch(contact(2), 2).await.unwrap());
            tokio::time::sleep(LINGER / 2).await;
            assert_eq!(listed(), [contact(1), contact(2)]);
        }
        assert_eq!(monitor.list.lock().version, 4, "a busy client made the list be written again");
        tokio::time::sleep(3 * LINGER).await;
        assert_eq!(listed(), [contact(1)]);
        assert_eq!(ClientList::load(&dir).unwrap().files, Some([1].into()));
    }

    #[tokio::test]
    async fn only_those_who_reclaimed_are_listed_after_the_grace_period() {
        let scratch = tempfile::tempdir().unwrap();
        let dir = Arc::new(StateFolder::new(scratch.path().into()));
        let (monitor, earlier) = Monitor::new(
            Some(ListHome::Folder(dir.clone())),
            7,
            ClientList { state: 5, contacts: [1, 2].map(contact).into(), files: None },
            Arc::default(),
            Tasks::default(),
        );
        let _reclaimed = monitor.watch(contact(2), 2).await.unwrap();
        assert_eq!(ClientList::load(&dir).unwrap().contacts, [1, 2].map(contact));
        assert!(monitor.awaits(3) && ClientList::load(&dir).unwrap().files.is_none());
        monitor.end_grace(earlier).await;
        assert_eq!(ClientList::load(&dir).unwrap().files, Some([2].into()));
        assert!(!monitor.is_in_grace());
        assert_eq!(ClientList::load(&dir).unwrap().contacts, [contact(2)]);
    }
}
