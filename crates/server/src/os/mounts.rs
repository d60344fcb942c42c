//! What is mounted where, and waiting for that to change.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

/// A number for each mount, with its mount point.
pub(crate) type Mounts = Vec<(u64, PathBuf)>;

#[cfg(target_os = "linux")]
const MOUNT_TABLE: &str = "/proc/self/mountinfo";

/// `parse` reads the format of proc_pid_mountinfo(5).
#[cfg(target_os = "linux")]
pub(crate) fn list(parse: impl FnOnce(&[u8]) -> Mounts) -> io::Result<Mounts> {
    let table = std::fs::read(MOUNT_TABLE)
        .map_err(|error| io::Error::other(format!("/proc must be mounted, but gave: {error}")))?;
    Ok(parse(&table))
}

/// The number of the mount that `file` was opened on.
#[cfg(target_os = "linux")]
pub(crate) fn of(file: BorrowedFd<'_>) -> io::Result<u64> {
    let path = format!("/proc/self/fdinfo/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    let info = std::fs::read_to_string(path)?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or_else(|| io::Error::other("the kernel does not say which mount it is on"))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn list(_: impl FnOnce(&[u8]) -> Mounts) -> io::Result<Mounts> {
    let checked = |count| usize::try_from(count).map_err(|_| io::Error::last_os_error());
    // SAFETY: with no buffer it only counts.
    let count = checked(unsafe { libc::getfsstat(std::ptr::null_mut(), 0, libc::MNT_NOWAIT) })?;
    // SAFETY: it is all integers, for which zero is valid.
    let mut mounts = vec![unsafe { std::mem::zeroed::<libc::statfs>() }; 2 * count];
    let (room, bytes) = (mounts.as_mut_ptr(), size_of_val(&mounts[..]) as _);
    // SAFETY: the kernel writes at most `bytes` to `mounts`.
    let count = checked(unsafe { libc::getfsstat(room, bytes, libc::MNT_NOWAIT) })?;
    Ok(mounts.iter().take(count).map(describe).collect())
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn of(file: BorrowedFd<'_>) -> io::Result<u64> {
    Ok(describe(&rustix::fs::fstatfs(file)?).0)
}

/// A mount is known by its mount point.
#[cfg(not(target_os = "linux"))]
fn describe(mount: &libc::statfs) -> (u64, PathBuf) {
    use std::os::unix::ffi::OsStringExt;

    let point = super::c_text(&mount.f_mntonname);
    (siphasher::sip::SipHasher13::new().hash(&point), std::ffi::OsString::from_vec(point).into())
}

/// The kernel signals "priority" on the mount table at each change, so waiting costs no wake-up.
#[cfg(not(portable))]
pub(crate) struct MountWatch(tokio::io::unix::AsyncFd<std::fs::File>);

#[cfg(not(portable))]
impl MountWatch {
    /// Must be called inside a tokio runtime.
    pub fn new() -> io::Result<Self> {
        let (table, interest) = (std::fs::File::open(MOUNT_TABLE)?, tokio::io::Interest::PRIORITY);
        // SAFETY: the `File` owns its descriptor, and nothing here reaches it to close or replace it.
        Ok(Self(unsafe { tokio::io::unix::AsyncFd::register_with_interest(table, interest) }?))
    }

    /// Returns once there has been a change since it last returned, or since `new`.
    pub async fn changed(&self) -> io::Result<()> {
        self.0.ready(tokio::io::Interest::PRIORITY).await.map(|mut ready| ready.clear_ready())
    }
}

/// Looks at the mounts once a second.
#[cfg(portable)]
pub(crate) struct MountWatch(parking_lot::Mutex<Mounts>);

#[cfg(portable)]
impl MountWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Self::look()?.into()))
    }

    /// Returns once there has been a change since it last returned, or since `new`.
    pub async fn changed(&self) -> io::Result<()> {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            // A look that fails, as for want of a descriptor, is made up for by the next.
            if let Ok(now) = Self::look()
                && std::mem::replace(&mut *self.0.lock(), now.clone()) != now
            {
                return Ok(());
            }
        }
    }

    /// Only differences matter, so a table that comes as text need not be taken apart.
    fn look() -> io::Result<Mounts> {
        list(|table| vec![(siphasher::sip::SipHasher13::new().hash(table), PathBuf::new())])
    }
}
