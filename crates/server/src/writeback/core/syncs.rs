//! Dirty range tracking: what of one file is not durable, and who waits for which sync.
//!
//! One sync runs at a time. A file system reports a lost write once, to whichever sync comes first,
//! so no success may be believed until every earlier sync's result is known.

use super::ranges::{RangeMap, gap, hull, overlap};
use crate::store::ByteRange;

/// Requests share a sync unless that would take in more than this of data that none asked for.
const MAX_UNASKED: u64 = 4 << 20;

/// What a request for a sync must do.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::writeback) enum Request {
    /// Nothing: its range is durable.
    Clean,
    /// Sync this range, and then call [`Syncs::finish`].
    Lead(ByteRange),
    /// Wait until its waiter comes out of [`Syncs::finish`].
    Wait,
}

/// What follows from the end of a sync.
pub(in crate::writeback) struct Finished<W> {
    /// Those who get its result.
    pub answered: Vec<W>,
    /// The dirty bytes that are no longer counted, because they are durable or lost.
    pub released: u64,
    /// Whether all that is dirty now was written after it began.
    pub took_all: bool,
    /// Who leads the next sync, and its range.
    pub next: Option<(W, ByteRange)>,
}

struct Running<W> {
    range: ByteRange,
    bytes: u64,
    took_all: bool,
    riders: Vec<W>,
}

/// The state of one file. `W` is the means to wake a waiting request.
pub(in crate::writeback) struct Syncs<W> {
    /// Written since the last sync that covered it began.
    dirty: RangeMap,
    /// Not synced since this record was made, so an earlier run may have left it dirty.
    unknown: RangeMap,
    attributes_are_dirty: bool,
    /// Whether `unknown` has grown since the store last took a turn of its own.
    was_doubted: bool,
    running: Option<Running<W>>,
    queued: Vec<(ByteRange, W)>,
}

impl<W> Default for Syncs<W> {
    fn default() -> Self {
        Self {
            dirty: RangeMap::default(),
            unknown: RangeMap::everything(),
            attributes_are_dirty: true,
            was_doubted: false,
            running: None,
            queued: Vec::new(),
        }
    }
}

impl<W> Syncs<W> {
    /// Notes a write that has finished, and returns how many bytes it newly made dirty.
    pub fn wrote(&mut self, range: ByteRange) -> u64 {
        self.attributes_are_dirty = true;
        self.dirty.insert(range)
    }

    pub fn changed_attributes(&mut self) {
        self.attributes_are_dirty = true;
    }

    /// Takes no part of the file for clean any more.
    pub fn doubt(&mut self) {
        self.unknown = RangeMap::everything();
        self.was_doubted = true;
        self.attributes_are_dirty = true;
    }

    /// Stops counting the dirty bytes, without taking them for clean, and returns how many.
    pub fn forget(&mut self) -> u64 {
        self.doubt();
        self.dirty.remove(ByteRange::ALL)
    }

    /// Whether there are written bytes that no sync has finished with.
    pub fn has_dirty_data(&self) -> bool {
        !self.dirty.is_empty() || self.running.as_ref().is_some_and(|running| running.bytes > 0)
    }

    pub fn is_known_clean(&self) -> bool {
        !self.has_dirty_data() && self.unknown.is_empty()
    }

    /// A range that holds about `bytes` of dirty data.
    pub fn some_dirty_range(&self, bytes: u64) -> Option<ByteRange> {
        self.dirty.first_bytes(bytes)
    }

    /// What covers the part of `range` that no sync has begun on.
    pub fn dirty_within(&self, range: ByteRange) -> Option<ByteRange> {
        self.dirty.hull_within(range)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none()
    }

    /// Takes the turn of an idle file for a write or change that the store itself syncs.
    pub fn start_own(&mut self) {
        self.was_doubted = false;
        self.start(ByteRange::at(0, 0), 0, Vec::new());
    }

    /// Notes that the store, in its own turn, has synced the whole file.
    pub fn own_covered_all(&mut self) {
        if !self.was_doubted {
            self.unknown = RangeMap::default();
        }
    }

    /// Notes that the file has just been made, so that no earlier run can have left it dirty.
    pub fn note_new(&mut self) {
        self.own_covered_all();
    }

    /// Asks that what has been written to `range` be durable. Only `ALL` covers the attributes.
    pub fn request(&mut self, range: ByteRange, waiter: impl FnOnce() -> W) -> Request {
        match (self.needed(range), &mut self.running) {
            (Some(needed), None) => {
                self.start(needed, 0, Vec::new());
                return Request::Lead(needed);
            }
            (Some(_), Some(_)) => self.queued.push((range, waiter())),
            // Nothing in the range was written since the running sync began, so that one will do.
            (None, Some(running)) if overlap(running.range, range) => running.riders.push(waiter()),
            (None, _) => return Request::Clean,
        }
        Request::Wait
    }

