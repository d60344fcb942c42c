//! Results, and their form in JSON.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use pacenfs_load::{Measurement, Series, Tally};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// Rises when a key of the JSON goes or changes its meaning.
pub(super) const FORMAT: u32 = 1;

/// One measurement, under the name of what was measured.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) label: String,
    pub(super) measurement: Measurement,
    /// What was seen on the server's side, by JSON key.
    pub(super) figures: Vec<(&'static str, f64)>,
}

impl Run {
    pub(super) fn new(label: &str, measurement: Measurement) -> Self {
        Self { label: label.to_owned(), measurement, figures: Vec::new() }
    }

    /// Adds a figure, if it could be measured.
    pub(super) fn with(mut self, key: &'static str, value: impl Into<Option<f64>>) -> Self {
        self.figures.extend(value.into().map(|value| (key, value)));
        self
    }

    /// Not a number if it was not measured, so that no mark holds by default.
    pub(super) fn figure(&self, key: &str) -> f64 {
        self.figures.iter().find(|figure| figure.0 == key).map_or(f64::NAN, |figure| figure.1)
    }

    /// The label, up to any comma.
    pub(super) fn variant(&self) -> &str {
        self.label.split(',').next().unwrap_or_default()
    }

    /// The load's figures, with the server's and the bystanders' beside them.
    pub(super) fn to_json(&self) -> Value {
        let Self { label, measurement, figures } = self;
        let others = measurement.groups.iter().skip(1);
        let mut run = group_json(measurement, measurement.load());
        run["label"] = json!(label);
        run["started"] =
            json!(measurement.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64());
        run["seconds"] = json!(measurement.elapsed.as_secs_f64());
        run["figures"] = figures.iter().copied().collect();
        run["bystanders"] =
            others.map(|group| (group.name, group_json(measurement, group))).collect();
        run
    }
}

impl Serialize for Run {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

fn group_json(measurement: &Measurement, group: &Tally) -> Value {
    let procedures =
        group.series.iter().map(|series| (series.procedure.name(), series_json(series)));
    let faults = group.faults.iter().map(|((procedure, fault), count)| {
        json!({ "procedure": procedure.name(), "fault": fault.to_string(), "count": count })
    });
    json!({
        "sent": group.sent,
        "calls": group.calls(),
        "calls_per_second": measurement.per_second(group.calls()),
        "bytes": group.bytes,
        "bytes_per_second": measurement.per_second(group.bytes),
        "entries": group.entries,
        "entries_per_second": measurement.per_second(group.entries),
        "resends": group.resends(),
        "errors": group.errors(),
        "faults": faults.collect::<Vec<_>>(),
        "fairness": group.fairness(),
        "procedures": procedures.collect::<BTreeMap<_, _>>(),
    })
}

fn series_json(series: &Series) -> Value {
    let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
    json!({
        "calls": series.calls(),
        "resends": series.resends,
        "mean_us": micros(series.mean_latency()),
        "p50_us": micros(series.latency(0.5)),
        "p90_us": micros(series.latency(0.9)),
        "p99_us": micros(series.latency(0.99)),
        "p999_us": micros(series.latency(0.999)),
        "max_us": micros(series.latency(1.0)),
    })
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Bound {
    pub(super) fn admits(self, value: f64) -> bool {
        match self {
            Self::AtLeast(limit) => value >= limit,
            Self::AtMost(limit) => value <= limit,
            Self::Under(limit) => value < limit,
        }
    }
}

/// A measured value beside the bound that it should meet.
#[derive(Debug, Serialize)]
pub(super) struct Mark {
    pub(super) what: String,
    pub(super) measured: f64,
    pub(super) unit: &'static str,
    pub(super) bound: Bound,
    pub(super) holds: bool,
}

impl Mark {
    pub(super) fn new(what: &str, measured: f64, unit: &'static str, bound: Bound) -> Self {
        Self { what: what.to_owned(), measured, unit, bound, holds: bound.admits(measured) }
    }
}

/// One workload of a scenario, in all its variants.
#[derive(Default, Serialize)]
pub(super) struct Part {
    pub(super) name: String,
    pub(super) description: String,
    /// What the server kept its files on. A model is called one here.
    pub(super) store: String,
    pub(super) runs: Vec<Run>,
    /// Each of these holds if the failure appeared with the feature off.
    pub(super) failures: Vec<Mark>,
    pub(super) marks: Vec<Mark>,
}

impl Part {
    pub(super) fn heading(&self) -> String {
        let Self { name, description, .. } = self;
        if name.is_empty() { description.clone() } else { format!("[{name}] {description}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_holds_only_for_a_measured_value_within_its_bound() {
        let bounds = [Bound::AtLeast(1.0), Bound::AtMost(1.0), Bound::Under(1.0)];
        let verdicts = |value| bounds.map(|bound| Mark::new("", value, "", bound).holds);
        assert_eq!(verdicts(0.5), [false, true, true]);
        assert_eq!(verdicts(1.0), [true, true, false]);
        assert_eq!(verdicts(1.5), [true, false, false]);
        assert_eq!(verdicts(f64::NAN), [false; 3]);
    }
}
