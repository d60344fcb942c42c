//! A server's figures as Prometheus metrics.

#[cfg(feature = "prometheus-client")]
mod collector;
mod list;

use std::fmt::{self, Display, Formatter};

use crate::metrics::Histogram;

/// One of [`Stats::metrics`](crate::Stats::metrics). It is shown in Prometheus's text format.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// Such as `pacenfs_calls_total`.
    pub name: String,
    /// One sentence.
    pub help: &'static str,
    /// How its samples behave.
    pub kind: MetricKind,
    /// One for each set of labels.
    pub samples: Vec<Sample>,
}

/// The type of a [`Metric`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum MetricKind {
    /// It only grows. Its name ends in `_total`.
    #[display("counter")]
    Counter,
    /// It goes up and down.
    #[display("gauge")]
    Gauge,
    /// Its samples have [`times`](Sample::times).
    #[display("histogram")]
    Histogram,
}

/// One series of a [`Metric`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// Names and values. The values are not escaped.
    pub labels: Vec<(&'static str, String)>,
    /// For a histogram, the count.
    pub value: f64,
    /// Only a histogram has them.
    pub times: Option<Histogram>,
}

fn escape(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

impl Display for Metric {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, help, kind, samples } = self;
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        for Sample { labels, value, times } in samples {
            let mut line = |suffix, bound: Option<String>, value: f64| {
                let all = labels.iter().cloned().chain(bound.map(|bound| ("le", bound)));
                let all = all.map(|(label, value)| format!("{label}=\"{}\"", escape(&value)));
                match Vec::from_iter(all).join(",").as_str() {
                    "" => writeln!(out, "{name}{suffix} {value}"),
                    all => writeln!(out, "{name}{suffix}{{{all}}} {value}"),
                }
            };
            let Some(times) = times else {
                line("", None, *value)?;
                continue;
            };
            let mut so_far = 0.0;
            for (bound, calls) in times.buckets() {
                so_far += calls as f64;
                let bound = bound.map_or("+Inf".into(), |bound| bound.as_secs_f64().to_string());
                line("_bucket", Some(bound), so_far)?;
            }
            line("_sum", None, times.sum().as_secs_f64())?;
            line("_count", None, *value)?;
        }
        Ok(())
    }
}
