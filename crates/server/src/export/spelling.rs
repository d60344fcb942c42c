//! Compares paths as a file system that ignores case would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pacenfs_local::fold;

pub(super) fn is_alike(one: impl AsRef<OsStr>, other: impl AsRef<OsStr>) -> bool {
    fold(one.as_ref().as_bytes()) == fold(other.as_ref().as_bytes())
}

pub(super) fn starts_with(path: &Path, start: &Path) -> bool {
    let mut parts = path.iter();
    start.iter().all(|part| parts.next().is_some_and(|own| is_alike(own, part)))
}
