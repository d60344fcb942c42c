//! Every lock, waiter and share. It does no I/O.
//!
//! A waiter that can have its lock gets an *offer*: it keeps others out like a lock, but joins its
//! owner's ranges only once the client has accepted it. So a refused offer leaves those as they were.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use rangemap::RangeMap;

use super::claim::{Claim, Owner, Restart, Share, overlap};
use super::inspection::{FileLock, Listed};
use crate::export::HandleBytes;
use crate::store::LockKind;

/// Each release looks at every waiter of its file, so these have a bound of their own.
pub(super) const MAX_CLIENT_WAITERS: usize = 1024;
/// How many waiting owners a search for a deadlock follows. Linux follows ten.
const MAX_DEADLOCK_STEPS: usize = 32;

pub(super) type Ranges = RangeMap<u64, LockKind>;

/// Ranges, waiters and shares count alike.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub per_client: usize,
    pub total: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Full,
    Deadlock,
    Conflict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WaiterId(pub u64);

/// `T` is what it takes to call the client back.
#[derive(Clone, Debug)]
pub(super) struct Waiter<T> {
    pub id: WaiterId,
    pub claim: Claim,
    pub callback: T,
    state: Option<u32>,
    is_offered: bool,
    /// Here and for a holder, only for people to read.
    since: Instant,
}

struct Holder {
    owner: Arc<Owner>,
    /// The state number that its host last gave.
    state: Option<u32>,
    ranges: Ranges,
    since: Instant,
}

struct File<T> {
    holders: Vec<Holder>,
    /// In the order of their arrival.
    waiters: Vec<Waiter<T>>,
    shares: Vec<Share>,
}

impl<T> File<T> {
    fn ranges_of(&self, owner: &Arc<Owner>) -> Option<&Ranges> {
        self.holders.iter().find(|holder| holder.owner == *owner).map(|holder| &holder.ranges)
    }

    /// The locks and offers that touch `range`.
    fn within<'a>(
        &'a self,
        range: &'a Range<u64>,
    ) -> impl Iterator<Item = (&'a Arc<Owner>, &'a Range<u64>, LockKind)> {
        let held = self.holders.iter().flat_map(move |Holder { owner, ranges, .. }| {
            ranges.overlapping(range).map(move |(range, &kind)| (owner, range, kind))
        });
        let offers = self.waiters.iter().filter(|waiter| waiter.is_offered);
        let offers = offers.map(|Waiter { claim, .. }| (&claim.owner, &claim.range, claim.kind));
        held.chain(offers.filter(|(_, offered, _)| overlap(offered, range)))
    }

    fn blockers<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = Claim> {
        (self.within(&claim.range))
            .filter(|&(owner, range, kind)| claim.excludes(owner, range, kind))
            .map(|(owner, range, kind)| Claim { owner: owner.clone(), range: range.clone(), kind })
    }

    fn owners(&self) -> impl Iterator<Item = &Arc<Owner>> {
        (self.holders.iter().map(|holder| &holder.owner))
            .chain(self.waiters.iter().map(|waiter| &waiter.claim.owner))
            .chain(self.shares.iter().map(|share| &share.owner))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    /// Ranges and shares.
    pub held: usize,
    pub waiting: usize,
}

impl Usage {
    fn entries(self) -> usize {
        self.held + self.waiting
    }
}

#[derive(Default)]
struct Ledger {
    total: Usage,
    clients: HashMap<IpAddr, Usage>,
    /// The files that each owner waits on, once for each waiter.
    waits: HashMap<Arc<Owner>, Vec<HandleBytes>>,
}

impl Ledger {
    fn change(&mut self, owner: &Owner, change: impl Fn(&mut Usage)) {
        change(&mut self.total);
        let usage = self.clients.entry(owner.address).or_default();
        change(usage);
        if usage.entries() == 0 {
            self.clients.remove(&owner.address);
        }
    }

