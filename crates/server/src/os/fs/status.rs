//! What the kernel says about one file.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::fs::{self, AtFlags, FileType, StatxAttributes, StatxFlags, StatxTimestamp};
use rustix::path::Arg;

use super::Anchor;

/// Seconds and nanoseconds since the start of 1970.
pub(crate) type Time = (i64, u32);

/// The result of `statx`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    /// The file system's device number, which lasts only until it is unmounted.
    pub device: u64,
    pub inode: u64,
    pub kind: FileType,
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub used: u64,
    /// The major and minor number of a device file.
    pub special: (u32, u32),
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
    pub born: Option<Time>,
    pub is_mount_root: bool,
}

impl Status {
    pub(crate) fn is_dir(&self) -> bool {
        self.kind == FileType::Directory
    }
}

/// Which sort of handle to ask the kernel for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HandleKind {
    /// The one that the kernel's own NFS server would use.
    Exportable,
    /// One that only identifies the file, which overlayfs has since Linux 6.6.
    Identifying,
}

/// The kernel's handle for a file: in practice its inode number and generation.
#[repr(C)]
pub(crate) struct KernelHandle {
    bytes: u32,
    format: i32,
    words: [u32; 32],
}

impl KernelHandle {
    pub(crate) fn words(&self) -> &[u32] {
        &self.words[..self.bytes.div_ceil(4) as usize]
    }
}

impl Anchor {
    pub(crate) fn status(&self) -> io::Result<Status> {
        self.status_of(c"")
    }

    /// The status of this directory's entry `name`, or of the file itself if that is empty.
    pub(crate) fn status_of(&self, name: impl Arg) -> io::Result<Status> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let raw = fs::statx(self, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |time: StatxTimestamp| (time.tv_sec, time.tv_nsec);
        Ok(Status {
            device: fs::makedev(raw.stx_dev_major, raw.stx_dev_minor),
            inode: raw.stx_ino,
            kind: FileType::from_raw_mode(raw.stx_mode.into()),
            mode: u32::from(raw.stx_mode) & 0o7777,
            links: raw.stx_nlink,
            uid: raw.stx_uid,
            gid: raw.stx_gid,
            size: raw.stx_size,
            used: raw.stx_blocks.saturating_mul(512),
            special: (raw.stx_rdev_major, raw.stx_rdev_minor),
            accessed: time(raw.stx_atime),
            modified: time(raw.stx_mtime),
            changed: time(raw.stx_ctime),
            born: (raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(raw.stx_btime)),
            is_mount_root: raw.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        })
    }

    /// The handle of this directory's entry `name`, or of the file itself if that is empty.
    pub(crate) fn handle_of(&self, name: impl Arg, kind: HandleKind) -> io::Result<KernelHandle> {
        let mut handle = KernelHandle { bytes: 128, format: 0, words: [0; 32] };
        let mut mount: libc::c_int = 0;
        let flags = match kind {
            HandleKind::Exportable => libc::AT_EMPTY_PATH,
            HandleKind::Identifying => libc::AT_EMPTY_PATH | libc::AT_HANDLE_FID,
        };
        let fd = self.as_fd().as_raw_fd();
        let result = name.into_with_c_str(|name| {
            let (name, handle, mount) = (name.as_ptr(), &raw mut handle, &raw mut mount);
            // SAFETY: `handle` has the layout of `file_handle`, followed by the room that its
            // first field announces. All three pointers outlive the call.
            Ok(unsafe {
                libc::syscall(libc::SYS_name_to_handle_at, fd, name, handle, mount, flags)
            })
        })?;
        if result == 0 { Ok(handle) } else { Err(io::Error::last_os_error()) }
    }
}
