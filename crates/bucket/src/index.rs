//! The ordered, durable keys that describe the files: SlateDB, set up for this use.

use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use object_store::path::Path;
use pacenfs_store::{Error, Result};
use slatedb::config::{
    CompactionWorkerOptions, CompactorOptions, DbReaderOptions, FlushOptions, FlushType,
    GarbageCollectorOptions, ScanOptions,
};
use slatedb::db_cache::moka::{MokaCache, MokaCacheOptions};
use slatedb::{
    Db, DbReader, DbReaderMode, DbStatus, ErrorKind, IterationOrder, Settings, WriteBatch,
};
use slatedb_common::clock::SystemClock;
use tokio::sync::{Mutex, watch};

use super::BucketError;
use super::layout::{Key, KeyRange, Record};
use super::log_reader::LogReader;

/// How far a read-only server lags at most, beside the time that a look takes.
pub(super) const FOLLOW_INTERVAL: Duration = Duration::from_secs(30);
/// How soon a writer that has nothing to write learns that it is fenced.
const FENCE_CHECK_INTERVAL: Duration = Duration::from_secs(60);
const COMPACTION_CHECK_INTERVAL: Duration = Duration::from_secs(180);
/// For changes that nobody waits for. It costs nothing while there are none.
const LOG_INTERVAL: Duration = Duration::from_secs(1);
const CACHE_BYTES: u64 = 64 << 20;
const TABLE_BYTES: usize = 8 << 20;
/// Room for the tables that pile up between two rare checks for compaction.
const MAX_NEW_TABLES: usize = 32;

/// Orders the batches. When one is durable, so are all before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sequence(u64);

enum Engine {
    Writer(Box<Db>),
    Follower(Box<DbReader>),
}

pub(super) struct Index {
    engine: Engine,
    status: watch::Receiver<DbStatus>,
    /// SlateDB makes a request for each flush, so callers wait here and share the next.
    flushing: Mutex<()>,
}

fn settings() -> Settings {
    let worker = CompactionWorkerOptions {
        compactions_poll_interval: COMPACTION_CHECK_INTERVAL,
        max_concurrent_compactions: 2,
        max_subcompactions: 1,
        max_fetch_tasks: 2,
        max_sst_size: 4 * TABLE_BYTES,
        ..Default::default()
    };
    Settings {
        flush_interval: Some(LOG_INTERVAL),
        manifest_poll_interval: FENCE_CHECK_INTERVAL,
        l0_sst_size_bytes: TABLE_BYTES,
        max_unflushed_bytes: 4 * TABLE_BYTES,
        l0_max_ssts: MAX_NEW_TABLES,
        l0_max_ssts_per_key: MAX_NEW_TABLES,
        min_filter_keys: 100,
        compactor_options: Some(CompactorOptions {
            poll_interval: COMPACTION_CHECK_INTERVAL,
            commit_compacted_interval: Duration::from_secs(10),
            max_concurrent_compactions: 2,
            worker: Some(worker),
            ..Default::default()
        }),
        // Fences stay for ever, since a writer can be suspended for any length of time.
        garbage_collector_options: Some(GarbageCollectorOptions {
            wal_fence_options: None,
            detach_options: None,
            ..Default::default()
        }),
        ..Settings::default()
    }
}

impl Index {
    /// A writer fences the one before it. A follower writes nothing, not even a checkpoint.
    pub async fn open(
        bucket: Arc<dyn ObjectStore>,
        path: Path,
        is_writer: bool,
        clock: Arc<dyn SystemClock>,
    ) -> Result<Self, BucketError> {
        let options = MokaCacheOptions { max_capacity: CACHE_BYTES, ..Default::default() };
        let cache = Arc::new(MokaCache::new_with_opts(options));
        let (status, engine) = if is_writer {
            let builder = Db::builder(path, bucket).with_settings(settings());
            let db = builder.with_db_cache(cache, 0).with_system_clock(clock).build().await?;
            (db.subscribe(), Engine::Writer(db.into()))
        } else {
            let options =
                DbReaderOptions { manifest_poll_interval: FOLLOW_INTERVAL, ..Default::default() };
            let log = Arc::new(LogReader::new(Arc::clone(&bucket), &path)?);
            let builder =
                DbReader::builder(path, bucket).with_options(options).with_wal_reader(log);
            let builder = builder.with_reader_mode(DbReaderMode::FollowLatest);
            let db = builder.with_db_cache(cache, 0).with_system_clock(clock).build().await?;
            (db.subscribe(), Engine::Follower(db.into()))
        };
        Ok(Self { engine, status, flushing: Mutex::default() })
    }

