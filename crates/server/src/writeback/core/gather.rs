//! Write gathering: which of one file's writes go to the store now, and which wait to go together.
//!
//! Nothing waits on a clock: a write waits only while the store is busy with a neighbour of it.

use smallvec::SmallVec;

use super::ranges::{gap, overlap};
use crate::store::{ByteRange, Error, Result, Written};

/// A write this long gains nothing from gathering.
const LONG_WRITE: u64 = 256 << 10;
/// How many writes of its own length away a neighbour may be: a client's usual window.
const REORDERING: u64 = 16;
const MAX_RUN_BYTES: u64 = 4 << 20;
/// Well under what one `pwritev` takes.
const MAX_RUN_WRITES: usize = 512;

/// Adjacent writes, in order, that go to the store as one.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::writeback) struct Run<W> {
    pub range: ByteRange,
    pub writes: Vec<W>,
}

struct InStore {
    range: ByteRange,
    /// Whether neighbours do well to wait for it.
    gathers: bool,
}

/// The writes of one file. No two that are in the store overlap.
#[derive(smart_default::SmartDefault)]
pub(in crate::writeback) struct Writes<W> {
    in_store: SmallVec<[InStore; 1]>,
    /// In order of arrival. Empty whenever `in_store` is.
    waiting: Vec<(ByteRange, W)>,
}

impl<W> Writes<W> {
    /// Lets a write go to the store, unless it overlaps another, or `gathers` and has a neighbour.
    pub fn try_start(&mut self, range: ByteRange, gathers: bool) -> bool {
        let gathers = gathers && range.len() < LONG_WRITE;
        let waits_for = |other: ByteRange, other_gathers: bool| {
            overlap(range, other)
                || gathers && other_gathers && gap(range, other).len() <= REORDERING * range.len()
        };
        let waits = self.in_store.iter().any(|other| waits_for(other.range, other.gathers))
            || self.waiting.iter().rev().any(|&(other, _)| waits_for(other, true));
        if !waits {
            self.in_store.push(InStore { range, gathers });
        }
        !waits
    }

    /// Keeps a write that could not start, until it comes out of [`finish`](Self::finish).
    pub fn wait(&mut self, range: ByteRange, write: W) {
        self.waiting.push((range, write));
    }

    /// Ends the write or run of `range`, and starts all that overlap nothing earlier.
    pub fn finish(&mut self, range: ByteRange, may_join: impl Fn(&W, &W) -> bool) -> Vec<Run<W>> {
        self.in_store.retain(|other| other.range != range);
        let mut runs: Vec<Run<W>> = Vec::new();
        for (range, write) in self.take_free() {
            match runs.last_mut() {
                Some(run) if run.has_room_for(range) && may_join(&run.writes[0], &write) => {
                    run.range.end = range.end;
                    run.writes.push(write);
                }
                _ => runs.push(Run { range, writes: vec![write] }),
            }
        }
        self.in_store.extend(runs.iter().map(|run| InStore { range: run.range, gathers: true }));
        runs
    }

    /// The waiting writes that overlap nothing earlier, by offset.
    fn take_free(&mut self) -> Vec<(ByteRange, W)> {
        let mut free: Vec<(ByteRange, W)> = Vec::with_capacity(self.waiting.len());
        for (range, write) in std::mem::take(&mut self.waiting) {
            let place = free.partition_point(|(other, _)| other.end <= range.start);
            let is_held = free.get(place).is_some_and(|&(other, _)| overlap(range, other))
                || self.in_store.iter().any(|other| overlap(range, other.range))
                || self.waiting.iter().any(|&(other, _)| overlap(range, other));
            if is_held {
                self.waiting.push((range, write));
            } else {
                free.insert(place, (range, write));
            }
        }
        free
    }
}

impl<W> Run<W> {
    fn has_room_for(&self, range: ByteRange) -> bool {
        self.range.end == range.start
            && self.range.len() + range.len() <= MAX_RUN_BYTES
            && self.writes.len() < MAX_RUN_WRITES
    }
}

