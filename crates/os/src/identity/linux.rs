//! Linux gives each thread its own. The C library changes them all, so these are the raw calls.

use std::io;

use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet};
use smallvec::SmallVec;

/// What to do about a root that cannot act as others.
pub const HOW_TO_SWITCH: &str = "grant CAP_SETUID and CAP_SETGID, or run as an ordinary user";

/// Sets this thread's effective user. Leaving root drops every capability, the one that overrides
/// quotas included, and returning to root brings them back.
pub fn set_user(uid: u32) -> io::Result<()> {
    Ok(thread::set_thread_res_uid(None, Uid::from_raw(real_id(uid)?), None)?)
}

/// Sets this thread's effective group. Only root may.
pub fn set_group(gid: u32) -> io::Result<()> {
    Ok(thread::set_thread_res_gid(None, Gid::from_raw(real_id(gid)?), None)?)
}

/// Sets this thread's further groups. Only root may.
pub fn set_further_groups(groups: &[u32]) -> io::Result<()> {
    let groups = groups.iter().map(|gid| real_id(*gid).map(Gid::from_raw));
    Ok(thread::set_thread_groups(&groups.collect::<Result<SmallVec<[_; 16]>, _>>()?)?)
}

/// To the kernel the largest id means "no change", which would leave the thread root.
fn real_id(id: u32) -> Result<u32, Errno> {
    if id == u32::MAX { Err(Errno::INVAL) } else { Ok(id) }
}

/// Whether this thread has any capability in effect.
pub fn is_privileged() -> io::Result<bool> {
    Ok(!thread::capabilities(None)?.effective.is_empty())
}

/// Whether this thread may open any file, whatever its mode.
pub fn overrides_modes() -> io::Result<bool> {
    Ok(thread::capabilities(None)?.effective.contains(CapabilitySet::DAC_OVERRIDE))
}

/// Whether root here is only a user namespace's name for an ordinary user.
pub fn root_is_an_ordinary_user() -> bool {
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    map.lines().any(|line| {
        let mut ids = line.split_whitespace();
        ids.next() == Some("0") && ids.next().is_some_and(|outside| outside != "0")
    })
}
