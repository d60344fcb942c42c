//! Which calls to time. Three clock reads are a tenth of what a cached GETATTR costs.
//!
//! This is weighted sampling with a random stride. A timed call's weight is the number of calls up to
//! the next timed one, so the weights add up to the number of calls, plus less than one gap.

use std::time::Duration;

use super::tally::Tally;

/// Calls that come further apart than this are all timed.
const INTERVAL: Duration = Duration::from_micros(500);
/// The most calls that a timed one stands for, on average. It bounds how many go unseen after a burst.
const MAX_STRIDE: u64 = 32;

/// Picks among the calls that one thread gets for one procedure.
#[derive(Default)]
pub(super) struct Sampler {
    to_skip: Tally,
    stride: Tally,
    picked_at_nanos: Tally,
}

impl Sampler {
    /// Whether an earlier call already stands for this one. If not, [`pick`](Self::pick) it.
    #[inline]
    pub fn skips(&self) -> bool {
        self.to_skip.get().checked_sub(1).map(|left| self.to_skip.set(left)).is_some()
    }

    /// How many calls the one that came at `now` stands for.
    pub fn pick(&self, now: Duration) -> u64 {
        let since = now.saturating_sub(Duration::from_nanos(self.picked_at_nanos.get()));
        let stride = self.stride.get();
        let fitting = u128::from(stride) * INTERVAL.as_nanos() / since.as_nanos().max(1);
        // It grows by steps, so that a short burst is timed nearly in full.
        let stride = (fitting as u64).min(stride + 1).clamp(1, MAX_STRIDE);
        // A fixed gap would fall in step with clients that send in batches.
        let weight = fastrand::u64(1..2 * stride);
        self.stride.set(stride);
        self.to_skip.set(weight - 1);
        self.picked_at_nanos.set(now.as_nanos() as u64);
        weight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The weights of the calls that are picked out of `calls`, one every `gap`.
    fn weights(sampler: &Sampler, now: &mut Duration, calls: u64, gap: Duration) -> Vec<u64> {
        let arrive = |_| {
            *now += gap;
            (!sampler.skips()).then(|| sampler.pick(*now))
        };
        (0..calls).filter_map(arrive).collect()
    }

    #[test]
    fn a_flood_is_sampled_with_weights_that_add_up_and_a_trickle_is_timed_in_full() {
        fastrand::seed(7);
        let (sampler, mut now) = (Sampler::default(), Duration::ZERO);
        assert_eq!(weights(&sampler, &mut now, 100, INTERVAL), [1; 100]);

        let flood = weights(&sampler, &mut now, 100_000, Duration::from_micros(1));
        assert!((3_000..3_300).contains(&flood.len()), "{}", flood.len());
        assert!((100_000..100_063).contains(&flood.iter().sum::<u64>()));

        weights(&sampler, &mut now, 64, Duration::from_millis(20));
        assert_eq!(weights(&sampler, &mut now, 100, Duration::from_millis(20)), [1; 100]);
    }
}
