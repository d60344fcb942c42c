//! The kernel's own handles, for the generation numbers in them.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::path::Arg;

/// Which sort of handle to ask the kernel for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleKind {
    /// The one that the kernel's own NFS server would use.
    Exportable,
    /// One that only identifies the file, which overlayfs has since Linux 6.6.
    Identifying,
}

/// The kernel's handle for a file: in practice its inode number and generation.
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

    pub fn words(&self) -> &[u32] {
        &self.words[..self.bytes.div_ceil(4) as usize]
    }
}
