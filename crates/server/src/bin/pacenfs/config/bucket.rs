//! The URL of an export in a bucket.

use std::path::{Path, PathBuf};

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
