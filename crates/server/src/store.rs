//! What the server serves: the [`Store`] trait, and the stores that come with it.
//!
//! `use pacenfs::store::*` brings in all that a store needs. To change part of another store,
//! implement [`Wrapper`]. If you know your files by path, implement [`PathStore`].
//! This is a whole program with a read-only store:
//!
//! ```no_run
#![doc = include_str!("../examples/generated.rs")]
//! ```

/// ```no_run
/// # use std::sync::Arc;
/// # use pacenfs::store::{BucketConfig, BucketStore};
/// # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
/// let store = Arc::new(BucketStore::open("s3://bucket/prefix", &BucketConfig::default()).await?);
/// let export = pacenfs::Export::shared("/bucket", store.clone());
/// let _server = pacenfs::Server::builder().export(export).start().await?;
/// Err(store.ended().await.into())
/// # }
/// ```
#[cfg(feature = "s3")]
pub use pacenfs_bucket::BucketStore;
#[cfg(feature = "s3")]
pub use pacenfs_bucket::{BucketConfig, BucketCredentials, BucketError, BucketStandby, KeySource};
pub use pacenfs_local::{LocalConfig, LocalStore, RangeSync};
/// ```
/// use nfsserve::vfs::NFSFileSystem;
/// use pacenfs::store::NfsServeStore;
/// use pacenfs::{Error, Export, Server};
///
/// async fn serve(files: impl NFSFileSystem + Send + 'static) -> Result<Server, Error> {
///     let export = Export::new("/", NfsServeStore::new(files).await);
///     Server::builder().export(export).start().await
/// }
/// ```
#[cfg(feature = "nfsserve")]
pub use pacenfs_store::NfsServeStore;
pub use pacenfs_store::*;
