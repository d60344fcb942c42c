//! The file with the keys to a bucket, in the format of `~/.aws/credentials`.

use std::collections::HashMap;
use std::path::Path;

use pacenfs::store::BucketCredentials;

use super::text;

pub(super) fn read(file: &Path) -> Result<BucketCredentials, String> {
    let bytes = text::read(file).map_err(|error| error.to_string())?;
    parse(bytes, &std::env::var("AWS_PROFILE").unwrap_or_else(|_| "default".into()))
}

/// Lines before any `[profile]` belong to all. No error quotes the file.
pub(super) fn parse(bytes: impl AsRef<[u8]>, profile: &str) -> Result<BucketCredentials, String> {
    let text = text::decode(bytes.as_ref())?;
    let (mut is_wanted, mut values) = (true, HashMap::new());
    for line in text.lines().map(str::trim) {
        if let Some(heading) = line.strip_prefix('[') {
            is_wanted = heading.split_once(']').is_some_and(|(name, _)| name.trim() == profile);
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_wanted) {
            values.insert(key.trim().to_ascii_lowercase(), value.trim().to_owned());
        }
    }
    let mut keys = values.iter().filter(|(key, _)| key.starts_with("aws_"));
    if keys.any(|(_, value)| text::check_decoded(value).is_err()) {
        return Err("a key has bytes that are not UTF-8; save the file as UTF-8".into());
    }
    if values.get("aws_access_key_id").is_some_and(|id| id.starts_with(['"', '\''])) {
        return Err(
            "the keys are in quotes, which would count as part of them; remove the quotes".into()
        );
    }
    values.retain(|_, value| !value.is_empty());
    let mut take = |key: &str| values.remove(key).ok_or_else(|| format!("[{profile}] lacks {key}"));
    Ok(BucketCredentials::Keys {
        id: take("aws_access_key_id")?,
        secret: take("aws_secret_access_key")?,
        token: take("aws_session_token").ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: &str = "aws_access_key_id = id\r\nAWS_SECRET_ACCESS_KEY=a=b\n";

    fn keys() -> Result<BucketCredentials, String> {
        Ok(BucketCredentials::Keys { id: "id".into(), secret: "a=b".into(), token: None })
    }

    #[test]
    fn keys_come_from_one_profile() {
        let text =
            format!("[other]\naws_session_token = t\n[default]\n{KEYS}# aws_access_key_id = old\n");
        assert_eq!(parse(&text, "default"), keys());
        assert_eq!(parse(&text, "other"), Err("[other] lacks aws_access_key_id".into()));
    }

    #[test]
    fn a_damaged_heading_ends_the_profile_before_it() {
        assert_eq!(parse(format!("{KEYS}[other\naws_access_key_id = x\n"), "default"), keys());
    }

    #[test]
    fn another_encoding_is_refused_rather_than_misread() {
        let unmarked: Vec<_> = KEYS.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(parse(unmarked, "default").unwrap_err().contains("UTF-16 without a byte order"));
        let latin = [KEYS.as_bytes(), b"aws_session_token = t\xa0\n"].concat();
        assert!(parse(latin, "default").unwrap_err().contains("not UTF-8"));
    }

    #[test]
    fn a_quoted_or_empty_key_is_refused() {
        let with_id = |id| parse(format!("{KEYS}aws_access_key_id = {id}"), "default");
        assert!(with_id("\"id\"").unwrap_err().contains("remove the quotes"));
        assert_eq!(with_id(""), Err("[default] lacks aws_access_key_id".into()));
    }

    #[test]
    fn it_may_be_saved_on_windows() {
        let (file, text) = (tempfile::NamedTempFile::new().unwrap(), format!("\u{feff}{KEYS}"));
        let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [utf16, text.into_bytes()] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read(file.path()), keys());
        }
    }
}
