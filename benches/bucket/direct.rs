//! The ceiling: objects of the store's size, moved by its client library with nothing around it.

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};

use crate::common::{DEPTH, MIB, Result, noise};

const OBJECT_MIB: usize = 8;

/// Returns how many MiB it moved.
#[tokio::main]
pub async fn stream(is_write: bool, size: usize) -> Result<usize> {
    #[allow(deprecated, reason = "it is the store's choice")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Given by name, so that it fails without them instead of asking a metadata service.
    let (id, secret) =
        (std::env::var("AWS_ACCESS_KEY_ID")?, std::env::var("AWS_SECRET_ACCESS_KEY")?);
    let builder = AmazonS3Builder::from_env().with_access_key_id(id).with_secret_access_key(secret);
    let bucket = builder.with_bucket_name("export").with_allow_http(true).build()?;
    let data = PutPayload::from(noise(OBJECT_MIB * MIB));
    let transfer = |index| {
        let (bucket, data, path) =
            (bucket.clone(), data.clone(), Path::from(format!("direct/{index}")));
        tokio::spawn(async move {
            if is_write {
                return bucket.put(&path, data).await.map(|_| OBJECT_MIB * MIB);
            }
            let body = bucket.get(&path).await?.into_stream();
            body.try_fold(0, async |length, piece| Ok(length + piece.len())).await
        })
    };
    let mut transfers = stream::iter(0..size / OBJECT_MIB).map(transfer).buffer_unordered(DEPTH);
    let mut bytes = 0;
    while let Some(length) = transfers.next().await {
        bytes += length??;
    }
    Ok(bytes / MIB)
}
