//! What every cache under comparison does, and the parts that they share.

use std::hint::black_box;
use std::time::Duration;

use pacenfs_drc::Config;

pub const MAX_REPLY: usize = Config::new(0).max_reply;
const LIFETIME_MS: u32 = Config::new(0).lifetime.as_millis() as u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Ran,
    Replayed,
    Deferred,
}

/// The calls that arrive together, as with one read of a socket.
pub const BATCH: usize = 16;

pub trait Table: Sync {
    /// Fetches what it can for calls that are about to be served.
    fn prefetch(&self, _calls: &[u128; BATCH]) {}

    /// Handles one arrival of `call`, whose reply is `reply`.
    fn serve(&self, call: u128, now: Duration, reply: &[u8]) -> Outcome;
}

/// Stands for sending `cached`, and catches a table that answers with another call's reply.
#[inline]
pub fn replay(cached: &[u8], expected: &[u8]) -> Outcome {
    assert_eq!(black_box(cached).last(), expected.last());
    Outcome::Replayed
}

/// A reply held inline.
#[derive(Clone)]
#[repr(C)]
pub struct Stored {
    len: u16,
    pub bytes: [u8; MAX_REPLY],
}

impl Stored {
    pub const EMPTY: Self = Self { len: 0, bytes: [0; MAX_REPLY] };

    #[inline]
    pub fn set(&mut self, reply: &[u8]) {
        self.len = reply.len() as u16;
        self.bytes[..reply.len()].copy_from_slice(reply);
    }

    /// Copies the reply, so that it can be sent once the lock is released.
    #[inline]
    pub fn copy_to<'a>(&self, buffer: &'a mut [u8; MAX_REPLY]) -> &'a [u8] {
        let copy = &mut buffer[..self.len.into()];
        copy.copy_from_slice(&self.bytes[..copy.len()]);
        copy
    }
}

/// Keeps neighbouring locks off each other's cache lines.
#[repr(align(128))]
pub struct Padded<T>(pub T);

#[inline]
pub fn millis(now: Duration) -> u32 {
    now.as_millis() as u32
}

#[inline]
pub fn is_live(completed: u32, now: u32) -> bool {
    now.saturating_sub(completed) < LIFETIME_MS
}

/// Which of `count` shards or buckets holds `call`.
#[inline]
pub fn shard_of(call: u128, count: usize) -> usize {
    (((call >> 64) * count as u128) >> 64) as usize
}
