//! The five caches under comparison.
//!
//! Each marks a new call as running, stores its reply in a second step, copies the reply out on a
//! hit, expires entries, and never evicts a running call. None allocates per call. Only the
//! lock-free one pays for counters. The hash maps have no way to prefetch.

mod bucket_locks;
mod dash;
mod lru;
mod table;

use std::time::Duration;

use pacenfs_drc::{Begin, Cache, Config};
use table::replay;
pub use table::{BATCH, Outcome, Table};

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
    fn prefetch(&self, calls: &[u128; BATCH]) {
        Self::prefetch(self, &calls.map(Into::into));
    }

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
