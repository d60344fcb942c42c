//! The size and lifetime of a cache.

use std::time::Duration;

/// How much a [`Cache`](crate::Cache) keeps, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Calls remembered, rounded up to whole buckets of 16 (at least one). Above
    /// `entries / lifetime` calls a second, the cache forgets them before they expire.
    pub entries: usize,
    /// How long a reply is kept after its call completes. It should outlast a client's resends.
    pub lifetime: Duration,
    /// The largest reply kept, in bytes; at most [`Config::REPLY_LIMIT`]. An entry takes
    /// `max_reply + 24` bytes, rounded up to a multiple of 64, and 8 more.
    pub max_reply: usize,
}

impl Config {
    /// The highest `max_reply`. A [`Reply`](crate::Reply) is returned by value, so it is bounded.
    pub const REPLY_LIMIT: usize = 488;

    /// Keeps `entries` replies of up to 280 bytes for 360 seconds.
    pub const fn new(entries: usize) -> Self {
        Self { entries, lifetime: Duration::from_secs(360), max_reply: 280 }
    }

    /// Sets [`lifetime`](Self::lifetime).
    #[must_use]
    pub const fn with_lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// Sets [`max_reply`](Self::max_reply).
    #[must_use]
    pub const fn with_max_reply(self, max_reply: usize) -> Self {
        Self { max_reply, ..self }
    }
}
