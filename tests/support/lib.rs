//! What the black-box tests share: a blocking client, servers to aim it at, and a store to spy on.
//!
//! Whatever a test cannot go on from panics, and every wait ends by [`DEADLINE`].

mod binary;
mod canned;
mod client;
mod message;
mod procedures;
mod server;
mod spy;
mod tls;
mod wire;

use std::time::{Duration, Instant};

pub use binary::{Account, Process, binary, is_root};
pub use canned::{Canned, Quirk};
pub use client::Client;
pub use message::{Call, Fh, Reply, User};
pub use procedures::{Listed, mode, size};
pub use server::{EXPORT, TestServer, builder, export};
pub use spy::{Event, Gate, Op, Spy};
pub use tls::ClientTls;
pub use wire::{Transport, Wire, fragment};

/// Longer than anything takes on a loaded machine. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(30);

/// Whether the server was built on the fallbacks for systems other than Linux.
pub const IS_PORTABLE: bool =
    matches!(option_env!("PACENFS_PORTABLE"), Some(value) if matches!(value.as_bytes(), b"1"));

/// Polls until `condition` holds. `what` completes "waited in vain until".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// `length` bytes that differ from place to place, so that misplaced data shows.
pub fn pattern(length: usize) -> Vec<u8> {
    (0..length as u32).map(|at| (at.wrapping_mul(0x9e37_79b1) >> 24) as u8).collect()
}
