//! The readers of configuration and exports files, for the fuzz targets.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use super::{Loader, Origin, Overrides, Report, describe, text};
use crate::{Clients, Rule};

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
