//! Stands in for `buckets` in a build without the feature `s3`, where no URL of one parses.

use std::sync::Arc;

use pacenfs::store::Store;

use crate::config::{BucketUrl, Settings};
use crate::failure::Failure;

#[derive(Clone, Default)]
pub(super) struct Buckets {}

impl Buckets {
    pub fn open(&self, url: &BucketUrl, _: bool, _: &Settings) -> Result<(), String> {
        Err(format!("this build cannot serve {}", url.as_str()))
    }

    pub fn write_if_vacant(&self, _: &BucketUrl) -> Result<(), String> {
        Ok(())
    }

    pub fn store(&self, _: &BucketUrl) -> Option<(Arc<dyn Store>, bool)> {
        None
    }

    pub fn set_exported(&self, _: &[&BucketUrl]) {}

    pub async fn changed(&self) {
        std::future::pending().await
    }

    pub fn trouble(&self) -> Option<String> {
        None
    }

    pub async fn one_has_failed(&self) {
        std::future::pending().await
    }

    pub async fn close(&self) -> Result<(), Failure> {
        Ok(())
    }
}
