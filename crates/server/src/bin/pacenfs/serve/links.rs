//! The symbolic links that lead to an export, and whether a running server may follow new ones.
//!
//! Whoever can put a link in an export's place could otherwise have any directory served.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// As in Linux.
const MAX_LINKS: usize = 40;

/// Checks that `path` leads to the directory whose true path is `opened`, and only through links
/// that lie outside `exports` and belong to root, to `server_uid` or to that directory's owner.
pub(super) fn check(
    path: &Path,
    opened: &Path,
    exports: &[PathBuf],
    server_uid: u32,
) -> io::Result<()> {
    let (mut reached, mut links) = (PathBuf::new(), Vec::new());
    resolve(path, &mut reached, &mut links)?;
    if reached != opened {
        return Err(io::Error::other("it changed while it was opened"));
    }
    let trusted = [0, server_uid, opened.symlink_metadata()?.uid()];
    for Link { path, owner } in links {
        let fault = if exports.iter().any(|export| path != *export && path.starts_with(export)) {
            "is inside an export"
        } else if !trusted.contains(&owner) {
            "belongs to another user than its target"
        } else {
            continue;
        };
        let remedy = "a reload or restart follows it";
        return Err(io::Error::other(format!("the link {path:?} {fault}; only {remedy}")));
    }
    Ok(())
}

/// `/NAME`, for the directory's true name and for that of a symbolic link to it.
pub(super) fn short_names(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.canonicalize().into_iter().chain([dir.into()]);
    paths.filter_map(|path| Some(Path::new("/").join(path.file_name()?))).collect()
}

struct Link {
    path: PathBuf,
    owner: u32,
}

/// Moves `at` along `path`, as realpath(3) does, and notes each link on the way.
fn resolve(path: &Path, at: &mut PathBuf, links: &mut Vec<Link>) -> io::Result<()> {
    for step in path.components() {
        match step {
            Component::CurDir => continue,
            Component::ParentDir => _ = at.pop(),
            _ => at.push(step),
        }
        let found = at.symlink_metadata()?;
        if found.is_symlink() {
            if links.len() == MAX_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            let target = at.read_link()?;
            links.push(Link { path: at.clone(), owner: found.uid() });
            at.pop();
            resolve(&target, at, links)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{lchown, symlink};

    use rustix::process::geteuid;

    use super::*;

    #[test]
    fn every_link_on_the_way_must_be_trusted() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name| scratch.path().canonicalize().unwrap().join(name);
        for name in ["target", "shared"] {
            fs::create_dir(at(name)).unwrap();
        }
        symlink("../target", at("shared/inner")).unwrap();
        symlink(at("shared/inner"), at("outer")).unwrap();
        let is_followed = |opened, exports: &[PathBuf]| {
            check(&at("outer"), &at(opened), exports, geteuid().as_raw()).is_ok()
        };
        assert!(is_followed("target", &[at("target")]));
        assert!(!is_followed("target", &[at("shared")]) && !is_followed("shared", &[]));
        if geteuid().is_root() {
            lchown(at("shared/inner"), Some(4001), None).unwrap();
            assert!(!is_followed("target", &[]));
            lchown(at("target"), Some(4001), None).unwrap();
            assert!(is_followed("target", &[]));
        }
    }
}
