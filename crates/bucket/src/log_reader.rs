//! How a follower reads the index's log.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use slatedb::wal::{
    SlateDbWalReader, SlateDbWalReaderBuilder, WalError, WalFileRange, WalIterator, WalReader,
};

/// SlateDB looks for the log's end with eight requests at once. This first asks, with one, whether
/// the log has grown at all.
pub(super) struct LogReader {
    bucket: Arc<dyn ObjectStore>,
    folder: Path,
    inner: SlateDbWalReader,
}

impl LogReader {
    pub fn new(bucket: Arc<dyn ObjectStore>, index: &Path) -> Result<Self, slatedb::Error> {
        let inner = SlateDbWalReaderBuilder::new().with_object_store(Arc::clone(&bucket));
        let inner = inner.with_path(index.clone()).build()?;
        Ok(Self { bucket, folder: index.clone().join("wal"), inner })
    }
}

#[async_trait]
impl WalReader for LogReader {
    async fn iterator(&self, files: WalFileRange) -> Result<Box<dyn WalIterator>, WalError> {
        self.inner.iterator(files).await
    }

    async fn last_wal_file_id(&self, known: u64) -> Result<u64, WalError> {
        let next = self.folder.clone().join(format!("{:020}.sst", known + 1));
        match self.bucket.head(&next).await {
            Err(object_store::Error::NotFound { .. }) => Ok(known),
            _ => self.inner.last_wal_file_id(known).await,
        }
    }
}
