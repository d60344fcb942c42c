//! The ordered, durable keys that describe the files.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pacenfs_store::{Error, Result};
use slatedb::config::{CheckpointOptions, CheckpointScope, FlushOptions, FlushType, ScanOptions};
use slatedb::{
    Checkpoint, Db, DbReader, DbStatus, ErrorKind, IterationOrder, KeyValue, WriteBatch,
};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::BucketError;
use super::engine::{Home, TABLES_TO_COMPACT};
use super::layout::{Key, KeyRange, LEASE, Record};
use super::location::Location;
use super::log_reader::LogReader;
use super::recent::{Batch, Recent};

/// A successor reads each write of the log back, while clients wait.
const LONG_LOG: u32 = 256;
const LONGEST_GATHERING: Duration = Duration::from_millis(5);
/// Before the snapshot's number. The compactor makes checkpoints too.
const CHECKPOINT_NAME: &str = "snapshot ";

/// Orders the batches. When one is durable, so are all before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sequence(u64);

enum Engine {
    Writer(Box<Db>, parking_lot::Mutex<Recent>),
    /// A follower has a log to follow, and a checkpoint has none.
    Reader(Box<DbReader>, Option<Arc<LogReader>>),
}

pub(super) struct Index {
    engine: Engine,
    home: Home,
    status: watch::Receiver<DbStatus>,
    /// SlateDB makes a request for each flush, so callers wait here and share the next. It holds
    /// the time that the last one took.
    flushing: Mutex<Duration>,
    /// Since the log was last shortened.
    flushes: watch::Sender<u32>,
}

impl Index {
    /// A writer fences the one before it.
    pub async fn open(location: &Location, is_writer: bool) -> Result<Self, BucketError> {
        let home = Home::new(location);
        let engine = if is_writer {
            let db = Box::pin(home.open_writer(&location.path(LEASE))).await?;
            Engine::Writer(db.into(), Recent::new().into())
        } else {
            let log = Arc::new(LogReader::new(Arc::clone(&home.bucket), &home.path)?);
            Engine::Reader(Box::pin(home.open_follower(Arc::clone(&log))).await?.into(), Some(log))
        };
        Ok(Self::new(engine, home))
    }

    fn new(engine: Engine, home: Home) -> Self {
        let status = match &engine {
            Engine::Writer(db, _) => db.subscribe(),
            Engine::Reader(db, _) => db.subscribe(),
        };
        Self { engine, home, status, flushing: Mutex::default(), flushes: watch::Sender::new(0) }
    }

    /// The index as it was at one of its checkpoints.
    pub async fn at(&self, checkpoint: [u8; 16]) -> Result<Self> {
        let db = Box::pin(self.home.open_checkpoint(checkpoint)).await.map_err(failed)?;
        Ok(Self::new(Engine::Reader(db.into(), None), self.home.clone()))
    }

    /// Covers the batches so far, and no later one. The future gives its id once it is durable.
    pub async fn begin_checkpoint(
        &self,
        snapshot: u64,
    ) -> Result<impl Future<Output = Result<[u8; 16]>> + use<>> {
        let name = Some(format!("{CHECKPOINT_NAME}{snapshot}"));
        let options = CheckpointOptions { name, ..Default::default() };
        let begun = self.writer()?.begin_checkpoint(CheckpointScope::All, &options);
        let begun = Box::pin(begun).await.map_err(failed)?;
        Ok(async move { Ok(begun.wait().await.map_err(failed)?.id.into_bytes()) })
    }

    /// Those that were made for snapshots, each with the snapshot's number.
    pub fn checkpoints(&self) -> Vec<(u64, Checkpoint)> {
        let number =
            |it: &Checkpoint| it.name.as_ref()?.strip_prefix(CHECKPOINT_NAME)?.parse().ok();
        let status = self.status.borrow();
        let all = status.current_manifest.checkpoints().iter();
        all.filter_map(|it| Some((number(it)?, it.clone()))).collect()
    }