    /// Ends the running sync. A failure may concern any data, so it goes to all who wait.
    pub fn finish(&mut self, succeeded: bool) -> Finished<W> {
        let (mut answered, released, took_all) = (self.running.take())
            .map_or((Vec::new(), 0, false), |done| (done.riders, done.bytes, done.took_all));
        if !succeeded {
            self.doubt();
            answered.extend(self.queued.drain(..).map(|(_, waiter)| waiter));
        }
        let next = self.start_queued(&mut answered);
        Finished { answered, released, took_all, next }
    }

    /// How many requests the running sync and the queue hold.
    pub fn callers(&self) -> usize {
        self.queued.len() + self.running.as_ref().map_or(0, |running| 1 + running.riders.len())
    }

    /// Lets a sync that has not yet reached the store serve the queue too. Returns its new range.
    pub fn widen(&mut self) -> Option<ByteRange> {
        let Running { range: mut shared, bytes, mut riders, .. } = self.running.take()?;
        for (range, waiter) in std::mem::take(&mut self.queued) {
            let needed = self.needed(range).unwrap_or(shared);
            if self.dirty.bytes_within(gap(shared, needed)) <= MAX_UNASKED {
                shared = hull(shared, needed);
                riders.push(waiter);
            } else {
                self.queued.push((range, waiter));
            }
        }
        self.start(shared, bytes, riders);
        Some(shared)
    }

    fn start_queued(&mut self, clean: &mut Vec<W>) -> Option<(W, ByteRange)> {
        while !self.queued.is_empty() {
            let (range, waiter) = self.queued.remove(0);
            if let Some(needed) = self.needed(range) {
                self.start(needed, 0, Vec::new());
                return Some((waiter, self.widen()?));
            }
            clean.push(waiter);
        }
        None
    }

    /// The part of `range` that no sync, finished or running, has covered.
    fn needed(&self, range: ByteRange) -> Option<ByteRange> {
        if range == ByteRange::ALL && self.attributes_are_dirty {
            return Some(range);
        }
        [&self.dirty, &self.unknown].iter().filter_map(|map| map.hull_within(range)).reduce(hull)
    }

    fn start(&mut self, range: ByteRange, taken: u64, riders: Vec<W>) {
        self.attributes_are_dirty &= range != ByteRange::ALL;
        self.unknown.remove(range);
        let bytes = taken + self.dirty.remove(range);
        self.running = Some(Running { range, bytes, took_all: self.dirty.is_empty(), riders });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::writeback::tests::seeded;

    const ALL: ByteRange = ByteRange::ALL;
    const MIB: u64 = 1 << 20;

    fn known_clean() -> Syncs<&'static str> {
        let mut syncs = Syncs::default();
        assert_eq!(syncs.request(ALL, || "first"), Request::Lead(ALL));
        syncs.finish(true);
        syncs
    }

    #[test]
    fn a_stores_own_sync_covers_nothing_that_came_during_it() {
        let (mut syncs, range) = (Syncs::default(), ByteRange::at(10, 5));
        let mut after = |meanwhile: fn(&mut Syncs<()>)| {
            syncs.start_own();
            meanwhile(&mut syncs);
            syncs.own_covered_all();
            syncs.finish(true);
            let request = syncs.request(range, || ());
            syncs.finish(true);
            request
        };
        assert_eq!(after(|_| {}), Request::Clean);
        assert_eq!(after(Syncs::doubt), Request::Lead(range));
        assert_eq!(
            after(|it| _ = it.wrote(ByteRange::at(10, 1))),
            Request::Lead(ByteRange::at(10, 1))
        );
    }

    #[test]
    fn a_file_is_not_clean_until_it_has_been_synced() {
        let (mut syncs, range) = (Syncs::default(), ByteRange::at(10, 5));
        assert_eq!(syncs.request(range, || ()), Request::Lead(range));
        syncs.finish(true);
        assert_eq!(syncs.request(range, || ()), Request::Clean);
        assert_eq!(syncs.request(ByteRange::at(10, 9), || ()), Request::Lead(ByteRange::at(15, 4)));
    }

    #[test]
    fn only_the_dirty_part_is_synced_and_only_the_whole_file_covers_attributes() {
        let mut syncs = known_clean();
        syncs.wrote(ByteRange::at(100, 50));
        assert_eq!(syncs.request(ByteRange::at(0, 100), || "before"), Request::Clean);
        let request = syncs.request(ByteRange::at(1, u64::MAX), || "rest");
        assert_eq!(request, Request::Lead(ByteRange::at(100, 50)));
        assert_eq!(syncs.finish(true).released, 50);
        assert_eq!(syncs.request(ALL, || "all"), Request::Lead(ALL));
        syncs.finish(true);
        assert_eq!(syncs.request(ALL, || "again"), Request::Clean);
    }

