//! What a run measured.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use pacenfs_xdr::nfs::Procedure;

use crate::checker::{Fault, Progress};
use crate::timeline::Timeline;

const LONGEST_LATENCY: Duration = Duration::from_secs(3600);

/// The calls of one procedure that one group made.
#[derive(Clone)]
pub struct Series {
    pub procedure: Procedure,
    /// In nanoseconds, from a call's first sending to its reply.
    latencies: Histogram<u64>,
    pub resends: u64,
    /// By the time of the reply. Kept only for a plot.
    pub timeline: Option<Timeline>,
}

impl Series {
    pub fn calls(&self) -> u64 {
        self.latencies.len()
    }

    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.latencies.value_at_quantile(quantile))
    }

    pub fn mean_latency(&self) -> Duration {
        Duration::from_nanos(self.latencies.mean() as u64)
    }
}

/// What one client got done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub calls: u64,
    pub bytes: u64,
}

/// The figures of one group of clients.
#[derive(Clone, Default)]
pub struct Tally {
    pub name: &'static str,
    /// Calls sent, without their resends.
    pub sent: u64,
    pub bytes: u64,
    pub entries: u64,
    pub series: Vec<Series>,
    pub faults: BTreeMap<(Procedure, Fault), u64>,
    /// Resends of the calls that were sent before any reply could pace them.
    pub opening_resends: u64,
    /// Each resend, by its time and its call's age. Kept only for a plot.
    pub resend_timeline: Option<Timeline>,
    /// What each client had done when the first of them finished, or time was up.
    pub shares: Vec<Share>,
    pub(crate) opening_ended: Duration,
}

impl Tally {
    pub(crate) fn new(name: &'static str, keeps_timeline: bool) -> Self {
        Self { name, resend_timeline: keeps_timeline.then(Timeline::new), ..Self::default() }
    }

    pub(crate) fn count_reply(
        &mut self,
        procedure: Procedure,
        started: Duration,
        now: Duration,
        progress: &Progress,
    ) {
        self.bytes += u64::from(progress.bytes);
        self.entries += u64::from(progress.entries);
        let (series, latency) = (self.series_mut(procedure), now.saturating_sub(started));
        series.latencies.saturating_record(latency.as_nanos() as u64);
        if let Some(timeline) = &mut series.timeline {
            timeline.add(now, latency);
        }
    }

    pub(crate) fn count_resend(&mut self, procedure: Procedure, started: Duration, now: Duration) {
        self.series_mut(procedure).resends += 1;
        self.opening_resends += u64::from(started <= self.opening_ended);
        if let Some(timeline) = &mut self.resend_timeline {
            timeline.add(now, now.saturating_sub(started));
        }
    }

    pub(crate) fn count_fault(&mut self, procedure: Procedure, fault: Fault) {
        *self.faults.entry((procedure, fault)).or_default() += 1;
    }

    fn series_mut(&mut self, procedure: Procedure) -> &mut Series {
        let found = self.series.iter().position(|series| series.procedure >= procedure);
        let place = found.unwrap_or(self.series.len());
        if self.series.get(place).is_none_or(|series| series.procedure != procedure) {
            let latencies = Histogram::new_with_max(LONGEST_LATENCY.as_nanos() as u64, 3)
                .expect("the bounds are constant and valid");
            let timeline = self.resend_timeline.is_some().then(Timeline::new);
            self.series.insert(place, Series { procedure, latencies, resends: 0, timeline });
        }
        &mut self.series[place]
    }

    /// Calls that succeeded.
    pub fn calls(&self) -> u64 {
        self.series.iter().map(Series::calls).sum()
    }

    pub fn resends(&self) -> u64 {
        self.series.iter().map(|series| series.resends).sum()
    }

    pub fn errors(&self) -> u64 {
        self.faults.values().sum()
    }

    /// A latency. Not a number if no such call succeeded, so that no mark holds by default.
    pub fn millis(&self, procedure: Procedure, quantile: f64) -> f64 {
        let found = self.series.iter().find(|s| s.procedure == procedure && s.calls() > 0);
        found.map_or(f64::NAN, |series| series.latency(quantile).as_secs_f64() * 1e3)
    }

    /// Jain's index of the clients' bytes, or of their calls if they moved no data: 1 if all got
    /// the same, and 1/n if one of n got everything.
    pub fn fairness(&self) -> f64 {
        let amount = |share: &Share| if self.bytes > 0 { share.bytes } else { share.calls } as f64;
        let sum: f64 = self.shares.iter().map(amount).sum();
        let squares: f64 = self.shares.iter().map(|share| amount(share).powi(2)).sum();
        sum * sum / (self.shares.len() as f64 * squares)
    }
}

/// The outcome of a plan.
#[derive(Clone)]
pub struct Measurement {
    /// When the first call was sent.
    pub started: SystemTime,
    /// From the first call to the last reply, final COMMITs included.
    pub elapsed: Duration,
    /// In the order of the plan's groups.
    pub groups: Vec<Tally>,
    /// Under TLS, the fewest records that a client read since the server last changed its key.
    pub tls_records: Option<u64>,
}

impl Measurement {
    /// The first group: the clients that the run is about.
    pub fn load(&self) -> &Tally {
        &self.groups[0]
    }

    pub fn group(&self, name: &str) -> Option<&Tally> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub fn per_second(&self, amount: u64) -> f64 {
        amount as f64 / self.elapsed.as_secs_f64()
    }

    pub fn call_rate(&self) -> f64 {
        self.per_second(self.load().calls())
    }

    pub fn byte_rate(&self) -> f64 {
        self.per_second(self.load().bytes)
    }

    pub fn first_fault(&self) -> Option<(Procedure, Fault)> {
        self.groups.iter().find_map(|group| group.faults.keys().next().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jains_index_runs_from_one_over_n_to_one() {
        let index = |calls: [u64; 4]| {
            let shares = calls.map(|calls| Share { calls, bytes: 0 }).to_vec();
            Tally { shares, ..Tally::new("load", false) }.fairness()
        };
        assert_eq!([index([5; 4]), index([9, 0, 0, 0]), index([3, 3, 1, 1])], [1.0, 0.25, 0.8]);
    }
}
