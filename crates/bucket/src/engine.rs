//! Opens SlateDB, set up for this use.

use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use slatedb::admin::Admin;
use slatedb::config::{
    CompactionWorkerOptions, CompactorOptions, DbReaderOptions, GarbageCollectorDirectoryOptions,
    GarbageCollectorOptions, SstBlockSize,
};
use slatedb::{
    Db, DbReader, DbReaderBuilder, DbReaderMode, Error, ErrorKind, Settings, WalFile, WalReader,
};
use slatedb_common::clock::SystemClock;

use super::clock::{BUSY_POLL, IndexClock};
use super::layout::INDEX_FOLDER;
use super::location::Location;
use super::log_reader::LogReader;
use super::table_cache::TableCache;

/// How far a read-only server lags at most, beside the time that a look takes.
pub(super) const FOLLOW_INTERVAL: Duration = Duration::from_secs(30);
/// SlateDB compacts new tables once there are this many.
pub(super) const TABLES_TO_COMPACT: usize = 4;
/// Changes wait while there are this many.
const MAX_NEW_TABLES: usize = 32;
/// For changes that nobody waits for. It costs nothing while there are none.
const LOG_INTERVAL: Duration = Duration::from_secs(1);
const TABLE_BYTES: usize = 8 << 20;
/// A lookup fetches one block, and a request takes as long for this as for the usual 4 KiB. Files
/// that were made together are mostly used together, and then share a request.
const BLOCK_SIZE: SstBlockSize = SstBlockSize::Block32Kib;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Where an index is, and what its writer or follower shares with the readers of its checkpoints.
#[derive(Clone)]
pub(super) struct Home {
    pub bucket: Arc<dyn ObjectStore>,
    pub path: Path,
    pub clock: Arc<IndexClock>,
    cache: Arc<TableCache>,
}

impl Home {
    pub fn new(location: &Location) -> Self {
        Self {
            bucket: location.logged(),
            path: location.path(INDEX_FOLDER),
            clock: Arc::new(IndexClock::new((location.wall)())),
            cache: Arc::new(TableCache::new(location.config.index_cache_bytes)),
        }
    }

    /// Fences the writer before it. `lease` has just been written, and so shows the service's date.
    pub async fn open_writer(&self, lease: &Path) -> Result<Db, Error> {
        let Self { bucket, path, clock, cache } = self;
        let own_date = clock.now();
        let (lease, passed) =
            tokio::join!(bucket.head(lease), pass_stored_times(bucket, path, clock));
        passed?;
        // SlateDB deletes what is old by this clock, going by the dates that the service gave it.
        let service_date = lease.map_or(own_date, |lease| lease.last_modified);
        clock.pass(service_date.timestamp_millis());
        let lead = (clock.now() - service_date).to_std().unwrap_or_default();

        let builder = Db::builder(path.clone(), Arc::clone(bucket)).with_db_cache(cache.clone(), 0);
        let db = builder.with_settings(settings(lead)).with_system_clock(clock.clone());
        let db = db.with_sst_block_size(BLOCK_SIZE).build().await?;
        // Again, for what the last writer wrote until it was fenced.
        match pass_stored_times(bucket, path, clock).await {
            Ok(()) => Ok(db),
            Err(error) => db.close().await.and(Err(error)),
        }
    }

    /// It writes nothing, not even a checkpoint.
    pub async fn open_follower(&self, log: Arc<LogReader>) -> Result<DbReader, Error> {
        let options =
            DbReaderOptions { manifest_poll_interval: FOLLOW_INTERVAL, ..Default::default() };
        self.reader(DbReaderMode::FollowLatest, options).with_wal_reader(log).build().await
    }

    /// It runs no task, and so need not be closed.
    pub async fn open_checkpoint(&self, id: [u8; 16]) -> Result<DbReader, Error> {
        let id = Vec::from(id).try_into().expect("a UUID has 16 bytes");
        // Our checkpoints have everything in tables.
        let options = DbReaderOptions { skip_wal_replay: true, ..Default::default() };
        self.reader(DbReaderMode::Checkpoint(id), options).build().await
    }

