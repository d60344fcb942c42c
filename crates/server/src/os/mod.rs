//! Safe wrappers for what the standard library lacks. Every raw syscall and all `unsafe` is here.
//!
//! What only Linux has comes with a fallback under `cfg(portable)`, which `build.rs` sets.

#![allow(unsafe_code, reason = "this is the one module that may use it")]

mod bell;
pub(crate) mod child;
mod coarse_clock;
#[cfg_attr(not(feature = "cli"), allow(unused, reason = "parts serve only the load generator"))]
pub(crate) mod connected_udp;
pub(crate) mod datagram;
pub(crate) mod descriptors;
pub(crate) mod directory;
pub(crate) mod fs;
pub(crate) mod identity;
#[cfg(feature = "cli")]
pub(crate) mod landlock;
pub(crate) mod mounts;
#[cfg_attr(not(feature = "cli"), allow(unused, reason = "parts serve only the load generator"))]
pub(crate) mod readiness;
pub(crate) mod record_locks;
pub(crate) mod socket_owner;
pub(crate) mod stream;

pub(crate) use bell::Bell;
pub(crate) use coarse_clock::coarse_milliseconds;

/// By tradition, only root may bind a lower port.
pub(crate) const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// Whether a call failed for want of descriptors or memory.
pub(crate) fn is_shortage(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
}

/// The bytes of a fixed field, up to its first zero.
#[cfg(not(target_os = "linux"))]
fn c_text(field: &[libc::c_char]) -> Vec<u8> {
    field.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect()
}
