//! An open file system: its parts, its start and its end.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use pacenfs_store::{Attributes, Caller, Error, NewFile, Result, Space};
use parking_lot::Mutex;
use rustix::process::{getegid, geteuid};
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;

use super::BucketError;
use super::admission::Admission;
use super::buffers::Buffers;
use super::cache::Cache;
use super::calls::Calls;
use super::chunk::CHUNK_LEN;
use super::index::Index;
use super::layout::{DATA_FOLDER, HandleKey, Key, Node, ROOT, Summary};
use super::lease::Lease;
use super::ledger::Ledger;
use super::location::Location;
use super::migration::ALL_FILES;
use super::objects::Objects;
use super::snapshots::Snapshots;
use super::tree::Tree;

const MAX_UPLOADS: usize = 16;
/// Each holds a chunk in memory that the buffers do not count.
const MAX_REWRITES: usize = 4;
const MAX_HINTS: usize = 32;
const MAX_REPORTS: usize = 16;
/// How long a writer that has failed or was replaced keeps its successor waiting for its last writes.
const FAREWELL: Duration = Duration::from_secs(2);
const LOG_LIFE: Duration = Duration::from_secs(60);
/// What a name and its file count towards the size limit.
pub(super) const NAME_COST: u64 = 1024;
/// What is shown as free when there is no limit.
const UNLIMITED_ROOM: u64 = 1 << 50;

pub(super) struct Volume {
    pub tree: Arc<Tree>,
    pub snapshots: Snapshots,
    pub objects: Arc<Objects>,
    pub handle_key: HandleKey,
    pub size_limit: Option<u64>,
    pub small_file_len: u32,
    /// A follower has none.
    pub lease: Option<Arc<Lease>>,
    pub epoch: u32,
    pub calls: Mutex<Calls>,
    /// By export, as the index has them.
    pub lock_holders: Mutex<HashMap<u64, Bytes>>,
    pub last_serial: AtomicU64,
    pub ledger: Arc<tokio::sync::Mutex<Ledger>>,
    /// A permit for each byte that the buffers may still take.
    pub room: Arc<Semaphore>,
    pub uploads: Semaphore,
    pub rewrites: Semaphore,
    pub hints: Arc<Semaphore>,
    pub reports: Arc<Semaphore>,
    /// An inode and its path.
    pub last_damaged: tokio::sync::Mutex<Option<(u64, Vec<u8>)>>,
    pub ended: CancellationToken,
    ending: OnceLock<BucketError>,
    closed: OnceCell<Result<(), BucketError>>,
    runtime: tokio::runtime::Handle,
}

impl Deref for Volume {
    type Target = Tree;

    fn deref(&self) -> &Tree {
        &self.tree
    }
}

/// What a server reads from the index at its start.
struct Stored {
    summary: Option<Summary>,
    period: u64,
    lock_holders: HashMap<u64, Bytes>,
}

impl Stored {
    async fn read(index: &Index) -> Result<Self> {
        let exports = Key::LockHolders(0).through(Key::LockHolders(u64::MAX));
        let (summary, period, lists) = tokio::try_join!(
            index.get(Key::Summary),
            index.get(Key::Period),
            index.first(exports, usize::MAX)
        )?;
        Ok(Self { summary, period: period.unwrap_or(0), lock_holders: HashMap::from_iter(lists) })
    }
}

