//! Reading, writing and syncing a regular file's data.
//!
//! On macOS neither `fsync`, `msync` nor `O_SYNC` empties the disk's own cache. `F_FULLFSYNC` does,
//! and is what [`File::sync_all`] calls there. So that is the only way to make anything durable.

use std::fs::File;
use std::io::{self, IoSlice};
use std::num::{NonZeroU32, NonZeroU64};

use rustix::io::{Errno, retry_on_intr};

use super::unsupported;
use crate::fs::{IoMode, WriteSync};

/// `IOV_MAX` on macOS, the BSDs and Linux.
const MAX_PIECES: usize = 1024;

/// Appends up to `count` bytes from `offset` to `buffer`, and returns how many.
pub fn read_at(
    file: &File,
    buffer: &mut Vec<u8>,
    count: usize,
    offset: u64,
    io_mode: IoMode,
) -> io::Result<usize> {
    if io_mode == IoMode::CachedOnly {
        return unsupported();
    }
    let start = buffer.len();
    buffer.reserve_exact(count);
    buffer.resize(start + count, 0);
    let read = retry_on_intr(|| rustix::io::pread(file, &mut buffer[start..], offset));
    buffer.truncate(start + read.unwrap_or(0));
    Ok(read?)
}

/// Writes some of `pieces` at `offset`, and returns how many bytes.
pub fn write_at(
    file: &File,
    pieces: &[IoSlice<'_>],
    offset: u64,
    sync: WriteSync,
) -> io::Result<usize> {
    i64::try_from(offset).map_err(|_| Errno::FBIG)?;
    let pieces = &pieces[..pieces.len().min(MAX_PIECES)];
    let written = retry_on_intr(|| rustix::io::pwritev(file, pieces, offset))?;
    if sync != WriteSync::Nothing {
        file.sync_all()?;
    }
    Ok(written)
}

/// Leaves it to the kernel's own read-ahead.
pub fn advise_read(_: &File, _: u64, _: NonZeroU64) -> io::Result<()> {
    Ok(())
}

/// Leaves it to the kernel's own write-behind.
pub fn start_writeback(_: &File, _: u64, _: u64) -> io::Result<()> {
    Ok(())
}

/// Sends all dirty data to the disk and reports any write error. This makes nothing durable.
pub fn finish_writeback(file: &File) -> io::Result<()> {
    Ok(retry_on_intr(|| rustix::fs::fsync(file))?)
}

/// Only a sync reports write errors here.
pub fn take_write_error(file: &File) -> io::Result<()> {
    finish_writeback(file)
}

pub fn reopen_to_read(_: &File) -> io::Result<File> {
    unsupported()
}

pub fn check_ring() -> io::Result<()> {
    unsupported()
}

/// This way is closed, so the whole file is synced.
pub fn sync_by_ring(_: &File, _: u64, _: NonZeroU32) -> io::Result<io::Result<()>> {
    unsupported()
}

/// So is this one.
pub fn sync_by_mapping(_: &File, _: u64, _: NonZeroU32) -> io::Result<io::Result<()>> {
    unsupported()
}

/// POSIX lets `sync` return before anything is written, so it proves nothing.
pub fn sync_everything() -> io::Result<()> {
    Err(io::Error::other("no directory of the file's volume can be opened to sync it"))
}
