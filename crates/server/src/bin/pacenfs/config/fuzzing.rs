//! The readers of configuration, exports and credentials files and of the mount table, for the
//! fuzz targets.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use pacenfs::{Clients, Rule};

use super::{Loader, Origin, Overrides, Report, describe, text};

/// The name that findings give the file. Relative paths start beside it, where nothing is.
pub const CONFIG_FILE: &str = "/nonexistent/file";

/// All that comes of reading a file.
#[derive(Debug, PartialEq, Eq)]
pub struct Reading {
    /// Why it cannot be used.
    pub mistakes: Vec<String>,
    /// What may not be meant.
    pub warnings: Vec<String>,
    /// What `pacenfs check` says that it means, if it was accepted.
    pub meaning: Option<String>,
    /// What it exports, if it was accepted.
    pub exports: Vec<Offer>,
}

/// One export, without its store.
#[derive(Debug, PartialEq, Eq)]
pub struct Offer {
    /// What clients mount.
    pub paths: Vec<PathBuf>,
    /// Who may, and how.
    pub rules: Vec<(Clients, Rule)>,
}

/// Reads a file that holds `bytes`; `None` if they are not text. No name server is asked.
pub fn read_config(bytes: &[u8]) -> Option<Reading> {
    let text = Some(text::decode(bytes)).filter(|text| !text.contains('\0'))?;
    let file = Path::new(CONFIG_FILE);
    let loader = Loader::new(Origin::File(file.into()), Overrides::default());
    let mut report = Report::new(Some(file));
    let config = Loader { resolver, ..loader }.parse(&text, file, &mut report);
    let exports = config.iter().flat_map(|config| &config.exports).map(|export| Offer {
        paths: export.paths(),
        rules: export.rules.iter().flat_map(|rule| rule.to_library()).collect(),
    });
    Some(Reading {
        mistakes: report.mistakes(),
        warnings: report.warnings(),
        meaning: config.as_ref().map(describe),
        exports: exports.collect(),
    })
}

/// A name has no address, one or two, as its length says.
fn resolver(name: &str) -> io::Result<Vec<IpAddr>> {
    match name.len() as u8 % 3 {
        0 => Err(io::ErrorKind::NotFound.into()),
        count => Ok((1..=count).map(|host| Ipv4Addr::new(192, 0, 2, host).into()).collect()),
    }
}

/// The number and the mount point of each mount in `/proc/self/mountinfo`.
pub fn parse_mount_table(table: &[u8]) -> Vec<(u64, PathBuf)> {
    pacenfs_os::mounts::parse(table).into_iter().map(|mount| (mount.id, mount.point)).collect()
}

/// A bucket's URL in the form that tells one export's from another's.
#[cfg(feature = "s3")]
pub fn parse_bucket_url(url: &str) -> Option<Result<String, String>> {
    Some(super::BucketUrl::parse(Path::new(url))?.map(|url| url.as_str().into()))
}

/// The default profile's keys in a credentials file that holds `bytes`.
#[cfg(feature = "s3")]
pub fn read_credentials(bytes: &[u8]) -> Result<pacenfs::store::BucketCredentials, String> {
    super::credentials::parse(&text::decode(bytes), "default")
}
