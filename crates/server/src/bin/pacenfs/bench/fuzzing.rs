//! The parsers of the load generator, for the fuzz targets.

use super::kernel;
use super::url::Url;

/// The path that `url` mounts, and how the URL is shown.
pub fn parse_nfs_url(url: &str) -> Option<(Vec<u8>, String)> {
    url.parse().ok().map(|url: Url| (url.path.clone(), url.to_string()))
}

/// What `/proc/net/udp` says that the servers on `port` have dropped.
pub fn socket_drops_in(table: &str, port: u16) -> Option<u64> {
    kernel::drops_in(table, port)
}
