//! Where a file system is, and how this server reaches it.

use std::sync::Arc;
use std::time::SystemTime;

use object_store::ObjectStore;
use object_store::path::Path;

use super::clock::WallClock;
use super::redacted::{Failures, Redacted};
use super::{BucketConfig, BucketError, s3};

pub(super) struct Location {
    /// Its errors may quote keys.
    pub service: Arc<dyn ObjectStore>,
    pub prefix: Path,
    pub config: BucketConfig,
    pub wall: WallClock,
}

impl Location {
    pub async fn connect(url: &str, config: &BucketConfig) -> Result<Self, BucketError> {
        let (bucket, prefix) = s3::parse_url(url)?;
        let service = Box::pin(s3::connect(bucket, config)).await?;
        Ok(Self { service, prefix, config: config.clone(), wall: Arc::new(SystemTime::now) })
    }

    pub fn path(&self, name: &str) -> Path {
        self.prefix.clone().join(name)
    }

    /// The bucket, for requests whose failures nobody else reports.
    pub fn logged(&self) -> Arc<dyn ObjectStore> {
        Arc::new(Redacted(Arc::clone(&self.service), Failures::Logged))
    }
}