    fn end_wait(&mut self, file: &HandleBytes, owner: &Arc<Owner>) {
        self.change(owner, |usage| usage.waiting -= 1);
        if let Entry::Occupied(mut files) = self.waits.entry(Arc::clone(owner)) {
            if let Some(at) = files.get().iter().position(|waited| waited == file) {
                files.get_mut().swap_remove(at);
            }
            if files.get().is_empty() {
                files.remove();
            }
        }
    }
}

pub(super) struct Table<T> {
    limits: Limits,
    files: HashMap<HandleBytes, File<T>>,
    ledger: Ledger,
}

impl<T: Clone> Table<T> {
    pub fn new(limits: Limits) -> Self {
        Self { limits, files: HashMap::new(), ledger: Ledger::default() }
    }

    pub fn usage(&self) -> Usage {
        self.ledger.total
    }

    pub fn clients(&self) -> usize {
        self.ledger.clients.len()
    }

    pub fn entries_by_client(&self) -> impl Iterator<Item = (IpAddr, usize)> {
        self.ledger.clients.iter().map(|(&address, usage)| (address, usage.entries()))
    }

    pub fn list(&self) -> Vec<Listed> {
        let list = |(&handle, File { holders, waiters, shares }): (&HandleBytes, &File<T>)| {
            let ranges = holders.iter().flat_map(|Holder { owner, ranges, since, .. }| {
                let age = Some(since.elapsed());
                (ranges.iter())
                    .map(move |(range, &kind)| FileLock::new(owner, Some(kind), range.clone(), age))
            });
            let shares = shares.iter().map(|it| FileLock::new(&it.owner, None, 0..u64::MAX, None));
            let waiting = waiters.iter().map(|Waiter { claim, since, .. }| {
                FileLock::new(
                    &claim.owner,
                    Some(claim.kind),
                    claim.range.clone(),
                    Some(since.elapsed()),
                )
            });
            (handle, ranges.chain(shares).collect(), waiting.collect())
        };
        self.files.iter().map(list).collect()
    }

    pub fn has_file(&self, file: &HandleBytes) -> bool {
        self.files.contains_key(file)
    }

    pub fn has_client(&self, file: &HandleBytes, address: IpAddr) -> bool {
        self.files.get(file).is_some_and(|file| file.owners().any(|one| one.address == address))
    }

    pub fn files_of(&self, address: IpAddr) -> Vec<HandleBytes> {
        if !self.ledger.clients.contains_key(&address) {
            return Vec::new();
        }
        self.files.keys().copied().filter(|file| self.has_client(file, address)).collect()
    }

    /// How many hosts at `address` gave another state number than `state`. A host that gave two
    /// counts twice.
    pub fn other_boots(&self, address: IpAddr, state: u32) -> usize {
        let all = self.files.values().flat_map(|File { holders, waiters, .. }| {
            (holders.iter().map(|holder| (&holder.owner, holder.state)))
                .chain(waiters.iter().map(|waiter| (&waiter.claim.owner, waiter.state)))
        });
        let restart = Restart { address, host_name: None, state: Some(state) };
        let ended = all.filter(|(owner, given)| restart.ends(owner, *given));
        ended.map(|(owner, given)| (&owner.host_name, given)).collect::<HashSet<_>>().len()
    }

    /// A lock or offer of another owner that stands in the way of `claim`.
    pub fn blocker(&self, file: &HandleBytes, claim: &Claim) -> Option<Claim> {
        self.files.get(file)?.blockers(claim).next()
    }

    /// Whether the owner has all of `claim` already.
    pub fn holds(&self, file: &HandleBytes, Claim { owner, range, kind }: &Claim) -> bool {
        let ranges = self.files.get(file).and_then(|file| file.ranges_of(owner));
        (ranges.and_then(|ranges| ranges.get_key_value(&range.start)))
            .is_some_and(|(held, held_kind)| held.end >= range.end && held_kind == kind)
    }

    /// The strongest lock or offer on each byte of `range`, and perhaps on some beside it.
    pub fn coverage(&self, file: &HandleBytes, range: &Range<u64>) -> Ranges {
        let all = self.files.get(file).into_iter().flat_map(|file| file.within(range));
        let mut all: Vec<_> = all.map(|(_, range, kind)| (range.clone(), kind)).collect();
        all.sort_by_key(|&(_, kind)| kind);
        all.into_iter().collect()
    }

