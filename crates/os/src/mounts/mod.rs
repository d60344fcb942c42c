//! What is mounted where.

mod table;
mod unmount;
mod watch;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub use self::table::{Crossed, Inner, Mount, MountTable, parse, unescape};
pub use self::unmount::UnmountWatch;
pub use self::watch::MountWatch;
use super::fs::PathFd;

#[cfg(target_os = "linux")]
const MOUNT_TABLE: &str = "/proc/self/mountinfo";

/// The open table, which signals each change once, and what it said last.
#[cfg(target_os = "linux")]
static KEPT: parking_lot::Mutex<(Option<std::fs::File>, Option<Arc<MountTable>>)> =
    parking_lot::Mutex::new((None, None));

impl MountTable {
    pub fn read() -> io::Result<Self> {
        list().map(Self::new)
    }

    /// Like [`read`](Self::read) at the cost of one system call, but a mount point that has moved
    /// with a directory above it may still have its old path.
    #[cfg(target_os = "linux")]
    pub fn current() -> io::Result<Arc<Self>> {
        use std::io::{Read, Seek};

        use rustix::event::{PollFd, PollFlags, Timespec, poll};

        let (file, table) = &mut *KEPT.lock();
        let mut file = match file {
            Some(file) => &*file,
            None => file.insert(std::fs::File::open(MOUNT_TABLE)?),
        };
        let changes = poll(&mut [PollFd::new(file, PollFlags::PRI)], Some(&Timespec::default()));
        if let Some(table) = table.as_ref().filter(|_| changes == Ok(0)) {
            return Ok(Arc::clone(table));
        }
        *table = None;
        let mut text = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut text)?;
        Ok(Arc::clone(table.insert(Arc::new(Self::new(parse(&text))))))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn current() -> io::Result<Arc<Self>> {
        Self::read().map(Arc::new)
    }

    /// The [`Mount::device`] of `file`. Its own `device` differs from that on btrfs, and stands in
    /// only for a mount that is not listed, as in a chroot.
    pub fn device_of(&self, file: &PathFd, device: u64) -> io::Result<u64> {
        let (major, minor) = (rustix::fs::major(device as _), rustix::fs::minor(device as _));
        let own = u64::from(major) << 32 | u64::from(minor);
        Ok(self.get(of(file.on_same_volume())?).map_or(own, |mount| mount.device))
    }

    /// Makes [`current`](Self::current) learn the present paths.
    pub fn refresh() {
        #[cfg(target_os = "linux")]
        KEPT.lock().1.take();
    }
}

#[cfg(target_os = "linux")]
fn list() -> io::Result<Vec<Mount>> {
    let table = std::fs::read(MOUNT_TABLE).map_err(|error| match super::is_shortage(&error) {
        true => error,
        false => io::Error::other(format!("/proc must be mounted, but gave: {error}")),
    })?;
    Ok(parse(&table))
}

/// The number of the mount that `file` was opened on. It asks nothing of the file system.
#[cfg(target_os = "linux")]
pub fn of(file: BorrowedFd<'_>) -> io::Result<u64> {
    use rustix::fs::{AtFlags, StatxFlags, statx};

    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    if let Ok(status) = statx(file, c"", flags, StatxFlags::MNT_ID)
        && status.stx_mask & StatxFlags::MNT_ID.bits() != 0
    {
        return Ok(status.stx_mnt_id);
    }
    // Before Linux 5.8.
    let path = format!("/proc/self/fdinfo/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    let info = std::fs::read_to_string(path)?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or_else(|| io::Error::other("the kernel does not say which mount it is on"))
}

#[cfg(not(target_os = "linux"))]
fn list() -> io::Result<Vec<Mount>> {
    let checked = |count| usize::try_from(count).map_err(|_| io::Error::last_os_error());
    // SAFETY: with no buffer it only counts.
    let count = checked(unsafe { libc::getfsstat(std::ptr::null_mut(), 0, libc::MNT_NOWAIT) })?;
    // SAFETY: it is all integers, for which zero is valid.
    let mut mounts = vec![unsafe { std::mem::zeroed::<libc::statfs>() }; 2 * count];
    let (room, bytes) = (mounts.as_mut_ptr(), size_of_val(&mounts[..]) as _);
    // SAFETY: the kernel writes at most `bytes` to `mounts`.
    let count = checked(unsafe { libc::getfsstat(room, bytes, libc::MNT_NOWAIT) })?;
    let all: Vec<_> = mounts.iter().take(count).map(describe).collect();
    let mount = |((id, point), raw): (&(u64, std::path::PathBuf), &libc::statfs)| {
        let above = all.iter().filter(|(_, other)| other != point && point.starts_with(other));
        let parent = above.max_by_key(|(_, other)| other.as_os_str().len()).map_or(*id, |it| it.0);
        Mount {
            id: *id,
            parent,
            device: *id,
            root: "/".into(),
            point: point.clone(),
            is_whole: true,
            kind: String::from_utf8_lossy(&super::c_text(&raw.f_fstypename)).into(),
        }
    };
    Ok(all.iter().zip(&mounts).map(mount).collect())
}

#[cfg(not(target_os = "linux"))]
pub fn of(file: BorrowedFd<'_>) -> io::Result<u64> {
    Ok(describe(&rustix::fs::fstatfs(file)?).0)
}

/// A mount is known by its mount point.
#[cfg(not(target_os = "linux"))]
fn describe(mount: &libc::statfs) -> (u64, std::path::PathBuf) {
    use std::os::unix::ffi::OsStringExt;

    let point = super::c_text(&mount.f_mntonname);
    (siphasher::sip::SipHasher13::new().hash(&point), std::ffi::OsString::from_vec(point).into())
}

/// `dir` on a copy of its mount that has nothing mounted on it. Needs `CAP_SYS_ADMIN`.
#[cfg(not(portable))]
pub fn bare_copy(dir: &PathFd) -> io::Result<PathFd> {
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

    const OPEN_TREE_CLONE: libc::c_int = 1;
    let flags = OPEN_TREE_CLONE | libc::O_CLOEXEC | libc::AT_EMPTY_PATH;
    let dir = dir.on_same_volume().as_raw_fd();
    // SAFETY: it reads only the empty path.
    let copy = unsafe { libc::syscall(libc::SYS_open_tree, dir, c"".as_ptr(), flags) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else has it.
    let copy = unsafe { OwnedFd::from_raw_fd(copy as _) };
    // Closing the first descriptor detaches the copy, so that no later mount propagates to it.
    PathFd::directory(format!("/proc/self/fd/{}", copy.as_raw_fd()).as_ref())
}

#[cfg(portable)]
pub fn bare_copy(_: &PathFd) -> io::Result<PathFd> {
    Err(io::ErrorKind::Unsupported.into())
}
