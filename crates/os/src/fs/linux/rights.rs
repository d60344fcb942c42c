//! Asking the kernel what this thread may do with a file.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::LazyLock;

use rustix::fs::{self, AtFlags, StatVfsMountFlags, StatxAttributes, StatxFlags};
use rustix::{process, thread};

use super::PathFd;
use super::path_fd::MagicLink;
use crate::child;
use crate::fs::Right;

/// It came with Linux 5.8, and older container runtimes forbid it.
static HAS_FACCESSAT2: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: the path is a C string.
    unsafe { libc::syscall(libc::SYS_faccessat2, libc::AT_FDCWD, c"/".as_ptr(), 0, 0) == 0 }
});

impl PathFd {
    /// Fails as a use of `right` by this thread's effective user and groups would.
    pub fn check(&self, right: Right) -> io::Result<()> {
        if !*HAS_FACCESSAT2 {
            return self.check_by_real_ids(right);
        }
        let (fd, flags) = (self.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_EACCESS);
        // SAFETY: the path is a C string.
        let result =
            unsafe { libc::syscall(libc::SYS_faccessat2, fd, c"".as_ptr(), right.bits(), flags) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// The older call goes by the real ids. A thread must keep those, or the user could kill it.
    fn check_by_real_ids(&self, right: Right) -> io::Result<()> {
        let check = || Ok(fs::access(MagicLink::to(self).path(), right)?);
        if (process::getuid(), process::getgid()) == (process::geteuid(), process::getegid()) {
            return check();
        }
        child::run(|| {
            thread::set_thread_res_gid(process::getegid(), None, None)?;
            thread::set_thread_res_uid(process::geteuid(), None, None)?;
            check()
        })?
    }

    /// Whether the file is immutable or append-only.
    pub fn is_protected(&self) -> io::Result<bool> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let found = fs::statx(self, c"", flags, StatxFlags::empty())?.stx_attributes;
        Ok(found.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND))
    }

    /// Whether its mount lets no program be run on this machine.
    pub fn is_on_noexec_mount(&self) -> io::Result<bool> {
        Ok(fs::fstatvfs(self)?.f_flag.contains(StatVfsMountFlags::NOEXEC))
    }
}

#[test]
fn the_older_call_answers_for_the_effective_user_and_leaves_the_real_one() {
    use std::os::unix::fs::PermissionsExt;

    let real = process::getuid();
    if real.is_root() {
        crate::identity::set_user(65_534).unwrap();
    }
    let dir = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o500)).unwrap();
    let fd = PathFd::directory(dir.path()).unwrap();
    let check = |right| fd.check_by_real_ids(right).map_err(|error| error.kind());
    assert_eq!(check(Right::READ_OK), Ok(()));
    assert_eq!(check(Right::WRITE_OK), Err(io::ErrorKind::PermissionDenied));
    assert_eq!(process::getuid(), real);
}
