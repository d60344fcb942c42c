//! What the settings set, and their defaults, which are the library's.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use pacenfs::store::RangeSync;
use pacenfs::{
    DEFAULT_DRC_ENTRIES, DEFAULT_STOP_TIMEOUT, LockConfig, PacingConfig, Portmap, WriteBackConfig,
};
use smart_default::SmartDefault;
use tracing::level_filters::LevelFilter;

use crate::config::tls_files::SecuritySettings;

#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub(crate) struct Settings {
    pub listen: Option<SocketAddr>,
    pub port: Option<u16>,
    #[default(Portmap::Auto)]
    pub portmap: Portmap,
    pub state_dir: Option<PathBuf>,
    pub landlock: bool,
    #[default(DEFAULT_STOP_TIMEOUT)]
    pub stop_timeout: Duration,
    pub store_timeout: Option<Duration>,
    #[default(DEFAULT_DRC_ENTRIES)]
    pub drc_entries: usize,
    pub metrics: Option<SocketAddr>,
    pub audit_log: Option<PathBuf>,
    pub log: LogSettings,
    pub security: SecuritySettings,
    pub range_sync: RangeSync,
    pub write_back: WriteBackConfig,
    pub pacing: PacingConfig,
    pub locks: LockConfig,
    pub bucket: BucketSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, SmartDefault)]
pub(crate) struct LogSettings {
    #[default(LevelFilter::INFO)]
    pub level: LevelFilter,
    pub is_json: bool,
}

/// Not the library's type, since a build without the feature `s3` knows the same keys.
#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub(crate) struct BucketSettings {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub credentials: Option<PathBuf>,
    pub instance_role: bool,
    pub take_over: bool,
    pub size_limit: Option<u64>,
    #[default(256 << 20)]
    pub buffer_bytes: u64,
    #[default(256 << 20)]
    pub cache_bytes: u64,
    #[default(Duration::from_secs(600))]
    pub keep_deleted: Duration,
}

#[cfg(feature = "s3")]
impl BucketSettings {
    pub fn to_config(&self, read_only: bool) -> pacenfs::store::BucketConfig {
        use pacenfs::store::{BucketConfig, BucketCredentials, KeySource};

        let credentials = match self.credentials.clone() {
            Some(file) => BucketCredentials::Source(KeySource::new(move || {
                crate::config::credentials::read(&file)
                    .map_err(|cause| format!("no keys in {file:?}: {cause}"))
            })),
            None if self.instance_role => BucketCredentials::InstanceRole,
            None => BucketCredentials::Environment,
        };
        let mut config = BucketConfig::default();
        config.endpoint = self.endpoint.clone();
        config.region = self.region.clone();
        config.credentials = credentials;
        config.read_only = read_only;
        config.size_limit = self.size_limit;
        config.buffer_bytes = self.buffer_bytes;
        config.cache_bytes = self.cache_bytes;
        config.keep_deleted = self.keep_deleted;
        config
    }
}

#[cfg(all(test, feature = "s3"))]
#[test]
fn the_defaults_of_buckets_are_the_librarys() {
    let config = Settings::default().bucket.to_config(false);
    assert_eq!(config, pacenfs::store::BucketConfig::default());
}
