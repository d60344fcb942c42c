//! Names that the server itself depends on: those that lead to its exports and its state directory.
//!
//! Whoever could replace one would choose what the next start serves, or where it finds its keys.
//! So no client changes them, and none enters the state directory.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use foldhash::HashMap;
use pacenfs_os::fs::{Entry, PathFd, Status, Time};
use pacenfs_store::{Error, Result};
use rustix::fs::FileType;
use smallvec::SmallVec;

use super::borders::Borders;
use super::location::path_of;
use super::reached::Dir;
use super::store::LocalStore;
use super::tree::Tree;

/// One name on the way to a directory.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Only its last name may be a symbolic link.
    pub path: PathBuf,
    /// The device and inode of the directory that holds it, which a bind mount may show elsewhere.
    pub parent: Option<(u64, u64)>,
}

#[doc(hidden)]
#[derive(Default)]
pub struct Reserved {
    /// By their folded names.
    steps: HashMap<Vec<u8>, Vec<Step>>,
    hidden: Option<Step>,
    /// The device, inode and birth time of the hidden directory.
    hidden_now: ArcSwapOption<(u64, u64, Option<Time>)>,
}

impl Step {
    fn name(&self) -> &[u8] {
        self.path.file_name().map_or(&[], OsStr::as_bytes)
    }

    /// In doubt, it is.
    fn is_in(&self, dir: &PathFd) -> bool {
        let folded = |path: &Path| fold(path.as_os_str().as_bytes());
        dir.status().ok().is_none_or(|it| self.parent == Some((it.device, it.inode)))
            || path_of(dir).is_ok_and(|path| self.path.parent().map(folded) == Some(folded(&path)))
    }
}

impl Reserved {
    /// Reserves `steps`, and hides the directory `hidden`. This may block.
    pub fn new(steps: impl IntoIterator<Item = Step>, hidden: Option<Step>) -> Self {
        let mut this = Self { hidden: hidden.clone(), ..Self::default() };
        for step in steps.into_iter().chain(hidden) {
            let alike = this.steps.entry(key(step.name()).into_vec()).or_default();
            if !alike.contains(&step) {
                alike.push(step);
            }
        }
        this.find_hidden();
        this
    }

    /// The directory may have been made anew. This may block.
    fn find_hidden(&self) {
        if let Some(hidden) = &self.hidden
            && let Ok(now) = PathFd::directory(&hidden.path).and_then(|dir| dir.status())
        {
            self.hidden_now.store(Some(Arc::new((now.device, now.inode, now.born))));
        }
    }

    fn is_hidden_name(&self, dir: &PathFd, name: &[u8]) -> bool {
        self.hidden.as_ref().is_some_and(|it| it.name().eq_ignore_ascii_case(name) && it.is_in(dir))
    }
}

impl LocalStore {
    /// Replaces what was reserved before.
    #[doc(hidden)]
    pub fn reserve(&self, reserved: Arc<Reserved>) {
        self.tree().reserved.store(reserved);
    }

    /// Also reserves the ways to `dirs`, by their paths alone, in place of the last such call's.
    #[doc(hidden)]
    pub fn reserve_inner(&self, dirs: &[&Path]) {
        let paths = dirs.iter().flat_map(|dir| dir.ancestors());
        let steps = paths.map(|path| Step { path: path.into(), parent: None });
        let inner = (!dirs.is_empty()).then(|| Arc::new(Reserved::new(steps, None)));
        self.tree().reserved_inner.store(inner);
    }
}

impl Tree {
    /// Hides the store's own state directory if it lies inside, unless another is hidden. This may block.
    pub(super) fn hide_state(&self, dir: &Path) {
        let reserved = self.reserved.load();
        if reserved.hidden.is_some() {
            return reserved.find_hidden();
        }
        let root = self.open_root().and_then(|root| path_of(&root.node.fd));
        let (Ok(root), Ok(dir)) = (root, dir.canonicalize()) else { return };
        let step = |path: &Path| {
            let parent = path.parent().and_then(|parent| parent.metadata().ok());
            Step { path: path.into(), parent: parent.map(|it| (it.dev(), it.ino())) }
        };
        let inside = dir.ancestors().take_while(|path| path.starts_with(&root) && *path != root);
        let steps = Vec::from_iter(inside.map(step));
        if let Some(hidden) = steps.first().cloned() {
            self.reserved.store(Arc::new(Reserved::new(steps, Some(hidden))));
        }
    }

