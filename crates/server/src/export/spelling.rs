//! Compares paths as a file system that ignores case would.
//!
//! Linux has no one way to ask whether a directory does, so what guards an export assumes it.

use std::ffi::OsStr;
use std::path::Path;

pub(super) fn is_alike(one: impl AsRef<OsStr>, other: impl AsRef<OsStr>) -> bool {
    let (one, other) = (one.as_ref(), other.as_ref());
    if one.is_ascii() && other.is_ascii() {
        return one.eq_ignore_ascii_case(other);
    }
    // Down and then up, since some letters have two forms in one case.
    let fold = |text: &OsStr| text.to_string_lossy().to_lowercase().to_uppercase();
    fold(one) == fold(other)
}

pub(super) fn starts_with(path: &Path, start: &Path) -> bool {
    let mut parts = path.iter();
    start.iter().all(|part| parts.next().is_some_and(|own| is_alike(own, part)))
}
