//! The five caches under comparison.
//!
//! Each marks a new call as running, stores its reply in a second step, copies the reply out on a
//! hit, expires entries, and never evicts a running call. None allocates per call. Only the
//! lock-free one pays for counters.

mod bucket_locks;
mod dash;
mod lru;

use std::hint::black_box;
use std::time::Duration;

use pacenfs_drc::{Begin, Cache, Config};

const MAX_REPLY: usize = Config::new(0).max_reply;
const LIFETIME_MS: u32 = Config::new(0).lifetime.as_millis() as u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Ran,
    Replayed,
    Deferred,
}

pub trait Table: Sync {
    /// Handles one arrival of `call`, whose reply is `reply`.
    fn serve(&self, call: u128, now: Duration, reply: &[u8]) -> Outcome;
}

pub struct Contender {
    pub name: &'static str,
    pub build: fn(usize) -> Box<dyn Table>,
}

pub const CONTENDERS: [Contender; 5] = [
    Contender { name: "lock-free", build: |entries| Box::new(Cache::new(Config::new(entries))) },
    Contender { name: "bucket-locks", build: |n| Box::new(bucket_locks::BucketLocks::new(n)) },
    Contender { name: "64-shards", build: |entries| Box::new(lru::Sharded::<64>::new(entries)) },
    Contender { name: "dashmap", build: |entries| Box::new(dash::Dash::new(entries)) },
    Contender { name: "one-mutex", build: |entries| Box::new(lru::Sharded::<1>::new(entries)) },
];

impl Table for Cache {
    fn serve(&self, call: u128, now: Duration, reply: &[u8]) -> Outcome {
        match self.begin(call.into(), now) {
            Begin::New(guard) => {
                guard.complete(reply, now);
                Outcome::Ran
            }
            Begin::Done(ref cached) => replay(cached, reply),
            Begin::Running | Begin::Full | Begin::TooLarge => Outcome::Deferred,
        }
    }
}

/// Stands for sending `cached`, and catches a table that answers with another call's reply.
#[inline]
fn replay(cached: &[u8], expected: &[u8]) -> Outcome {
    assert_eq!(black_box(cached).last(), expected.last());
    Outcome::Replayed
}

/// A reply held inline.
#[derive(Clone)]
#[repr(C)]
struct Stored {
    len: u16,
    bytes: [u8; MAX_REPLY],
}

impl Stored {
    const EMPTY: Self = Self { len: 0, bytes: [0; MAX_REPLY] };

    #[inline]
    fn set(&mut self, reply: &[u8]) {
        self.len = reply.len() as u16;
        self.bytes[..reply.len()].copy_from_slice(reply);
    }

    /// Copies the reply, so that it can be sent once the lock is released.
    #[inline]
    fn copy_to<'a>(&self, buffer: &'a mut [u8; MAX_REPLY]) -> &'a [u8] {
        let copy = &mut buffer[..self.len.into()];
        copy.copy_from_slice(&self.bytes[..copy.len()]);
        copy
    }
}

/// Keeps neighbouring locks off each other's cache lines.
#[repr(align(128))]
struct Padded<T>(T);

#[inline]
fn millis(now: Duration) -> u32 {
    now.as_millis() as u32
}

#[inline]
fn is_live(completed: u32, now: u32) -> bool {
    now.saturating_sub(completed) < LIFETIME_MS
}

/// Which of `count` shards or buckets holds `call`.
#[inline]
fn shard_of(call: u128, count: usize) -> usize {
    (((call >> 64) * count as u128) >> 64) as usize
}