    /// Gives the owner `claim` in place of what it had there. No other may be in the way.
    pub fn lock(
        &mut self,
        file: &HandleBytes,
        claim: &Claim,
        state: Option<u32>,
    ) -> Result<(), Refusal> {
        let waiter = self.waiter_for(file, claim);
        // A waiter has its place already.
        if waiter.is_none() {
            self.check_growth(file, &claim.owner, &claim.range, Some(claim.kind))?;
        }
        self.remove_waiters(file, |other| Some(other.id) == waiter);
        self.hold(file, claim, state);
        Ok(())
    }

    /// Can be refused only if it splits a range in two.
    pub fn unlock(
        &mut self,
        file: &HandleBytes,
        owner: &Arc<Owner>,
        range: &Range<u64>,
    ) -> Result<(), Refusal> {
        self.check_growth(file, owner, range, None)?;
        self.change_ranges(file, owner, |holder| holder.ranges.remove(range.clone()));
        Ok(())
    }

    /// Queues `claim`. One that waits already keeps its place and its id.
    pub fn wait(
        &mut self,
        file: &HandleBytes,
        id: WaiterId,
        claim: &Claim,
        state: Option<u32>,
        callback: T,
    ) -> Result<(), Refusal> {
        let mut waiters = self.files.get_mut(file).into_iter().flat_map(|file| &mut file.waiters);
        if let Some(waiter) = waiters.find(|waiter| waiter.claim == *claim) {
            (waiter.state, waiter.callback) = (state, callback);
            return Ok(());
        }
        self.check_room(&claim.owner, 1)?;
        if self.usage_of(&claim.owner).waiting >= MAX_CLIENT_WAITERS {
            return Err(Refusal::Full);
        }
        if self.would_deadlock(file, claim) {
            return Err(Refusal::Deadlock);
        }
        self.ledger.change(&claim.owner, |usage| usage.waiting += 1);
        self.ledger.waits.entry(Arc::clone(&claim.owner)).or_default().push(*file);
        let waiter = Waiter {
            id,
            claim: claim.clone(),
            callback,
            state,
            is_offered: false,
            since: Instant::now(),
        };
        self.change(file, |file, _| file.waiters.push(waiter));
        Ok(())
    }

    /// The first waiter that no lock or offer keeps waiting, among those after the first `skip`,
    /// and the `skip` for finding the next.
    pub fn next_ready(&self, file: &HandleBytes, skip: usize) -> Option<(Waiter<T>, usize)> {
        let file = self.files.get(file)?;
        (file.waiters.iter().zip(1..).skip(skip))
            .find(|(waiter, _)| !waiter.is_offered && file.blockers(&waiter.claim).next().is_none())
            .map(|(waiter, next)| (waiter.clone(), next))
    }

    pub fn offer(&mut self, file: &HandleBytes, id: WaiterId) {
        let waiters = self.files.get_mut(file).into_iter().flat_map(|file| &mut file.waiters);
        waiters.filter(|waiter| waiter.id == id).for_each(|waiter| waiter.is_offered = true);
    }

    /// The claim of the waiter `id`, while it has an offer.
    pub fn offered(&self, file: &HandleBytes, id: WaiterId) -> Option<&Claim> {
        let mut waiters = self.files.get(file)?.waiters.iter();
        waiters.find(|waiter| waiter.id == id && waiter.is_offered).map(|waiter| &waiter.claim)
    }

    /// The file that a client at `address` was offered a lock on as the waiter `id`.
    pub fn file_of_offer(&self, address: IpAddr, id: WaiterId) -> Option<HandleBytes> {
        let waits = self.ledger.waits.iter().filter(|(owner, _)| owner.address == address);
        waits
            .flat_map(|(_, files)| files)
            .copied()
            .find(|file| self.offered(file, id).is_some_and(|claim| claim.owner.address == address))
    }

