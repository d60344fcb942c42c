//! Exports in buckets, and the settings that they share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use crate::units::{parse_duration, parse_size};

const SCHEME: &str = "s3://";

/// `s3://BUCKET/PREFIX`, with no slash at its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BucketUrl(String);

impl BucketUrl {
    /// `None` if `path` is meant as a directory.
    pub fn parse(path: &Path) -> Option<Result<Self, String>> {
        let text = path.to_string_lossy();
        text.starts_with(SCHEME)
            .then(|| check(&text).map(|()| Self(text.trim_end_matches('/').into())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `/BUCKET`.
    pub fn mount_path(&self) -> PathBuf {
        Path::new("/").join(self.0[SCHEME.len()..].split('/').next().unwrap_or_default())
    }
}

#[cfg(feature = "s3")]
fn check(url: &str) -> Result<(), String> {
    pacenfs::store::BucketStore::check_url(url).map_err(|error| error.to_string())
}

#[cfg(not(feature = "s3"))]
fn check(_: &str) -> Result<(), String> {
    Err("this pacenfs was built without support for s3://; install it again with `--features s3`"
        .into())
}

#[derive(Args, Clone, Debug, PartialEq)]
#[command(next_help_heading = "Buckets")]
#[cfg_attr(not(feature = "s3"), allow(dead_code, reason = "every build knows the same keys"))]
pub(crate) struct BucketFlags {
    /// The service's URL [default: $AWS_ENDPOINT_URL, or Amazon's]
    #[arg(long, value_name = "URL")]
    s3_endpoint: Option<String>,

    /// The bucket's region [default: $AWS_REGION, or us-east-1]
    #[arg(long, value_name = "NAME")]
    s3_region: Option<String>,

    /// A file with the keys, like ~/.aws/credentials [default: $AWS_ACCESS_KEY_ID and its kin]
    #[arg(long, value_name = "FILE")]
    pub s3_credentials: Option<PathBuf>,

    /// Without keys, ask this cloud machine's metadata service for those of its role
    #[arg(long, value_name = "BOOL", default_value_t = false)]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    s3_instance_role: bool,

    /// How much the files in a bucket may take [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    s3_size_limit: Option<u64>,

    /// Memory for data on its way to a bucket
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    s3_buffer: u64,

    /// Memory for data that was read from a bucket
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    s3_cache: u64,

    /// How long objects that no file needs are kept for read-only servers
    #[arg(long, value_name = "TIME", default_value = "10min", value_parser = parse_duration)]
    s3_keep_deleted: Duration,
}

#[test]
fn a_url_is_a_bucket_only_in_a_build_that_can_serve_it() {
    assert_eq!(BucketUrl::parse(Path::new("./s3://files")), None);
    let url = BucketUrl::parse(Path::new("s3://files/home/")).unwrap();
    if cfg!(feature = "s3") {
        assert_eq!(url, Ok(BucketUrl("s3://files/home".into())));
        assert_eq!(url.unwrap().mount_path(), Path::new("/files"));
    } else {
        assert!(url.unwrap_err().contains("`--features s3`"));
    }
}

#[cfg(feature = "s3")]
mod library {
    use pacenfs::store::{BucketConfig, BucketCredentials};

    use crate::config::credentials;

    impl super::BucketFlags {
        /// Reads the file of credentials, if there is one.
        pub fn to_config(&self, read_only: bool) -> Result<BucketConfig, String> {
            let credentials = match &self.s3_credentials {
                Some(file) => credentials::read(file)
                    .map_err(|cause| format!("no keys in {file:?}: {cause}"))?,
                None if self.s3_instance_role => BucketCredentials::InstanceRole,
                None => BucketCredentials::Environment,
            };
            Ok(BucketConfig {
                endpoint: self.s3_endpoint.clone(),
                region: self.s3_region.clone(),
                credentials,
                read_only,
                size_limit: self.s3_size_limit,
                buffer_bytes: self.s3_buffer,
                cache_bytes: self.s3_cache,
                keep_deleted: self.s3_keep_deleted,
            })
        }
    }

    #[test]
    fn the_defaults_are_the_librarys() {
        let flags = crate::config::Given::default().parse().unwrap().bucket;
        assert_eq!(flags.to_config(false), Ok(BucketConfig::default()));
    }
}
