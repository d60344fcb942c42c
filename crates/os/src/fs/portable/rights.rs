//! POSIX cannot ask what one may do with a descriptor's file. The kernel decides when it is opened.

use std::io;

use rustix::fs::{self, StatVfsMountFlags};
use rustix::io::Errno;

use super::{PathFd, unsupported};
use crate::fs::Right;

impl PathFd {
    /// Knows only of a read-only mount.
    pub fn check(&self, right: Right) -> io::Result<()> {
        let flags = fs::fstatvfs(self.on_same_volume())?.f_flag;
        if right == Right::WRITE_OK && flags.contains(StatVfsMountFlags::RDONLY) {
            return Err(Errno::ROFS.into());
        }
        unsupported()
    }

    pub fn is_protected(&self) -> io::Result<bool> {
        Ok(false)
    }

    pub fn is_on_noexec_mount(&self) -> io::Result<bool> {
        Ok(false)
    }
}
