//! The names and symbolic links that lead to an export, and which of those links may be followed.
//!
//! Whoever can put a link in an export's place could otherwise have any directory served. A running
//! server lets no client change those names. What is judged here came before that, or another way.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use pacenfs_local::Step;

use crate::config::ExportConfig;

/// As in Linux.
const MAX_LINKS: usize = 40;

/// How a path leads to its directory, or would if that were there.
#[derive(Clone, Default)]
pub(crate) struct Way {
    pub steps: Vec<Step>,
    links: Vec<Link>,
    /// The true path.
    pub end: PathBuf,
}

#[derive(Clone)]
struct Link {
    path: PathBuf,
    owner: u32,
}

impl Link {
    fn is_inside(&self, exports: &[PathBuf]) -> bool {
        exports.iter().any(|export| self.path != *export && self.path.starts_with(export))
    }
}

impl Way {
    pub fn to(path: &Path) -> Self {
        let mut way = Self::default();
        way.follow(&std::path::absolute(path).unwrap_or_else(|_| path.into()));
        way
    }

    /// Goes along `path` as realpath(3) does, and on past what is missing.
    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => _ = self.end.pop(),
                Component::Normal(name) => {
                    let parent = self.end.metadata().ok().map(|dir| (dir.dev(), dir.ino()));
                    let path = self.end.join(name);
                    self.steps.push(Step { path: path.clone(), parent });
                    match (path.read_link(), path.symlink_metadata()) {
                        (Ok(target), Ok(link)) if self.links.len() < MAX_LINKS => {
                            self.links.push(Link { path, owner: link.uid() });
                            self.follow(&target);
                        }
                        _ => self.end = path,
                    }
                }
                root => self.end.push(root),
            }
        }
    }

    /// For a start or reload. Where clients can write, only a link of root's or of `server_uid` is
    /// the administrator's: a client can claim any other id.
    pub fn check(&self, writable: &[PathBuf], server_uid: u32) -> io::Result<()> {
        let is_foreign = |link: &&Link| ![0, server_uid].contains(&link.owner);
        match self.links.iter().filter(is_foreign).find(|link| link.is_inside(writable)) {
            Some(Link { path, owner }) => Err(io::Error::other(format!(
                "the link {path:?} is inside an export and belongs to user {owner}, so a client may \
                 have made it; if it is yours, give it to root with `chown -h`"
            ))),
            None => Ok(()),
        }
    }

    /// For a change that no one has asked the server to take up. Each link must lie outside
    /// `exports`, and belong to root, to `server_uid` or to the directory's owner.
    pub fn check_unasked(&self, exports: &[PathBuf], server_uid: u32) -> io::Result<()> {
        let trusted = [0, server_uid, self.end.symlink_metadata()?.uid()];
        for link in &self.links {
            let fault = if link.is_inside(exports) {
                "is inside an export"
            } else if !trusted.contains(&link.owner) {
                "belongs to another user than its target"
            } else {
                continue;
            };
            let (path, remedy) = (&link.path, "a reload or restart follows it");
            return Err(io::Error::other(format!("the link {path:?} {fault}; only {remedy}")));
        }
        Ok(())
    }
}

/// The true paths of the directories in which clients may have made links.
pub(crate) fn writable_directories(exports: &[ExportConfig]) -> Vec<PathBuf> {
    exports.iter().filter(|it| is_writable_directory(it)).map(ExportConfig::name).collect()
}

pub(super) fn is_writable_directory(export: &ExportConfig) -> bool {
    export.directory().is_some() && (export.is_mistyped || !export.is_read_only())
}

/// `/NAME`, for the directory's true name and for that of a symbolic link to it.
pub(super) fn short_names(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.canonicalize().into_iter().chain([dir.into()]);
    paths.filter_map(|path| Some(Path::new("/").join(path.file_name()?))).collect()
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
        // Unasked, and at a reload.
        let is_followed = |exports: &[PathBuf]| {
            let (way, uid) = (Way::to(&at("outer")), geteuid().as_raw());
            assert_eq!(way.end, at("target"));
            [way.check_unasked(exports, uid).is_ok(), way.check(exports, uid).is_ok()]
        };
        assert_eq!(is_followed(&[at("target")]), [true, true]);
        assert_eq!(is_followed(&[at("shared")]), [false, true]);
        if geteuid().is_root() {
            lchown(at("shared/inner"), Some(4001), None).unwrap();
            assert_eq!(is_followed(&[]), [false, true]);
            lchown(at("target"), Some(4001), None).unwrap();
            assert_eq!(is_followed(&[]), [true, true]);
            assert_eq!(is_followed(&[at("shared")]), [false, false]);
        }
    }
}
