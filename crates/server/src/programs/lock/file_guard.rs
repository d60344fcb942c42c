//! Changes to a file's locks, under a mutex for each file.
//!
//! A change waits for the store's consent between reading the table and changing it, so it holds the
//! file's [`FileGuard`] throughout. A file has a slot while it has locks or a call uses it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use pacenfs_xdr::nlm::Status;
use tokio::sync::OwnedMutexGuard;

use super::claim::{Claim, Owner, Restart, Share};
use super::manager::{FileState, Manager, Site, Slot, status_of};
use super::mirror::Mirror;
use super::monitor::Ticket;
use super::table::Refusal;
use super::waiter::{self, Callback};
use crate::export::HandleBytes;
use crate::store::{FileId, LockKind};

const WHOLE_FILE: Range<u64> = 0..u64::MAX;

/// Keeps a file's slot.
struct SlotRef {
    manager: Arc<Manager>,
    file: HandleBytes,
}

impl Drop for SlotRef {
    fn drop(&mut self) {
        let mut slots = self.manager.slots.lock();
        let Some(slot) = slots.get_mut(&self.file) else { return };
        slot.users -= 1;
        if slot.users == 0 && !self.manager.table.lock().has_file(&self.file) {
            let unused = slots.remove(&self.file);
            drop((slots, unused));
        }
    }
}

/// The right to change a file's locks.
pub(super) struct FileGuard {
    pub state: OwnedMutexGuard<FileState>,
    pub manager: Arc<Manager>,
    pub file: HandleBytes,
    _slot: SlotRef,
}

/// A lock that is in the way. One of the store's other users has no owner.
pub(super) struct Blocker {
    pub owner: Option<Arc<Owner>>,
    pub range: Range<u64>,
    pub kind: LockKind,
}

impl Manager {
    pub(super) async fn guard(
        self: &Arc<Self>,
        site: &Arc<Site>,
        file: HandleBytes,
        id: FileId,
    ) -> Result<FileGuard, Status> {
        let new = || {
            let mirror = Mirror::new(Arc::clone(&site.store), id);
            let state = FileState { mirror, polling: None, tickets: HashMap::new() };
            Slot { site: Arc::clone(site), users: 0, state: Arc::new(state.into()) }
        };
        let entering = self.enter(file, self.slots.lock().entry(file).or_insert_with(new));
        let guard = entering.await;
        if site.tasks.is_stopped() { Err(Status::StaleFh) } else { Ok(guard) }
    }

    /// `None` if the file has no locks.
    pub(super) async fn guard_if_locked(self: &Arc<Self>, file: HandleBytes) -> Option<FileGuard> {
        let entering = self.enter(file, self.slots.lock().get_mut(&file)?);
        Some(entering.await)
    }

    fn enter(
        self: &Arc<Self>,
        file: HandleBytes,
        slot: &mut Slot,
    ) -> impl Future<Output = FileGuard> + use<> {
        slot.users += 1;
        let (manager, state) = (Arc::clone(self), Arc::clone(&slot.state));
        let _slot = SlotRef { manager: Arc::clone(self), file };
        async move { FileGuard { state: state.lock_owned().await, manager, file, _slot } }
    }

    pub(super) async fn free_site(self: &Arc<Self>, site: &Arc<Site>) {
        let is_its = |(&file, slot): (_, &Slot)| Arc::ptr_eq(&slot.site, site).then_some(file);
        let files: Vec<_> = self.slots.lock().iter().filter_map(is_its).collect();
        for file in files {
            if let Some(mut guard) = self.guard_if_locked(file).await {
                self.table.lock().free_file(&file);
                guard.lower(&WHOLE_FILE).await;
            }
        }
    }
}

impl FileGuard {
    pub async fn test(&mut self, claim: &Claim) -> Result<Option<Blocker>, Status> {
        let blocker = self.manager.table.lock().blocker(&self.file, claim);
        if let Some(Claim { owner, range, kind }) = blocker {
            return Ok(Some(Blocker { owner: Some(owner), range, kind }));
        }
        let other = self.state.mirror.blocker(&claim.range, claim.kind).await.map_err(status_of)?;
        Ok(other.map(|(range, kind)| Blocker { owner: None, range, kind }))
    }

