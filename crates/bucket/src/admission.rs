//! Decides whether a prefix can be served, before anything in it is changed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{TryStreamExt, future};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::time::{Instant, timeout_at};

use super::BucketError;
use super::backoff::Backoff;
use super::layout::{DATA_FOLDER, HandleKey, INDEX_FOLDER, MARKER, Marker, PROBE_FOLDER};
use super::location::Location;
use super::redacted::{Failures, Redacted, cause_of};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_MARKER_LEN: u64 = 4096;
/// A service that is not atomic does not lose every race.
const RACES: u32 = 8;
const IF_ABSENT: &str = "If-None-Match";
const IF_UNCHANGED: &str = "If-Match";

pub(super) struct Admission<'a> {
    location: &'a Location,
    bucket: Redacted<Arc<dyn ObjectStore>>,
    deadline: Instant,
}

impl<'a> Admission<'a> {
    pub fn new(location: &'a Location) -> Self {
        let bucket = Redacted(Arc::clone(&location.service), Failures::Returned);
        Self { location, bucket, deadline: Instant::now() + TIMEOUT }
    }

    pub async fn admit_follower(&self) -> Result<HandleKey, BucketError> {
        self.inspect().await?.ok_or(BucketError::Empty)
    }

    /// Marks an empty prefix as a file system.
    pub async fn admit_writer(&self) -> Result<HandleKey, BucketError> {
        let key = self.inspect().await?;
        if !self.holds(self.location.path(INDEX_FOLDER).join("manifest")).await? {
            self.require_no_data().await?;
        }
        self.probe().await?;
        if !matches!(self.read_marker().await?, Some(Marker::Current(_))) {
            // Side by side, since SeaweedFS keeps the loser of each race waiting for a second.
            let races = future::join_all((0..RACES).map(|_| self.race())).await;
            races.into_iter().collect::<Result<(), _>>()?;
        }
        match key {
            Some(key) => Ok(key),
            None => self.mark().await,
        }
    }

    /// Shuts out the releases that know only layout 1, before anything of layout 2 is written. All
    /// that layout 1 holds is valid in layout 2.
    pub async fn upgrade(&self, key: HandleKey) -> Result<(), BucketError> {
        match self.read_marker().await? {
            Some(Marker::Current(found)) if found == key => Ok(()),
            Some(Marker::Earlier(found)) if found == key => {
                let path = self.location.path(MARKER);
                self.try_put(&path, &Marker::encode(key), PutMode::Overwrite).await.map(drop)
            }
            other => {
                self.key_of(other)?;
                Err(BucketError::Index("the prefix was emptied or replaced since the start".into()))
            }
        }
    }

