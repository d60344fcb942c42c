//! The driver, against a store that takes virtual time.

mod bounds;
mod checkpoints;
mod failures;
mod sharing;
mod turns;

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proptest::test_runner::{Config, RngSeed};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Source, WriteBack, WriteBackConfig, Writer};
use crate::store::*;

pub(super) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

const FILE: FileId = FileId::new(2);
const ALL: ByteRange = ByteRange::ALL;
const BLOCK: u64 = 8192;
const MIB: u64 = 1 << 20;
const WRITE_TIME: Duration = Duration::from_millis(2);
const SYNC_TIME: Duration = Duration::from_millis(10);
/// What a sync of a range moves in a second, as on a slow disk.
const DISK_RATE: u64 = 50 * MIB;

fn blocks(first: u64, count: u64) -> ByteRange {
    ByteRange::at(first * BLOCK, count * BLOCK)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seen {
    Write(ByteRange, Stability),
    Commit(ByteRange),
    WriteBehind(ByteRange),
    ReadAhead(ByteRange),
}

#[derive(Clone, Copy)]
enum Fault {
    None,
    Fail(Error),
    Short(usize),
    Unstable,
    Panic,
}

/// Keeps no data. Each call takes the next of its kind's faults as it begins.
#[derive(Default)]
struct FakeStore {
    answers_at_once: bool,
    seen: Mutex<Vec<Seen>>,
    write_faults: Mutex<VecDeque<Fault>>,
    commit_faults: Mutex<VecDeque<Fault>>,
    head: tokio::sync::Mutex<()>,
    /// If set, when the disk will have written all that it has been given. Syncs wait for that.
    busy_until: Mutex<Option<Instant>>,
    /// The file whose syncs never end.
    stuck: Option<FileId>,
}

impl FakeStore {
    async fn call(
        &self,
        seen: Seen,
        faults: &Mutex<VecDeque<Fault>>,
        time: Duration,
    ) -> Result<Fault> {
        self.seen.lock().push(seen);
        let fault = faults.lock().pop_front().unwrap_or(Fault::None);
        if !self.answers_at_once {
            sleep(time).await;
        }
        match fault {
            Fault::Fail(error) => Err(error),
            Fault::Panic => panic!("an injected panic"),
            other => Ok(other),
        }
    }
}

#[async_trait]
impl Store for FakeStore {
    fn root(&self) -> FileId {
        FileId::new(1)
    }

    async fn attributes(&self, _: &Caller, _: FileId) -> Result<Attributes> {
        Err(Error::Unsupported)
    }

    async fn lookup(&self, _: &Caller, _: FileId, _: &Name) -> Result<Attributes> {
        Err(Error::Unsupported)
    }

    async fn parent(&self, _: &Caller, _: FileId) -> Result<FileId> {
        Err(Error::Unsupported)
    }

    async fn read_dir(&self, _: &Caller, _: FileId, _: Listing) -> Result<DirPage> {
        Err(Error::Unsupported)
    }

    async fn read(&self, _: &Caller, _: FileId, _: u64, _: u32) -> Result<Bytes> {
        Err(Error::Unsupported)
    }

    async fn write(
        &self,
        _: &Caller,
        _: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        let count = data.iter().map(Bytes::len).sum();
        if let Some(until) = &mut *self.busy_until.lock() {
            *until = Instant::now().max(*until)
                + Duration::from_micros(count as u64 * 1_000_000 / DISK_RATE);
        }
        let seen = Seen::Write(ByteRange::at(offset, count as u64), stability);
        let time = if stability == Stability::Unstable { WRITE_TIME } else { SYNC_TIME };
        Ok(match self.call(seen, &self.write_faults, time).await? {
            Fault::Short(count) => Written::new(count, stability),
            Fault::Unstable => Written::new(count, Stability::Unstable),
            _ => Written::new(count, stability),
        })
    }

    async fn commit(&self, _: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        if self.stuck == Some(id) {
            std::future::pending::<()>().await;
        }
        let busy_until = *self.busy_until.lock();
        if let Some(until) = busy_until {
            sleep_until(until).await;
        }
        if range != ALL && range.len() >= MIB / 4 && !self.answers_at_once {
            let _head = self.head.lock().await;
            sleep(Duration::from_micros(range.len() * 1_000_000 / DISK_RATE)).await;
        }
        self.call(Seen::Commit(range), &self.commit_faults, SYNC_TIME).await.map(drop)
    }

    fn read_ahead(&self, _: FileId, range: ByteRange) {
        self.seen.lock().push(Seen::ReadAhead(range));
    }

    fn write_behind(&self, _: FileId, range: ByteRange) {
        self.seen.lock().push(Seen::WriteBehind(range));
    }
}

/// One client of one store.
#[derive(Clone)]
struct Rig {
    shared: Arc<WriteBack>,
    writer: Writer,
    store: Arc<FakeStore>,
    caller: Caller,
    source: Source,
    file: FileId,
}

impl Rig {
    fn new() -> Self {
        Self::with(WriteBackConfig::default(), FakeStore::default())
    }

    fn with(config: WriteBackConfig, store: FakeStore) -> Self {
        let (shared, store) = (WriteBack::new(config).unwrap(), Arc::new(store));
        let (writer, caller) = (shared.writer(store.clone()), Caller::new(1, 1));
        let source = Source { address: Ipv4Addr::LOCALHOST.into(), has_short_timeout: false };
        Self { shared, writer, store, caller, source, file: FILE }
    }

    /// Another client, with a file of its own.
    fn client(&self, number: u32) -> Self {
        let source = Source { address: Ipv4Addr::from_bits(number).into(), ..self.source };
        Self { source, file: FileId::new(100 + u64::from(number)), ..self.clone() }
    }

    async fn write(&self, range: ByteRange, stability: Stability) -> Result<(Written, [u8; 8])> {
        static ZEROS: [u8; MIB as usize] = [0; _];
        let data = Bytes::from_static(&ZEROS[..range.len() as usize]);
        self.writer.write(&self.caller, self.source, self.file, range.start, data, stability).await
    }

    /// Writes unstably, and returns the verifier.
    async fn dirty(&self, range: ByteRange) -> [u8; 8] {
        self.write(range, Stability::Unstable).await.unwrap().1
    }

    async fn commit(&self, range: ByteRange) -> Result<[u8; 8]> {
        self.writer.commit(&self.caller, self.file, range).await
    }

    /// What the store has been asked since the last time.
    fn seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.store.seen.lock())
    }

    fn assert_nothing_is_dirty(&self) {
        let stats = self.shared.stats();
        assert_eq!((stats.dirty_bytes, stats.dirty_files), (0, 0));
    }
}

async fn after<T>(milliseconds: u64, work: impl Future<Output = T>) -> T {
    sleep(Duration::from_millis(milliseconds)).await;
    work.await
}
