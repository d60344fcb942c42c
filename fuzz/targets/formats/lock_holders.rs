//! The file that lists an export's lock holders.

use pacenfs::fuzzing::rewrite_lock_holders;
use pacenfs_fuzz::within_memory;

use crate::{Format, texts};

const SEEDS: [&str; 3] = [
    "pacenfs lock clients, format 2\nstate 3\n192.0.2.7 192.0.2.1\nfile 12\nend\n",
    "pacenfs lock clients, format 1\nstate 1\nend\n",
    "pacenfs lock clients, format 1\nstate 7\n192.0.2.7 192.0.2.1\n2001:db8::7 2001:db8::1\nend\n",
];

pub const LIST: Format = Format { check, seeds: || texts(&SEEDS) };

/// No holder is lost: not by saving the list again, and not by cutting it short.
fn check(contents: &[u8]) {
    let limit = 1024 + 32 * contents.len();
    let Some(saved) = within_memory(limit, || rewrite_lock_holders(contents)) else { return };
    assert_eq!(saved.lines().count(), String::from_utf8_lossy(contents).lines().count());
    assert_eq!(rewrite_lock_holders(saved.as_bytes()).as_ref(), Some(&saved));
    for length in 0..contents.trim_ascii_end().len() {
        assert_eq!(rewrite_lock_holders(&contents[..length]), None, "cut at {length}");
    }
}