/// Shares out the result of a run among its writes, of the `lengths` given. Those that a short
/// write did not reach get nothing, and are to be tried again; the first always gets something.
pub(in crate::writeback) fn share_out(
    outcome: Result<Written>,
    lengths: impl Iterator<Item = usize>,
) -> impl Iterator<Item = Result<Written>> {
    let mut rest =
        outcome.and_then(|all| if all.count == 0 { Err(Error::NoSpace) } else { Ok(all) });
    lengths.map_while(move |length| match &mut rest {
        Err(error) => Some(Err(*error)),
        Ok(Written { count: 0, .. }) => None,
        Ok(rest) => {
            let count = length.min(rest.count);
            rest.count -= count;
            Some(Ok(Written::new(count, rest.stability)))
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::Stability;
    use crate::writeback::tests::seeded;

    fn block(index: u64) -> ByteRange {
        ByteRange::at(index * 8192, 8192)
    }

    /// Block 0 is in the store, and the others wait.
    fn waiting(blocks: &[u64]) -> Writes<u64> {
        let mut writes = Writes::default();
        assert!(writes.try_start(block(0), true));
        for &index in blocks {
            assert!(!writes.try_start(block(index), true));
            writes.wait(block(index), index);
        }
        writes
    }

    fn members(runs: Vec<Run<u64>>) -> Vec<Vec<u64>> {
        runs.into_iter().map(|run| run.writes).collect()
    }

    #[test]
    fn reordered_neighbours_become_runs() {
        let runs = waiting(&[3, 1, 7, 2, 6]).finish(block(0), |_, _| true);
        assert_eq!(runs[0].range, ByteRange::at(8192, 3 * 8192));
        assert_eq!(members(runs), [vec![1, 2, 3], vec![6, 7]]);
    }

    #[test]
    fn a_run_ends_where_writes_may_not_join_and_at_its_longest() {
        let runs = waiting(&[1, 2, 3, 4]).finish(block(0), |a, b| (*a < 3) == (*b < 3));
        assert_eq!(members(runs), [[1, 2], [3, 4]]);
        let runs = waiting(&Vec::from_iter(1..=600)).finish(block(0), |_, _| true);
        assert_eq!(Vec::from_iter(runs.iter().map(|run| run.writes.len())), [512, 88]);
    }

    #[test]
    fn distant_and_long_writes_do_not_wait() {
        let mut writes = waiting(&[]);
        assert!(writes.try_start(block(1000), true));
        assert!(writes.try_start(ByteRange::at(8192, LONG_WRITE), true));
    }

    #[test]
    fn a_short_run_is_shared_out_in_order() {
        let counts = |count| {
            let outcome = Ok(Written::new(count, Stability::Unstable));
            Vec::from_iter(share_out(outcome, [10, 10, 10].into_iter()).map(|one| Ok(one?.count)))
        };
        assert_eq!(counts(30), [Ok(10), Ok(10), Ok(10)]);
        assert_eq!(counts(14), [Ok(10), Ok(4)]);
        assert_eq!(counts(10), [Ok(10)]);
        assert_eq!(counts(0), [Err(Error::NoSpace); 3]);
    }

    proptest! {
        #![proptest_config(seeded(128))]

        /// The store finishes its writes in any order, and applies each as it finishes.
        #[test]
        fn the_file_ends_as_if_writes_ran_in_order_of_arrival(
            steps in prop::collection::vec((0..200u64, 1..6u64, any::<bool>(), 0..24usize), 0..200),
        ) {
            let (mut expected, mut file) = ([usize::MAX; 206], [usize::MAX; 206]);
            let mut writes = Writes::default();
            let mut in_store: Vec<Run<(ByteRange, usize)>> = Vec::new();
            let mut finish = |writes: &mut Writes<_>, run: Run<(ByteRange, usize)>| {
                for (range, step) in run.writes {
                    file[range.start as usize..range.end as usize].fill(step);
                }
                writes.finish(run.range, |_, _| true)
            };
            for (step, (at, len, gathers, finished)) in steps.into_iter().enumerate() {
                let range = ByteRange::at(at, len);
                expected[at as usize..range.end as usize].fill(step);
                if writes.try_start(range, gathers) {
                    in_store.push(Run { range, writes: vec![(range, step)] });
                } else {
                    writes.wait(range, (range, step));
                }
                if finished < in_store.len() {
                    let run = in_store.swap_remove(finished);
                    in_store.extend(finish(&mut writes, run));
                }
            }
            while let Some(run) = in_store.pop() {
                in_store.extend(finish(&mut writes, run));
            }
            prop_assert_eq!(file, expected);
        }
    }
}
