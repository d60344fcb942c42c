//! Reading, writing and writing back a regular file's data.

use std::fs::File;
use std::io::{self, IoSlice};
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;

use rustix::fs::{self, Advice};
use rustix::io::{Errno, ReadWriteFlags, retry_on_intr};

use super::PathFd;
use crate::fs::{Access, IoMode, WriteSync};

/// Appends up to `count` bytes from `offset` to `buffer`, and returns how many. A file system that
/// cannot promise not to wait fails a cached read with `EOPNOTSUPP`.
pub fn read_at(
    file: &File,
    buffer: &mut Vec<u8>,
    count: usize,
    offset: u64,
    io_mode: IoMode,
) -> io::Result<usize> {
    let offset = i64::try_from(offset).map_err(|_| Errno::INVAL)?;
    let flags = if io_mode == IoMode::CachedOnly { libc::RWF_NOWAIT } else { 0 };
    buffer.reserve_exact(count);
    let room =
        libc::iovec { iov_base: buffer.spare_capacity_mut().as_mut_ptr().cast(), iov_len: count };
    loop {
        // SAFETY: `room` describes spare capacity of `buffer`, which the kernel only writes.
        let result = unsafe { libc::preadv2(file.as_raw_fd(), &room, 1, offset, flags) };
        if let Ok(read) = usize::try_from(result) {
            // SAFETY: the kernel has initialised that many bytes, and no more than `count`.
            unsafe { buffer.set_len(buffer.len() + read) };
            return Ok(read);
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}

/// Writes some of `pieces` at `offset`, and returns how many bytes.
pub fn write_at(
    file: &File,
    pieces: &[IoSlice<'_>],
    offset: u64,
    sync: WriteSync,
) -> io::Result<usize> {
    // The largest offset would mean the descriptor's own position.
    i64::try_from(offset).map_err(|_| Errno::FBIG)?;
    let flags = match sync {
        WriteSync::Nothing => ReadWriteFlags::empty(),
        WriteSync::Data => ReadWriteFlags::DSYNC,
        WriteSync::DataAndAttributes => ReadWriteFlags::SYNC,
    };
    let pieces = &pieces[..pieces.len().min(libc::UIO_MAXIOV as usize)];
    Ok(retry_on_intr(|| rustix::io::pwritev2(file, pieces, offset, flags))?)
}

/// Another descriptor of `file`, which can only read.
pub fn reopen_to_read(file: &File) -> io::Result<File> {
    PathFd::of(file)?.open(Access::Read)
}

/// Asks the kernel to fetch a range into its cache.
pub fn advise_read(file: &File, offset: u64, length: NonZeroU64) -> io::Result<()> {
    Ok(fs::fadvise(file, offset, Some(length), Advice::WillNeed)?)
}

/// Starts sending a range to the disk. This makes nothing durable, and consumes no write error.
pub fn start_writeback(file: &File, offset: u64, length: u64) -> io::Result<()> {
    let offset = i64::try_from(offset).map_err(|_| Errno::INVAL)?;
    let length = i64::try_from(length).unwrap_or(i64::MAX).min(i64::MAX - offset);
    write_back(file, offset, length, libc::SYNC_FILE_RANGE_WRITE)
}

/// Sends all dirty data to the disk and reports any write error since the last report. This makes
/// nothing durable either: it leaves out the metadata and the disk's own cache.
pub fn finish_writeback(file: &File) -> io::Result<()> {
    let wait = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    write_back(file, 0, 0, libc::SYNC_FILE_RANGE_WRITE | wait)
}

/// Reports any write error since the last report, and sends nothing to the disk.
pub fn take_write_error(file: &File) -> io::Result<()> {
    // Errors are kept for the whole file, so a range that has no data to wait for will do.
    write_back(file, i64::MAX - 1, 1, libc::SYNC_FILE_RANGE_WAIT_BEFORE)
}

fn write_back(file: &File, offset: i64, length: i64, flags: libc::c_uint) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    let result = unsafe { libc::sync_file_range(file.as_raw_fd(), offset, length, flags) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Makes durable everything on every file system.
pub fn sync_everything() -> io::Result<()> {
    fs::sync();
    Ok(())
}