    /// Turns the owner's offers that touch `range` into locks. A client that accepts one may act
    /// on it before its answer is read, so any call about those bytes counts as accepting.
    pub fn accept(
        &mut self,
        file: &HandleBytes,
        owner: &Arc<Owner>,
        range: &Range<u64>,
    ) -> Vec<Waiter<T>> {
        let accepted = self.remove_waiters(file, |Waiter { claim, is_offered, .. }| {
            *is_offered && claim.owner == *owner && overlap(&claim.range, range)
        });
        accepted.iter().for_each(|waiter| self.hold(file, &waiter.claim, waiter.state));
        accepted
    }

    /// Ends the wait for `claim`, with its offer if it has one.
    pub fn cancel(&mut self, file: &HandleBytes, claim: &Claim) -> Option<Waiter<T>> {
        self.remove_waiters(file, |waiter| waiter.claim == *claim).pop()
    }

    /// Replaces the owner's share of the file, if it had one.
    pub fn share(&mut self, file: &HandleBytes, share: Share) -> Result<(), Refusal> {
        let shares = self.files.get(file).map_or(&[][..], |file| &file.shares);
        if shares.iter().any(|other| other.excludes(&share)) {
            return Err(Refusal::Conflict);
        }
        if !shares.iter().any(|other| other.owner == share.owner) {
            self.check_room(&share.owner, 1)?;
        }
        self.unshare(file, &share.owner);
        self.ledger.change(&share.owner, |usage| usage.held += 1);
        self.change(file, |file, _| file.shares.push(share));
        Ok(())
    }

    pub fn unshare(&mut self, file: &HandleBytes, owner: &Arc<Owner>) {
        self.remove_shares(file, |share| share.owner == *owner);
    }

    /// Frees what a host had on `file` before it restarted.
    pub fn free_host(&mut self, file: &HandleBytes, restart: &Restart<'_>) {
        self.free(file, |owner, state| restart.ends(owner, state));
    }

    pub fn free_client(&mut self, file: &HandleBytes, address: IpAddr) {
        self.free(file, |owner, _| owner.address == address);
    }

    pub fn free_file(&mut self, file: &HandleBytes) {
        self.free(file, |_, _| true);
    }

    fn free(&mut self, file: &HandleBytes, is_gone: impl Fn(&Owner, Option<u32>) -> bool) {
        self.remove_waiters(file, |waiter| is_gone(&waiter.claim.owner, waiter.state));
        self.remove_shares(file, |share| is_gone(&share.owner, None));
        self.change(file, |file, ledger| {
            for gone in file.holders.extract_if(.., |holder| is_gone(&holder.owner, holder.state)) {
                ledger.change(&gone.owner, |usage| usage.held -= gone.ranges.len());
            }
        });
    }

    fn waiter_for(&self, file: &HandleBytes, claim: &Claim) -> Option<WaiterId> {
        let mut waiters = self.files.get(file)?.waiters.iter();
        waiters.find(|waiter| waiter.claim == *claim).map(|waiter| waiter.id)
    }

    /// Whether those in the way of `claim` wait, directly or through others, for its owner.
    fn would_deadlock(&self, file: &HandleBytes, claim: &Claim) -> bool {
        let (mut seen, mut open) = (HashSet::new(), vec![(file, claim)]);
        for _ in 0..MAX_DEADLOCK_STEPS {
            let Some((file, waiting)) = open.pop() else { break };
            for Claim { owner, .. } in self.files.get(file).iter().flat_map(|f| f.blockers(waiting))
            {
                if owner == claim.owner {
                    return true;
                }
                if self.ledger.waits.contains_key(&owner) && seen.insert(Arc::clone(&owner)) {
                    open.extend(self.waits_of(owner).take(MAX_DEADLOCK_STEPS));
                }
            }
        }
        false
    }

