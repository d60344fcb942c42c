//! The user and groups that one thread acts as.

#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod portable;

use std::io;

use rustix::process::{self, Gid};

#[cfg(not(portable))]
pub use self::linux::*;
#[cfg(portable)]
pub use self::portable::*;

/// This thread's effective user, group and further groups.
pub fn current() -> io::Result<(u32, u32, Vec<u32>)> {
    let groups = process::getgroups()?.into_iter().map(Gid::as_raw).collect();
    Ok((process::geteuid().as_raw(), process::getegid().as_raw(), groups))
}
