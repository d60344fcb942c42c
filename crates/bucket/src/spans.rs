//! Pieces of one chunk that do not overlap, wherever their bytes are kept.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

/// Consecutive bytes, or the place where they are.
pub trait Span {
    fn length(&self) -> u32;
    fn part(&self, range: Range<u32>) -> Self;
}

impl Span for Bytes {
    fn length(&self) -> u32 {
        self.len() as u32
    }

    fn part(&self, range: Range<u32>) -> Self {
        self.slice(range.start as usize..range.end as usize)
    }
}

/// Spans by their first byte. What lies between them is a hole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spans<T>(BTreeMap<u32, T>);

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Span> Spans<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Range<u32>, &T)> {
        self.0.iter().map(|(&start, span)| (start..start + span.length(), span))
    }

    /// How many bytes they cover.
    pub fn bytes(&self) -> u64 {
        self.0.values().map(|span| u64::from(span.length())).sum()
    }

    pub fn end(&self) -> u32 {
        self.0.last_key_value().map_or(0, |(start, span)| start + span.length())
    }

    /// The stretches without a hole.
    pub fn runs(&self) -> Vec<Range<u32>> {
        let mut runs: Vec<Range<u32>> = Vec::new();
        for (range, _) in self.iter() {
            match runs.last_mut() {
                Some(run) if run.end == range.start => run.end = range.end,
                _ => runs.push(range),
            }
        }
        runs
    }

    /// Puts `span` over whatever was there.
    pub fn insert(&mut self, start: u32, span: T) {
        if span.length() > 0 {
            self.remove(start..start + span.length());
            self.0.insert(start, span);
        }
    }

    pub fn cover_with(&mut self, newer: Self) {
        newer.0.into_iter().for_each(|(start, span)| self.insert(start, span));
    }

    pub fn remove(&mut self, hole: Range<u32>) {
        let touched: Vec<_> = self.touching(hole.clone()).map(|(start, _)| start).collect();
        for start in touched {
            let Some(span) = self.0.remove(&start) else { continue };
            if start < hole.start {
                self.0.insert(start, span.part(0..hole.start - start));
            }
            if start + span.length() > hole.end {
                self.0.insert(hole.end, span.part(hole.end - start..span.length()));
            }
        }
    }

    /// Drops everything from `end` on.
    pub fn cut(&mut self, end: u32) {
        self.remove(end..u32::MAX);
    }

    pub fn within(&self, range: Range<u32>) -> Self {
        let clip = |(start, span): (u32, &T)| {
            let (from, to) = (start.max(range.start), range.end.min(start + span.length()));
            (from, span.part(from - start..to - start))
        };
        Self(self.touching(range.clone()).map(clip).collect())
    }

    /// From the last to the first.
    fn touching(&self, range: Range<u32>) -> impl Iterator<Item = (u32, &T)> {
        let before_its_end = self.0.range(..range.end).rev().map(|(&start, span)| (start, span));
        before_its_end.take_while(move |(start, span)| {
            !range.is_empty() && start + span.length() > range.start
        })
    }
}

impl Spans<Bytes> {
    /// The bytes of `range`, with zeros for holes.
    pub fn flatten(&self, range: Range<u32>) -> Bytes {
        let spans = self.within(range.clone());
        if let Some(whole) = spans.0.get(&range.start).filter(|span| span.len() == range.len()) {
            return whole.clone();
        }
        let mut bytes = Vec::with_capacity(range.len());
        for (place, span) in spans.iter() {
            bytes.resize((place.start - range.start) as usize, 0);
            bytes.extend_from_slice(span);
        }
        bytes.resize(range.len(), 0);
        bytes.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_agree_with_a_vector() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut spans, mut model) = (Spans::<Bytes>::default(), [0; 64]);
        let mut any_range = || {
            let start = random.u32(..=64);
            start..random.u32(start..=64.min(start + 20))
        };
        for step in 0..5000_u32 {
            let range = any_range();
            let place = &mut model[range.start as usize..range.end as usize];
            if step % 3 == 0 {
                place.fill(0);
                spans.remove(range);
            } else {
                place.iter_mut().zip(step..).for_each(|(byte, n)| *byte = (n % 255) as u8 + 1);
                spans.insert(range.start, Bytes::copy_from_slice(place));
            }
            let range = any_range();
            assert_eq!(
                spans.flatten(range.clone()),
                model[range.start as usize..range.end as usize]
            );
            assert_eq!(spans.bytes(), model.iter().filter(|&&byte| byte != 0).count() as u64);
            let runs = model.split(|&byte| byte == 0).filter(|run| !run.is_empty());
            assert!(spans.runs().iter().map(Range::len).eq(runs.map(<[u8]>::len)));
        }
    }
}
