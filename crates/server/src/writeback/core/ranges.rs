//! An interval set of bytes that stays small by including more than it was given, never less.

use smallvec::SmallVec;

use crate::store::ByteRange;

const MAX_SPANS: usize = 64;

pub(in crate::writeback) fn overlap(a: ByteRange, b: ByteRange) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// The least range that covers both.
pub(super) fn hull(a: ByteRange, b: ByteRange) -> ByteRange {
    ByteRange { start: a.start.min(b.start), end: a.end.max(b.end) }
}

/// What lies between the two, which is empty if they touch or overlap.
pub(super) fn gap(a: ByteRange, b: ByteRange) -> ByteRange {
    ByteRange { start: a.end.min(b.end), end: a.start.max(b.start) }
}

#[derive(Clone, Copy, Debug)]
struct Span {
    range: ByteRange,
    /// How much of the range was inserted. It is an estimate once the span has swallowed a gap.
    bytes: u64,
}

/// Spans in order, none touching another. Past [`MAX_SPANS`], the closest two become one.
#[derive(Debug, Default)]
pub(super) struct RangeMap {
    spans: SmallVec<[Span; 1]>,
}

impl RangeMap {
    pub(super) fn everything() -> Self {
        Self { spans: [Span { range: ByteRange::ALL, bytes: u64::MAX }].into() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// Returns how many bytes it now counts that it did not before.
    pub(super) fn insert(&mut self, range: ByteRange) -> u64 {
        if range.is_empty() {
            return 0;
        }
        let first = self.spans.partition_point(|span| span.range.end < range.start);
        let last = self.spans.partition_point(|span| span.range.start <= range.end);
        let touched = &self.spans[first..last];
        let before: u64 = touched.iter().map(|span| span.bytes).sum();
        let merged = touched.iter().map(|span| span.range).fold(range, hull);
        let bytes = merged.len().min(before.saturating_add(range.len()));
        self.replace(first..last, &[Span { range: merged, bytes }]);
        bytes - before
    }

    /// Returns how many bytes it no longer counts.
    pub(super) fn remove(&mut self, range: ByteRange) -> u64 {
        let indices = self.overlapping(range);
        let touched = &self.spans[indices.clone()];
        let (Some(&first), Some(&last)) = (touched.first(), touched.last()) else { return 0 };
        let mut removed: u64 = touched.iter().map(|span| span.bytes).sum();
        let mut kept = SmallVec::<[Span; 2]>::new();
        for (range, bytes) in [
            (ByteRange { start: first.range.start, end: range.start }, first.bytes),
            (ByteRange { start: range.end, end: last.range.end }, last.bytes),
        ] {
            let bytes = bytes.min(range.len()).min(removed);
            removed -= bytes;
            kept.extend((!range.is_empty()).then_some(Span { range, bytes }));
        }
        self.replace(indices, &kept);
        removed
    }

    /// The least part of `range` that holds all that the set has in it.
    pub(super) fn hull_within(&self, range: ByteRange) -> Option<ByteRange> {
        let spans = &self.spans[self.overlapping(range)];
        let (start, end) = (spans.first()?.range.start, spans.last()?.range.end);
        Some(ByteRange { start: start.max(range.start), end: end.min(range.end) })
    }

    pub(super) fn bytes_within(&self, range: ByteRange) -> u64 {
        let within =
            |span: &Span| span.range.end.min(range.end) - span.range.start.max(range.start);
        self.spans[self.overlapping(range)].iter().map(|span| span.bytes.min(within(span))).sum()
    }

    /// A range from the start of the set that holds about `wanted` of its bytes.
    pub(super) fn first_bytes(&self, mut wanted: u64) -> Option<ByteRange> {
        let mut taken = self.spans.first()?.range;
        for span in &self.spans {
            // Where in a span with gaps the bytes are is not known, so it is not cut.
            let is_solid = span.bytes == span.range.len();
            taken.end =
                if is_solid { span.range.start + wanted.min(span.bytes) } else { span.range.end };
            wanted = wanted.saturating_sub(span.bytes);
            if wanted == 0 {
                break;
            }
        }
        Some(taken)
    }

    fn overlapping(&self, range: ByteRange) -> std::ops::Range<usize> {
        if range.is_empty() {
            return 0..0;
        }
        self.spans.partition_point(|span| span.range.end <= range.start)
            ..self.spans.partition_point(|span| span.range.start < range.end)
    }

    fn replace(&mut self, indices: std::ops::Range<usize>, spans: &[Span]) {
        if indices.len() == spans.len() {
            return self.spans[indices].copy_from_slice(spans);
        }
        self.spans.drain(indices.clone());
        self.spans.insert_from_slice(indices.start, spans);
        if self.spans.len() >= MAX_SPANS {
            self.close_smallest_gap();
        }
    }

    fn close_smallest_gap(&mut self) {
        let gaps = self.spans.windows(2).map(|pair| pair[1].range.start - pair[0].range.end);
        let Some((index, _)) = gaps.enumerate().min_by_key(|&(_, gap)| gap) else { return };
        let next = self.spans.remove(index + 1);
        self.spans[index].range.end = next.range.end;
        self.spans[index].bytes += next.bytes;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::writeback::tests::seeded;

    const SIZE: u64 = 2048;

    fn steps(longest: u64, most: usize) -> impl Strategy<Value = Vec<(bool, ByteRange)>> {
        let range = (0..SIZE - longest, 0..longest).prop_map(|(at, len)| ByteRange::at(at, len));
        prop::collection::vec((prop::bool::weighted(0.8), range), 0..most)
    }

    /// Applies `steps` to a map and a bitmap, and returns both with the sum of what the map said.
    fn apply(steps: &[(bool, ByteRange)]) -> (RangeMap, Vec<bool>, u64) {
        let (mut map, mut bitmap, mut counted) =
            (RangeMap::default(), vec![false; SIZE as usize], 0);
        for &(insert, range) in steps {
            counted =
                if insert { counted + map.insert(range) } else { counted - map.remove(range) };
            bitmap[range.start as usize..range.end as usize].fill(insert);
            assert!(map.spans.len() < MAX_SPANS);
        }
        (map, bitmap, counted)
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn few_ranges_are_kept_exactly(steps in steps(200, MAX_SPANS - 1), at in 0..SIZE, len in 0..SIZE) {
            let (map, bitmap, counted) = apply(&steps);
            prop_assert_eq!(counted, bitmap.iter().filter(|&&set| set).count() as u64);
            let set: Vec<u64> = (at..SIZE.min(at + len)).filter(|&at| bitmap[at as usize]).collect();
            let hull = set.first().zip(set.last()).map(|(&start, last)| ByteRange { start, end: last + 1 });
            prop_assert_eq!(map.hull_within(ByteRange::at(at, len)), hull);
            prop_assert_eq!(map.bytes_within(ByteRange::at(at, len)), set.len() as u64);
            let first = map.first_bytes(len + 1).map_or(0, |range| map.bytes_within(range));
            prop_assert_eq!(first, counted.min(len + 1));
        }

        #[test]
        fn many_ranges_stay_bounded_and_none_is_lost(steps in steps(6, 600)) {
            let (mut map, bitmap, counted) = apply(&steps);
            for at in (0..SIZE).filter(|&at| bitmap[at as usize]) {
                prop_assert!(map.hull_within(ByteRange::at(at, 1)).is_some(), "byte {}", at);
            }
            prop_assert_eq!(map.remove(ByteRange::ALL), counted);
            prop_assert!(map.is_empty());
        }
    }

    #[test]
    fn swallowed_gaps_are_not_counted() {
        let mut map = RangeMap::default();
        let counted: u64 = (0..1000).map(|index| map.insert(ByteRange::at(index << 30, 10))).sum();
        assert_eq!(counted, 10_000);
    }

    #[test]
    fn the_largest_offsets_do_not_overflow() {
        let (mut map, last) = (RangeMap::everything(), ByteRange::at(u64::MAX - 1, 4096));
        assert_eq!(map.insert(last), 0);
        assert_eq!(map.remove(last), 1);
        assert_eq!(map.hull_within(last), None);
        assert_eq!(map.insert(ByteRange::ALL), 1);
    }
}
