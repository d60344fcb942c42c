//! The objects that hold file data.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt, future};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutPayload};
use pacenfs_store::{Error, Result};

use super::backoff::Backoff;
use super::checksums::{seal, stored_len, unseal};
use super::chunk::{Extent, Form, ObjectId};

/// Failures in a row that are more than a hiccup.
const FAILURES_OF_AN_OUTAGE: u32 = 3;

pub(super) struct Objects {
    bucket: Arc<dyn ObjectStore>,
    folder: Path,
    /// Each upload that keeps failing holds a clone.
    failing: Arc<()>,
}

impl Objects {
    pub fn new(bucket: Arc<dyn ObjectStore>, folder: Path) -> Self {
        Self { bucket, folder, failing: Arc::default() }
    }

    pub fn are_uploads_failing(&self) -> bool {
        Arc::strong_count(&self.failing) > 1
    }

    fn path(&self, id: ObjectId) -> Path {
        self.folder.clone().join(id.name())
    }

    /// Returns when the bucket has it. An attempt whose reply was lost wrote the same bytes.
    pub async fn put(&self, id: ObjectId, data: impl Iterator<Item = Bytes>) {
        let (path, data) = (self.path(id), PutPayload::from_iter(seal(id, data)));
        let (mut backoff, mut failures, mut _failing) = (Backoff::default(), 0, None);
        while self.bucket.put(&path, data.clone()).await.is_err() {
            failures += 1;
            _failing = (failures >= FAILURES_OF_AN_OUTAGE).then(|| Arc::clone(&self.failing));
            backoff.pause().await;
        }
    }

    /// Gives `range` of an extent's object to `receive` in blocks of `block_len`, each as soon as it
    /// is whole, or `None` for one that is damaged. Fails if the object is gone or has another length.
    pub async fn get(
        &self,
        Extent { object, form, object_len, .. }: Extent,
        range: Range<u32>,
        block_len: u32,
        mut receive: impl FnMut(Option<Bytes>),
    ) -> Result<()> {
        let stored = |length| if form == Form::Checked { stored_len(length) } else { length };
        let (object_len, block_len) = (stored(object_len), stored(block_len));
        let mut range = stored(range.start)..stored(range.end);
        let mut receive = |start, block| {
            let data =
                if form == Form::Checked { unseal(object, start, block) } else { Some(block) };
            receive(data.map(Bytes::from));
        };
        let (path, mut backoff) = (self.path(object), Backoff::default());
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
    receive: &mut impl FnMut(u32, Vec<u8>),
) {
    let mut block = Vec::new();
    while let Some(Ok(mut piece)) = body.next().await {
        while !piece.is_empty() && range.start < range.end {
            let wanted = range.len().min(block_len as usize);
            block.reserve_exact(wanted - block.len());
            block.extend_from_slice(&piece.split_to(piece.len().min(wanted - block.len())));
            if block.len() == wanted {
                receive(range.start, std::mem::take(&mut block));
                range.start += wanted as u32;
            }
        }
    }
}
