//! Stands in for `buckets` in a build without the feature `s3`, where no URL of one parses.

use std::sync::Arc;

use pacenfs::store::Store;

use crate::config::{BucketUrl, Settings};
use crate::failure::Failure;

#[derive(Clone, Default)]
pub(super) struct Buckets {}

impl Buckets {
    pub fn open(&self, url: &BucketUrl, _: bool, _: &Settings) -> Result<Arc<dyn Store>, String> {
        Err(format!("this build cannot serve {}", url.as_str()))
    }

    pub async fn one_has_ended(&self) {
        std::future::pending().await
    }

    pub async fn close(&self) -> Result<(), Failure> {
        Ok(())
    }
}
