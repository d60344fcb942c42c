//! Naming a file without `O_PATH`: by a descriptor for reading if there can be one, and by its
//! directory and name.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::Arg;

use super::status::{status_at, status_of_open};
use super::unsupported;
use crate::fs::types::{owner_ids, timestamps};
use crate::fs::{Access, HandleKind, IoMode, KernelHandle, Status, TimeChange};
use crate::is_shortage;

/// With these, a FIFO or terminal that takes a file's name just before it is opened does no harm.
const CAREFUL: OFlags =
    OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Names one file of any kind, and never follows a symbolic link.
///
/// It may lose a file that is renamed. Its calls then fail with `WouldBlock`, and it must be opened
/// again. Those on a file that is not held check the name and then use it, so in a race they
/// can meet another entry of the same directory, but nothing beyond it.
#[derive(Debug)]
pub struct PathFd {
    identity: Identity,
    /// Only a regular file or a directory is held, and only if it can be read.
    held: OnceLock<Arc<File>>,
    /// `None` for a directory that was not reached through another.
    place: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Identity {
    device: u64,
    inode: u64,
    kind: FileType,
}

impl From<&Status> for Identity {
    fn from(status: &Status) -> Self {
        Self { device: status.device, inode: status.inode, kind: status.kind }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Place {
    pub dir: Arc<File>,
    pub name: Box<[u8]>,
}

impl Place {
    fn open(&self, flags: OFlags) -> io::Result<File> {
        Ok(fs::openat(&self.dir, &*self.name, flags | CAREFUL, Mode::empty())?.into())
    }
}

impl PathFd {
    /// Whether a path descriptor stays with its file wherever that moves, and keeps its inode
    /// number from being reused.
    pub const FOLLOWS_FILE: bool = false;
    pub const HAS_ACLS: bool = false;
    /// The owner's bits that a directory needs for its names to be used. It has to be opened.
    pub const BITS_TO_SEARCH: u32 = 0o500;

    /// The directory at `path`, which may be reached through symbolic links.
    pub fn directory(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Self::holding(Arc::new(fs::open(path, flags, Mode::empty())?.into()), None)
    }

    fn holding(file: Arc<File>, place: Option<Place>) -> io::Result<Self> {
        Ok(Self { identity: (&status_of_open(&file)?).into(), held: file.into(), place })
    }

    /// Another path descriptor of the same file.
    pub fn again(&self) -> io::Result<Self> {
        Ok(Self { identity: self.identity, held: self.held.clone(), place: self.place.clone() })
    }

    /// The `file` that has just been made as `name` in this directory.
    pub fn made_child(&self, name: &[u8], file: &File) -> io::Result<Self> {
        let (identity, place) = ((&status_of_open(file)?).into(), Some(self.place_of(name)?));
        let made = Self { identity, held: OnceLock::new(), place };
        // A descriptor that can write may keep the file from being run, so it is the second choice.
        let held = made.open(Access::Read).or_else(|_| file.try_clone())?;
        Ok(Self { held: Arc::new(held).into(), ..made })
    }

    /// The entry `name` of this directory.
    pub fn child(&self, name: &[u8]) -> io::Result<Self> {
        let place = self.place_of(name)?;
        let identity = Identity::from(&status_at(&place.dir, name)?);
        if matches!(identity.kind, FileType::RegularFile | FileType::Directory) {
            match place.open(OFlags::RDONLY) {
                Ok(file) => return Self::holding(Arc::new(file), Some(place)),
                Err(error) if is_shortage(&error) => return Err(error),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(error),
                Err(_) => {}
            }
        }
        Ok(Self { identity, held: OnceLock::new(), place: Some(place) })
    }

    pub fn child_on_mount(&self, _: &[u8], _: IoMode) -> io::Result<Self> {
        unsupported()
    }

    pub fn beneath(&self, _: &[u8], _: IoMode) -> io::Result<Self> {
        unsupported()
    }

    pub fn by_handle(_: &File, _: &KernelHandle) -> io::Result<Self> {
        unsupported()
    }

    fn place_of(&self, name: &[u8]) -> io::Result<Place> {
        Ok(Place { dir: Arc::clone(self.as_directory()?), name: name.into() })
    }

    /// The descriptor of this directory, which its mode may have kept from being opened before.
    pub(super) fn as_directory(&self) -> io::Result<&Arc<File>> {
        if self.identity.kind != FileType::Directory {
            return Err(Errno::NOTDIR.into());
        }
        match self.held.get() {
            Some(dir) => Ok(dir),
            None => self.open(Access::Read).map(|dir| self.held.get_or_init(|| Arc::new(dir))),
        }
    }

    /// The directory that must be searched to open the file.
    pub fn needed_parent(&self) -> Option<Self> {
        Self::holding(Arc::clone(&self.place.as_ref()?.dir), None).ok()
    }

    /// Whether the file still has the name that it was found by.
    pub fn is_in_place(&self) -> bool {
        self.place.is_none() || self.checked_place().is_ok()
    }

    pub(super) fn checked_place(&self) -> io::Result<(&Place, Status)> {
        let place = self.place.as_ref().ok_or(Errno::PERM)?;
        match status_at(&place.dir, &*place.name) {
            Ok(status) if self.identity == (&status).into() => Ok((place, status)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Err(self.lost()),
        }
    }

    /// Only a link count proves that the file is gone rather than moved.
    fn lost(&self) -> io::Error {
        let is_removed = |file: &Arc<File>| status_of_open(file).is_ok_and(|now| now.links == 0);
        if self.held.get().is_some_and(is_removed) { Errno::NOENT } else { Errno::AGAIN }.into()
    }

    /// A descriptor on the file's file system.
    pub fn on_same_volume(&self) -> BorrowedFd<'_> {
        let parent = self.place.as_ref().map(|place| &place.dir);
        self.held.get().or(parent).expect("it is held, or has a place").as_fd()
    }

    /// Opens the file itself, which must be a regular file or a directory.
    pub fn open(&self, access: Access) -> io::Result<File> {
        let flags = access.flags() | CAREFUL;
        let is_same =
            |file: &File| status_of_open(file).is_ok_and(|it| self.identity == (&it).into());
        if let Some(dir) = self.held.get().filter(|_| self.identity.kind == FileType::Directory) {
            return Ok(fs::openat(dir, c".", flags, Mode::empty())?.into());
        }
        match self.checked_place().and_then(|(place, _)| place.open(flags)) {
            Ok(file) if is_same(&file) => return Ok(file),
            Err(error) if self.is_in_place() || error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(error);
            }
            _ => {}
        }
        // It was renamed during the call.
        let path = self.held.get().and_then(|file| path_of(file).ok());
        let path = path
            .filter(|path| status_at(CWD, &**path).is_ok_and(|it| self.identity == (&it).into()));
        let opened = path.and_then(|path| fs::open(path, flags, Mode::empty()).ok());
        opened.map(File::from).filter(is_same).ok_or_else(|| self.lost())
    }

    pub fn status(&self) -> io::Result<Status> {
        match self.held.get() {
            Some(file) => status_of_open(file),
            None => Ok(self.checked_place()?.1),
        }
    }

    /// There is no way to get past the kernel's cache, so this only looks.
    pub fn refresh(&self) -> io::Result<()> {
        self.status().map(drop)
    }

    /// The status of this directory's entry `name`.
    pub fn status_of(&self, name: impl Arg) -> io::Result<Status> {
        status_at(self.as_directory()?, name)
    }

    /// There is no way to ask only the cache here.
    pub fn cached_status_of(&self, name: impl Arg) -> io::Result<Status> {
        let name = name.as_cow_c_str()?;
        if name.is_empty() { self.status() } else { self.status_of(&*name) }
    }

    /// The handle of this directory's entry `name`, or of the file itself if that is empty.
    pub fn handle_of(&self, name: impl Arg, kind: HandleKind) -> io::Result<KernelHandle> {
        let name = name.as_cow_c_str()?;
        if !name.is_empty() {
            return KernelHandle::of(self.as_directory()?.as_fd(), &*name, kind);
        }
        match self.held.get() {
            Some(file) => KernelHandle::of(file.as_fd(), c"", kind),
            None => {
                let (place, _) = self.checked_place()?;
                KernelHandle::of(place.dir.as_fd(), &*place.name, kind)
            }
        }
    }

    /// Where the kernel last saw the file. It is only a hint.
    pub fn last_path(&self) -> io::Result<Vec<u8>> {
        match self.held.get() {
            Some(file) => path_of(file),
            None => {
                let (place, _) = self.checked_place()?;
                Ok([&path_of(&place.dir)?, &b"/"[..], &place.name].concat())
            }
        }
    }

    /// The target of this symbolic link.
    pub fn link_target(&self) -> io::Result<Vec<u8>> {
        let (place, _) = self.checked_place()?;
        let target = fs::readlinkat(&place.dir, &*place.name, Vec::new());
        // Otherwise it may be the target of a link that has taken the name.
        self.checked_place()?;
        Ok(target?.into_bytes())
    }

    /// POSIX access control lists are Linux's. The kernel applies any other kind by itself.
    pub fn access_acl(&self) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    pub fn has_default_acl(&self) -> io::Result<bool> {
        Ok(false)
    }

    pub fn default_acl(&self) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    pub fn set_acl(&self, _is_default: bool, _acl: Option<&[u8]>) -> io::Result<()> {
        super::unsupported()
    }

    /// Changes the mode. Not for a symbolic link.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        if let Some(file) = self.held.get() {
            return Ok(fs::fchmod(file, Mode::from_raw_mode(mode as _))?);
        }
        let (place, _) = self.checked_place()?;
        let (dir, name) = (place.dir.as_raw_fd(), std::ffi::CString::new(&*place.name)?);
        // SAFETY: `name` is a C string that outlives the call.
        let result =
            unsafe { libc::fchmodat(dir, name.as_ptr(), mode as _, libc::AT_SYMLINK_NOFOLLOW) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Changes the owner and group, of a symbolic link itself too.
    pub fn set_owner(&self, uid: Option<u32>, gid: Option<u32>) -> io::Result<()> {
        let (uid, gid) = owner_ids(uid, gid)?;
        if let Some(file) = self.held.get() {
            return Ok(fs::fchown(file, uid, gid)?);
        }
        let (place, _) = self.checked_place()?;
        Ok(fs::chownat(&place.dir, &*place.name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Changes the times, of a symbolic link itself too.
    pub fn set_times(&self, accessed: TimeChange, modified: TimeChange) -> io::Result<()> {
        let times = timestamps(accessed, modified);
        if let Some(file) = self.held.get() {
            return Ok(fs::futimens(file, &times)?);
        }
        let (place, _) = self.checked_place()?;
        Ok(fs::utimensat(&place.dir, &*place.name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

#[cfg(target_vendor = "apple")]
fn path_of(file: &File) -> io::Result<Vec<u8>> {
    Ok(fs::getpath(file)?.into_bytes())
}

#[cfg(not(target_vendor = "apple"))]
fn path_of(file: &File) -> io::Result<Vec<u8>> {
    Ok(fs::readlink(format!("/proc/self/fd/{}", file.as_raw_fd()), Vec::new())?.into_bytes())
}
