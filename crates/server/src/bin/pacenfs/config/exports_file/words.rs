//! Splits an exports file into entries and words.

use pacenfs_os::mounts::unescape;

use crate::config::report::Line;
use crate::config::text;

/// With its quotes removed and its escapes decoded, so not always UTF-8.
pub(super) struct Word {
    pub line: Line,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Entry {
    pub words: Vec<Word>,
    /// The lines that cannot be split. Of each, `words` has only a guess at the first.
    pub faults: Vec<(Line, String)>,
}

pub(super) fn entries(text: &str, file: usize) -> Vec<Entry> {
    let (mut entries, mut entry) = (Vec::new(), Entry::default());
    // The empty line at the end closes an entry that the last line continues.
    for (index, text) in text.lines().chain([""]).enumerate() {
        let line = Line { file, number: index + 1 };
        let (words, continues) = split(text).unwrap_or_else(|cause| {
            entry.faults.push((line, cause));
            (Vec::from_iter(first_word(text)), text.ends_with('\\'))
        });
        entry.words.extend(words.into_iter().map(|bytes| Word { line, bytes }));
        if !continues && (!entry.words.is_empty() || !entry.faults.is_empty()) {
            entries.push(std::mem::take(&mut entry));
        }
    }
    entries
}

/// The first word of a line that cannot be split, unless the fault is in that word.
fn first_word(line: &str) -> Option<Vec<u8>> {
    let line = line.replace(char::is_whitespace, " ");
    let line = line.trim_start();
    split(&line[..word_len(line).ok()?]).ok()?.0.pop()
}

/// The words of a line, and whether the next line continues it.
fn split(line: &str) -> Result<(Vec<Vec<u8>>, bool), String> {
    let continues = line.ends_with('\\');
    let mut rest = line.strip_suffix('\\').unwrap_or(line);
    let mut words = Vec::new();
    loop {
        rest = rest.trim_ascii_start();
        // As to exportfs, `#` is plain inside a word, and a comment is never continued.
        if rest.is_empty() || rest.starts_with('#') {
            return Ok((words, continues && rest.is_empty()));
        }
        let word;
        (word, rest) = rest.split_at(word_len(rest)?);
        text::check_decoded(word)?;
        words.push(unescape(word.replace('"', "").as_bytes()));
    }
}

fn word_len(text: &str) -> Result<usize, String> {
    let mut is_quoted = false;
    for (at, letter) in text.char_indices() {
        is_quoted ^= letter == '"';
        if !is_quoted && letter.is_ascii_whitespace() {
            return Ok(at);
        }
        // Typographic quotes are common in names, but no name begins with one.
        let is_suspect = !is_quoted && (at == 0 || letter.is_whitespace());
        if let Some(cause) = text::look_alike(letter).filter(|_| is_suspect) {
            return Err(cause);
        }
    }
    if is_quoted { Err("a quote is not closed".into()) } else { Ok(text.len()) }
}