    /// Fails if no client may add, remove or replace `name` in `dir`.
    pub(super) fn check_unreserved(&self, dir: &PathFd, name: &[u8]) -> Result<()> {
        let key = key(name);
        let has = |reserved: &Reserved| {
            reserved.steps.get(&*key).is_some_and(|alike| alike.iter().any(|step| step.is_in(dir)))
        };
        match has(&self.reserved.load()) || self.reserved_inner.load().as_deref().is_some_and(has) {
            true => Err(Error::AccessDenied),
            false => Ok(()),
        }
    }

    /// Fails if a file that is to lose its name in `dir` has a reserved one there. A file system may
    /// know other spellings than [`fold`] does, such as FAT's short names.
    pub(super) fn check_unreserved_file(
        &self,
        dir: &PathFd,
        (file, kind): (&PathFd, FileType),
    ) -> Result<()> {
        if !matches!(kind, FileType::Directory | FileType::Symlink) {
            return Ok(());
        }
        let identity = |fd: &PathFd| fd.status().map(|it| (it.device, it.inode));
        let (reserved, here) = (self.reserved.load(), Some(identity(dir)?));
        let alike = reserved.steps.values().flatten();
        for name in alike.filter(|step| step.parent == here).map(Step::name) {
            // A mount may hang, and the kernel keeps it in its place.
            if self.opening(|| Borders::around(dir))?.has_mount_on(dir, name) {
                continue;
            }
            match self.opening(|| self.modes.child(dir, name)) {
                Ok(step) if identity(&step)? == identity(file)? => return Err(Error::AccessDenied),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// Like [`check_unreserved`](Self::check_unreserved), for a new name. Programs that make a whole path expect to hear that it exists.
    pub(super) fn check_unreserved_new(&self, dir: Dir<'_>, name: &[u8]) -> Result<()> {
        self.check_unreserved(dir.fd, name)
            .map_err(|error| self.open_entry(dir, name).map_or(error, |_| Error::Exists))
    }

    /// Fails if `file`, which has `name` in `dir`, is the hidden directory.
    pub(super) fn check_unhidden(
        &self,
        (dir, name): (&PathFd, &[u8]),
        file: &Status,
    ) -> io::Result<()> {
        let is_hidden = file.is_dir() && {
            let reserved = self.reserved.load();
            reserved.hidden_now.load().as_deref() == Some(&(file.device, file.inode, file.born))
                || reserved.is_hidden_name(dir, name)
        };
        if is_hidden { Err(rustix::io::Errno::ACCESS.into()) } else { Ok(()) }
    }

    /// A test for whether an entry of `dir` is the hidden directory.
    pub(super) fn hider<'a>(&self, dir: Dir<'a>) -> impl Fn(&Entry<'_>) -> bool + use<'a> {
        let reserved = self.reserved.load_full();
        let here = reserved.hidden_now.load_full().filter(|it| it.0 == dir.volume.device());
        move |entry| {
            // A listed number may be a subvolume's, or be used again by now.
            let is_it = |it: &(u64, u64, Option<Time>)| {
                let identity = |file: Status| (file.device, file.inode, file.born);
                it.1 == entry.inode && dir.fd.status_of(entry.name).map(identity).ok() == Some(*it)
            };
            here.as_deref().is_some_and(is_it) || reserved.is_hidden_name(dir.fd, entry.name)
        }
    }

    /// Whether a file on `device` may lie in the hidden directory.
    pub(super) fn may_hide_on(&self, device: u64) -> bool {
        self.reserved.load().hidden_now.load().as_ref().is_some_and(|it| it.0 == device)
    }
}

/// FAT also ignores the dots at the end of a name.
fn key(name: &[u8]) -> SmallVec<[u8; 256]> {
    fold(&name[..name.iter().rposition(|&byte| byte != b'.').map_or(0, |last| last + 1)])
}

/// Linux has no one way to ask whether a directory ignores case, so each is taken to.
#[doc(hidden)]
pub fn fold(name: &[u8]) -> SmallVec<[u8; 256]> {
    if name.is_ascii() {
        return name.iter().map(u8::to_ascii_uppercase).collect();
    }
    // Down and then up, since some letters have two forms in one case.
    String::from_utf8_lossy(name).to_lowercase().to_uppercase().as_bytes().into()
}