    /// With a `callback`, a claim that cannot be granted waits.
    pub async fn lock(
        &mut self,
        claim: &Claim,
        state: Option<u32>,
        callback: Option<Callback>,
        ticket: Option<Ticket>,
    ) -> Status {
        let touched = self.accept_offers(&claim.owner, &claim.range);
        let is_free = self.manager.table.lock().blocker(&self.file, claim).is_none();
        let raised = match is_free {
            true => self.state.mirror.raise(&claim.range, claim.kind).await,
            false => Ok(false),
        };
        let status = match (raised, callback) {
            (Err(error), _) => status_of(error),
            (Ok(true), _) => {
                let locked = self.manager.table.lock().lock(&self.file, claim, state);
                self.status(locked, Status::Granted)
            }
            (Ok(false), None) => Status::Denied,
            (Ok(false), Some(callback)) => {
                let id = waiter::new_waiter_id();
                let queued = self.manager.table.lock().wait(&self.file, id, claim, state, callback);
                self.status(queued, Status::Blocked)
            }
        };
        self.state.tickets.extend(ticket.map(|ticket| (ticket.contact, ticket)));
        self.settle(claim.owner.address, &touched).await;
        status
    }

    pub async fn unlock(&mut self, owner: &Arc<Owner>, range: &Range<u64>) -> Status {
        let touched = self.accept_offers(owner, range);
        let unlocked = self.manager.table.lock().unlock(&self.file, owner, range);
        self.settle(owner.address, &touched).await;
        self.status(unlocked, Status::Granted)
    }

    /// Linux takes `Denied` to mean that it may have been granted the lock, and unlocks.
    pub async fn cancel(&mut self, claim: &Claim) -> Status {
        let waiter = self.manager.table.lock().cancel(&self.file, claim);
        let Some(waiter) = waiter else { return Status::Denied };
        self.conclude(&waiter.callback, Status::Denied);
        self.settle(claim.owner.address, &claim.range).await;
        Status::Granted
    }

    pub fn share(&mut self, share: Share) -> Status {
        let shared = self.manager.table.lock().share(&self.file, share);
        self.status(shared, Status::Granted)
    }

    pub fn unshare(&mut self, owner: &Arc<Owner>) {
        self.manager.table.lock().unshare(&self.file, owner);
        self.release_tickets(owner.address);
    }

    pub async fn free_host(&mut self, restart: &Restart<'_>) {
        self.manager.table.lock().free_host(&self.file, restart);
        self.settle(restart.address, &WHOLE_FILE).await;
    }

    /// Returns `range`, widened to take in those offers.
    pub fn accept_offers(&mut self, owner: &Arc<Owner>, range: &Range<u64>) -> Range<u64> {
        let accepted = self.manager.table.lock().accept(&self.file, owner, range);
        accepted.iter().for_each(|waiter| self.conclude(&waiter.callback, Status::Granted));
        let ranges = accepted.iter().map(|waiter| &waiter.claim.range);
        ranges.fold(range.clone(), |all, one| all.start.min(one.start)..all.end.max(one.end))
    }

    /// Passes on to waiters and to the store what `client` may have freed of `range`.
    pub async fn settle(&mut self, client: IpAddr, range: &Range<u64>) {
        self.release_tickets(client);
        self.wake().await;
        // Only now, so that the store's other users cannot get between a holder and its heir.
        self.lower(range).await;
    }

    pub async fn lower(&mut self, range: &Range<u64>) {
        let needed = self.manager.table.lock().coverage(&self.file, range);
        if let Err(error) = self.state.mirror.lower(range, &needed).await {
            tracing::warn!("the store could not free a lock: {error}");
        }
    }

    pub fn release_tickets(&mut self, client: IpAddr) {
        if !self.manager.table.lock().has_client(&self.file, client) {
            self.state.tickets.retain(|contact, _| contact.client != client);
        }
    }

    /// A copy of the LOCK_MSG that began a wait must not begin another.
    fn conclude(&self, callback: &Callback, status: Status) {
        if let Some(message) = callback.message {
            self.manager.recent.lock().record(message, status, Instant::now());
        }
    }

    fn status(&self, result: Result<(), Refusal>, success: Status) -> Status {
        match result {
            Ok(()) => success,
            Err(Refusal::Conflict) => Status::Denied,
            Err(Refusal::Deadlock) => Status::Deadlock,
            Err(Refusal::Full) => {
                tracing::warn!("refused a lock: its client, or all together, have too many");
                self.manager.refuse()
            }
        }
    }
}
