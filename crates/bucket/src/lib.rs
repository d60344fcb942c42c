//! A store that keeps a whole file system in a bucket. docs/buckets.md is its manual.
//!
//! Inodes, names and extents are keys of an index, and each operation is one batch of it. Data is
//! buffered by chunk, and uploaded as an immutable object before the commit that names it.

mod acls;
mod admission;
mod backoff;
mod buffers;
mod cache;
mod calls;
mod change;
mod checksums;
#[allow(missing_docs, reason = "public only as `formats`")]
mod chunk;
mod clock;
mod commit;
mod config;
mod damage;
mod engine;
mod error;
mod index;
mod keys;
#[allow(missing_docs, reason = "public only as `formats`")]
mod layout;
mod lease;
mod ledger;
mod location;
mod log_reader;
mod migration;
mod names;
mod objects;
mod overlay;
mod place;
mod profile_host;
mod read;
mod recent;
mod reclaim;
mod redacted;
mod retention;
mod s3;
mod seat;
mod snapshots;
mod spans;
mod standby;
mod table_cache;
#[cfg(test)]
mod tests;
mod tree;
mod upload;
mod volume;
mod write;

/// The parsers of what a bucket and its service hold. `pacenfs` does not export them.
#[doc(hidden)]
pub mod formats {
    pub use crate::chunk::{Extents, ObjectId};
    pub use crate::layout::{Entry, Holder, Listed, Marker, Node, Record, Snapshot, Summary};
    pub use crate::redacted::summarize;
    pub use crate::s3::parse_url;
}

use std::sync::Arc;
use std::time::Duration;

pub use config::{BucketConfig, BucketCredentials, KeySource};
pub use error::BucketError;
use pacenfs_store::{
    Acl, AclKind, Attributes, ByteRange, Bytes, CallId, Caller, Capabilities, DirPage, Error,
    FileId, FileKind, Listing, Name, NewFile, Permissions, Recalled, Result, SetAttributes, Space,
    Stability, Store, Written, async_trait,
};
pub use standby::BucketStandby;
use tokio::time::Instant;

use self::admission::Admission;
use self::engine::FOLLOW_INTERVAL;
use self::layout::{HandleKey, Node, ROOT, SNAPSHOTS};
use self::location::Location;
use self::names::{MAX_LINKS, Removal};
use self::place::{is_in_snapshot, require_live};
use self::volume::Volume;

const CATCH_UP_PAUSE: Duration = Duration::from_secs(2);
/// Concurrent changes share one upload of the log. To prepare this many takes about as long as that.
const BATCH_LEN: u32 = 256;

/// Files in a bucket of an S3-compatible service, in a layout of its own: not an object per file.
///
/// Ids and the handle key are in the bucket, so any machine can take over. While the service is
/// down, calls wait. The top directory starts like `/tmp`: this process's, and open to all.
///
/// A directory that is made in `.snapshots`, at the top, is a read-only snapshot of all the files.
pub struct BucketStore {
    volume: Arc<Volume>,
}

impl BucketStore {
    /// Opens `s3://BUCKET/PREFIX`, and makes a file system there if the prefix is empty.
    ///
    /// Unless it is read-only, this [takes over](BucketStandby::take_over) from any other server
    /// that writes there. A [`BucketStandby`] can leave that one alone.
    pub async fn open(url: &str, config: &BucketConfig) -> Result<Self, BucketError> {
        Self::at(Location::connect(url, config).await?).await
    }

    async fn at(location: Location) -> Result<Self, BucketError> {
        if !location.config.read_only {
            return BucketStandby::at(location).await?.take_over().await;
        }
        let handle_key = Box::pin(Admission::new(&location).admit_follower()).await?;
        Ok(Self { volume: Box::pin(Volume::open(&location, handle_key, None)).await? })
    }

    /// Whether the service has been answering. It makes no request.
    pub fn is_reachable(&self) -> bool {
        let Volume { lease, objects, tree, .. } = &*self.volume;
        lease.as_ref().is_none_or(|lease| lease.is_valid())
            && !objects.are_uploads_failing()
            && !tree.index.is_lagging()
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
            volume.publish_everything().await?;
            volume.make_all_durable().await
        };
        if self.run(flush).await.is_err() {
            volume.fail().await;
            return Err(self.ended().await);
        }
        volume.end(BucketError::Closed);
        volume.close().await
    }

    async fn run<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let Volume { ended, lease, .. } = &*self.volume;
        let call = async {
            let outcome = call.await;
            // Afterwards: if no other server has answered by now, none had when this was read.
            if let Some(lease) = lease {
                lease.valid().await;
            }
            outcome
        };
        let outcome = ended.run_until_cancelled(call).await.filter(|_| !ended.is_cancelled());
        outcome.unwrap_or(Err(Error::TryLater))
    }

    async fn node(&self, id: FileId) -> Result<Node> {
        self.query(|| async { self.volume.locate(id).await?.node().await }).await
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
    }
}

