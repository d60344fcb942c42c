//! The two ways to make only part of a file durable.

use std::cell::Cell;
use std::fs::File;
use std::num::NonZeroU32;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use io_uring::{IoUring, opcode, types};
use rustix::mm::{self, MapFlags, MsyncFlags, ProtFlags};

thread_local! {
    static RING: Cell<Option<IoUring>> = const { Cell::new(None) };
}

/// Fails where io_uring is missing or forbidden, as it often is in containers.
pub fn check_ring() -> io::Result<()> {
    IoUring::new(1).map(drop)
}

/// Syncs a range and all of the file's metadata. The outer error says that this way is closed, so
/// that another must be taken; the inner one, that the sync failed.
pub fn sync_by_ring(file: &File, offset: u64, length: NonZeroU32) -> io::Result<io::Result<()>> {
    let mut ring = RING.take().map_or_else(|| IoUring::new(1), Ok)?;
    let sync = opcode::Fsync::new(types::Fd(file.as_raw_fd())).offset(offset).len(length.get());
    // SAFETY: the request points to no memory.
    unsafe { ring.submission().push(&sync.build()) }.map_err(io::Error::other)?;
    let result = loop {
        match ring.submit_and_wait(1) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if !ring.submission().is_empty() => return Err(error),
            // Once submitted it may consume a write error, which no other sync would then see.
            Err(error) => return Ok(Err(error)),
            Ok(_) => {}
        }
        if let Some(completion) = ring.completion().next() {
            break completion.result();
        }
    };
    RING.set(Some(ring));
    match -result {
        ..=0 => Ok(Ok(())),
        // The kernel could not start a thread for it.
        libc::ECANCELED => Err(io::Error::from_raw_os_error(libc::ECANCELED)),
        error => Ok(Err(io::Error::from_raw_os_error(error))),
    }
}

/// Syncs a range and the file's size, with errors as for [`sync_by_ring`].
///
/// `file` must be open for writing: on any other descriptor this silently does nothing.
pub fn sync_by_mapping(file: &File, offset: u64, length: NonZeroU32) -> io::Result<io::Result<()>> {
    let lead = offset % rustix::param::page_size() as u64;
    let length = usize::try_from(u64::from(length.get()) + lead).map_err(io::Error::other)?;
    // SAFETY: the kernel picks an unused address, and the mapping is never read or written.
    unsafe {
        let (protection, start) = (ProtFlags::empty(), offset - lead);
        let mapping = mm::mmap(ptr::null_mut(), length, protection, MapFlags::SHARED, file, start)?;
        let synced = mm::msync(mapping, length, MsyncFlags::SYNC);
        let unmapped = mm::munmap(mapping, length);
        Ok(synced.and(unmapped).map_err(Into::into))
    }
}
