//! How times are spread.

use std::time::Duration;

use super::tally::Tally;

/// The upper bounds of all buckets but the last.
const BOUNDS_MICROS: [u64; 16] = [
    1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000,
    10_000_000, 30_000_000,
];
const BUCKETS: usize = BOUNDS_MICROS.len() + 1;

/// How many calls took how long.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    sum: Duration,
}

impl Histogram {
    /// Each bucket's upper bound, in ascending order, with the calls that took no longer than that
    /// but longer than the bound before. The last bucket has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let bounds = BOUNDS_MICROS.into_iter().map(|micros| Some(Duration::from_micros(micros)));
        bounds.chain([None]).zip(self.counts)
    }

    /// The calls in all buckets.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of their times.
    pub fn sum(&self) -> Duration {
        self.sum
    }
}

/// One thread's part of a [`Histogram`].
#[derive(Default)]
pub(super) struct Recorder {
    counts: [Tally; BUCKETS],
    /// Apart, since the waits of many calls at once would overflow 64 bits of nanoseconds in weeks.
    micros: Tally,
    nanos: Tally,
}

impl Recorder {
    pub fn record(&self, time: Duration, calls: u64) {
        let bucket = BOUNDS_MICROS.partition_point(|&bound| Duration::from_micros(bound) < time);
        self.counts[bucket].add(calls);
        self.micros.add(time.as_micros() as u64 * calls);
        self.nanos.add(u64::from(time.subsec_nanos() % 1000) * calls);
    }

    pub fn add_to(&self, total: &mut Histogram) {
        for (total, count) in total.counts.iter_mut().zip(&self.counts) {
            *total += count.get();
        }
        total.sum +=
            Duration::from_micros(self.micros.get()) + Duration::from_nanos(self.nanos.get());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_falls_in_the_first_bucket_whose_bound_it_does_not_pass() {
        let (recorder, mut histogram) = (Recorder::default(), Histogram::default());
        for (nanos, calls) in [(1_000, 2), (1_001, 3), (31_000_000_000, 1)] {
            recorder.record(Duration::from_nanos(nanos), calls);
        }
        recorder.add_to(&mut histogram);
        let used: Vec<_> = histogram.buckets().filter(|&(_, calls)| calls > 0).collect();
        let micros = |micros| Some(Duration::from_micros(micros));
        assert_eq!(used, [(micros(1), 2), (micros(3), 3), (None, 1)]);
        assert_eq!((histogram.count(), histogram.sum().as_nanos()), (6, 31_000_005_003));
    }
}
