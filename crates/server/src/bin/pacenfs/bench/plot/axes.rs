//! The ranges of time and latency that the panels of a row share.

use std::time::Duration;

use pacenfs_load::timeline::row_of;

use crate::bench::report::Run;

const MOST_TIME_TICKS: f64 = 6.0;

pub(super) struct Axes {
    pub(super) time: Duration,
    /// The latencies at the bottom and the top are 10 to these powers of microseconds.
    decades: (u32, u32),
}

impl Axes {
    pub(super) fn around(runs: &[&Run]) -> Self {
        let groups = runs.iter().flat_map(|run| &run.measurement.groups);
        let series = groups.flat_map(|group| &group.series).filter(|series| series.calls() > 0);
        let decade = |latency: Duration| latency.as_micros().max(1).ilog10();
        let low = series.clone().map(|series| decade(series.latency(0.0))).min().unwrap_or(0);
        // A cell's top edge can be a fifth above its calls.
        let high = series.map(|series| decade(series.latency(1.0).mul_f32(1.2))).max().unwrap_or(0);
        let time = runs.iter().map(|run| run.measurement.elapsed).max().unwrap_or_default();
        Self { time: time.max(Duration::from_micros(10)), decades: (low, high + 1) }
    }

    /// In a plot of this `height`: how far below its top a timeline's row 0 starts, and how tall a
    /// row is.
    pub(super) fn rows(&self, height: f64) -> (f64, f64) {
        let [low, high] = [self.decades.0, self.decades.1].map(|decade| row_of(latency_at(decade)));
        let row_height = height / (high - low);
        (high * row_height, row_height)
    }

    pub(super) fn latency_ticks(&self) -> impl Iterator<Item = Duration> {
        (self.decades.0..=self.decades.1).map(latency_at)
    }

    /// Multiples of 1, 2 or 5 times a power of ten.
    pub(super) fn time_ticks(&self) -> impl Iterator<Item = Duration> {
        let steps = (0..12).flat_map(|decade| [1, 2, 5].map(|digit| latency_at(decade) * digit));
        let mut steps =
            steps.skip_while(|step| self.time.div_duration_f64(*step) > MOST_TIME_TICKS);
        let step = steps.next().unwrap_or(self.time);
        (0..).map(move |index| step * index).take_while(|&at| at <= self.time)
    }
}

fn latency_at(decade: u32) -> Duration {
    Duration::from_micros(10u64.pow(decade))
}
