//! Where a call's bucket and records lie.

use std::ops::Range;

use crate::bucket::{Bucket, SLOTS};
use crate::memory::{LINE_WORDS, Rows};
use crate::record::Record;
use crate::state::{Millis, Slot};
use crate::{Config, Fingerprint};

pub(crate) struct Table {
    /// A row for each bucket. A miss touches nothing else until it completes.
    states: Rows,
    /// A row for each slot.
    records: Rows,
    buckets: usize,
    pub(crate) lifetime: Millis,
    pub(crate) max_reply: usize,
}

impl Table {
    pub(crate) fn new(config: Config) -> Self {
        let buckets = config.entries.div_ceil(SLOTS).max(1);
        Self {
            states: Rows::new(buckets, SLOTS),
            records: Rows::new(buckets * SLOTS, Record::width(config.max_reply)),
            buckets,
            lifetime: config.lifetime.into(),
            max_reply: config.max_reply,
        }
    }

    pub(crate) fn addresses(&self) -> [Range<usize>; 2] {
        [self.states.addresses(), self.records.addresses()]
    }

    #[inline]
    pub(crate) fn bucket(&self, call: Fingerprint) -> Bucket<'_> {
        Bucket::new(self.states.array(self.bucket_index(call)))
    }

    #[inline]
    pub(crate) fn record(&self, call: Fingerprint, slot: Slot) -> Record<'_> {
        Record(self.records.row(self.record_index(call, slot)))
    }

    #[inline]
    pub(crate) fn prefetch_bucket(&self, call: Fingerprint) {
        self.states.prefetch(self.bucket_index(call), SLOTS / LINE_WORDS);
    }

    /// Starts fetching the lines that most replies fill. In a large table they are in no cache.
    #[inline]
    pub(crate) fn prefetch_record(&self, call: Fingerprint, slot: Slot) {
        self.records.prefetch(self.record_index(call, slot), 3);
    }

    #[inline]
    fn bucket_index(&self, call: Fingerprint) -> usize {
        ((u128::from(call.high) * self.buckets as u128) >> u64::BITS) as usize
    }

    /// All first slots lie together, then all second slots, so a light load touches few pages.
    #[inline]
    fn record_index(&self, call: Fingerprint, slot: Slot) -> usize {
        slot.0 * self.buckets + self.bucket_index(call)
    }
}
