//! A server that waits to become a bucket's writer.

use std::sync::Arc;

use pacenfs_store::{
    Acl, AclKind, Attributes, ByteRange, Bytes, Caller, Capabilities, DirPage, Error, FileId,
    Listing, Name, NewFile, Permissions, Result, SetAttributes, Space, Stability, Store, Written,
    async_trait,
};
use parking_lot::Mutex;

use super::admission::{Admission, random};
use super::layout::{HandleKey, LEASE, ROOT};
use super::lease::{Candidate, LOOK_INTERVAL, LeaseObject};
use super::location::Location;
use super::seat::Seat;
use super::volume::Volume;
use super::{BucketConfig, BucketError, BucketStore};

/// A bucket that this server may come to write, and whose present writer it leaves alone.
///
/// As a [`Store`] it has the bucket's handles, and tells every call to try later. Serve it until
/// [`promote`](Self::promote) returns a store, and again once that has [ended](BucketStore::ended).
pub struct BucketStandby {
    location: Location,
    handle_key: HandleKey,
    seat: Arc<Mutex<Option<Arc<Seat>>>>,
    /// Held from the wait for the lease until its release.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Urge {
    IfVacant,
    Wait,
    Force,
}

impl BucketStandby {
    /// Checks that `s3://BUCKET/PREFIX` can be written, and marks the prefix if it is empty.
    pub async fn open(url: &str, config: &BucketConfig) -> Result<Self, BucketError> {
        Self::at(Location::connect(url, config).await?).await
    }

    pub(super) async fn at(location: Location) -> Result<Self, BucketError> {
        if location.config.read_only {
            return Err(BucketError::Invalid("a read-only server cannot be a standby".into()));
        }
        let handle_key = Box::pin(Admission::new(&location).admit_writer()).await?;
        Ok(Self { location, handle_key, seat: Arc::default(), turn: Arc::default() })
    }

    /// Becomes the writer if that needs no wait: there is none, or the last one had this
    /// [`state_dir`](BucketConfig::state_dir) and is dead.
    pub async fn try_promote(&self) -> Result<Option<BucketStore>, BucketError> {
        self.become_writer(Urge::IfVacant).await
    }

    /// Waits until the writer has stopped, or has been silent for 10 s, and becomes the writer.
    pub async fn promote(&self) -> Result<BucketStore, BucketError> {
        self.become_writer(Urge::Wait).await?.ok_or(BucketError::Closed)
    }

    /// Tells even a healthy writer to stop, and becomes the writer. It waits for the other to
    /// confirm, or for 10 s.
    pub async fn take_over(&self) -> Result<BucketStore, BucketError> {
        self.become_writer(Urge::Force).await?.ok_or(BucketError::Closed)
    }

    async fn become_writer(&self, urge: Urge) -> Result<Option<BucketStore>, BucketError> {
        let turn = match Arc::clone(&self.turn).try_lock_owned() {
            Ok(turn) => turn,
            Err(_) if urge == Urge::IfVacant => return Ok(None),
            Err(_) => Arc::clone(&self.turn).lock_owned().await,
        };
        let location = &self.location;
        let (path, wall) = (location.path(LEASE), Arc::clone(&location.wall));
        let object = LeaseObject { bucket: location.logged(), path, wall };
        let mut candidate = Candidate::new(object, random()?, urge == Urge::Force);
        let lease = loop {
            let seat = self.seat(random()?).await;
            match candidate.look(seat.as_ref().map(|seat| seat.number)).await {
                Some(won) => break Arc::new(candidate.hold(won, turn, seat)),
                None if urge == Urge::IfVacant => return Ok(None),
                None => tokio::time::sleep(LOOK_INTERVAL).await,
            }
        };
        let opening = Box::pin(async {
            Admission::new(location).upgrade(self.handle_key).await?;
            Volume::open(location, self.handle_key, Some(Arc::clone(&lease))).await
        });
        // To go on without the lease would fence the server that has it.
        match lease.lost.run_until_cancelled(opening).await.unwrap_or(Err(BucketError::Fenced)) {
            Ok(volume) => Ok(Some(BucketStore { volume })),
            Err(error) => {
                lease.release().await;
                Err(error)
            }
        }
    }

    /// Tried at each look, since the process that has it may end.
    async fn seat(&self, random: u128) -> Option<Arc<Seat>> {
        let (dir, seat) = (self.location.config.state_dir.clone()?, Arc::clone(&self.seat));
        let take = move || {
            let mut seat = seat.lock();
            *seat = seat.take().or_else(|| Seat::take(&dir, random).ok().map(Arc::new));
            seat.clone()
        };
        tokio::task::spawn_blocking(take).await.ok()?
    }
}

#[async_trait]
impl Store for BucketStandby {
    fn root(&self) -> FileId {
        ROOT
    }

    fn capabilities(&self) -> Capabilities {
        super::capabilities(self.handle_key)
    }

    fn has_acls(&self) -> bool {
        true
    }

    async fn permissions(&self, _: &Caller, _: &Attributes) -> Result<Permissions> {
        Err(Error::TryLater)
    }

    async fn acl(&self, _: &Caller, _: FileId, _: AclKind) -> Result<Option<Acl>> {
        Err(Error::TryLater)
    }

    async fn set_acl(&self, _: &Caller, _: FileId, _: AclKind, _: Option<&Acl>) -> Result<()> {
        Err(Error::TryLater)
    }

    async fn attributes(&self, _: &Caller, _: FileId) -> Result<Attributes> {
        Err(Error::TryLater)
    }

    async fn lookup(&self, _: &Caller, _: FileId, _: &Name) -> Result<Attributes> {
        Err(Error::TryLater)
    }

    async fn parent(&self, _: &Caller, _: FileId) -> Result<FileId> {
        Err(Error::TryLater)
    }

    async fn read_dir(&self, _: &Caller, _: FileId, _: Listing) -> Result<DirPage> {
        Err(Error::TryLater)
    }

    async fn read(&self, _: &Caller, _: FileId, _: u64, _: u32) -> Result<Bytes> {
        Err(Error::TryLater)
    }

    async fn read_link(&self, _: &Caller, _: FileId) -> Result<Vec<u8>> {
        Err(Error::TryLater)
    }

    async fn space(&self, _: &Caller, _: FileId) -> Result<Space> {
        Err(Error::TryLater)
    }

    async fn set_attributes(&self, _: &Caller, _: FileId, _: &SetAttributes) -> Result<()> {
        Err(Error::TryLater)
    }

    async fn write(
        &self,
        _: &Caller,
        _: FileId,
        _: u64,
        _: &[Bytes],
        _: Stability,
    ) -> Result<Written> {
        Err(Error::TryLater)
    }

    async fn commit(&self, _: &Caller, _: FileId, _: ByteRange) -> Result<()> {
        Err(Error::TryLater)
    }

    async fn create(
        &self,
        _: &Caller,
        _: FileId,
        _: &Name,
        _: NewFile<'_>,
        _: &SetAttributes,
    ) -> Result<Attributes> {
        Err(Error::TryLater)
    }

    async fn remove(&self, _: &Caller, _: FileId, _: &Name) -> Result<()> {
        Err(Error::TryLater)
    }

    async fn remove_dir(&self, _: &Caller, _: FileId, _: &Name) -> Result<()> {
        Err(Error::TryLater)
    }

    async fn rename(&self, _: &Caller, _: FileId, _: &Name, _: FileId, _: &Name) -> Result<()> {
        Err(Error::TryLater)
    }

    async fn link(&self, _: &Caller, _: FileId, _: FileId, _: &Name) -> Result<()> {
        Err(Error::TryLater)
    }
}
