//! Compares paths as a file system that ignores case would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use pacenfs_local::fold;

pub(super) fn is_alike(one: impl AsRef<OsStr>, other: impl AsRef<OsStr>) -> bool {
    fold(one.as_ref().as_bytes()) == fold(other.as_ref().as_bytes())
}
