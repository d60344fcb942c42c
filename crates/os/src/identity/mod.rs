//! The user and groups that one thread acts as, and how Kerberos proves who a user is.

pub mod gss;
#[cfg_attr(not(portable), path = "linux.rs")]
#[cfg_attr(portable, path = "portable.rs")]
mod system;

use std::io;

use rustix::process::{self, Gid};

pub use self::system::*;

/// This thread's effective user, group and further groups.
pub fn current() -> io::Result<(u32, u32, Vec<u32>)> {
    let groups = process::getgroups()?.into_iter().map(Gid::as_raw).collect();
    Ok((process::geteuid().as_raw(), process::getegid().as_raw(), groups))
}
