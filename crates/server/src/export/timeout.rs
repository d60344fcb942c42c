//! A time limit for a store's calls, with fencing.
//!
//! A query that times out is dropped, and may be asked again. A change cannot be called back, so it
//! runs on as *overdue*, and fences its files. Invariants:
//!
//! - A change gets `TryLater` only if it never reached the store. An overdue one gets `Io`, which the
//!   duplicate request cache keeps, so it is not run twice.
//! - No change or commit of a file starts while one is overdue, so none is overtaken, and no commit
//!   succeeds because an overdue one took the error.
//! - A commit that times out fails. Write-back then changes the verifier.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use pacenfs_store::{
    Acl, AclKind, Attributes, ByteRange, Bytes, CallId, Caller, DirPage, Error, FileId, FileLocks,
    Listing, LockKind, Name, NewFile, Permissions, Quota, QuotaOwner, Recalled, Result,
    SetAttributes, Space, Stability, Store, Wrapper, Written, async_trait,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

/// Overdue calls keep their data in memory. With this many, all of the store's files are fenced.
const MAX_OVERDUE: usize = 64;

/// The stores of one server whose calls have a time limit.
pub(super) struct TimedStores {
    limit: Option<Duration>,
    stores: Mutex<Vec<Weak<Timed>>>,
}

impl TimedStores {
    pub fn new(limit: Option<Duration>) -> Self {
        Self { limit, stores: Mutex::default() }
    }

    /// The store to call in place of `store`. One that is served again keeps its fences.
    pub fn limit(&self, store: Arc<dyn Store>) -> Arc<dyn Store> {
        let Some(limit) = self.limit else { return store };
        let mut stores = self.stores.lock();
        stores.retain(|timed| timed.strong_count() > 0);
        let known =
            stores.iter().filter_map(Weak::upgrade).find(|it| Arc::ptr_eq(&it.store, &store));
        known.unwrap_or_else(|| {
            let (overdue, lifted) = Default::default();
            let timed =
                Arc::new_cyclic(|this| Timed { this: this.clone(), store, limit, overdue, lifted });
            stores.push(Arc::downgrade(&timed));
            timed
        }) as Arc<Timed>
    }
}

struct Timed {
    this: Weak<Self>,
    store: Arc<dyn Store>,
    limit: Duration,
    /// The files of each overdue call.
    overdue: Mutex<Vec<[FileId; 2]>>,
    lifted: Notify,
}

/// Lasts as long as an overdue call.
struct Fence(Arc<Timed>, [FileId; 2]);

impl Drop for Fence {
    fn drop(&mut self) {
        let mut overdue = self.0.overdue.lock();
        if let Some(index) = overdue.iter().position(|files| *files == self.1) {
            overdue.swap_remove(index);
        }
        self.0.lifted.notify_waiters();
    }
}

impl Timed {
    async fn query<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(self.limit, call).await.unwrap_or_else(|_| {
            tracing::warn!("a store did not answer in {:?}; the client will ask again", self.limit);
            Err(Error::TryLater)
        })
    }

    /// `if_overdue` is the answer if `call` has begun, and does not end in time.
    async fn change<T: Send + 'static>(
        &self,
        files: [FileId; 2],
        if_overdue: Error,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        timeout(self.limit, self.unfenced(files)).await.map_err(|_| Error::TryLater)?;
        let mut call = Box::pin(call);
        if let Ok(result) = timeout(self.limit, &mut call).await {
            return result;
        }
        let fence = self.this.upgrade().map(|this| {
            self.overdue.lock().push(files);
            Fence(this, files)
        });
        tokio::spawn(async move {
            let _fence = fence;
            drop(call.await);
        });
        let (inode, limit) = (files[0].inode, self.limit);
        tracing::warn!(
            inode,
            "a change did not end in {limit:?}; the file takes no other until then"
        );
        Err(if_overdue)
    }

    async fn unfenced(&self, files: [FileId; 2]) {
        let is_fenced = |overdue: &[[FileId; 2]]| {
            overdue.len() >= MAX_OVERDUE
                || overdue.as_flattened().iter().any(|id| files.contains(id))
        };
        loop {
            let lifted = pin!(self.lifted.notified());
            if !is_fenced(&self.overdue.lock()) {
                return;
            }
            lifted.await;
        }
    }

    /// What a call needs to outlive its caller.
    fn owned(&self, caller: &Caller) -> (Arc<dyn Store>, Caller) {
        (Arc::clone(&self.store), caller.clone())
    }
}

#[async_trait]
impl Wrapper for Timed {
    fn inner(&self) -> &dyn Store {
        &*self.store
    }

    async fn attributes(&self, caller: &Caller, id: FileId) -> Result<Attributes> {
        self.query(self.inner().attributes(caller, id)).await
    }

