//! A store around another, which records, holds and fails the calls that pass through it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pacenfs::store::*;
use tokio::sync::Semaphore;

use crate::wait_until;

/// A method of [`Store`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each is named after its method")]
pub enum Op {
    Attributes,
    Lookup,
    Parent,
    ReadDir,
    Read,
    ReadLink,
    Permissions,
    Acl,
    SetAcl,
    Space,
    SetAttributes,
    Write,
    Commit,
    Create,
    Remove,
    RemoveDir,
    Rename,
    Link,
    ReadAhead,
    WriteBehind,
}

/// One call of a store's method, recorded as it begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// The method.
    pub op: Op,
    /// The first file among its arguments.
    pub id: FileId,
    /// The bytes concerned, if the method has a range.
    pub range: Option<ByteRange>,
    /// What a write asked for.
    pub stability: Option<Stability>,
}

impl Event {
    fn new(op: Op, id: FileId) -> Self {
        Self { op, id, range: None, stability: None }
    }

    fn ranged(op: Op, id: FileId, range: ByteRange) -> Self {
        Self { range: Some(range), ..Self::new(op, id) }
    }
}

struct Barrier {
    /// Has no permits, and is closed to let all through.
    opened: Semaphore,
    arrivals: AtomicUsize,
    capacity: usize,
    /// The only files whose calls it holds, if not all.
    files: Option<Vec<u64>>,
}

/// Holds calls before they reach the inner store, until it is dropped.
pub struct Gate(Arc<Barrier>);

impl Gate {
    /// Waits until `count` calls have come to the gate.
    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        wait_until("calls reach the gate", || self.0.arrivals.load(Ordering::SeqCst) >= count);
    }

    /// Lets through the calls held and all later ones.
    pub fn release(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.opened.close();
    }
}

#[derive(Default)]
struct State {
    events: Vec<Event>,
    barriers: HashMap<Op, Arc<Barrier>>,
    failures: HashMap<Op, Error>,
    panics_in: Option<Op>,
    ignores_syncs: bool,
}

/// The store. Clones share everything, so export one and keep another.
#[derive(Clone)]
pub struct Spy {
    inner: Arc<dyn Store>,
    state: Arc<Mutex<State>>,
}

impl Spy {
    /// Passes every call on to `inner`.
    pub fn new(inner: impl Store) -> Self {
        Self { inner: Arc::new(inner), state: Arc::default() }
    }

    /// The calls of `op` so far, in the order that they began.
    pub fn events(&self, op: Op) -> Vec<Event> {
        self.state().events.iter().filter(|event| event.op == op).copied().collect()
    }

    /// How many calls of `op` have begun.
    pub fn count(&self, op: Op) -> usize {
        self.events(op).len()
    }

    /// Returns all calls so far, in the order that they began, and forgets them.
    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.state().events)
    }

    /// Holds every call of `op`, in place of any earlier gate. The two hints cannot be held.
    #[must_use]
    pub fn hold(&self, op: Op) -> Gate {
        self.hold_first(usize::MAX, op)
    }

    /// Holds the next `count` calls of `op`, and lets later ones pass them.
    #[must_use]
    pub fn hold_first(&self, count: usize, op: Op) -> Gate {
        self.gate(op, count, None)
    }

    /// Holds the calls of `op` on the files with these inode numbers.
    #[must_use]
    pub fn hold_files(&self, op: Op, inodes: impl IntoIterator<Item = u64>) -> Gate {
        self.gate(op, usize::MAX, Some(inodes.into_iter().collect()))
    }

    fn gate(&self, op: Op, capacity: usize, files: Option<Vec<u64>>) -> Gate {
        let barrier = Barrier { opened: Semaphore::new(0), arrivals: 0.into(), capacity, files };
        let barrier = Arc::new(barrier);
        self.state().barriers.insert(op, Arc::clone(&barrier));
        Gate(barrier)
    }

    /// Fails every call of `op`, those at a gate included, until [`heal`](Self::heal).
    pub fn fail(&self, op: Op, error: Error) {
        self.state().failures.insert(op, error);
    }

    /// Panics in every call of `op`, until [`heal`](Self::heal).
    pub fn panic_in(&self, op: Op) {
        self.state().panics_in = Some(op);
    }

    /// Stops failing calls.
    pub fn heal(&self) {
        self.state().failures.clear();
        self.state().panics_in = None;
    }

    /// From now on claims every sync and makes none, to show that a durability test can fail.
    pub fn ignore_syncs(&self) {
        self.state().ignores_syncs = true;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn enter(&self, event: Event) -> Result<&dyn Store> {
        self.state().events.push(event);
        let barrier = self.state().barriers.get(&event.op).cloned();
        if let Some(barrier) = barrier
            && barrier.files.as_ref().is_none_or(|files| files.contains(&event.id.inode))
            && barrier.arrivals.fetch_add(1, Ordering::SeqCst) < barrier.capacity
        {
            barrier.opened.acquire().await.expect_err("a barrier has no permits");
        }
        assert!(self.state().panics_in != Some(event.op), "the test asked for a panic");
        self.state().failures.get(&event.op).map_or(Ok(&*self.inner), |error| Err(*error))
    }
}

