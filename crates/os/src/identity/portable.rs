//! In POSIX all threads share one identity, so none may change it.

use std::io;

/// What to do about a root that cannot act as others.
pub const HOW_TO_SWITCH: &str = "only Linux can, so run as an ordinary user";

pub fn set_user(_: u32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn set_group(_: u32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn set_further_groups(_: &[u32]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn is_privileged() -> io::Result<bool> {
    Ok(rustix::process::geteuid().is_root())
}

pub fn overrides_modes() -> io::Result<bool> {
    is_privileged()
}

pub fn root_is_an_ordinary_user() -> bool {
    false
}
