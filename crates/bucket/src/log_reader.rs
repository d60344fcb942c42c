//! How a follower reads the index's log.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use slatedb::wal::{
    SlateDbWalReader, SlateDbWalReaderBuilder, WalError, WalFileRange, WalIterator, WalReader,
};
use tokio::time::Instant;

use super::engine::FOLLOW_INTERVAL;

/// SlateDB looks for the log's end with eight requests at once. This first asks, with one, whether
/// the log has grown at all.
pub(super) struct LogReader {
    bucket: Arc<dyn ObjectStore>,
    folder: Path,
    inner: SlateDbWalReader,
    last_look: Mutex<Instant>,
}

impl LogReader {
    pub fn new(bucket: Arc<dyn ObjectStore>, index: &Path) -> Result<Self, slatedb::Error> {
        let inner = SlateDbWalReaderBuilder::new().with_object_store(Arc::clone(&bucket));
        let inner = inner.with_path(index.clone()).build()?;
        Ok(Self {
            bucket,
            folder: index.clone().join("wal"),
            inner,
            last_look: Instant::now().into(),
        })
    }

    pub fn is_overdue(&self) -> bool {
        self.last_look.lock().elapsed() > FOLLOW_INTERVAL * 3 / 2
    }
}

#[async_trait]
impl WalReader for LogReader {
    async fn iterator(&self, files: WalFileRange) -> Result<Box<dyn WalIterator>, WalError> {
        self.inner.iterator(files).await
    }

    async fn last_wal_file_id(&self, known: u64) -> Result<u64, WalError> {
        let next = self.folder.clone().join(format!("{:020}.sst", known + 1));
        let last = match self.bucket.head(&next).await {
            Err(object_store::Error::NotFound { .. }) => known,
            _ => self.inner.last_wal_file_id(known).await?,
        };
        *self.last_look.lock() = Instant::now();
        Ok(last)
    }
}