#[async_trait]
impl Wrapper for Spy {
    fn inner(&self) -> &dyn Store {
        &*self.inner
    }

    async fn attributes(&self, caller: &Caller, id: FileId) -> Result<Attributes> {
        self.enter(Event::new(Op::Attributes, id)).await?.attributes(caller, id).await
    }

    async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.enter(Event::new(Op::Lookup, dir)).await?.lookup(caller, dir, name).await
    }

    async fn parent(&self, caller: &Caller, dir: FileId) -> Result<FileId> {
        self.enter(Event::new(Op::Parent, dir)).await?.parent(caller, dir).await
    }

    async fn read_dir(&self, caller: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        self.enter(Event::new(Op::ReadDir, dir)).await?.read_dir(caller, dir, listing).await
    }

    async fn read(&self, caller: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        let event = Event::ranged(Op::Read, id, ByteRange::at(offset, count.into()));
        self.enter(event).await?.read(caller, id, offset, count).await
    }

    async fn read_link(&self, caller: &Caller, id: FileId) -> Result<Vec<u8>> {
        self.enter(Event::new(Op::ReadLink, id)).await?.read_link(caller, id).await
    }

    async fn permissions(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        self.enter(Event::new(Op::Permissions, file.id)).await?.permissions(caller, file).await
    }

    fn has_acls(&self) -> bool {
        self.inner.has_acls()
    }

    async fn acl(&self, caller: &Caller, id: FileId, kind: AclKind) -> Result<Option<Acl>> {
        self.enter(Event::new(Op::Acl, id)).await?.acl(caller, id, kind).await
    }

    async fn set_acl(
        &self,
        by: &Caller,
        id: FileId,
        kind: AclKind,
        to: Option<&Acl>,
    ) -> Result<()> {
        self.enter(Event::new(Op::SetAcl, id)).await?.set_acl(by, id, kind, to).await
    }

    async fn space(&self, caller: &Caller, id: FileId) -> Result<Space> {
        self.enter(Event::new(Op::Space, id)).await?.space(caller, id).await
    }

    async fn set_attributes(&self, caller: &Caller, id: FileId, to: &SetAttributes) -> Result<()> {
        self.enter(Event::new(Op::SetAttributes, id)).await?.set_attributes(caller, id, to).await
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        let range = ByteRange::at(offset, data.iter().map(|piece| piece.len() as u64).sum());
        let event = Event { stability: Some(stability), ..Event::ranged(Op::Write, id, range) };
        let inner = self.enter(event).await?;
        if self.state().ignores_syncs {
            let written = inner.write(caller, id, offset, data, Stability::Unstable).await?;
            return Ok(Written::new(written.count, stability));
        }
        inner.write(caller, id, offset, data, stability).await
    }

    async fn commit(&self, caller: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        let inner = self.enter(Event::ranged(Op::Commit, id, range)).await?;
        if self.state().ignores_syncs { Ok(()) } else { inner.commit(caller, id, range).await }
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let inner = self.enter(Event::new(Op::Create, dir)).await?;
        inner.create(caller, dir, name, file, initial).await
    }

    async fn remove(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.enter(Event::new(Op::Remove, dir)).await?.remove(caller, dir, name).await
    }

    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.enter(Event::new(Op::RemoveDir, dir)).await?.remove_dir(caller, dir, name).await
    }

    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        let inner = self.enter(Event::new(Op::Rename, from_dir)).await?;
        inner.rename(caller, from_dir, from_name, to_dir, to_name).await
    }

    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        self.enter(Event::new(Op::Link, id)).await?.link(caller, id, dir, name).await
    }

    fn read_ahead(&self, id: FileId, range: ByteRange) {
        self.state().events.push(Event::ranged(Op::ReadAhead, id, range));
        self.inner.read_ahead(id, range);
    }

    fn write_behind(&self, id: FileId, range: ByteRange) {
        self.state().events.push(Event::ranged(Op::WriteBehind, id, range));
        self.inner.write_behind(id, range);
    }
}