    pub fn is_writer(&self) -> bool {
        matches!(self.engine, Engine::Writer(_))
    }

    fn writer(&self) -> Result<&Db> {
        let Engine::Writer(db) = &self.engine else { return Err(Error::ReadOnly) };
        Ok(db)
    }

    pub async fn get<T: Record>(&self, key: Key<'_>) -> Result<Option<T>> {
        let key = key.encode();
        let value = self.get_raw(&key).await.map_err(failed)?;
        value.map(|value| T::decode(&value).ok_or_else(|| damaged(&key))).transpose()
    }

    async fn get_raw(&self, key: &[u8]) -> Result<Option<bytes::Bytes>, slatedb::Error> {
        // Boxed, or every call's future would be as large as these are.
        match &self.engine {
            Engine::Writer(db) => Box::pin(db.get(key)).await,
            Engine::Follower(db) => Box::pin(db.get(key)).await,
        }
    }

    /// The first `limit` records, each with the number that its key ends in.
    pub async fn first<T: Record>(&self, keys: KeyRange, limit: usize) -> Result<Vec<(u64, T)>> {
        Box::pin(self.scan(keys, limit, IterationOrder::Ascending)).await
    }

    /// The same from the other end.
    pub async fn last<T: Record>(&self, keys: KeyRange, limit: usize) -> Result<Vec<(u64, T)>> {
        Box::pin(self.scan(keys, limit, IterationOrder::Descending)).await
    }

    async fn scan<T: Record>(
        &self,
        keys: KeyRange,
        limit: usize,
        order: IterationOrder,
    ) -> Result<Vec<(u64, T)>> {
        let how = ScanOptions {
            order,
            cache_blocks: true,
            read_ahead_bytes: 64 << 10,
            ..Default::default()
        };
        let rows = match &self.engine {
            Engine::Writer(db) => db.scan_with_options(keys, &how).await,
            Engine::Follower(db) => db.scan_with_options(keys, &how).await,
        };
        let (mut rows, mut found) = (rows.map_err(failed)?, Vec::new());
        while found.len() < limit
            && let Some(row) = rows.next().await.map_err(failed)?
        {
            let record = Key::last_number(&row.key).zip(T::decode(&row.value));
            found.push(record.ok_or_else(|| damaged(&row.key))?);
        }
        Ok(found)
    }

    /// Readers see the batch at once. It is not yet durable.
    pub async fn write(&self, batch: WriteBatch) -> Result<Sequence> {
        Ok(Sequence(self.writer()?.write(batch).await.map_err(failed)?.seqnum()))
    }

    pub fn durable(&self) -> Sequence {
        Sequence(self.status.borrow().durable_seq)
    }

    /// The write of the log is conditional, so a writer that is fenced cannot succeed here.
    pub async fn make_durable(&self, batch: Sequence) -> Result<()> {
        if self.durable() >= batch {
            return Ok(());
        }
        let _turn = self.flushing.lock().await;
        if self.durable() >= batch {
            return Ok(());
        }
        self.writer()?.flush().await.map_err(failed)
    }

    /// Turns the log into a table, so that a successor or a follower has little to replay.
    pub async fn shorten_log(&self) -> Result<()> {
        let options = FlushOptions { flush_type: FlushType::MemTable };
        self.writer()?.flush_with_options(options).await.map_err(failed)
    }

    /// Waits until the engine stops, and says why it did.
    pub async fn stopped(&self) -> BucketError {
        let _ = self.status.clone().wait_for(|status| status.close_reason.is_some()).await;
        self.failure().await.unwrap_or(BucketError::Closed)
    }

    /// Why the engine has stopped, if it has.
    pub async fn failure(&self) -> Option<BucketError> {
        self.get_raw(&Key::Summary.encode()).await.err().map(BucketError::from)
    }

    pub async fn close(&self) -> Result<(), BucketError> {
        match &self.engine {
            Engine::Writer(db) => Ok(db.close().await?),
            Engine::Follower(db) => Ok(db.close().await?),
        }
    }
}

/// A client that is told to try later may find a successor at this address.
fn failed(error: slatedb::Error) -> Error {
    if matches!(error.kind(), ErrorKind::Closed(_)) {
        return Error::TryLater;
    }
    tracing::error!(%error, "the bucket's index failed");
    if error.kind() == ErrorKind::Unavailable { Error::TryLater } else { Error::Io }
}

fn damaged(key: &[u8]) -> Error {
    tracing::error!(key = %key.escape_ascii(), "a record of the bucket's index is damaged");
    Error::Io
}
