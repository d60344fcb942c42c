//! The kernel's own handles, for the generation numbers in them and to open files by.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::path::Arg;

use super::Family;

/// Which sort of handle to ask the kernel for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleKind {
    /// The one that the kernel's own NFS server would use.
    Exportable,
    /// One that only identifies the file, which overlayfs has since Linux 6.6.
    Identifying,
}

/// The kernel's handle for a file: in practice its inode number and generation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct KernelHandle {
    bytes: u32,
    format: i32,
    words: [u32; 32],
}

impl KernelHandle {
    /// The handle of the entry `name` of `dir`, or of `dir` itself if that is empty.
    #[cfg(target_os = "linux")]
    pub(super) fn of(dir: BorrowedFd<'_>, name: impl Arg, kind: HandleKind) -> io::Result<Self> {
        let mut handle = Self { bytes: 128, format: 0, words: [0; 32] };
        let mut mount: libc::c_int = 0;
        let flags = match kind {
            HandleKind::Exportable => libc::AT_EMPTY_PATH,
            HandleKind::Identifying => libc::AT_EMPTY_PATH | libc::AT_HANDLE_FID,
        };
        let fd = std::os::fd::AsRawFd::as_raw_fd(&dir);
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

    /// macOS shows generations to root alone, and ids must not depend on who runs the server.
    #[cfg(not(target_os = "linux"))]
    pub(super) fn of(_: BorrowedFd<'_>, _: impl Arg, _: HandleKind) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// A path descriptor for its file, on the mount of `dir`.
    #[cfg(not(portable))]
    pub(super) fn open(&self, dir: BorrowedFd<'_>) -> io::Result<std::os::fd::OwnedFd> {
        use std::os::fd::{AsRawFd, FromRawFd};

        let (dir, flags) = (dir.as_raw_fd(), libc::O_PATH | libc::O_CLOEXEC);
        // SAFETY: `self` has the layout of `file_handle`, and the kernel only reads it.
        let fd =
            unsafe { libc::syscall(libc::SYS_open_by_handle_at, dir, &raw const *self, flags) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else has it.
        Ok(unsafe { FromRawFd::from_raw_fd(fd as _) })
    }

    pub fn words(&self) -> &[u32] {
        &self.words[..self.bytes.div_ceil(4) as usize]
    }

    /// All its words in one. For one inode number, different generations fold to different values.
    pub fn folded(&self) -> u32 {
        self.words().iter().fold(0, |folded, word| folded ^ word)
    }

    /// The handle of another file of the same volume, from its inode number and what
    /// [`folded`](Self::folded) gave for it. `None` unless the layout is known.
    pub fn sibling(&self, family: Family, inode: u64, folded: u32) -> Option<Self> {
        let (low, high) = (inode as u32, (inode >> 32) as u32);
        let native = if cfg!(target_endian = "little") { [low, high] } else { [high, low] };
        let mut sibling = self.clone();
        let (number, number_at, generation_at) = match (family, self.format, self.bytes) {
            // FILEID_INO32_GEN, which f2fs has too.
            (Family::Ext | Family::Xfs | Family::OtherDisk, 1, 8) if high == 0 => {
                (&[low][..], 0, 1)
            }
            // The same with XFS_FILEID_TYPE_64FLAG.
            (Family::Xfs, 0x81, 12) => (&native[..], 0, 2),
            // FILEID_BTRFS_WITHOUT_PARENT, which has the subvolume's number in between.
            (Family::Btrfs, 0x4d, 20) => (&native[..], 0, 4),
            (Family::Memory, 1, 12) => (&[low, high][..], 1, 0),
            _ => return None,
        };
        sibling.words[number_at..][..number.len()].copy_from_slice(number);
        sibling.words[generation_at] ^= sibling.folded() ^ folded;
        Some(sibling)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn handle(format: i32, used: &[u32]) -> KernelHandle {
        let mut words = [0; 32];
        words[..used.len()].copy_from_slice(used);
        KernelHandle { bytes: 4 * used.len() as u32, format, words }
    }

    #[test]
    fn a_handle_folds_as_in_the_first_release() {
        assert_eq!(handle(1, &[0x0000_1234, 0xabcd_0001]).folded(), 0xabcd_1235);
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn a_handle_is_rebuilt_in_each_known_layout() {
        let check = |family, format, top: &[u32], inode, file: &[u32]| {
            let file = handle(format, file);
            assert_eq!(handle(format, top).sibling(family, inode, file.folded()), Some(file));
        };
        check(Family::Ext, 1, &[2, 0], 12, &[12, 0xfeed]);
        check(Family::Xfs, 0x81, &[128, 0, 5], 3 << 32 | 12, &[12, 3, 0xfeed]);
        check(Family::Btrfs, 0x4d, &[256, 0, 7, 0, 5], 3 << 32 | 12, &[12, 3, 7, 0, 0xfeed]);
        check(Family::Memory, 1, &[5, 1, 0], 3 << 32 | 12, &[0xfeed, 12, 3]);
    }

    #[test]
    fn no_handle_is_guessed() {
        assert_eq!(handle(1, &[2, 0]).sibling(Family::Xfs, 1 << 32, 0), None);
        assert_eq!(handle(1, &[2, 0]).sibling(Family::Unknown, 12, 0), None);
        assert_eq!(handle(1, &[2, 0, 0]).sibling(Family::OtherDisk, 12, 0), None, "ZFS");
    }
}
