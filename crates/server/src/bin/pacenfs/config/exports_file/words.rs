//! Splits an exports file into entries and words.

use pacenfs_os::mounts::unescape;

use crate::config::report::{Line, Report};
use crate::config::text;

/// With its quotes removed and its escapes decoded, so not always UTF-8.
pub(super) struct Word {
    pub line: Line,
    pub bytes: Vec<u8>,
}

/// The words of each entry. One with a line that cannot be split is reported and left out.
pub(super) fn entries(text: &str, report: &mut Report) -> Vec<Vec<Word>> {
    let (mut entries, mut entry, mut is_whole) = (Vec::new(), Vec::new(), true);
    // The empty line at the end closes an entry that the last line continues.
    for (index, text) in text.lines().chain([""]).enumerate() {
        let line = Line(index + 1);
        let continues = match report.accept(line, split(text)) {
            Some((words, continues)) => {
                entry.extend(words.into_iter().map(|bytes| Word { line, bytes }));
                continues
            }
            None => {
                is_whole = false;
                text.ends_with('\\')
            }
        };
        if !continues {
            let words = std::mem::take(&mut entry);
            entries.extend((is_whole && !words.is_empty()).then_some(words));
            is_whole = true;
        }
    }
    entries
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
