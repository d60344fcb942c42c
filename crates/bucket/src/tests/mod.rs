//! The store on a bucket in memory, with faults and delays, in virtual time.

mod acls;
mod admission;
mod costs;
mod data;
mod durability;
mod failover;
mod fixture;
mod followers;
mod index;
mod reclaiming;
mod service;
mod snapshots;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use object_store::path::Path;
use pacenfs_store::suite::{self, Subject, name};
use pacenfs_store::{ByteRange, Error, FileId, Result};
use tokio::time::{sleep, timeout};

use self::service::{Fault, Link, Verb};
use super::chunk::{CHUNK_LEN, ChunkId, Extents, Form, ObjectId};
use super::layout::{Key, ROOT, Summary};
use super::location::Location;
use super::{BucketConfig, BucketError, BucketStandby, BucketStore};

const PREFIX: &str = "prefix";
const CHUNK: u64 = CHUNK_LEN as u64;
const MIB: usize = 1 << 20;
const MINUTE: Duration = Duration::from_secs(60);
/// Two rounds of reclaiming, and a little.
const RECLAIMED: Duration = Duration::from_secs(21 * 60);

struct Bucket {
    objects: Arc<InMemory>,
    /// Every server's date is this one, plus the virtual time since, plus `skew` seconds.
    start: (SystemTime, tokio::time::Instant),
    skew: Arc<AtomicU64>,
    /// Otherwise even a few bytes get an object, which keeps the tests of objects small.
    inlines_small_files: bool,
}

struct Server {
    subject: Subject,
    bucket_store: Arc<BucketStore>,
    link: Link,
}

impl Bucket {
    fn new() -> Self {
        let start = (SystemTime::now(), tokio::time::Instant::now());
        Self { objects: Arc::default(), start, skew: Arc::default(), inlines_small_files: false }
    }

    fn with_small_files() -> Self {
        Self { inlines_small_files: true, ..Self::new() }
    }

    fn location(&self, service: Arc<dyn ObjectStore>, mut config: BucketConfig) -> Location {
        let ((date, instant), skew) = (self.start, Arc::clone(&self.skew));
        let wall =
            Arc::new(move || date + instant.elapsed() + Duration::from_secs(skew.load(SeqCst)));
        config.small_file_len *= u32::from(self.inlines_small_files);
        Location { service, prefix: PREFIX.into(), config, wall }
    }

    async fn open(&self, link: &Link, config: &BucketConfig) -> Result<BucketStore, BucketError> {
        Box::pin(BucketStore::at(self.location(Arc::new(link.clone()), config.clone()))).await
    }

    async fn stand_by(&self, config: BucketConfig) -> (BucketStandby, Link) {
        let link = Link::new(&self.objects);
        (BucketStandby::at(self.location(Arc::new(link.clone()), config)).await.unwrap(), link)
    }

    async fn serve_with(&self, config: BucketConfig) -> Server {
        let link = Link::new(&self.objects);
        Server::new(self.open(&link, &config).await.unwrap(), link)
    }

    async fn serve(&self) -> Server {
        self.serve_with(BucketConfig::default()).await
    }

    async fn follow(&self) -> Server {
        self.serve_with(BucketConfig { read_only: true, ..BucketConfig::default() }).await
    }

    /// Ends `server` as a power cut would, and starts another.
    async fn replace(&self, server: Server) -> Server {
        server.link.cut();
        drop(server);
        self.serve().await
    }

    async fn list(&self, folder: &str) -> Vec<object_store::ObjectMeta> {
        let folder = Path::from(format!("{PREFIX}/{folder}"));
        self.objects.list(Some(&folder)).try_collect().await.unwrap()
    }

    /// Without the checksums.
    async fn data_bytes(&self) -> u64 {
        let data = |size: u64| size - 4 * size.div_ceil((64 << 10) + 4);
        self.list("data").await.iter().map(|object| data(object.size)).sum()
    }

    /// Once reclaiming has had its time, it must hold just what the index names and counts.
    async fn assert_tidy(&self, server: &Server) {
        sleep(RECLAIMED).await;
        let (index, key) =
            (&server.bucket_store.volume.index, |n| Key::Chunk(ChunkId { inode: n, index: n }));
        let chunks =
            index.first::<Extents>(key(0).through(key(u64::MAX)), usize::MAX).await.unwrap();
        let (inline, named): (BTreeMap<_, _>, BTreeMap<_, _>) = chunks
            .iter()
            .flat_map(|(_, extents)| extents.objects())
            .partition(|(_, extent)| extent.form == Form::Inline);
        let values = (Included(b"d".into()), Excluded(b"e".into()));
        let values = index.rows(values, usize::MAX).await.unwrap().into_iter().map(|row| row.key);
        assert!(values.eq(inline.into_keys().map(|object| Key::Inline(object).encode())));
        assert!(chunks.iter().all(|(_, extents)| !extents.has_unchecked()));
        let held = self.list("data").await;
        let held = held
            .iter()
            .map(|object| ObjectId::from_name(object.location.filename().unwrap()).unwrap());
        assert_eq!(BTreeSet::from_iter(held), BTreeSet::from_iter(named.into_keys()));
        let summary: Summary = index.get(Key::Summary).await.unwrap().unwrap();
        assert_eq!(summary.bytes, chunks.iter().map(|(_, extents)| extents.bytes()).sum::<u64>());
        let queue = Key::Garbage(0).through(Key::Garbage(u64::MAX));
        assert_eq!(index.first::<ObjectId>(queue, 1).await, Ok(Vec::new()));
        for letter in [b'k', b'v'] {
            let keys = (Included(vec![letter]), Excluded(vec![letter + 1]));
            assert_eq!(index.rows(keys, 1).await, Ok(Vec::new()));
        }
        assert_eq!(index.checkpoints(), []);
    }
}

impl Deref for Server {
    type Target = Subject;

    fn deref(&self) -> &Subject {
        &self.subject
    }
}

impl Server {
    fn new(store: BucketStore, link: Link) -> Self {
        let bucket_store = Arc::new(store);
        Self { subject: Subject::new(bucket_store.clone()), bucket_store, link }
    }

    async fn commit(&self, id: FileId) -> Result<()> {
        self.store.commit(&self.caller, id, ByteRange::ALL).await
    }

    async fn save(&self, text: &str, bytes: &[u8]) -> FileId {
        let id = self.file(text).await;
        assert_eq!(self.write(id, 0, bytes).await, Ok(bytes.len()));
        self.commit(id).await.unwrap();
        id
    }

    async fn contents(&self, id: FileId) -> Vec<u8> {
        self.read(id, 0, self.stat(id).await.size as usize + 1).await
    }

    async fn named(&self, text: &str) -> Result<FileId> {
        Ok(self.store.lookup(&self.caller, ROOT, &name(text)).await?.id)
    }
}

/// Bytes that are never zero, and differ from those a block or a chunk away.
fn pattern(length: usize, seed: u8) -> Vec<u8> {
    let period: Vec<u8> = (0..251_u8).map(|index| index.wrapping_add(seed).max(1)).collect();
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}

async fn assert_waits<T>(call: impl Future<Output = T>) {
    assert!(timeout(5 * MINUTE, call).await.is_err(), "it did not wait");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_passes_the_store_suite() {
    for bucket in [Bucket::new(), Bucket::with_small_files()] {
        let location = bucket.location(bucket.objects.clone(), BucketConfig::default());
        let store = Box::pin(BucketStore::at(location)).await.unwrap();
        assert_eq!(suite::check(store).await.skipped, []);
    }
}