    fn waits_of(&self, owner: Arc<Owner>) -> impl Iterator<Item = (&HandleBytes, &Claim)> {
        let files = self.ledger.waits.get(&owner).into_iter().flatten();
        (files.filter_map(|file| self.files.get_key_value(file)))
            .flat_map(|(handle, file)| file.waiters.iter().map(move |waiter| (handle, waiter)))
            .filter(move |(_, waiter)| !waiter.is_offered && waiter.claim.owner == owner)
            .map(|(handle, waiter)| (handle, &waiter.claim))
    }

    fn usage_of(&self, owner: &Owner) -> Usage {
        self.ledger.clients.get(&owner.address).copied().unwrap_or_default()
    }

    fn check_room(&self, owner: &Owner, more: usize) -> Result<(), Refusal> {
        let fits = self.usage_of(owner).entries() + more <= self.limits.per_client
            && self.ledger.total.entries() + more <= self.limits.total;
        if fits || more == 0 { Ok(()) } else { Err(Refusal::Full) }
    }

    /// Tries the change on a copy of the ranges that it could split or join.
    fn check_growth(
        &self,
        file: &HandleBytes,
        owner: &Arc<Owner>,
        range: &Range<u64>,
        kind: Option<LockKind>,
    ) -> Result<(), Refusal> {
        let around = range.start.saturating_sub(1)..range.end.saturating_add(1);
        let held = self.files.get(file).and_then(|file| file.ranges_of(owner));
        let near = held.into_iter().flat_map(|ranges| ranges.overlapping(&around));
        let mut trial: Ranges = near.map(|(range, &kind)| (range.clone(), kind)).collect();
        let before = trial.len();
        match kind {
            Some(kind) => trial.insert(range.clone(), kind),
            None => trial.remove(range.clone()),
        }
        self.check_room(owner, trial.len().saturating_sub(before))
    }

    fn hold(&mut self, file: &HandleBytes, claim: &Claim, state: Option<u32>) {
        self.change_ranges(file, &claim.owner, |holder| {
            holder.ranges.insert(claim.range.clone(), claim.kind);
            holder.state = state;
        });
    }

    fn change_ranges(
        &mut self,
        file: &HandleBytes,
        owner: &Arc<Owner>,
        change: impl FnOnce(&mut Holder),
    ) {
        self.change(file, |File { holders, .. }, ledger| {
            let at = holders.iter().position(|holder| holder.owner == *owner);
            let at = at.unwrap_or_else(|| {
                holders.push(Holder {
                    owner: owner.clone(),
                    state: None,
                    ranges: Ranges::new(),
                    since: Instant::now(),
                });
                holders.len() - 1
            });
            let before = holders[at].ranges.len();
            change(&mut holders[at]);
            let after = holders[at].ranges.len();
            ledger.change(owner, |usage| usage.held = usage.held + after - before);
            if after == 0 {
                holders.remove(at);
            }
        });
    }

    fn remove_waiters(
        &mut self,
        handle: &HandleBytes,
        is_gone: impl Fn(&Waiter<T>) -> bool,
    ) -> Vec<Waiter<T>> {
        self.change(handle, |file, ledger| {
            let gone = file.waiters.extract_if(.., |waiter| is_gone(waiter));
            gone.inspect(|waiter| ledger.end_wait(handle, &waiter.claim.owner)).collect()
        })
    }

    fn remove_shares(&mut self, file: &HandleBytes, is_gone: impl Fn(&Share) -> bool) {
        self.change(file, |file, ledger| {
            for gone in file.shares.extract_if(.., |share| is_gone(share)) {
                ledger.change(&gone.owner, |usage| usage.held -= 1);
            }
        });
    }

    /// A file has an entry only while someone holds or wants some of it.
    fn change<R>(
        &mut self,
        handle: &HandleBytes,
        change: impl FnOnce(&mut File<T>, &mut Ledger) -> R,
    ) -> R {
        let empty = || File { holders: Vec::new(), waiters: Vec::new(), shares: Vec::new() };
        let file = self.files.entry(*handle).or_insert_with(empty);
        let result = change(file, &mut self.ledger);
        if file.owners().next().is_none() {
            self.files.remove(handle);
        }
        result
    }
}

#[cfg(test)]
#[path = "table_tests.rs"]
mod tests;