    /// Repeats a request that fails in a way that may pass, until the time is up.
    async fn insist<T, F>(&self, request: impl Fn() -> F) -> Result<T, BucketError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (mut backoff, mut last) = (Backoff::default(), None);
        let attempts = async {
            loop {
                match request().await.map_err(explain) {
                    Err(BucketError::Unavailable(cause)) if may_pass(&cause) => {
                        if last.is_none() {
                            tracing::warn!(?cause, "a request to the bucket failed; trying again");
                        }
                        last = Some(cause);
                    }
                    outcome => return outcome,
                }
                backoff.pause().await;
            }
        };
        timeout_at(self.deadline, attempts).await.unwrap_or_else(|_| {
            let silence = || format!("no answer in {} s", TIMEOUT.as_secs());
            Err(BucketError::Unavailable(last.unwrap_or_else(silence)))
        })
    }

    /// `None` if the prefix is empty.
    async fn inspect(&self) -> Result<Option<HandleKey>, BucketError> {
        // Listed first: a server that starts beside this one makes the marker before all else.
        let (prefix, probes) = (&self.location.prefix, &self.location.path(PROBE_FOLDER));
        let find_other = || async {
            let mut others = self.bucket.list(Some(prefix)).try_filter(|object| {
                // Consoles make an object to stand for a folder.
                future::ready(object.location != *prefix && !object.location.prefix_matches(probes))
            });
            others.try_next().await
        };
        let other = self.insist(find_other).await?;
        match (self.key_of(self.read_marker().await?)?, other) {
            (None, Some(other)) => Err(BucketError::Occupied(other.location.into())),
            (key, _) => Ok(key),
        }
    }

    /// For an index that is new. It would name none of the data, which would all be collected.
    pub async fn require_no_data(&self) -> Result<(), BucketError> {
        if self.holds(self.location.path(DATA_FOLDER)).await? {
            return Err(BucketError::Index("it is missing, yet there are data objects".into()));
        }
        Ok(())
    }

    async fn holds(&self, folder: Path) -> Result<bool, BucketError> {
        let first = self.insist(|| async { self.bucket.list(Some(&folder)).try_next().await });
        Ok(first.await?.is_some())
    }

    /// One that is too long to be ours comes back empty.
    async fn get(&self, path: &Path) -> Result<Option<(Bytes, UpdateVersion)>, BucketError> {
        let get = || async {
            let found = match self.bucket.get(path).await {
                Err(error @ Error::NotFound { .. }) if !is_no_bucket(&error) => return Ok(None),
                found => found?,
            };
            let (e_tag, version) = (found.meta.e_tag.clone(), found.meta.version.clone());
            let is_short = found.meta.size <= MAX_MARKER_LEN;
            let bytes = if is_short { found.bytes().await? } else { Bytes::new() };
            Ok(Some((bytes, UpdateVersion { e_tag, version })))
        };
        self.insist(get).await
    }

    async fn read_marker(&self) -> Result<Option<Marker>, BucketError> {
        Ok(self.get(&self.location.path(MARKER)).await?.map(|(bytes, _)| Marker::decode(&bytes)))
    }

    fn key_of(&self, marker: Option<Marker>) -> Result<Option<HandleKey>, BucketError> {
        match marker {
            None => Ok(None),
            Some(Marker::Current(key) | Marker::Earlier(key)) => Ok(Some(key)),
            Some(Marker::OtherVersion(version)) => Err(BucketError::UnknownLayout(version)),
            Some(Marker::Foreign) => Err(BucketError::Occupied(self.location.path(MARKER).into())),
        }
    }

    async fn mark(&self) -> Result<HandleKey, BucketError> {
        let marker = Marker::encode(random()?.to_be_bytes());
        self.try_put(&self.location.path(MARKER), &marker, PutMode::Create).await?;
        // Another server's key may have come first.
        self.key_of(self.read_marker().await?)?.ok_or_else(vanished)
    }

    /// Fencing rests on conditional writes, and some services accept the headers and do less. The
    /// writes go one at a time, since some services fail or throttle those that race.
    async fn probe(&self) -> Result<(), BucketError> {
        let path = &self.location.path(PROBE_FOLDER).join(format!("{:032x}", random()?));
        let require = |holds: bool, header| {
            holds.then_some(()).ok_or(BucketError::NoConditionalWrites(header))
        };
        let outcome = async {
            // A write that was repeated may be refused though it took effect, so each is read back.
            self.try_put(path, "made", PutMode::Create).await?;
            let unchanged = PutMode::Update(self.get(path).await?.ok_or_else(vanished)?.1);
            require(!self.try_put(path, "late", PutMode::Create).await?, IF_ABSENT)?;
            self.try_put(path, "changed", unchanged.clone()).await?;
            require(!self.try_put(path, "stale", unchanged).await?, IF_UNCHANGED)?;
            require(self.get(path).await?.ok_or_else(vanished)?.0 == "changed", IF_UNCHANGED)
        };
        let outcome = outcome.await;
        // A probe that stays behind is a few bytes, which nothing reads.
        let _ = timeout_at(self.deadline, self.bucket.delete(path)).await;
        outcome
    }

    /// Of two writes on one condition, at most one may succeed, however often each is repeated. Some
    /// services fail or throttle such writes, so this is only for a prefix's first start in this layout.
    async fn race(&self) -> Result<(), BucketError> {
        let path = &self.location.path(PROBE_FOLDER).join(format!("race-{:032x}", random()?));
        let race = |mode: PutMode, header, [one, other]: [&'static str; 2]| async move {
            let (one, other) = tokio::join!(
                self.try_put(path, one, mode.clone()),
                self.try_put(path, other, mode)
            );
            if one? & other? { Err(BucketError::RacyConditionalWrites(header)) } else { Ok(()) }
        };
        let outcome = async {
            race(PutMode::Create, IF_ABSENT, ["a", "b"]).await?;
            // Both may have been refused for overlapping.
            let Some((_, version)) = self.get(path).await? else { return Ok(()) };
            race(PutMode::Update(version), IF_UNCHANGED, ["c", "d"]).await
        };
        let outcome = outcome.await;
        let _ = timeout_at(self.deadline, self.bucket.delete(path)).await;
        outcome
    }

    /// Whether the condition held.
    async fn try_put(&self, path: &Path, text: &str, mode: PutMode) -> Result<bool, BucketError> {
        let header = if mode == PutMode::Create { IF_ABSENT } else { IF_UNCHANGED };
        let put = || async {
            match self.bucket.put_opts(path, text.to_owned().into(), mode.clone().into()).await {
                Ok(_) => Ok(Some(true)),
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(Some(false)),
                Err(error) if is_not_implemented(&error) => Ok(None),
                Err(error) => Err(error),
            }
        };
        self.insist(put).await?.ok_or(BucketError::NoConditionalWrites(header))
    }
}

pub(super) fn random() -> Result<u128, BucketError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| BucketError::Invalid(format!("no randomness: {error}")))?;
    Ok(u128::from_be_bytes(bytes))
}

fn vanished() -> BucketError {
    BucketError::Unavailable("an object that was written cannot be read".into())
}

fn is_no_bucket(error: &Error) -> bool {
    cause_of(error).contains("NoSuchBucket")
}

fn is_not_implemented(error: &Error) -> bool {
    matches!(error, Error::NotImplemented { .. } | Error::NotSupported { .. })
        || cause_of(error).starts_with("501")
}

/// A redirection, or a complaint about the request, would only come again.
fn may_pass(cause: &str) -> bool {
    let is_busy = ["408", "409", "429"].iter().any(|status| cause.starts_with(status));
    is_busy || !(cause.starts_with(['3', '4']) || cause.contains("redirect"))
}

/// A listing's errors are all of one kind, so this goes by the status.
fn explain(error: Error) -> BucketError {
    match cause_of(&error) {
        _ if is_no_bucket(&error) => BucketError::NoBucket,
        cause if ["401", "403"].iter().any(|status| cause.starts_with(status)) => {
            BucketError::Denied(cause)
        }
        cause if cause.contains("Token") => BucketError::Denied(cause),
        cause => BucketError::Unavailable(cause),
    }
}