impl Volume {
    /// With the lease it is the writer, and otherwise a follower.
    pub async fn open(
        location: &Location,
        handle_key: HandleKey,
        lease: Option<Arc<Lease>>,
    ) -> Result<Arc<Self>, BucketError> {
        let (config, is_writer) = (&location.config, lease.is_some());
        let index = Index::open(location, is_writer).await?;
        let stored = match Stored::read(&index).await {
            Ok(stored) if stored.summary.is_some() => Ok(stored),
            Ok(_) if !is_writer => Err(BucketError::Empty),
            Ok(stored) => Admission::new(location).require_no_data().await.map(|()| stored),
            Err(_) => Err(why_failed(&index).await),
        };
        if stored.is_err() {
            let _ = index.close().await;
        }
        let Stored { summary, period, lock_holders } = stored?;
        let summary = summary.unwrap_or_default();

        let objects = Arc::new(Objects::new(location.logged(), location.path(DATA_FOLDER)));
        let room =
            config.buffer_bytes.clamp(4 * u64::from(CHUNK_LEN), Semaphore::MAX_PERMITS as u64)
                as usize;
        let ended = CancellationToken::new();
        let cache = Cache::new(Arc::clone(&objects), config.cache_bytes, ended.clone()).into();
        let volume = Arc::new(Self {
            tree: Arc::new(Tree { index, cache, buffers: Buffers::new(room).into() }),
            snapshots: Snapshots::new(),
            objects,
            handle_key,
            size_limit: config.size_limit,
            small_file_len: config.small_file_len,
            lease,
            epoch: summary.epoch + 1,
            calls: Calls::new(period, summary.epoch == 0).into(),
            lock_holders: lock_holders.into(),
            last_serial: 0.into(),
            ledger: Arc::new(Ledger::new(summary).into()),
            room: Arc::new(Semaphore::new(room)),
            uploads: Semaphore::new(MAX_UPLOADS),
            rewrites: Semaphore::new(MAX_REWRITES),
            hints: Arc::new(Semaphore::new(MAX_HINTS)),
            reports: Arc::new(Semaphore::new(MAX_REPORTS)),
            last_damaged: tokio::sync::Mutex::default(),
            ended,
            ending: OnceLock::new(),
            closed: OnceCell::new(),
            runtime: tokio::runtime::Handle::current(),
        });
        volume.spawn(|volume| async move { volume.end(volume.index.stopped().await) });
        tokio::spawn(Arc::clone(&volume).close_at_the_end());
        if let Some(lease) = &volume.lease {
            let lost = lease.lost.clone();
            volume.spawn(|volume| async move {
                lost.cancelled().await;
                volume.end(BucketError::Fenced);
            });
            volume.spawn(|volume| async move { volume.index.follow_load().await });
            // The caller may give up on the wait.
            let unless_started = volume.ended.clone().drop_guard();
            if volume.begin_epoch().await.is_err() {
                volume.fail().await;
                return Err(volume.ending().await);
            }
            unless_started.disarm();
            volume.spawn(|volume| volume.reclaim_for_ever(config.keep_deleted));
            volume.spawn(Self::keep_log_short);
            volume.spawn(Self::forget_calls_for_ever);
            volume.spawn(Self::migrate);
        }
        Ok(volume)
    }

    async fn close_at_the_end(self: Arc<Self>) {
        let is_orderly = self.ending().await == BucketError::Closed;
        let volume = Arc::clone(&self);
        let closing = tokio::spawn(async move { volume.close().await });
        if let Some(lease) = self.lease.as_ref().filter(|_| !is_orderly) {
            let _ = tokio::time::timeout(FAREWELL, closing).await;
            lease.release().await;
        }
    }

    /// Closes the index of a store that has ended, and lets the next writer in.
    pub async fn close(&self) -> Result<(), BucketError> {
        let close = async || {
            let closed = self.index.close().await;
            OptionFuture::from(self.lease.as_deref().map(Lease::release)).await;
            closed
        };
        self.closed.get_or_init(close).await.clone()
    }

    /// Returns when the list is durable.
    pub async fn keep_lock_holders(self: &Arc<Self>, export: u64, list: Bytes) -> Result<()> {
        let mut change = self.begin().await?;
        change.put(Key::LockHolders(export), &list);
        self.lock_holders.lock().insert(export, list);
        change.apply().await?;
        self.make_all_durable().await.map(drop)
    }

