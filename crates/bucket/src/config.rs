//! How to reach a bucket, and how much memory to spend on it.

use std::fmt;
use std::time::Duration;

/// The settings of a [`BucketStore`](super::BucketStore).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BucketConfig {
    /// The service's URL. Default: `AWS_ENDPOINT_URL`, or else Amazon's.
    pub endpoint: Option<String>,
    /// Default: `AWS_REGION`, `AWS_DEFAULT_REGION`, or else `us-east-1`.
    pub region: Option<String>,
    /// Default: from the environment.
    pub credentials: BucketCredentials,
    /// Whether to follow the bucket's writer instead of taking its place. Default: no.
    pub read_only: bool,
    /// The bytes of files and names beyond which writing fails for lack of space. Default: none.
    pub size_limit: Option<u64>,
    /// Memory for written data on its way to the bucket; less than 32 MiB counts as that. More
    /// lets more streams fill whole objects. Default: 256 MiB.
    pub buffer_bytes: u64,
    /// Memory for data that was read or fetched ahead. Default: 256 MiB.
    pub cache_bytes: u64,
    /// How long an object that no file needs is kept for read-only servers, which lag. It goes
    /// within about twice this time. Default: 10 minutes.
    pub keep_deleted: Duration,
}

impl Default for BucketConfig {
    fn default() -> Self {
        Self {
            endpoint: None,
            region: None,
            credentials: BucketCredentials::Environment,
            read_only: false,
            size_limit: None,
            buffer_bytes: 256 << 20,
            cache_bytes: 256 << 20,
            keep_deleted: Duration::from_secs(600),
        }
    }
}

/// Where the keys to a bucket come from. `Debug` shows none of them.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum BucketCredentials {
    /// `AWS_ACCESS_KEY_ID` and its kin, or the variables of a web identity or a container's role.
    Environment,
    /// The same, or else the role of this cloud machine, from its metadata service.
    InstanceRole,
    /// These.
    Keys {
        /// The access key's id.
        id: String,
        /// The secret access key.
        secret: String,
        /// The session token of temporary keys.
        token: Option<String>,
    },
}

impl fmt::Debug for BucketCredentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Environment => "Environment",
            Self::InstanceRole => "InstanceRole",
            Self::Keys { .. } => "Keys { .. }",
        })
    }
}
