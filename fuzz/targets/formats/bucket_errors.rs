//! The errors of a bucket's service, whose replies can quote a request with its keys.

use pacenfs_bucket::formats::summarize;

use crate::{Format, texts};

/// What `object_store` writes before it quotes a reply, and what may be said of that error.
const OPENINGS: [(&str, &str); 5] = [
    (
        "Error performing GET - Server returned non-2xx status code: 403 Forbidden: ",
        "403 Forbidden",
    ),
    ("Error performing PUT - Server returned error response: ", "an error reply"),
    ("DeleteObjects request failed for key data/1: ", "an error reply"),
    ("Invalid AssumeRoleWithWebIdentity response: ", "a malformed reply"),
    ("Got invalid list response: ", "a malformed reply"),
];
const REPLIES: [&str; 3] = [
    "<Error><Code>SlowDown</Code><AWSAccessKeyId>AKIA1</AWSAccessKeyId></Error>",
    "InternalError, status code: 500, token AKIA1",
    "AKIA1 may not do that (code: AccessDenied)",
];

pub const ERROR: Format = Format { check, seeds: || texts(&REPLIES) };

/// Nothing of the reply is kept but its code, which is one short word.
fn check(reply: &[u8]) {
    let reply = String::from_utf8_lossy(reply);
    for (opening, allowed) in OPENINGS {
        let shown = summarize(&std::io::Error::other(format!("{opening}{reply}")));
        if shown == allowed {
            continue;
        }
        let code = shown.strip_prefix(&format!("{allowed} (")).and_then(|it| it.strip_suffix(')'));
        let is_code = |code: &str| {
            code.chars().count() <= 64
                && code.chars().all(char::is_alphanumeric)
                && ["<Code>", "(code: "].iter().any(|label| reply.contains(&[label, code].concat()))
        };
        assert!(code.is_some_and(is_code), "{shown:?} quotes the reply");
    }
}
