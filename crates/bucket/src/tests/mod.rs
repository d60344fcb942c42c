//! The store on a bucket in memory, with faults and delays, in virtual time.

mod admission;
mod costs;
mod data;
mod durability;
mod fixture;
mod followers;
mod reclaiming;
mod service;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use object_store::path::Path;
use pacenfs_store::suite::{self, Subject, name};
use pacenfs_store::{ByteRange, Error, FileId, Result};
use slatedb_common::clock::DefaultSystemClock;
use tokio::time::{sleep, timeout};

use self::service::{Fault, Link, Verb};
use super::chunk::{CHUNK_LEN, ChunkId, Extents, ObjectId};
use super::layout::{Key, ROOT, Summary};
use super::volume::Volume;
use super::{BucketConfig, BucketError, BucketStore};

const PREFIX: &str = "prefix";
const CHUNK: u64 = CHUNK_LEN as u64;
const MIB: usize = 1 << 20;
const MINUTE: Duration = Duration::from_secs(60);
/// Two rounds of reclaiming, and a little.
const RECLAIMED: Duration = Duration::from_secs(21 * 60);

struct Bucket {
    objects: Arc<InMemory>,
    /// One for all servers, since a new one would not know how much virtual time has passed.
    clock: Arc<DefaultSystemClock>,
}

struct Server {
    subject: Subject,
    bucket_store: Arc<BucketStore>,
    link: Link,
}

impl Bucket {
    fn new() -> Self {
        Self { objects: Arc::default(), clock: Arc::default() }
    }

    async fn open(&self, link: &Link, config: &BucketConfig) -> Result<BucketStore, BucketError> {
        let (link, prefix) = (Arc::new(link.clone()), Path::from(PREFIX));
        let volume = Box::pin(Volume::open(link, &prefix, config, self.clock.clone())).await?;
        Ok(BucketStore { volume })
    }

    async fn serve_with(&self, config: BucketConfig) -> Server {
        let link = Link::new(&self.objects);
        let bucket_store = Arc::new(self.open(&link, &config).await.unwrap());
        Server { subject: Subject::new(bucket_store.clone()), bucket_store, link }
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

    async fn data_bytes(&self) -> u64 {
        self.list("data").await.iter().map(|object| object.size).sum()
    }

    /// Once reclaiming has had its time, it must hold just what the index names and counts.
    async fn assert_tidy(&self, server: &Server) {
        sleep(RECLAIMED).await;
        let (index, key) =
            (&server.bucket_store.volume.index, |n| Key::Chunk(ChunkId { inode: n, index: n }));
        let chunks =
            index.first::<Extents>(key(0).through(key(u64::MAX)), usize::MAX).await.unwrap();
        let named = chunks.iter().flat_map(|(_, extents)| extents.objects().into_keys());
        let held = self.list("data").await;
        let held = held
            .iter()
            .map(|object| ObjectId::from_name(object.location.filename().unwrap()).unwrap());
        assert_eq!(BTreeSet::from_iter(held), BTreeSet::from_iter(named));
        let summary: Summary = index.get(Key::Summary).await.unwrap().unwrap();
        assert_eq!(summary.bytes, chunks.iter().map(|(_, extents)| extents.bytes()).sum::<u64>());
        let queue = Key::Garbage(0).through(Key::Garbage(u64::MAX));
        assert_eq!(index.first::<ObjectId>(queue, 1).await, Ok(Vec::new()));
    }
}

impl Deref for Server {
    type Target = Subject;

    fn deref(&self) -> &Subject {
        &self.subject
    }
}

impl Server {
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
    let bucket = Bucket::new();
    let config = BucketConfig::default();
    let (objects, prefix) = (bucket.objects.clone(), Path::from(PREFIX));
    let volume = Box::pin(Volume::open(objects, &prefix, &config, bucket.clock)).await.unwrap();
    assert_eq!(suite::check(BucketStore { volume }).await.skipped, []);
}
