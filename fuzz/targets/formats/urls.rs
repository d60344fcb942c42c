//! The URLs of buckets, and of the servers that `pacenfs bench` loads.

use pacenfs_bucket::formats::parse_url;
use pacenfs_load::Url;

use crate::{Format, texts};

pub const BUCKET: Format =
    Format { check: check_bucket, seeds: || texts(&["s3://files", "s3://b-1.x/a/b c/"]) };
pub const NFS: Format = Format {
    check: check_nfs,
    seeds: || texts(&["nfs://filer/", "nfs://127.0.0.1:20490/my%20data", "nfs://[::1]:7/é"]),
};

/// A place has one URL, since a server that opened it under two would fence itself.
fn check_bucket(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match parse_url(&text).map_err(|error| error.to_string()) {
        Err(error) => {
            // A URL that is refused may have a password in it.
            let is_fixed = error.starts_with("expected s3://BUCKET/PREFIX") && !error.contains('@');
            assert!(is_fixed && !error.contains(char::is_control), "{error:?}");
        }
        Ok(_) => {
            // The form in which the command keeps it.
            let url = text.trim_end_matches('/');
            let (bucket, prefix) = parse_url(url).expect("the store takes what was accepted");
            let prefix = prefix.to_string();
            assert_eq!(url, format!("s3://{bucket}/{prefix}").trim_end_matches('/'));
            // The name goes into a host name or a path.
            assert!(!bucket.starts_with('.') && !bucket.contains(['@', ':', '?', '#', '%', '\\']));
            assert!(prefix.split('/').all(|part| part != ".."), "{url:?} leaves its bucket");
            assert!(!url.contains(|letter: char| letter.is_ascii_control()), "{url:?}");
        }
    }
}

/// It is shown on one line, in a form that means the same.
fn check_nfs(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let parse = |text: &str| text.parse().ok().map(|url: Url| (url.path.clone(), url.to_string()));
    let Some((path, shown)) = parse(&text) else { return };
    assert!(path.starts_with(b"/") && path.len() <= 1024, "MNT cannot take {shown}");
    assert!(!shown.contains(char::is_control), "{shown:?}");
    let (path_again, shown_again) = parse(&shown).expect("what is shown is a URL");
    assert_eq!(path_again, path);
    // What is escaped in a host's name stays so.
    assert_eq!(shown_again.replace('\\', ""), shown.replace('\\', ""));
}
