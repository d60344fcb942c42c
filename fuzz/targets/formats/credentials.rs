//! The file with the keys to a bucket.

#[path = "../../../crates/server/src/bin/pacenfs/config/credentials.rs"]
#[allow(dead_code, reason = "only the command reads files")]
mod parser;
#[path = "../../../crates/server/src/bin/pacenfs/config/text.rs"]
#[allow(dead_code, reason = "only the command uses the rest")]
mod text;

use pacenfs::store::BucketCredentials;
use pacenfs_fuzz::within_memory;

use crate::{Format, texts};

const SEEDS: [&str; 2] = [
    "aws_access_key_id = id\nAWS_SECRET_ACCESS_KEY=a=b\r\n# aws_session_token = old\n",
    "[work]\naws_session_token = t\n[ default ]\naws_access_key_id = id\naws_secret_access_key = s\n",
];
const ERRORS: [&str; 5] = [
    "[default] lacks aws_access_key_id",
    "[default] lacks aws_secret_access_key",
    "a key has bytes that are not UTF-8; save the file as UTF-8",
    "the keys are in quotes, which would count as part of them; remove the quotes",
    text::HAS_NUL,
];
const OTHER_KEYS: &str = "aws_access_key_id=x\naws_secret_access_key=y\naws_session_token=z\n";

pub const FILE: Format = Format { check, seeds: || texts(&SEEDS) };

fn read_credentials(contents: &[u8]) -> Result<BucketCredentials, String> {
    parser::parse(contents, "default")
}

fn check(contents: &[u8]) {
    let keys = within_memory(4096 + 128 * contents.len(), || read_credentials(contents));
    match &keys {
        Ok(keys) => assert_eq!(format!("{keys:?}"), "Keys { .. }"),
        Err(error) => assert!(ERRORS.contains(&error.as_str()), "{error:?} may quote the file"),
    }
    if let Some(text) = str::from_utf8(contents).ok().filter(|text| !text.contains('\0')) {
        check_other_encodings(text, &keys);
        check_other_profile(text, &keys);
    }
}

/// Saved by an editor on Windows, it means the same.
fn check_other_encodings(text: &str, keys: &Result<BucketCredentials, String>) {
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(&read_credentials(saved.as_bytes()), keys, "with a byte order mark");
    let saved: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(&read_credentials(&saved), keys, "in UTF-16");
}

/// Another profile's keys are never used, even if its heading is damaged.
fn check_other_profile(text: &str, keys: &Result<BucketCredentials, String>) {
    for heading in ["[other]", "[other", "\u{feff}[other]"] {
        let longer = format!("{text}\n{heading}\n{OTHER_KEYS}");
        assert_eq!(&read_credentials(longer.as_bytes()), keys, "with {heading:?}");
    }
}
