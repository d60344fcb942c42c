//! Clients' bytes as text that drives no terminal and forges no line.

use std::borrow::Cow;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Bytes that are not UTF-8 become `\xNN`.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
        let chunks = bytes.utf8_chunks();
        chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
    })
}

pub(crate) fn path_text(path: &Path) -> Cow<'_, str> {
    text(path.as_os_str().as_bytes())
}

/// One line for a terminal.
pub(crate) fn shown(text: &str) -> String {
    let show = |letter: char| match is_active(letter) {
        true => letter.escape_default().to_string(),
        false => letter.to_string(),
    };
    text.chars().map(show).collect()
}

/// The same value. JSON itself escapes only the controls below the space.
pub(crate) fn json(json: &str) -> Cow<'_, str> {
    if json.bytes().all(|byte| byte < 0x7f) {
        return json.into();
    }
    let mut safe = String::with_capacity(json.len());
    for letter in json.chars() {
        let _ = match letter > ' ' && is_active(letter) {
            true => write!(safe, "\\u{:04x}", u32::from(letter)),
            false => safe.write_char(letter),
        };
    }
    safe.into()
}

/// A control, a line separator, or a mark that turns the direction of writing.
fn is_active(letter: char) -> bool {
    let turns = matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2066}'..='\u{2069}');
    letter.is_control() || turns || ('\u{2028}'..='\u{202e}').contains(&letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\n\x1b[2J\x7f\u{9b}\u{202e}";

    #[test]
    fn only_what_is_not_plain_text_is_escaped() {
        assert_eq!(text(b"\xc3\xa9\xff\n"), "é\\xff\n");
        assert_eq!(shown(HOSTILE), r"é\n\u{1b}[2J\u{7f}\u{9b}\u{202e}");
    }

    #[test]
    fn json_keeps_its_value() {
        let plain = serde_json::json!(HOSTILE).to_string();
        assert_eq!(json(&plain), r#""é\n\u001b[2J\u007f\u009b\u202e""#);
        assert_eq!(serde_json::from_str::<String>(&json(&plain)).unwrap(), HOSTILE);
    }
}
