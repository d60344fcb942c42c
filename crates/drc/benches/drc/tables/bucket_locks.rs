//! The cache's own table with a mutex for each bucket.
//!
//! The lock and its 16 slots' states share one pair of cache lines. Under the lock they are plain
//! arrays, which the compiler scans with vector instructions.

use std::time::Duration;

use parking_lot::Mutex;
use prefetch_index::prefetch_index;

use super::table::{
    BATCH, MAX_REPLY, Outcome, Padded, Stored, Table, is_live, millis, replay, shard_of,
};

const SLOTS: usize = 16;

/// Marks a stamp that holds more of a running call's fingerprint, in place of a time.
const RUNNING: u32 = 1 << 31;

pub struct BucketLocks(Box<[Padded<Mutex<Bucket>>]>);

struct Bucket {
    tags: [u16; SLOTS],
    stamps: [u32; SLOTS],
    records: Box<[Record; SLOTS]>,
}

#[repr(C, align(64))]
struct Record {
    call: u128,
    reply: Stored,
}

impl BucketLocks {
    pub fn new(entries: usize) -> Self {
        const EMPTY: Record = Record { call: 0, reply: Stored::EMPTY };
        let bucket =
            || Bucket { tags: [0; SLOTS], stamps: [0; SLOTS], records: Box::new([EMPTY; SLOTS]) };
        Self((0..entries.div_ceil(SLOTS)).map(|_| Padded(bucket().into())).collect())
    }
}

impl Table for BucketLocks {
    fn prefetch(&self, calls: &[u128; BATCH]) {
        let indexes = calls.map(|call| shard_of(call, self.0.len()));
        indexes.iter().for_each(|&index| prefetch_index(&self.0[..], index));
        for (&call, index) in calls.iter().zip(indexes) {
            let bucket = self.0[index].0.lock();
            let oldest = positions(&bucket.stamps, bucket.stamps.into_iter().fold(!0, u32::min));
            let found = positions(&bucket.tags, call as u16);
            let slot = if found == 0 { oldest } else { found }.trailing_zeros() as usize;
            (0..3)
                .for_each(|line| prefetch_index(&bucket.records[slot].reply.bytes[..], line * 64));
        }
    }

    fn serve(&self, call: u128, now: Duration, reply: &[u8]) -> Outcome {
        let (lock, now) = (&self.0[shard_of(call, self.0.len())].0, millis(now));
        let (tag, running) = (call as u16, RUNNING | (call >> u16::BITS) as u32);
        let mut buffer = [0; MAX_REPLY];

        let mut bucket = lock.lock();
        let mut candidates = positions(&bucket.tags, tag);
        while candidates != 0 {
            let slot = candidates.trailing_zeros() as usize;
            candidates &= candidates - 1;
            let stamp = bucket.stamps[slot];
            if stamp == running {
                return Outcome::Deferred;
            }
            if stamp < RUNNING && is_live(stamp, now) && bucket.records[slot].call == call {
                let cached = bucket.records[slot].reply.copy_to(&mut buffer);
                drop(bucket);
                return replay(cached, reply);
            }
        }
        let oldest = bucket.stamps.into_iter().fold(RUNNING, u32::min);
        if oldest == RUNNING {
            return Outcome::Deferred;
        }
        let slot = positions(&bucket.stamps, oldest).trailing_zeros() as usize;
        (bucket.tags[slot], bucket.stamps[slot]) = (tag, running);
        drop(bucket);

        let mut bucket = lock.lock();
        bucket.records[slot].call = call;
        bucket.records[slot].reply.set(reply);
        bucket.stamps[slot] = now;
        Outcome::Ran
    }
}

/// A bit for each of `values` that equals `wanted`.
fn positions<T: PartialEq>(values: &[T; SLOTS], wanted: T) -> u16 {
    (0..SLOTS).fold(0, |bits, slot| bits | u16::from(values[slot] == wanted) << slot)
}
