//! Record locks that belong to an open file, not to the process. The process's own kind is no
//! substitute: closing any descriptor of the file would free them all.

use std::fs::File;
use std::io;
use std::ops::Range;

/// Whether this system has them. If not, every call here fails.
pub const ARE_SUPPORTED: bool = cfg!(target_os = "linux");
/// A range that reaches past this byte has no end.
const LAST_BYTE: u64 = libc::off_t::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Free,
    Read,
    Write,
}

enum Command {
    Set,
    Test,
}

/// Returns `false` if another owner's lock is in the way.
pub fn set(file: &File, range: Range<u64>, hold: Hold) -> io::Result<bool> {
    match control(file, Command::Set, range, hold) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

/// A lock that is in the way of `hold`, or else one that is [`Hold::Free`].
pub fn test(file: &File, range: Range<u64>, hold: Hold) -> io::Result<(Range<u64>, Hold)> {
    control(file, Command::Test, range, hold)
}

fn control(
    file: &File,
    command: Command,
    range: Range<u64>,
    hold: Hold,
) -> io::Result<(Range<u64>, Hold)> {
    // No program here can lock bytes so far out, and a length of zero would mean all the rest.
    if range.start > LAST_BYTE || range.is_empty() {
        return Ok((range, Hold::Free));
    }
    let kinds =
        [(Hold::Free, libc::F_UNLCK), (Hold::Read, libc::F_RDLCK), (Hold::Write, libc::F_WRLCK)];
    // SAFETY: `flock` has only integer fields.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kinds[hold as usize].1 as _;
    lock.l_whence = libc::SEEK_SET as _;
    lock.l_start = range.start as _;
    lock.l_len = if range.end > LAST_BYTE { 0 } else { (range.end - range.start) as _ };
    fcntl(file, command, &mut lock)?;

    let found = kinds.iter().find(|(_, kind)| i64::from(*kind) == i64::from(lock.l_type));
    let start = lock.l_start as u64;
    let end = if lock.l_len == 0 { u64::MAX } else { start.saturating_add(lock.l_len as u64) };
    Ok((start..end, found.map_or(Hold::Write, |&(hold, _)| hold)))
}

#[cfg(target_os = "linux")]
fn fcntl(file: &File, command: Command, lock: &mut libc::flock) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let command = match command {
        Command::Set => libc::F_OFD_SETLK,
        Command::Test => libc::F_OFD_GETLK,
    };
    // SAFETY: the descriptor is open, and both commands take a pointer to one `flock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, std::ptr::from_mut(lock)) } == -1 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn fcntl(_: &File, _: Command, _: &mut libc::flock) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
