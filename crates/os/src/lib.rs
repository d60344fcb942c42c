//! Safe wrappers for what the standard library lacks. Every raw syscall and all `unsafe` is here.
//!
//! What only Linux has comes with a fallback under `cfg(portable)`, which `build.rs` sets.

#![allow(unsafe_code, reason = "this is the one crate that may use it")]
#![allow(missing_docs, reason = "only pacenfs uses it, and most names are the kernel's")]

pub mod boot;
pub mod child;
mod coarse_clock;
pub mod datagram;
pub mod delivery;
pub mod descriptors;
pub mod directory;
pub mod fs;
mod heap;
mod huge_pages;
pub mod identity;
#[cfg(feature = "landlock")]
pub mod landlock;
pub mod lasting_memory;
pub mod mounts;
mod path_watch;
mod poll_timer;
pub mod poller;
pub mod record_locks;
pub mod signals;
pub mod socket_owner;
pub mod stream;
mod waker;

pub use coarse_clock::coarse_milliseconds;
pub use heap::keep_heap_warm;
pub use huge_pages::use_huge_pages;
pub use path_watch::PathWatch;
pub use poll_timer::PollTimer;
pub use waker::Waker;

/// Whether the fallbacks are in use, as on macOS.
pub const IS_PORTABLE: bool = cfg!(portable);

/// By tradition, only root may bind a lower port.
pub const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// Whether a call failed for want of descriptors or memory.
pub fn is_shortage(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
}

/// The bytes of a fixed field, up to its first zero.
#[cfg(not(target_os = "linux"))]
fn c_text(field: &[libc::c_char]) -> Vec<u8> {
    field.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect()
}
