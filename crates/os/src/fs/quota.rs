//! Reading disk quotas.

use std::io;

use super::PathFd;

/// A limit of zero is none.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub used: u64,
    pub soft_limit: u64,
    pub hard_limit: u64,
    /// In seconds since 1970, or zero while the soft limit is not passed.
    pub grace_ends: u64,
}

impl PathFd {
    /// The bytes and the files of a user or group on this file system, if it has a quota there.
    /// Without `CAP_SYS_ADMIN`, the thread must be that user, or in that group.
    #[cfg(not(portable))]
    pub fn quota(&self, is_group: bool, id: u32) -> io::Result<Option<[Usage; 2]>> {
        use std::os::fd::{AsFd, AsRawFd};

        const LIMIT_UNIT: u64 = 1024;
        let kind = if is_group { libc::GRPQUOTA } else { libc::USRQUOTA };
        let (fd, command) = (self.as_fd().as_raw_fd(), libc::QCMD(libc::Q_GETQUOTA, kind));
        // SAFETY: it holds only numbers.
        let mut found: libc::dqblk = unsafe { std::mem::zeroed() };
        // SAFETY: this command fills in one `dqblk`.
        if unsafe { libc::syscall(libc::SYS_quotactl_fd, fd, command, id, &raw mut found) } != 0 {
            let error = io::Error::last_os_error();
            return match error.raw_os_error() {
                // Quotas are off, this id has none, or the file system or kernel has none at all.
                Some(libc::ESRCH | libc::ENOENT | libc::ENOSYS | libc::EINVAL) => Ok(None),
                // The kernel may have to write to look a quota up.
                Some(libc::EROFS) => Ok(None),
                _ => Err(error),
            };
        }
        let bytes = Usage {
            used: found.dqb_curspace,
            soft_limit: found.dqb_bsoftlimit.saturating_mul(LIMIT_UNIT),
            hard_limit: found.dqb_bhardlimit.saturating_mul(LIMIT_UNIT),
            grace_ends: found.dqb_btime,
        };
        let files = Usage {
            used: found.dqb_curinodes,
            soft_limit: found.dqb_isoftlimit,
            hard_limit: found.dqb_ihardlimit,
            grace_ends: found.dqb_itime,
        };
        Ok(Some([bytes, files]))
    }

    /// POSIX has no quotas.
    #[cfg(portable)]
    pub fn quota(&self, _is_group: bool, _id: u32) -> io::Result<Option<[Usage; 2]>> {
        Ok(None)
    }
}
