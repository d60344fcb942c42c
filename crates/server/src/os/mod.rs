//! Safe wrappers for what the standard library lacks. Every raw syscall and all `unsafe` is here.

#![allow(unsafe_code, reason = "this is the one module that may use it")]

mod coarse_clock;
#[cfg_attr(not(feature = "cli"), allow(unused, reason = "parts serve only the load generator"))]
pub(crate) mod connected_udp;
pub(crate) mod datagram;
pub(crate) mod directory;
pub(crate) mod fs;
pub(crate) mod identity;
#[cfg(feature = "cli")]
pub(crate) mod mount_watch;
#[cfg_attr(not(feature = "cli"), allow(unused, reason = "parts serve only the load generator"))]
pub(crate) mod readiness;
pub(crate) mod socket_owner;
pub(crate) mod stream;

pub(crate) use coarse_clock::coarse_milliseconds;
