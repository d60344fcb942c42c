//! Stream detection: finds sequential readers and writers among calls that arrive out of order.
//! Its results are only hints, so a wrong guess costs time and never data.

use super::ranges::hull;
use crate::store::{ByteRange, FileId};

/// How many calls of its own length a call may be from the head of its stream.
const REORDERING: u64 = 64;
const MAX_REORDERING_BYTES: u64 = 16 << 20;
const MIN_CALLS: u32 = 4;
const WAYS: usize = 8;
/// Long enough that a disk which serves several streams spends its time on data, not seeks.
const MAX_READ_AHEAD: u64 = 16 << 20;
const WRITE_BEHIND_STEP: u64 = 4 << 20;
const FIRST_WRITE_BEHIND_STEP: u64 = 512 << 10;

/// Calls that lie close together in one file.
#[derive(Clone, Copy)]
pub(in crate::writeback) struct Stream {
    file: FileId,
    covered: ByteRange,
    bytes: u64,
    calls: u32,
    /// Where the last hint ended.
    hinted: u64,
    /// How many bytes of `covered` had not come by then.
    missing: u64,
}

impl Stream {
    fn is_sequential(&self) -> bool {
        self.calls >= MIN_CALLS && self.bytes >= self.covered.len() / 2
    }

    /// What to fetch next. The distance grows with the stream, so that a short one wastes little.
    pub fn read_ahead(&mut self, file_size: u64) -> Option<ByteRange> {
        let (head, distance) = (self.covered.end, self.covered.len().saturating_mul(4));
        let distance = distance.min(MAX_READ_AHEAD);
        if !self.is_sequential() || self.hinted.saturating_sub(head) > distance / 2 {
            return None;
        }
        self.hint(self.hinted.max(head), head.saturating_add(distance).min(file_size))
    }

    /// What to start writing out. The step grows with the stream, so that the disk starts early.
    pub fn write_behind(&mut self) -> Option<ByteRange> {
        let step = self.hinted - self.covered.start;
        let step = step.clamp(FIRST_WRITE_BEHIND_STEP, WRITE_BEHIND_STEP);
        // Each hole in a hint costs the disk two seeks, so late calls are given time to fill them.
        let missing = self.covered.len().saturating_sub(self.bytes);
        let step = if missing > self.missing { step + WRITE_BEHIND_STEP } else { step };
        if !self.is_sequential() || self.covered.end - self.hinted < step {
            return None;
        }
        self.missing = missing;
        // The first calls may have been resent too late to count as part of the stream.
        let is_near_start =
            self.hinted == self.covered.start && self.hinted <= FIRST_WRITE_BEHIND_STEP;
        self.hint(if is_near_start { 0 } else { self.hinted }, self.covered.end)
    }

    fn hint(&mut self, start: u64, end: u64) -> Option<ByteRange> {
        (start < end).then_some(ByteRange { start, end }).inspect(|_| self.hinted = end)
    }
}

/// How many of a file's bytes have turned dirty, and have not been written behind.
///
/// A client that overwrites what it has not committed is likely to do so again. To write that
/// behind would send every version to the disk, where the COMMIT needs only the last.
#[derive(Default)]
pub(in crate::writeback) struct Fresh(u64);

impl Fresh {
    pub fn add(&mut self, newly_dirty: u64) {
        self.0 = self.0.saturating_add(newly_dirty);
    }

    /// Whether `range` is worth writing behind. A stream may have gaps, so half of it will do.
    pub fn take(&mut self, range: ByteRange) -> bool {
        let is_worth_it = self.0 >= range.len() / 2;
        self.0 = self.0.saturating_sub(if is_worth_it { range.len() } else { 0 });
        is_worth_it
    }
}

/// The streams that were seen last, latest first.
#[derive(Default)]
pub(in crate::writeback) struct Streams(Vec<Stream>);

