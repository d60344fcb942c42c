//! From a file's bytes to its text, however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Far more than any configuration, so that naming a disk image by mistake costs little.
const MAX_LEN: usize = 16 << 20;
pub(super) const HAS_NUL: &str = "it has NUL bytes, so it is UTF-16 without a byte order mark, \
                                  UTF-32, or not text; save it as UTF-8";

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_LEN as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_LEN {
        return Err(io::Error::other("it is over 16 MiB long"));
    }
    Ok(bytes)
}

/// Reads UTF-8, or what a byte order mark names. Lines end in `\n` alone. Bytes that are not
/// Unicode become U+FFFD, which is harmless in a comment and is refused elsewhere by [`check_decoded`].
pub(super) fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(HAS_NUL);
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Files that were joined with `cat` have a byte order mark each.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
    Ok(lines.flat_map(|line| [line.trim_end_matches([' ', '\t']), "\n"]).collect())
}

pub(super) fn check_decoded(word: &str) -> Result<(), String> {
    if word.contains(char::REPLACEMENT_CHARACTER) {
        return Err(format!("{word:?} has bytes that are not UTF-8; save the file as UTF-8"));
    }
    Ok(())
}

/// What is wrong with a character that word processors and web pages put in place of a plain one.
pub(super) fn look_alike(letter: char) -> Option<String> {
    let plain = match letter {
        '“' | '”' | '„' | '‘' | '’' => "quote",
        _ if letter.is_whitespace() && !letter.is_ascii() => "space",
        _ => return None,
    };
    Some(format!("U+{:04X} only looks like a {plain}; type a plain one", u32::from(letter)))
}

/// Whether `path` is a file that is named like a configuration, or begins like one.
pub(crate) fn is_configuration(path: &Path) -> bool {
    let is_named = [path.extension(), path.file_name()]
        .iter()
        .any(|name| name.is_some_and(|name| name == "toml" || name == "exports"));
    let begins_so = |text: String| {
        let mut lines = text.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
        first.is_some_and(|line| {
            line.trim_start_matches('"').starts_with('/') && line.ends_with(')')
        }) || text.contains("[[export]]")
    };
    path.is_file()
        && (is_named || read(path).is_ok_and(|bytes| decode(&bytes).is_ok_and(begins_so)))
}

/// Whether it is TOML rather than an exports file, where `=` never follows a line's first word.
pub(super) fn is_toml(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    // A line that is neither is a mistake in both, so the next one decides.
    let verdict = lines.find_map(|line| {
        let is_one_word = |key: &str| !key.trim_end().contains([' ', '\t', '(']);
        let is_key = line.split_once('=').is_some_and(|(key, _)| is_one_word(key));
        let is_path = line.trim_start_matches('"').starts_with('/');
        if is_path { Some(false) } else { (is_key || line.starts_with('[')).then_some(true) }
    });
    verdict.unwrap_or(false)
}