    /// Unlike a batch, this works even for a writer that is fenced.
    pub async fn delete_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        Box::pin(self.home.admin().delete_checkpoint(checkpoint.id)).await.map_err(failed)?;
        self.writer()?.refresh_manifest().await.map_err(failed)
    }

    /// Keeps the compactor looking for work while there are new tables, and lets it rest otherwise.
    pub async fn follow_load(&self) {
        let mut status = self.status.clone();
        loop {
            let tables = status.borrow_and_update().current_manifest.l0().len();
            self.home.clock.set_busy(tables >= TABLES_TO_COMPACT);
            if status.changed().await.is_err() {
                return;
            }
        }
    }

    /// Whether this is a follower that has missed a look at the bucket.
    pub fn is_lagging(&self) -> bool {
        matches!(&self.engine, Engine::Reader(_, Some(log)) if log.is_overdue())
    }

    pub fn is_writer(&self) -> bool {
        matches!(self.engine, Engine::Writer(..))
    }

    fn writer(&self) -> Result<&Db> {
        let Engine::Writer(db, _) = &self.engine else { return Err(Error::ReadOnly) };
        Ok(db)
    }

    pub async fn get<T: Record>(&self, key: Key<'_>) -> Result<Option<T>> {
        let key = key.encode();
        let value = self.get_recent(&key).await.map_err(failed)?;
        value.map(|value| T::decode(&value).ok_or_else(|| damaged(&key))).transpose()
    }

    async fn get_recent(&self, key: &[u8]) -> Result<Option<Bytes>, slatedb::Error> {
        let Engine::Writer(_, recent) = &self.engine else { return self.get_raw(key).await };
        let ticket = match recent.lock().get(key) {
            Ok(value) => return Ok(value),
            Err(ticket) => ticket,
        };
        self.get_raw(key).await.inspect(|value| recent.lock().fill(key, ticket, value.as_deref()))
    }

    async fn get_raw(&self, key: &[u8]) -> Result<Option<Bytes>, slatedb::Error> {
        // Boxed, or every call's future would be as large as these are.
        match &self.engine {
            Engine::Writer(db, _) => Box::pin(db.get(key)).await,
            Engine::Reader(db, _) => Box::pin(db.get(key)).await,
        }
    }

    /// The first `limit` records, each with the number that its key ends in.
    pub async fn first<T: Record>(&self, keys: KeyRange, limit: usize) -> Result<Vec<(u64, T)>> {
        decode_all(self.rows(keys, limit).await?)
    }

    /// The same from the other end.
    pub async fn last<T: Record>(&self, keys: KeyRange, limit: usize) -> Result<Vec<(u64, T)>> {
        decode_all(Box::pin(self.scan(keys, limit, IterationOrder::Descending)).await?)
    }

    pub async fn rows(&self, keys: KeyRange, limit: usize) -> Result<Vec<KeyValue>> {
        Box::pin(self.scan(keys, limit, IterationOrder::Ascending)).await
    }

    /// Moves the start of `keys` past the rows that it returns.
    pub async fn next_rows(&self, keys: &mut KeyRange, limit: usize) -> Result<Vec<KeyValue>> {
        let rows = self.rows(keys.clone(), limit).await?;
        if let Some(last) = rows.last() {
            keys.0 = Bound::Excluded(last.key.to_vec());
        }
        Ok(rows)
    }

    async fn scan(
        &self,
        keys: KeyRange,
        limit: usize,
        order: IterationOrder,
    ) -> Result<Vec<KeyValue>> {
        let how = ScanOptions {
            order,
            cache_blocks: true,
            read_ahead_bytes: 64 << 10,
            ..Default::default()
        };
        let rows = match &self.engine {
            Engine::Writer(db, _) => db.scan_with_options(keys, &how).await,
            Engine::Reader(db, _) => db.scan_with_options(keys, &how).await,
        };
        let (mut rows, mut found) = (rows.map_err(failed)?, Vec::new());
        while found.len() < limit
            && let Some(row) = rows.next().await.map_err(failed)?
        {
            found.push(row);
        }
        Ok(found)
    }

    /// Readers see the batch at once. It is not yet durable. Only the ledger's holder may call this.
    pub async fn write(&self, batch: Batch) -> Result<Sequence> {
        let Engine::Writer(db, recent) = &self.engine else { return Err(Error::ReadOnly) };
        let mut rows = WriteBatch::new();
        for (key, value) in &batch {
            match value {
                Some(value) => rows.put_bytes(key.clone(), value.clone()),
                None => rows.delete(key),
            }
        }
        recent.lock().begin_write(&batch);
        let written = db.write(rows).await.map_err(failed)?;
        recent.lock().end_write(batch);
        Ok(Sequence(written.seqnum()))
    }

    pub fn durable(&self) -> Sequence {
        Sequence(self.status.borrow().durable_seq)
    }

    /// The write of the log is conditional, so a writer that is fenced cannot succeed here.
    pub async fn make_durable(&self, batch: Sequence) -> Result<()> {
        if self.durable() >= batch {
            return Ok(());
        }
        let (mut took, has_waited) = match self.flushing.try_lock() {
            Ok(turn) => (turn, false),
            Err(_) => (self.flushing.lock().await, true),
        };
        if self.durable() >= batch {
            return Ok(());
        }
        if has_waited {
            // Those whom the last flush released are about to be back. Without them, callers would
            // settle into two groups that each wait for the other.
            tokio::time::sleep(LONGEST_GATHERING.min(*took / 8)).await;
        }
        let began = Instant::now();
        self.writer()?.flush().await.map_err(failed)?;
        *took = began.elapsed();
        self.flushes.send_modify(|count| *count = count.saturating_add(1));
        Ok(())
    }

    pub async fn log_is_long(&self) {
        let _ = self.flushes.subscribe().wait_for(|&count| count >= LONG_LOG).await;
    }

    /// Turns the log into a table, so that a successor or a follower has little to replay.
    pub async fn shorten_log(&self) -> Result<()> {
        self.flushes.send_replace(0);
        let options = FlushOptions { flush_type: FlushType::MemTable };
        self.writer()?.flush_with_options(options).await.map_err(failed)
    }

    pub fn has_stopped(&self) -> bool {
        self.status.borrow().close_reason.is_some()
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
            Engine::Writer(db, _) => Ok(db.close().await?),
            Engine::Reader(db, _) => Ok(db.close().await?),
        }
    }
}

fn decode_all<T: Record>(rows: Vec<KeyValue>) -> Result<Vec<(u64, T)>> {
    let decode = |row: &KeyValue| Key::last_number(&row.key).zip(T::decode(&row.value));
    rows.iter().map(|row| decode(row).ok_or_else(|| damaged(&row.key))).collect()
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
