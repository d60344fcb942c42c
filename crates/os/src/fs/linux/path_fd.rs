//! A descriptor that names a file without opening it.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::fs::types::{owner_ids, timestamps};
use crate::fs::{Access, IoMode, TimeChange};

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const LONGEST_PATH: usize = libc::PATH_MAX as usize - 1;
const LARGEST_ATTRIBUTE: usize = 1 << 16;
const ACCESS_ACL: &CStr = c"system.posix_acl_access";
const DEFAULT_ACL: &CStr = c"system.posix_acl_default";

/// Holds on to one file of any kind, wherever it moves. Getting one never follows a symbolic link,
/// blocks on a FIFO or wakes a device.
#[derive(Debug)]
pub struct PathFd(pub(super) OwnedFd);

impl PathFd {
    /// Whether a path descriptor stays with its file wherever that moves, and keeps its inode
    /// number from being reused.
    pub const FOLLOWS_FILE: bool = true;
    /// Whether the system has POSIX access control lists.
    pub const HAS_ACLS: bool = true;
    /// The owner's bits that a directory needs for its names to be used.
    pub const BITS_TO_SEARCH: u32 = 0o100;

    /// The directory at `path`, which may be reached through symbolic links.
    pub fn directory(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, PATH_ONLY | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// The file that `fd` refers to.
    pub(super) fn of(fd: impl AsFd) -> io::Result<Self> {
        Ok(Self(fs::open(MagicLink::to(fd).path(), PATH_ONLY, Mode::empty())?))
    }

    /// Another path descriptor of the same file.
    pub fn again(&self) -> io::Result<Self> {
        Self::of(self)
    }

    /// The `file` that has just been made in this directory, as `name` or without one.
    pub fn made_child(&self, _name: &[u8], file: &File) -> io::Result<Self> {
        Self::of(file)
    }

    /// Whether it can still reach its file, as it always can here.
    pub fn is_in_place(&self) -> bool {
        true
    }

    /// The directory that must be searched to open the file: none.
    pub fn needed_parent(&self) -> Option<Self> {
        None
    }

    /// A descriptor on the file's file system.
    pub fn on_same_volume(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }

    /// The entry `name` of this directory.
    pub fn child(&self, name: &[u8]) -> io::Result<Self> {
        Ok(Self(fs::openat(self, name, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty())?))
    }

    /// Like [`child`](Self::child), but never enters a mount, whose file system may be slow.
    /// Needs `openat2`.
    pub fn child_on_mount(&self, name: &[u8], io_mode: IoMode) -> io::Result<Self> {
        self.resolve(name, ResolveFlags::NO_XDEV, io_mode)
    }

    /// What `path`, of any length, leads to below this directory. It enters a mount only if it may
    /// not wait, since that mount could hang. Needs `openat2`.
    pub fn beneath(&self, mut path: &[u8], io_mode: IoMode) -> io::Result<Self> {
        let mut limits = ResolveFlags::BENEATH;
        limits.set(ResolveFlags::NO_XDEV, io_mode == IoMode::Wait);
        let mut reached = None;
        loop {
            let from = reached.as_ref().unwrap_or(self);
            if path.len() <= LONGEST_PATH {
                return from.resolve(path, limits, io_mode);
            }
            let slash = path[..LONGEST_PATH].iter().rposition(|byte| *byte == b'/');
            let slash = slash.ok_or(Errno::NAMETOOLONG)?;
            reached = Some(from.resolve(&path[..slash], limits, io_mode)?);
            path = &path[slash + 1..];
        }
    }

    fn resolve(&self, path: &[u8], limits: ResolveFlags, io_mode: IoMode) -> io::Result<Self> {
        let mut limits = limits | ResolveFlags::NO_SYMLINKS;
        limits.set(ResolveFlags::CACHED, io_mode == IoMode::CachedOnly);
        Ok(Self(fs::openat2(self, path, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty(), limits)?))
    }

    /// Opens the file itself, which must be a regular file or a directory.
    pub fn open(&self, access: Access) -> io::Result<File> {
        // Without NONBLOCK this would wait for another program to give up its lease.
        let flags = access.flags() | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(fs::open(MagicLink::to(self).path(), flags, Mode::empty())?.into())
    }

    /// Where the kernel last saw the file. It is only a hint.
    pub fn last_path(&self) -> io::Result<Vec<u8>> {
        Ok(fs::readlink(MagicLink::to(self).path(), Vec::new())?.into_bytes())
    }

    /// The target of this symbolic link.
    pub fn link_target(&self) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(self, c"", Vec::new())?.into_bytes())
    }

    /// The POSIX access control list, as the kernel encodes it.
    pub fn access_acl(&self) -> io::Result<Option<Vec<u8>>> {
        self.attribute(ACCESS_ACL)
    }

    /// Whether new files in this directory inherit an access control list.
    pub fn has_default_acl(&self) -> io::Result<bool> {
        Ok(self.default_acl()?.is_some())
    }

    /// The list that they inherit.
    pub fn default_acl(&self) -> io::Result<Option<Vec<u8>>> {
        self.attribute(DEFAULT_ACL)
    }

    /// Replaces or removes the access or the default list. Not for a symbolic link.
    pub fn set_acl(&self, is_default: bool, acl: Option<&[u8]>) -> io::Result<()> {
        let (link, name) = (MagicLink::to(self), if is_default { DEFAULT_ACL } else { ACCESS_ACL });
        let done = match acl {
            Some(acl) => fs::setxattr(link.path(), name, acl, fs::XattrFlags::empty()),
            None => fs::removexattr(link.path(), name),
        };
        match done {
            Err(Errno::NODATA) if acl.is_none() => Ok(()),
            // How some file systems say that they have no room for so many entries.
            Err(Errno::TOOBIG | Errno::RANGE) => Err(Errno::NOSPC.into()),
            done => Ok(done?),
        }
    }

    fn attribute(&self, name: &CStr) -> io::Result<Option<Vec<u8>>> {
        let link = MagicLink::to(self);
        let fetch = |room: &mut [u8]| {
            fs::getxattr(link.path(), name, &mut *room).map(|length| room[..length].to_vec())
        };
        let value = match fetch(&mut [0; 256]) {
            Err(Errno::RANGE) => fetch(&mut vec![0; LARGEST_ATTRIBUTE]),
            value => value,
        };
        match value {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(None),
            value => Ok(Some(value?)),
        }
    }

    /// Changes the mode. Not for a symbolic link.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        Ok(fs::chmod(MagicLink::to(self).path(), Mode::from_raw_mode(mode))?)
    }

    /// Changes the owner and group, of a symbolic link itself too.
    pub fn set_owner(&self, uid: Option<u32>, gid: Option<u32>) -> io::Result<()> {
        let (uid, gid) = owner_ids(uid, gid)?;
        Ok(fs::chownat(self, c"", uid, gid, AtFlags::EMPTY_PATH)?)
    }

    /// Changes the times, of a symbolic link itself too.
    pub fn set_times(&self, accessed: TimeChange, modified: TimeChange) -> io::Result<()> {
        let times = timestamps(accessed, modified);
        match fs::utimensat(self, c"", &times, AtFlags::EMPTY_PATH) {
            // Before Linux 5.8.
            Err(Errno::INVAL) => {
                Ok(fs::utimensat(CWD, MagicLink::to(self).path(), &times, AtFlags::empty())?)
            }
            set => Ok(set?),
        }
    }

    /// Makes and opens a regular file in this directory.
    pub fn make_file(&self, name: &[u8], mode: u32) -> io::Result<File> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::from_raw_mode(mode))?.into())
    }

    /// Makes a regular file that has no name until it is [`link`](Self::link)ed.
    pub fn make_unnamed_file(&self, mode: u32) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(fs::openat(self, c".", flags, Mode::from_raw_mode(mode))?.into())
    }

    pub fn make_directory(&self, name: &[u8], mode: u32) -> io::Result<()> {
        Ok(fs::mkdirat(self, name, Mode::from_raw_mode(mode))?)
    }

    pub fn make_symlink(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(target, self, name)?)
    }

    /// Makes a device, a socket or a FIFO.
    pub fn make_special(
        &self,
        name: &[u8],
        kind: FileType,
        mode: u32,
        (major, minor): (u32, u32),
    ) -> io::Result<()> {
        // The system call would silently drop the higher bits.
        if major >= 1 << 12 || minor >= 1 << 20 {
            return Err(Errno::INVAL.into());
        }
        Ok(fs::mknodat(self, name, kind, Mode::from_raw_mode(mode), fs::makedev(major, minor))?)
    }

    /// Gives `file` a name in this directory.
    pub fn link(&self, name: &[u8], file: &Self) -> io::Result<()> {
        Ok(fs::linkat(CWD, MagicLink::to(file).path(), self, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    pub fn remove(&self, name: &[u8], is_directory: bool) -> io::Result<()> {
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(fs::unlinkat(self, name, flags)?)
    }

    pub fn rename(&self, name: &[u8], to_dir: &Self, to_name: &[u8]) -> io::Result<()> {
        Ok(fs::renameat(self, name, to_dir, to_name)?)
    }
}

impl AsFd for PathFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor's path under `/proc`, for calls that refuse an `O_PATH` descriptor. Following it
/// ends at the very file, even when that is a symbolic link.
pub(super) struct MagicLink([u8; 32]);

impl MagicLink {
    pub(super) fn to(fd: impl AsFd) -> Self {
        let mut path = [0; 32];
        write!(&mut path[..], "/proc/self/fd/{}", fd.as_fd().as_raw_fd()).expect("any number fits");
        Self(path)
    }

    pub(super) fn path(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).expect("zeros follow the path")
    }
}
