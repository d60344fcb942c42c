//! The metrics in a registry of the crate prometheus-client.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::{Metric, MetricKind, Sample};
use crate::running::ServerHandle;

/// Use it as `registry.register_collector(Box::new(server.handle()))`. Once the server has stopped,
/// it has no metrics.
impl Collector for ServerHandle {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Ok(stats) = self.stats() else { return Ok(()) };
        for Metric { name, help, kind, samples } in stats.metrics() {
            // The encoder puts it back.
            let name = name.strip_suffix("_total").unwrap_or(&name);
            let mut family = encoder.encode_descriptor(name, help, None, kind.into())?;
            for sample in &samples {
                if sample.labels.is_empty() {
                    encode(&mut family, kind, sample)?;
                } else {
                    encode(&mut family.encode_family(&sample.labels)?, kind, sample)?;
                }
            }
        }
        Ok(())
    }
}

impl From<MetricKind> for MetricType {
    fn from(kind: MetricKind) -> Self {
        match kind {
            MetricKind::Counter => Self::Counter,
            MetricKind::Gauge => Self::Gauge,
            MetricKind::Histogram => Self::Histogram,
        }
    }
}

fn encode(to: &mut MetricEncoder<'_>, kind: MetricKind, sample: &Sample) -> fmt::Result {
    match &sample.times {
        Some(times) => {
            let bound =
                |bound: Option<std::time::Duration>| bound.map_or(f64::MAX, |it| it.as_secs_f64());
            let buckets =
                Vec::from_iter(times.buckets().map(|(upper, calls)| (bound(upper), calls)));
            to.encode_histogram::<NoLabelSet>(
                times.sum().as_secs_f64(),
                times.count(),
                &buckets,
                None,
            )
        }
        None if kind == MetricKind::Counter => {
            to.encode_counter::<NoLabelSet, _, f64>(&sample.value, None)
        }
        None => to.encode_gauge(&sample.value),
    }
}
