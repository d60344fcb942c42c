//! Safe wrappers for what the standard library lacks. Every raw syscall and all `unsafe` is here.

#![allow(unsafe_code, reason = "this is the one module that may use it")]

pub(crate) mod datagram;
pub(crate) mod directory;
pub(crate) mod socket_owner;
