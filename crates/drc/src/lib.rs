//! A lock-free duplicate request cache for RPC servers.
//!
//! A client that hears nothing sends its call again. The cache lets a server run each call once,
//! and give every later copy the first reply.
//!
//! ```
//! use pacenfs_drc::{Begin, Cache, Config, Fingerprinter};
//! use std::time::Instant;
//!
//! let cache = Cache::new(Config::new(4096));
//! let fingerprinter = Fingerprinter::new(*b"use random bytes");
//! let start = Instant::now();
//!
//! let call = fingerprinter.fingerprint(&[b"192.0.2.1:700", b"xid 7: remove a"], &[]);
//! let Begin::New(guard) = cache.begin(call, start.elapsed()) else { panic!() };
//! assert!(matches!(cache.begin(call, start.elapsed()), Begin::Running));
//!
//! guard.complete(b"removed", start.elapsed());
//! let Begin::Done(reply) = cache.begin(call, start.elapsed()) else { panic!() };
//! assert_eq!(&*reply, b"removed");
//! ```
//!
//! # Guarantees
//!
//! A call's [`Fingerprint`] picks one bucket of 16 slots. Buckets share nothing.
//!
//! - **One execution.** After [`Begin::New`], the same fingerprint is not `New` again until its
//!   [`Guard`] is dropped without a reply, or its finished entry expires, is evicted or is removed. A running
//!   call neither expires nor is evicted.
//! - **A race has a winner.** When first arrivals race, and the bucket has room, one is `New`. The
//!   others are told that it is running, or get its reply.
//! - **The right bytes.** [`Begin::Done`] holds exactly what one [`Guard::complete`] was given for
//!   the same 128 bits, even if the entry is evicted during the read.
//! - **Eviction.** A new call takes an expired slot, else a free one, else that of its bucket's
//!   earliest completion (to the millisecond; ties fall either way). It chooses among the slots as
//!   it saw them, one after another. An arrival that loses a race may have evicted an entry too.
//! - **No room.** A call that finds each slot held by an unfinished call gets [`Begin::Full`].
//!   If a reply does not fit, later copies get [`Begin::TooLarge`].
//! - **Progress.** Nothing locks, allocates or waits for another thread. [`Cache::begin`] starts
//!   over only when another thread took the slot that it chose; all else takes a bounded number
//!   of steps. A thread paused at any point keeps at most one slot, and holds up only copies of
//!   its own call, which are told [`Begin::Running`].
//!
//! Unfinished calls are told apart by their bucket and 61 further bits. So a call is wrongly told
//! `Running` with a chance of 2⁻⁶¹ for each call running in its bucket, until that one ends.
//!
//! # Crashes
//!
//! A cache dies with its process. [`journal`] keeps replies in memory or files that do not.
//!
//! # Time
//!
//! The cache has no clock. Pass the time since any one epoch of the last century, from a clock that
//! does not jump. It counts in whole milliseconds. Threads may disagree slightly: an entry from the
//! future has age zero.

#![forbid(unsafe_code)]

mod arrival;
mod bucket;
mod cache;
mod checksum;
mod config;
mod fingerprint;
pub mod journal;
mod memory;
mod record;
mod state;
mod stats;
mod table;

pub use cache::{Begin, Cache, Guard};
pub use config::Config;
pub use fingerprint::{Fingerprint, Fingerprinter};
pub use record::Reply;
pub use stats::Stats;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