fn capabilities(handle_key: HandleKey) -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.hard_links = true;
    capabilities.persistent = true;
    capabilities.max_links = MAX_LINKS;
    capabilities.batch_len = BATCH_LEN;
    capabilities.handle_key = Some(handle_key);
    capabilities
}

/// There is no `write_behind`: a chunk leaves as soon as it is full, and sooner would split it.
#[async_trait]
impl Store for BucketStore {
    fn root(&self) -> FileId {
        ROOT
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = capabilities(self.volume.handle_key);
        capabilities.read_only = !self.volume.index.is_writer();
        capabilities.remembers_calls = self.volume.index.is_writer();
        capabilities
    }

    fn has_acls(&self) -> bool {
        true
    }

    fn lock_holders(&self, export: u64) -> Option<Bytes> {
        let list = self.volume.lock_holders.lock().get(&export).cloned();
        self.volume.index.is_writer().then(|| list.unwrap_or_default())
    }

    async fn keep_lock_holders(&self, export: u64, list: Bytes) -> Result<()> {
        self.run(self.volume.keep_lock_holders(export, list)).await
    }

    fn has_ended(&self) -> bool {
        // A call can learn that the index has stopped before the store does.
        self.volume.ended.is_cancelled() || self.volume.index.has_stopped()
    }

    async fn recall(&self, _: &Caller, call: CallId) -> Result<Option<Recalled>> {
        self.run(self.volume.recall(call)).await
    }

    async fn move_call(&self, caller: &Caller, from: CallId, to: CallId) -> Result<()> {
        self.run(self.volume.move_call(from, &caller.clone().with_call(to))).await
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        self.query(|| async { self.volume.locate(id).await?.attributes().await }).await
    }

    async fn lookup(&self, _: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.query(|| async { self.volume.locate(dir).await?.lookup(name).await }).await
    }

    async fn parent(&self, _: &Caller, dir: FileId) -> Result<FileId> {
        self.query(|| async { self.volume.locate(dir).await?.parent().await }).await
    }

    async fn read_dir(&self, _: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        self.query(|| async { self.volume.locate(dir).await?.read_dir(listing).await }).await
    }

    async fn read(&self, _: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        let read = || async { self.volume.locate(id).await?.read(offset, count).await };
        let data = self.query(read).await;
        if data == Err(Error::Io) {
            self.volume.report_damage(id, offset);
        }
        data
    }

    async fn read_link(&self, _: &Caller, id: FileId) -> Result<Vec<u8>> {
        let link = self.node(id).await?;
        (link.attributes.kind == FileKind::Symlink).then(|| link.tail.into()).ok_or(Error::Invalid)
    }

    async fn permissions(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        let by_list = self.node(file.id).await?.acls()?.permissions(caller, file);
        Ok(by_list.unwrap_or_else(|| caller.permissions_by_mode(file)))
    }

    async fn access_limit(&self, _: &Caller, file: &Attributes) -> Result<Permissions> {
        // Writing to a device or a pipe happens on the client.
        let is_stored = matches!(file.kind, FileKind::Regular | FileKind::Directory);
        Ok(Permissions::from_bits(if is_stored && is_in_snapshot(file.id) { 0o5 } else { 0o7 }))
    }

    async fn acl(&self, _: &Caller, id: FileId, kind: AclKind) -> Result<Option<Acl>> {
        self.node(id).await?.acl(kind)
    }

    async fn set_acl(
        &self,
        caller: &Caller,
        id: FileId,
        kind: AclKind,
        acl: Option<&Acl>,
    ) -> Result<()> {
        require_live(id)?;
        self.run(self.volume.set_acl(caller, id, kind, acl)).await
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
        require_live(id)?;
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
        require_live(id)?;
        let count = self.run(self.volume.write(caller, id, offset, data)).await?;
        Ok(Written::new(count, Stability::Unstable))
    }

    async fn commit(&self, _: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        if is_in_snapshot(id) {
            // It was durable before anyone had the id. Opening it could only fail a finished MKDIR.
            return Ok(());
        }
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
        if (dir, file) == (SNAPSHOTS, NewFile::Directory) {
            return self.run(Box::pin(self.volume.take_snapshot(caller, name))).await;
        }
        require_live(dir)?;
        self.run(self.volume.create(caller, (dir, name), file, initial)).await
    }

    async fn remove(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        require_live(dir)?;
        self.run(self.volume.remove(caller, dir, name, Removal::File)).await
    }

    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        if dir == SNAPSHOTS {
            return self.run(self.volume.free_snapshot(caller, name)).await;
        }
        require_live(dir)?;
        self.run(self.volume.remove(caller, dir, name, Removal::Directory)).await
    }

    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        require_live(from_dir).and(require_live(to_dir))?;
        self.run(self.volume.rename(caller, (from_dir, from_name), (to_dir, to_name))).await
    }

    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        require_live(dir)?;
        require_live(id).map_err(|_| Error::CrossesVolumes)?;
        self.run(self.volume.link(caller, id, dir, name)).await
    }

    fn read_ahead(&self, id: FileId, range: ByteRange) {
        self.volume.read_ahead(id, range);
    }
}