    #[test]
    fn a_running_sync_is_shared_only_by_those_who_wrote_before_it() {
        let mut syncs = known_clean();
        syncs.wrote(ByteRange::at(0, 10));
        syncs.request(ALL, || "leader");
        syncs.request(ALL, || "early");
        syncs.wrote(ByteRange::at(0, 10));
        syncs.request(ByteRange::at(0, 5), || "late");
        syncs.request(ByteRange::at(5, 5), || "later");
        let finished = syncs.finish(true);
        assert_eq!(finished.answered, ["early"]);
        assert_eq!(finished.next, Some(("late", ByteRange::at(0, 10))));
        assert_eq!(syncs.finish(true).answered, ["later"]);
    }

    #[test]
    fn requests_with_much_dirty_data_between_them_do_not_share() {
        let mut syncs = known_clean();
        syncs.wrote(ByteRange::at(0, 256 * MIB));
        syncs.start_own();
        syncs.request(ByteRange::at(0, MIB), || "low");
        syncs.request(ByteRange::at(255 * MIB, MIB), || "high");
        assert_eq!(syncs.finish(true).next, Some(("low", ByteRange::at(0, MIB))));
        assert_eq!(syncs.finish(true).next, Some(("high", ByteRange::at(255 * MIB, MIB))));
    }

    #[test]
    fn a_failure_reaches_all_who_wait_and_leaves_nothing_clean() {
        let mut syncs = known_clean();
        syncs.wrote(ByteRange::at(0, 20));
        syncs.request(ByteRange::at(0, 10), || "leader");
        syncs.request(ByteRange::at(10, 10), || "queued");
        let finished = syncs.finish(false);
        assert_eq!((finished.answered, finished.next), (vec!["queued"], None));
        let elsewhere = ByteRange::at(500, 1);
        assert_eq!(syncs.request(elsewhere, || "after"), Request::Lead(elsewhere));
    }

    const BLOCKS: usize = 300;

    /// The step at which each block was last written: in the cache, in the running sync, on disk.
    struct Disk {
        cached: Vec<usize>,
        syncing: Option<(Promise, Vec<(usize, usize)>)>,
        durable: Vec<usize>,
    }

    /// The blocks of a request, each with the write that must be durable when it is answered.
    type Promise = Vec<(usize, usize)>;

    impl Disk {
        fn snapshot(&self, range: ByteRange) -> Promise {
            let blocks = range.start as usize..range.end.min(BLOCKS as u64) as usize;
            blocks.map(|block| (block, self.cached[block])).collect()
        }

        fn keeps(&self, promise: &Promise) -> bool {
            promise.iter().all(|&(block, step)| self.durable[block] >= step)
        }

        /// Returns how many requests were answered.
        fn finish(&mut self, syncs: &mut Syncs<Promise>) -> usize {
            let Some((leader, synced)) = self.syncing.take() else { return 0 };
            synced.into_iter().for_each(|(block, step)| self.durable[block] = step);
            let Finished { answered, next, .. } = syncs.finish(true);
            assert!(self.keeps(&leader) && answered.iter().all(|promise| self.keeps(promise)));
            self.syncing = next.map(|(leader, range)| (leader, self.snapshot(range)));
            1 + answered.len()
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn every_request_is_answered_and_never_before_its_data_is_durable(
            steps in prop::collection::vec((0..10u8, 0..BLOCKS as u64 - 40, 0..40u64), 0..400),
        ) {
            let mut disk = Disk { cached: vec![1; BLOCKS], syncing: None, durable: vec![0; BLOCKS] };
            let (mut syncs, mut open) = (Syncs::default(), 0);
            for (step, (kind, at, len)) in steps.into_iter().enumerate() {
                let range = if len == 39 { ALL } else { ByteRange::at(at, len) };
                match kind {
                    0..6 => {
                        disk.cached[at as usize] = step + 2;
                        syncs.wrote(ByteRange::at(at, 1));
                    }
                    6 => open -= disk.finish(&mut syncs),
                    _ => {
                        let promise = disk.snapshot(range);
                        let request = syncs.request(range, || promise.clone());
                        open += usize::from(request != Request::Clean);
                        match request {
                            Request::Clean => prop_assert!(disk.keeps(&promise)),
                            Request::Lead(range) => disk.syncing = Some((promise, disk.snapshot(range))),
                            Request::Wait => prop_assert!(disk.syncing.is_some()),
                        }
                    }
                }
            }
            while disk.syncing.is_some() {
                open -= disk.finish(&mut syncs);
            }
            prop_assert_eq!(open, 0);
        }
    }
}