    /// Durable before any upload, so that no two writers give an object the same name.
    async fn begin_epoch(self: &Arc<Self>) -> Result<()> {
        let mut change = self.begin().await?;
        change.summary.epoch = self.epoch;
        let top = if change.summary.last_inode == 0 {
            let owner = Caller::new(geteuid().as_raw(), getegid().as_raw());
            let mut root = Attributes::made_by(&owner, ROOT, NewFile::Directory);
            root.mode = 0o1777;
            change.put_node(Node::new(root, ROOT.inode, Bytes::new()));
            change.summary.last_inode = ROOT.inode;
            change.put(Key::Migrated, &ALL_FILES);
            root
        } else {
            self.attributes(ROOT).await?
        };
        change.give_snapshots_to_owner_of(&top).await?;
        change.apply().await?;
        self.make_all_durable().await.map(drop)
    }

    /// Covers every change so far, and returns the counters that they left.
    pub async fn make_all_durable(&self) -> Result<Summary> {
        let ledger = self.ledger.lock().await;
        let (summary, last) = (ledger.summary, ledger.last);
        drop(ledger);
        self.index.make_durable(last).await.map(|()| summary)
    }

    async fn keep_log_short(self: Arc<Self>) {
        // Or the log would grow for as long as no writer lasts a minute.
        if self.epoch > 1 {
            let _ = self.index.shorten_log().await;
        }
        let mut shortened = None;
        loop {
            let is_long = tokio::time::timeout(LOG_LIFE, self.index.log_is_long()).await.is_ok();
            let last = Some(self.ledger.lock().await.last);
            if (is_long || last != shortened) && self.index.shorten_log().await.is_ok() {
                shortened = last;
            }
        }
    }

    /// Runs `work` in the background, until the store ends at the latest.
    pub fn spawn<F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.runtime.spawn(self.ended.clone().run_until_cancelled_owned(work(Arc::clone(self))));
    }

    /// From now on every call is told to try later. The first reason stays.
    pub fn end(&self, reason: BucketError) {
        self.ending.get_or_init(|| reason);
        self.ended.cancel();
    }

    pub async fn fail(&self) {
        self.end(why_failed(&self.index).await);
    }

    pub async fn ending(&self) -> BucketError {
        self.ended.cancelled().await;
        self.ending.get().cloned().unwrap_or(BucketError::Closed)
    }

    pub fn require_writer(&self) -> Result<()> {
        if self.index.is_writer() { Ok(()) } else { Err(Error::ReadOnly) }
    }

    pub fn edit_buffers<T>(self: &Arc<Self>, edit: impl FnOnce(&mut Buffers) -> T) -> T {
        let mut buffers = self.buffers.lock();
        let (result, due) = (edit(&mut buffers), buffers.uploads_to_start());
        drop(buffers);
        due.into_iter().for_each(|chunk| self.spawn(|volume| volume.upload(chunk)));
        result
    }

    fn used(&self, summary: &Summary) -> u64 {
        summary.bytes + summary.names * NAME_COST + self.buffers.lock().written()
    }

    /// What the size limit leaves.
    pub fn free(&self, summary: &Summary) -> u64 {
        self.size_limit.map_or(UNLIMITED_ROOM, |limit| limit.saturating_sub(self.used(summary)))
    }

    pub async fn space(&self) -> Result<Space> {
        let summary: Summary = self.index.get(Key::Summary).await?.unwrap_or_default();
        let free_bytes = self.free(&summary);
        let free_files = free_bytes / NAME_COST;
        let mut space = Space::default();
        space.total_bytes = self.size_limit.unwrap_or(self.used(&summary) + free_bytes);
        space.free_bytes = free_bytes;
        space.available_bytes = free_bytes;
        space.total_files = summary.names + 1 + free_files;
        space.free_files = free_files;
        space.available_files = free_files;
        Ok(space)
    }
}

async fn why_failed(index: &Index) -> BucketError {
    let damaged =
        || BucketError::Index("a record could not be read or written; see the log".into());
    index.failure().await.unwrap_or_else(damaged)
}
