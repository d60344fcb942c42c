//! How to reach a bucket, and how much memory to spend on it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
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
    /// A folder that is this writer's alone. A process that finds it as a dead writer left it need
    /// not wait for that one's lease to run out. Default: none.
    pub state_dir: Option<PathBuf>,
    /// Data that ends within this many bytes of a file's start goes in the index.
    pub(crate) small_file_len: u32,
    /// Memory for the parts of the index that were used last.
    pub(crate) index_cache_bytes: usize,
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
            state_dir: None,
            small_file_len: 32 << 10,
            index_cache_bytes: 64 << 20,
        }
    }
}

/// Where the keys to a bucket come from. `Debug` shows none of them.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum BucketCredentials {
    /// `AWS_ACCESS_KEY_ID` and its kin, the variables of a web identity or a container's role, or
    /// else the profile in `~/.aws`. Keys that expire are renewed.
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
    /// Those that a function returns, at the start and then once a minute.
    Source(KeySource),
}

/// A function that returns [`BucketCredentials::Keys`], or says why it cannot. It may block.
#[derive(Clone)]
pub struct KeySource(pub(crate) Arc<dyn Fn() -> Result<BucketCredentials, String> + Send + Sync>);

impl KeySource {
    /// If `read` fails after the start, that is logged, and the last keys stay in use.
    pub fn new(
        read: impl Fn() -> Result<BucketCredentials, String> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(read))
    }
}

impl PartialEq for KeySource {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for KeySource {}

impl fmt::Debug for BucketCredentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Environment => "Environment",
            Self::InstanceRole => "InstanceRole",
            Self::Keys { .. } => "Keys { .. }",
            Self::Source(_) => "Source(..)",
        })
    }
}
