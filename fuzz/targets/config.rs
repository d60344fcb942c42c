//! Configuration and exports files, from their bytes to the exports that a server starts with.

#![no_main]

#[path = "../../crates/server/src/bin/pacenfs/config/mod.rs"]
#[allow(dead_code, unused_imports, reason = "only the command uses the rest")]
mod config;
#[path = "../../crates/server/src/bin/pacenfs/units.rs"]
mod units;

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::{fs, io};

use pacenfs::fuzzing::Direct;
use pacenfs::store::MemoryStore;
use pacenfs::{Clients, Export, Rule};
use pacenfs_fuzz::{checkout, sow, within_memory};
use pacenfs_xdr::{Decode, Encode, mount};

use crate::config::{Loader, Origin, Overrides, Report, describe};

/// The name that findings give the file. Relative paths start beside it, where nothing is.
const CONFIG_FILE: &str = "/nonexistent/file";

/// All that comes of reading a file.
#[derive(Debug, PartialEq, Eq)]
struct Reading {
    mistakes: Vec<String>,
    warnings: Vec<String>,
    /// What `pacenfs check` says that it means, if it was accepted.
    meaning: Option<String>,
    exports: Vec<Offer>,
}

/// One export, without its store.
#[derive(Debug, PartialEq, Eq)]
struct Offer {
    paths: Vec<PathBuf>,
    rules: Vec<(Clients, Rule)>,
}

libfuzzer_sys::fuzz_target!(init: sow("config", seeds()), |input| {
    let limit = (1 << 20) + 4096 * input.len();
    let reading = within_memory(limit, || read_config(input));
    assert_eq!(reading.meaning.is_some(), reading.mistakes.is_empty(), "{reading:?}");
    check_findings(&reading, input);
    if reading.meaning.is_some() {
        check_other_encoding(&reading, input);
        check_served(reading.exports);
    }
});

fn read_config(bytes: &[u8]) -> Reading {
    let file = Path::new(CONFIG_FILE);
    let mut loader = Loader::new(Origin::File(file.into()), Overrides::default());
    loader.resolver = resolver;
    let mut report = Report::new(Some(file));
    let config = loader.parse(bytes, file, &mut report);
    let exports = config
        .iter()
        .flat_map(|config| &config.exports)
        .map(|export| Offer { paths: export.paths(), rules: export.library_rules().collect() });
    Reading {
        mistakes: report.mistakes(),
        warnings: [report.errors(), report.warnings()].concat(),
        meaning: config.as_ref().map(describe),
        exports: exports.collect(),
    }
}

/// Asks no name server. A name has no address, one or two, as its length says.
fn resolver(name: &str) -> io::Result<Vec<IpAddr>> {
    match name.len() as u8 % 3 {
        0 => Err(io::ErrorKind::NotFound.into()),
        count => Ok((1..=count).map(|host| Ipv4Addr::new(192, 0, 2, host).into()).collect()),
    }
}

/// Each is one line of plain text, and any line that it names is in the file.
fn check_findings(reading: &Reading, input: &[u8]) {
    let lines = 1 + input.iter().filter(|byte| b"\r\n".contains(byte)).count();
    for finding in reading.mistakes.iter().chain(&reading.warnings) {
        assert!(!finding.contains(char::is_control), "{finding:?} has a control character");
        let place = finding.strip_prefix(CONFIG_FILE).expect("it names the file");
        let line = place.split(':').nth(1).and_then(|line| line.parse().ok());
        // The end of the file counts as a line.
        assert!(line.is_none_or(|line: usize| (1..=lines + 1).contains(&line)), "{finding}");
    }
}

/// Saved by an editor on Windows, it means the same.
fn check_other_encoding(reading: &Reading, input: &[u8]) {
    let Some(text) = str::from_utf8(input).ok().filter(|text| !text.contains(['\r', '\0'])) else {
        return;
    };
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let saved: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(&read_config(&saved), reading);
}

/// The library takes what was accepted, and MOUNT can carry it.
fn check_served(offers: Vec<Offer>) {
    assert!(!offers.is_empty());
    let export = |Offer { paths, rules }| {
        let mut paths = paths.into_iter();
        let export = Export::new(paths.next().expect("a path"), MemoryStore::new(0));
        rules.into_iter().fold(paths.fold(export, Export::alias), |export, (clients, rule)| {
            let listed = clients.to_string().as_bytes().to_bytes();
            assert!(mount::Name::from_bytes(&listed).is_ok(), "EXPORT cannot list {clients}");
            export.allow(clients, rule)
        })
    };
    if let Err(error) = Direct::new(offers.into_iter().map(export).collect(), 0) {
        panic!("a valid file cannot be served: {error}");
    }
}

/// The examples, and each word that the manual quotes as a key and as an option.
fn seeds() -> Vec<Vec<u8>> {
    let examples = fs::read_dir(checkout().join("config")).expect("the examples").flatten();
    let mut seeds: Vec<_> = examples.filter_map(|entry| fs::read(entry.path()).ok()).collect();
    let manual = fs::read_to_string(checkout().join("docs/configuration.md")).expect("the manual");
    let is_word = |quoted: &&str| quoted.len() < 40 && !quoted.contains([' ', '\n']);
    let mut words: Vec<_> = manual.split('`').skip(1).step_by(2).filter(is_word).collect();
    words.sort_unstable();
    words.dedup();
    for word in words {
        let files = [
            format!("{word} = 1\n[[export]]\nmemory = \"1MB\"\nmount_as = \"/m\"\n"),
            format!("[[export]]\npath = \"a\"\n{word} = true\n"),
            format!("/a host({word})\n"),
        ];
        seeds.extend(files.map(String::into_bytes));
    }
    seeds
}
