//! Decides whether a prefix can be served, before anything in it is changed.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{TryStreamExt, future};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutResult, UpdateVersion};

use super::BucketError;
use super::layout::{DATA_FOLDER, HandleKey, INDEX_FOLDER, MARKER, Marker, PROBE_FOLDER};
use super::redacted::cause_of;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_MARKER_LEN: u64 = 4096;
const PROBES: u32 = 8;
const RACERS: u32 = 2;
const IF_ABSENT: &str = "If-None-Match";
const IF_UNCHANGED: &str = "If-Match";

pub(super) struct Admission<'a> {
    pub bucket: &'a dyn ObjectStore,
    pub prefix: &'a Path,
}

impl Admission<'_> {
    /// Returns the handle key. For a writer, it marks an empty prefix as a file system.
    pub async fn admit(&self, is_writer: bool) -> Result<HandleKey, BucketError> {
        let checks = async {
            let key = self.inspect().await?;
            if !is_writer {
                return key.ok_or(BucketError::Empty);
            }
            if !self.holds(self.path(INDEX_FOLDER).join("manifest")).await? {
                self.require_no_data().await?;
            }
            self.probe().await?;
            match key {
                Some(key) => Ok(key),
                None => self.mark().await,
            }
        };
        let silence = |_| BucketError::Unavailable(format!("no answer in {} s", TIMEOUT.as_secs()));
        tokio::time::timeout(TIMEOUT, checks).await.map_err(silence)?
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.clone().join(name)
    }

    /// `None` if the prefix is empty.
    async fn inspect(&self) -> Result<Option<HandleKey>, BucketError> {
        // Listed first: a server that starts beside this one makes the marker before all else.
        let probes = self.path(PROBE_FOLDER);
        let mut others = self.bucket.list(Some(self.prefix)).try_filter(|object| {
            // Consoles make an object to stand for a folder.
            future::ready(
                object.location != *self.prefix && !object.location.prefix_matches(&probes),
            )
        });
        let other = others.try_next().await.map_err(explain)?;
        match (self.read_marker().await?, other) {
            (None, Some(other)) => Err(BucketError::Occupied(other.location.into())),
            (key, _) => Ok(key),
        }
    }

    /// For an index that is new. It would name none of the data, which would all be collected.
    pub async fn require_no_data(&self) -> Result<(), BucketError> {
        if self.holds(self.path(DATA_FOLDER)).await? {
            return Err(BucketError::Index("it is missing, yet there are data objects".into()));
        }
        Ok(())
    }

    async fn holds(&self, folder: Path) -> Result<bool, BucketError> {
        Ok(self.bucket.list(Some(&folder)).try_next().await.map_err(explain)?.is_some())
    }

    async fn read_marker(&self) -> Result<Option<HandleKey>, BucketError> {
        let path = self.path(MARKER);
        let marker = match self.bucket.get(&path).await {
            Err(error @ Error::NotFound { .. }) if !is_no_bucket(&error) => return Ok(None),
            Err(error) => return Err(explain(error)),
            Ok(found) if found.meta.size > MAX_MARKER_LEN => Marker::Foreign,
            Ok(found) => Marker::decode(&found.bytes().await.map_err(explain)?),
        };
        match marker {
            Marker::Known(key) => Ok(Some(key)),
            Marker::OtherVersion(version) => Err(BucketError::UnknownLayout(version)),
            Marker::Foreign => Err(BucketError::Occupied(path.into())),
        }
    }

    async fn mark(&self) -> Result<HandleKey, BucketError> {
        self.try_put(&self.path(MARKER), Marker::encode(random()?), PutMode::Create).await?;
        // Another server's key may have come first.
        let vanished =
            || BucketError::Unavailable("an object that was written cannot be read".into());
        self.read_marker().await?.ok_or_else(vanished)
    }

    /// Fencing rests on conditional writes, and some services accept the headers and do less.
    async fn probe(&self) -> Result<(), BucketError> {
        let run = u128::from_be_bytes(random()?);
        let probe = |race| async move {
            let path = self.path(PROBE_FOLDER).join(format!("{run:032x}-{race}"));
            let outcome = async {
                let made = self.race(&path, PutMode::Create, IF_ABSENT).await?;
                let unchanged = PutMode::Update(UpdateVersion::from(made));
                self.race(&path, unchanged, IF_UNCHANGED).await
            };
            let outcome = outcome.await;
            // A probe that stays behind is a few bytes, which nothing reads.
            let _ = self.bucket.delete(&path).await;
            outcome.map(drop)
        };
        // Side by side, since SeaweedFS keeps the loser of each race waiting for a second.
        join_all((0..PROBES).map(probe)).await.into_iter().collect()
    }

    /// Of writes on one condition, one must win, and a latecomer must lose.
    async fn race(
        &self,
        path: &Path,
        mode: PutMode,
        header: &'static str,
    ) -> Result<PutResult, BucketError> {
        let put = |racer| self.try_put(path, format!("{header} {racer}"), mode.clone());
        let results: Result<Vec<_>, _> = join_all((0..RACERS).map(put)).await.into_iter().collect();
        let mut winners = results?.into_iter().flatten();
        match (winners.next(), winners.next(), put(RACERS).await?) {
            (Some(winner), None, None) => Ok(winner),
            (Some(_), Some(_), None) => Err(BucketError::RacyConditionalWrites(header)),
            _ => Err(BucketError::NoConditionalWrites(header)),
        }
    }

    /// `None` if the condition did not hold.
    async fn try_put(
        &self,
        path: &Path,
        text: String,
        mode: PutMode,
    ) -> Result<Option<PutResult>, BucketError> {
        let header = if mode == PutMode::Create { IF_ABSENT } else { IF_UNCHANGED };
        match self.bucket.put_opts(path, text.into(), mode.into()).await {
            Ok(result) => Ok(Some(result)),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(None),
            Err(error) if is_not_implemented(&error) => {
                Err(BucketError::NoConditionalWrites(header))
            }
            Err(error) => Err(explain(error)),
        }
    }
}

fn random() -> Result<[u8; 16], BucketError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| BucketError::Invalid(format!("no randomness: {error}")))?;
    Ok(bytes)
}

fn is_no_bucket(error: &Error) -> bool {
    cause_of(error).contains("NoSuchBucket")
}

fn is_not_implemented(error: &Error) -> bool {
    matches!(error, Error::NotImplemented { .. } | Error::NotSupported { .. })
        || cause_of(error).starts_with("501")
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
