//! Why a bucket cannot be served, or no longer is.

/// Why a [`BucketStore`](super::BucketStore) did not open, or has stopped. No message holds a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BucketError {
    /// The URL or a setting is malformed.
    #[error("{0}")]
    Invalid(String),
    /// No credentials were given.
    #[error(
        "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE"
    )]
    NoCredentials,
    /// The key is wrong, or may not do enough.
    #[error("the service refused the credentials: {0}; check the keys and what they may do")]
    Denied(String),
    /// The service has no such bucket.
    #[error("the bucket does not exist; create it first, or check its name and the endpoint")]
    NoBucket,
    /// The service did not answer, or answered with an error.
    #[error("cannot use the service: {0}; check the endpoint and the region")]
    Unavailable(String),
    /// The prefix holds this object, and no file system.
    #[error("the prefix holds something else, such as {0:?}; choose an empty one")]
    Occupied(String),
    /// A read-only server found nothing to serve.
    #[error("the prefix holds no file system yet; a server that may write makes one")]
    Empty,
    /// A later release wrote this version of the layout.
    #[error("the bucket has layout {0}, which this release does not know; use a later one")]
    UnknownLayout(u32),
    /// The service ignores or rejects conditional writes.
    #[error("the service lacks conditional writes ({0}), which keep two servers from both writing")]
    NoConditionalWrites(&'static str),
    /// The service let two racing conditional writes succeed.
    #[error("the service's conditional writes ({0}) are not atomic: two that raced both succeeded")]
    RacyConditionalWrites(&'static str),
    /// Another writer has opened the bucket.
    #[error("another server has taken over the bucket, so this one is fenced off and stops")]
    Fenced,
    /// The bucket's index is damaged, or its engine has stopped.
    #[error("the bucket's index failed: {0}")]
    Index(String),
    /// The store was closed.
    #[error("the store is closed")]
    Closed,
}

impl From<slatedb::Error> for BucketError {
    fn from(error: slatedb::Error) -> Self {
        use slatedb::{CloseReason, ErrorKind};
        match error.kind() {
            ErrorKind::Closed(CloseReason::Fenced) => Self::Fenced,
            ErrorKind::Closed(CloseReason::Clean) => Self::Closed,
            _ => Self::Index(error.to_string()),
        }
    }
}
