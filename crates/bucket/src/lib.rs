//! A store that keeps a whole file system in a bucket. docs/buckets.md is its manual.
//!
//! Inodes, names and extents are keys of an index, and each operation is one batch of it. Data is
//! buffered by chunk, and uploaded as an immutable object before the batch that names it.

mod admission;
mod buffers;
mod cache;
mod change;
#[allow(missing_docs, reason = "public only as `formats`")]
mod chunk;
mod config;
mod error;
mod index;
#[allow(missing_docs, reason = "public only as `formats`")]
mod layout;
mod ledger;
mod log_reader;
mod names;
mod objects;
mod read;
mod reclaim;
mod redacted;
mod s3;
mod spans;
#[cfg(test)]
mod tests;
mod upload;
mod volume;
mod write;

/// The parsers of what a bucket and its service hold. `pacenfs` does not export them.
#[doc(hidden)]
pub mod formats {
    pub use crate::chunk::{Extents, ObjectId};
    pub use crate::layout::{Entry, Listed, Marker, Node, Record, Summary};
    pub use crate::redacted::summarize;
    pub use crate::s3::parse_url;
}

use std::sync::Arc;
use std::time::Duration;

pub use config::{BucketConfig, BucketCredentials};
pub use error::BucketError;
use pacenfs_store::{
    Attributes, ByteRange, Bytes, Caller, Capabilities, DirPage, Error, FileId, FileKind, Listing,
    Name, NewFile, Result, SetAttributes, Space, Stability, Store, Written, async_trait,
};
use slatedb_common::clock::DefaultSystemClock;
use tokio::time::Instant;

use self::index::FOLLOW_INTERVAL;
use self::layout::ROOT;
use self::names::{MAX_LINKS, Removal};
use self::volume::Volume;

const CATCH_UP_PAUSE: Duration = Duration::from_secs(2);

/// Files in a bucket of an S3-compatible service, in a layout of its own: not an object per file.
///
/// Ids and the handle key are in the bucket, so any machine can take over. While the service is
/// down, calls wait. The top directory starts like `/tmp`: this process's, and open to all.
pub struct BucketStore {
    volume: Arc<Volume>,
}

impl BucketStore {
    /// Opens `s3://BUCKET/PREFIX`, and makes a file system there if the prefix is empty.
    ///
    /// Unless it is read-only, this fences any other server that writes there.
    pub async fn open(url: &str, config: &BucketConfig) -> Result<Self, BucketError> {
        let (bucket, prefix) = s3::parse_url(url)?;
        let (bucket, clock) = (s3::connect(bucket, config)?, Arc::new(DefaultSystemClock::new()));
        Ok(Self { volume: Box::pin(Volume::open(bucket, &prefix, config, clock)).await? })
    }

    /// Whether `url` is well formed.
    pub fn check_url(url: &str) -> Result<(), BucketError> {
        s3::parse_url(url).map(drop)
    }

    /// Waits until the store stops, as when another writer takes over, and says why it did. From
    /// then on it answers [`Error::TryLater`], so the server should make way for its successor.
    pub async fn ended(&self) -> BucketError {
        self.volume.ending().await
    }

    /// Makes everything durable, and stops. To drop the store loses what was not committed.
    pub async fn close(&self) -> Result<(), BucketError> {
        let volume = &self.volume;
        let flush = async {
            volume.upload_everything().await;
            volume.make_all_durable().await
        };
        if self.run(flush).await.is_err() {
            volume.fail().await;
            return Err(self.ended().await);
        }
        volume.end(BucketError::Closed);
        volume.index.close().await
    }

    async fn run<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let ended = &self.volume.ended;
        let outcome = ended.run_until_cancelled(call).await.filter(|_| !ended.is_cancelled());
        outcome.unwrap_or(Err(Error::TryLater))
    }

    /// A follower that has fallen far behind can miss objects. It then waits for a newer index.
    async fn query<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        let mut deadline = None;
        loop {
            match self.run(call()).await {
                Err(Error::Io) if !self.volume.index.is_writer() => {}
                outcome => return outcome,
            }
            if Instant::now() > *deadline.get_or_insert(Instant::now() + 2 * FOLLOW_INTERVAL) {
                return Err(Error::Io);
            }
            tokio::time::sleep(CATCH_UP_PAUSE).await;
        }
    }
}

impl Drop for BucketStore {
    fn drop(&mut self) {
        self.volume.end(BucketError::Closed);
        let volume = Arc::clone(&self.volume);
        self.volume.runtime.spawn(async move { volume.index.close().await });
    }
}

/// There is no `write_behind`: a chunk leaves as soon as it is full, and sooner would split it.
#[async_trait]
impl Store for BucketStore {
    fn root(&self) -> FileId {
        ROOT
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.read_only = !self.volume.index.is_writer();
        capabilities.hard_links = true;
        capabilities.persistent = true;
        capabilities.max_links = MAX_LINKS;
        capabilities.handle_key = Some(self.volume.handle_key);
        capabilities
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        self.query(|| self.volume.attributes(id)).await
    }

    async fn lookup(&self, _: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.query(|| self.volume.lookup(dir, name)).await
    }

    async fn parent(&self, _: &Caller, dir: FileId) -> Result<FileId> {
        self.query(|| self.volume.parent(dir)).await
    }

    async fn read_dir(&self, _: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        self.query(|| self.volume.read_dir(dir, listing)).await
    }

    async fn read(&self, _: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        self.query(|| self.volume.read(id, offset, count)).await
    }

    async fn read_link(&self, _: &Caller, id: FileId) -> Result<Vec<u8>> {
        let link = self.query(|| self.volume.node(id)).await?;
        (link.attributes.kind == FileKind::Symlink)
            .then(|| link.target.into())
            .ok_or(Error::Invalid)
    }

    async fn space(&self, _: &Caller, _: FileId) -> Result<Space> {
        self.query(|| self.volume.space()).await
    }

    async fn set_attributes(
        &self,
        caller: &Caller,
        id: FileId,
        change: &SetAttributes,
    ) -> Result<()> {
        self.run(self.volume.set_attributes(caller, id, change)).await
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        _: Stability,
    ) -> Result<Written> {
        let count = self.run(self.volume.write(caller, id, offset, data)).await?;
        Ok(Written::new(count, Stability::Unstable))
    }

    async fn commit(&self, _: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        self.run(self.volume.commit(id, range)).await
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        self.run(self.volume.create(caller, (dir, name), file, initial)).await
    }

    async fn remove(&self, _: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.run(self.volume.remove(dir, name, Removal::File)).await
    }

    async fn remove_dir(&self, _: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.run(self.volume.remove(dir, name, Removal::Directory)).await
    }

    async fn rename(
        &self,
        _: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        self.run(self.volume.rename((from_dir, from_name), (to_dir, to_name))).await
    }

    async fn link(&self, _: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        self.run(self.volume.link(id, dir, name)).await
    }

    fn read_ahead(&self, id: FileId, range: ByteRange) {
        self.volume.read_ahead(id, range);
    }
}