    fn reader(&self, mode: DbReaderMode, options: DbReaderOptions) -> DbReaderBuilder<Path> {
        DbReader::builder(self.path.clone(), Arc::clone(&self.bucket))
            .with_reader_mode(mode)
            .with_options(options)
            .with_db_cache(self.cache.clone(), 0)
            .with_system_clock(self.clock.clone())
    }

    pub fn admin(&self) -> Admin {
        let builder = Admin::builder(self.path.clone(), Arc::clone(&self.bucket));
        builder.with_system_clock(self.clock.clone()).build()
    }
}

/// `lead` is how far the clock is ahead of the one with which the service dates objects.
fn settings(lead: Duration) -> Settings {
    let worker = CompactionWorkerOptions {
        compactions_poll_interval: BUSY_POLL,
        max_concurrent_compactions: 2,
        max_subcompactions: 1,
        max_fetch_tasks: 2,
        max_sst_size: 4 * TABLE_BYTES,
        ..Default::default()
    };
    let usual = GarbageCollectorDirectoryOptions::default();
    let by_service_date =
        Some(GarbageCollectorDirectoryOptions { min_age: usual.min_age + lead, ..usual });
    Settings {
        flush_interval: Some(LOG_INTERVAL),
        manifest_poll_interval: BUSY_POLL,
        l0_sst_size_bytes: TABLE_BYTES,
        max_unflushed_bytes: 4 * TABLE_BYTES,
        l0_max_ssts: MAX_NEW_TABLES,
        l0_max_ssts_per_key: MAX_NEW_TABLES,
        min_filter_keys: 100,
        compactor_options: Some(CompactorOptions {
            poll_interval: BUSY_POLL,
            commit_compacted_interval: BUSY_POLL,
            max_concurrent_compactions: 2,
            worker: Some(worker),
            ..Default::default()
        }),
        garbage_collector_options: Some(GarbageCollectorOptions {
            manifest_options: by_service_date,
            wal_options: by_service_date,
            compactions_options: by_service_date,
            // Fences stay for ever, since a writer can be suspended for any length of time.
            wal_fence_options: None,
            detach_options: None,
            ..Default::default()
        }),
        ..Settings::default()
    }
}

async fn pass_stored_times(
    bucket: &Arc<dyn ObjectStore>,
    path: &Path,
    clock: &IndexClock,
) -> Result<(), Error> {
    loop {
        match Box::pin(stored_times(bucket, path)).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            times => return times.map(|times| times.into_iter().for_each(|it| clock.pass(it))),
        }
    }
}

/// The latest of each kind that SlateDB compares its clock with, in milliseconds since 1970.
async fn stored_times(bucket: &Arc<dyn ObjectStore>, path: &Path) -> Result<Vec<i64>, Error> {
    let admin = Admin::builder(path.clone(), Arc::clone(bucket)).build();
    let (manifest, jobs) =
        tokio::try_join!(admin.read_manifest(None), admin.read_compactions(None))?;
    let Some(manifest) = manifest else { return Ok(Vec::new()) };
    let tables = manifest.l0().iter().flat_map(|table| [table.id, table.sst.id.value()]);
    let jobs = jobs.iter().flat_map(|jobs| jobs.recent_compactions().map(|job| job.id()));
    let ids = tables.chain(jobs).chain(manifest.last_compacted_l0_sst_view_id());
    let mut times = Vec::from_iter(ids.map(|id| id.timestamp_ms().cast_signed()));
    times.push(manifest.last_l0_clock_tick());

    let log = WalReader::new(path.clone(), Arc::clone(bucket));
    for file in log.list(manifest.replay_after_wal_id() + 1..).await?.iter().rev() {
        if let Some(time) = latest_in(file).await? {
            times.push(time);
            break;
        }
    }
    Ok(times)
}

/// `None` for a fence.
async fn latest_in(file: &WalFile) -> Result<Option<i64>, Error> {
    let (mut rows, mut latest) = (file.iterator().await?, None);
    while let Some(row) = rows.next().await? {
        latest = latest.max(row.create_ts);
    }
    Ok(latest)
}