impl Streams {
    /// Adds a call to its stream, or starts one in place of the oldest.
    pub fn observe(&mut self, file: FileId, call: ByteRange) -> &mut Stream {
        let reach = call.len().saturating_mul(REORDERING).min(MAX_REORDERING_BYTES);
        let found = self.0.iter().position(|stream| {
            stream.covered.end.abs_diff(call.start) <= reach && stream.file == file
        });
        match found {
            Some(index) => self.0[..=index].rotate_right(1),
            None => {
                self.0.truncate(WAYS - 1);
                let new = Stream {
                    file,
                    covered: call,
                    bytes: 0,
                    calls: 0,
                    hinted: call.start,
                    missing: 0,
                };
                self.0.insert(0, new);
            }
        }
        let stream = &mut self.0[0];
        if stream.hinted == stream.covered.start {
            stream.hinted = stream.hinted.min(call.start);
        }
        stream.covered = hull(stream.covered, call);
        stream.bytes = stream.bytes.saturating_add(call.len());
        stream.calls = stream.calls.saturating_add(1);
        stream
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: FileId = FileId::new(7);
    const BLOCK: u64 = 8192;
    const BLOCKS: u64 = 8192;
    const SIZE: u64 = BLOCK * BLOCKS;

    /// Every block once, shuffled within windows of 16.
    fn reordered() -> Vec<u64> {
        let (mut blocks, mut random) = (Vec::from_iter(0..BLOCKS), fastrand::Rng::with_seed(1));
        blocks.chunks_mut(16).for_each(|window| random.shuffle(window));
        blocks
    }

    fn hints(
        blocks: impl IntoIterator<Item = u64>,
        hint: impl Fn(&mut Stream) -> Option<ByteRange>,
    ) -> Vec<ByteRange> {
        let mut streams = Streams::default();
        let calls = blocks.into_iter().map(|block| ByteRange::at(block * BLOCK, BLOCK));
        calls.filter_map(|call| hint(streams.observe(FILE, call))).collect()
    }

    fn is_unbroken(hints: &[ByteRange]) -> bool {
        hints.windows(2).all(|pair| pair[0].end == pair[1].start)
    }

    #[test]
    fn a_reordered_reader_is_read_ahead_to_the_end_in_few_hints() {
        let hints = hints(reordered(), |stream| stream.read_ahead(SIZE));
        assert!(hints[0].start <= 16 * BLOCK && hints[hints.len() - 1].end == SIZE);
        assert!(is_unbroken(&hints) && hints.len() < 20, "{hints:?}");
    }

    #[test]
    fn a_reordered_writer_is_written_behind_from_its_start() {
        let hints = hints(reordered(), Stream::write_behind);
        assert!(hints[0].start == 0 && SIZE - hints[hints.len() - 1].end < WRITE_BEHIND_STEP);
        assert!(is_unbroken(&hints), "{hints:?}");
        assert!(hints[0].len() < 2 * FIRST_WRITE_BEHIND_STEP && hints.len() < 20, "{hints:?}");
    }

    #[test]
    fn write_behind_waits_for_a_hole_to_fill_but_not_for_a_lost_call() {
        let step = FIRST_WRITE_BEHIND_STEP / BLOCK;
        let late = (0..step + 8).filter(|&block| block != step - 2).chain([step - 2]);
        assert_eq!(hints(late, Stream::write_behind), [ByteRange::at(0, (step + 8) * BLOCK)]);
        let hints = hints((3..BLOCKS).filter(|&block| block != 9), Stream::write_behind);
        assert!(hints[0].start == 0 && hints[0].len() < 2 * WRITE_BEHIND_STEP, "{hints:?}");
        assert_eq!(hints[1].len(), WRITE_BEHIND_STEP);
    }

    #[test]
    fn two_readers_of_one_file_are_each_read_ahead() {
        let blocks = (0..100).flat_map(|block| [block, BLOCKS / 2 + block]);
        let hints = hints(blocks, |stream| stream.read_ahead(SIZE));
        assert!(hints[0].start < SIZE / 2 && hints[1].start > SIZE / 2, "{hints:?}");
    }

    #[test]
    fn random_calls_get_no_hints() {
        let mut random = fastrand::Rng::with_seed(2);
        let blocks = Vec::from_iter((0..50_000).map(|_| random.u64(..BLOCKS)));
        assert_eq!(hints(blocks.clone(), |stream| stream.read_ahead(SIZE)), []);
        assert_eq!(hints(blocks, Stream::write_behind), []);
    }
}
