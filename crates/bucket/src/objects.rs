//! The objects that hold file data.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt, future};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutPayload};
use pacenfs_store::{Error, Result};

use super::chunk::ObjectId;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Spaces the attempts at a request, which go on for as long as an outage does.
struct Backoff(Duration);

impl Backoff {
    async fn pause(&mut self) {
        tokio::time::sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.0 = LONGEST_PAUSE.min(self.0 * 2);
    }
}

pub(super) struct Objects {
    pub bucket: Arc<dyn ObjectStore>,
    pub folder: Path,
}

impl Objects {
    fn path(&self, id: ObjectId) -> Path {
        self.folder.clone().join(id.name())
    }

    /// Returns when the bucket has it. An attempt whose reply was lost wrote the same bytes.
    pub async fn put(&self, id: ObjectId, data: PutPayload) {
        let (path, mut backoff) = (self.path(id), Backoff(FIRST_PAUSE));
        while self.bucket.put(&path, data.clone()).await.is_err() {
            backoff.pause().await;
        }
    }

    /// Gives `range` to `receive` in blocks of `block_len`, each as soon as it is whole. Fails only
    /// if the object is gone or is not `object_len` long.
    pub async fn get(
        &self,
        (id, object_len): (ObjectId, u32),
        mut range: Range<u32>,
        block_len: u32,
        mut receive: impl FnMut(Bytes),
    ) -> Result<()> {
        let (path, mut backoff) = (self.path(id), Backoff(FIRST_PAUSE));
        loop {
            let wanted = u64::from(range.start)..range.end.into();
            match self.bucket.get_opts(&path, GetOptions::new().with_range(Some(wanted))).await {
                Ok(reply) if reply.meta.size != u64::from(object_len) => return Err(Error::Io),
                Ok(reply) => split(reply.into_stream(), &mut range, block_len, &mut receive).await,
                Err(object_store::Error::NotFound { .. }) => return Err(Error::Io),
                // A range past the end of an object that was cut short would fail for ever.
                Err(_) if self.has_other_length(&path, object_len).await => return Err(Error::Io),
                Err(_) => {}
            }
            if range.is_empty() {
                return Ok(());
            }
            backoff.pause().await;
        }
    }

    async fn has_other_length(&self, path: &Path, length: u32) -> bool {
        self.bucket.head(path).await.is_ok_and(|object| object.size != u64::from(length))
    }

    pub async fn delete(&self, ids: Vec<ObjectId>) -> Result<()> {
        let paths: Vec<_> = ids.into_iter().map(|id| Ok(self.path(id))).collect();
        let mut results = self.bucket.delete_stream(stream::iter(paths).boxed());
        while let Some(result) = results.next().await {
            if !matches!(result, Ok(_) | Err(object_store::Error::NotFound { .. })) {
                return Err(Error::Io);
            }
        }
        Ok(())
    }

    /// Leaves out whatever else someone has put in the folder.
    pub fn list(&self) -> BoxStream<'_, Result<ObjectId>> {
        let ours = |path: &Path| {
            path.filename().and_then(ObjectId::from_name).filter(|&id| self.path(id) == *path)
        };
        let all = self.bucket.list(Some(&self.folder)).map_err(|_| Error::Io);
        all.try_filter_map(move |object| future::ok(ours(&object.location))).boxed()
    }
}

/// Moves the start of `range` past each whole block, until it is empty or the reply breaks off.
async fn split(
    mut body: BoxStream<'static, object_store::Result<Bytes>>,
    range: &mut Range<u32>,
    block_len: u32,
    receive: &mut impl FnMut(Bytes),
) {
    let mut block = Vec::new();
    while let Some(Ok(mut piece)) = body.next().await {
        while !piece.is_empty() && range.start < range.end {
            let wanted = range.len().min(block_len as usize);
            block.reserve_exact(wanted - block.len());
            block.extend_from_slice(&piece.split_to(piece.len().min(wanted - block.len())));
            if block.len() == wanted {
                range.start += wanted as u32;
                receive(std::mem::take(&mut block).into());
            }
        }
    }
}