    async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.query(self.inner().lookup(caller, dir, name)).await
    }

    async fn parent(&self, caller: &Caller, dir: FileId) -> Result<FileId> {
        self.query(self.inner().parent(caller, dir)).await
    }

    async fn read_dir(&self, caller: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        self.query(self.inner().read_dir(caller, dir, listing)).await
    }

    async fn read(&self, caller: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        self.query(self.inner().read(caller, id, offset, count)).await
    }

    async fn read_link(&self, caller: &Caller, id: FileId) -> Result<Vec<u8>> {
        self.query(self.inner().read_link(caller, id)).await
    }

    async fn permissions(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        self.query(self.inner().permissions(caller, file)).await
    }

    async fn access_limit(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        self.query(self.inner().access_limit(caller, file)).await
    }

    async fn acl(&self, caller: &Caller, id: FileId, kind: AclKind) -> Result<Option<Acl>> {
        self.query(self.inner().acl(caller, id, kind)).await
    }

    async fn set_acl(
        &self,
        by: &Caller,
        id: FileId,
        kind: AclKind,
        to: Option<&Acl>,
    ) -> Result<()> {
        let ((store, caller), to) = (self.owned(by), to.cloned());
        let call = async move { store.set_acl(&caller, id, kind, to.as_ref()).await };
        self.change([id; 2], Error::Io, call).await
    }

    async fn space(&self, caller: &Caller, id: FileId) -> Result<Space> {
        self.query(self.inner().space(caller, id)).await
    }

    async fn quota(&self, caller: &Caller, id: FileId, owner: QuotaOwner) -> Result<Option<Quota>> {
        self.query(self.inner().quota(caller, id, owner)).await
    }

    async fn recall(&self, caller: &Caller, call: CallId) -> Result<Option<Recalled>> {
        self.query(self.inner().recall(caller, call)).await
    }

    async fn move_call(&self, caller: &Caller, from: CallId, to: CallId) -> Result<()> {
        self.query(self.inner().move_call(caller, from, to)).await
    }

    async fn open_locks(&self, id: FileId, kind: LockKind) -> Result<Option<Box<dyn FileLocks>>> {
        self.query(self.inner().open_locks(id, kind)).await
    }

    async fn set_attributes(&self, caller: &Caller, id: FileId, to: &SetAttributes) -> Result<()> {
        let ((store, caller), to) = (self.owned(caller), *to);
        let call = async move { store.set_attributes(&caller, id, &to).await };
        self.change([id; 2], Error::Io, call).await
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        let ((store, caller), data) = (self.owned(caller), data.to_vec());
        let call = async move { store.write(&caller, id, offset, &data, stability).await };
        self.change([id; 2], Error::Io, call).await
    }

    /// A client that is told to try later still has the data. After `Io` it would let go of it.
    async fn commit(&self, caller: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        let (store, caller) = self.owned(caller);
        let call = async move { store.commit(&caller, id, range).await };
        self.change([id; 2], Error::TryLater, call).await
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let ((store, caller), name, initial) = (self.owned(caller), name.clone(), *initial);
        let (kind, target) = match file {
            NewFile::Symlink(target) => (None, target.to_vec()),
            NewFile::Regular => (Some(NewFile::Regular), Vec::new()),
            NewFile::Directory => (Some(NewFile::Directory), Vec::new()),
            NewFile::BlockDevice(device) => (Some(NewFile::BlockDevice(device)), Vec::new()),
            NewFile::CharDevice(device) => (Some(NewFile::CharDevice(device)), Vec::new()),
            NewFile::Socket => (Some(NewFile::Socket), Vec::new()),
            NewFile::Fifo => (Some(NewFile::Fifo), Vec::new()),
        };
        let call = async move {
            let file = kind.unwrap_or(NewFile::Symlink(&target));
            store.create(&caller, dir, &name, file, &initial).await
        };
        self.change([dir; 2], Error::Io, call).await
    }

    async fn remove(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        let ((store, caller), name) = (self.owned(caller), name.clone());
        self.change([dir; 2], Error::Io, async move { store.remove(&caller, dir, &name).await })
            .await
    }

    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        let ((store, caller), name) = (self.owned(caller), name.clone());
        let call = async move { store.remove_dir(&caller, dir, &name).await };
        self.change([dir; 2], Error::Io, call).await
    }

    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        let ((store, caller), from, to) = (self.owned(caller), from_name.clone(), to_name.clone());
        let call = async move { store.rename(&caller, from_dir, &from, to_dir, &to).await };
        self.change([from_dir, to_dir], Error::Io, call).await
    }

    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        let ((store, caller), name) = (self.owned(caller), name.clone());
        let call = async move { store.link(&caller, id, dir, &name).await };
        self.change([dir, id], Error::Io, call).await
    }
}
