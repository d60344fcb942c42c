//! One run of `pacenfs bench` against one server.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::results::Run;
use crate::rows::{LISTED_ENTRIES, Measure, Row};
use crate::servers::Running;

const SAMPLE_PERIOD: Duration = Duration::from_millis(20);
/// For a whole run, with the making and removing of its files.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Seconds since 1970, and the server's processor time by then.
type Sample = (f64, f64);

pub fn run(pacenfs: &Path, server: &Running, row: &Row, duration: &str) -> Result<Run> {
    let mut command = Command::new(pacenfs);
    command.args(["bench", &server.url, "--json"]).args(row.arguments(server.kind, duration));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;

    let (mut samples, deadline) = (Vec::new(), Instant::now() + TIMEOUT);
    loop {
        let has_ended = child.try_wait()?.is_some();
        let now = UNIX_EPOCH.elapsed()?.as_secs_f64();
        samples.extend(server.process.cpu_time().map(|used| (now, used.as_secs_f64())));
        if has_ended {
            break;
        }
        if Instant::now() > deadline {
            child.kill().and_then(|()| child.wait())?;
            bail!("not finished after {TIMEOUT:?}");
        }
        thread::sleep(SAMPLE_PERIOD);
    }
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    read_report(&serde_json::from_slice(&output.stdout)?, row.measure, &samples)
}

fn read_report(report: &Value, measure: Measure, samples: &[Sample]) -> Result<Run> {
    let figure = |at: &str| {
        report.pointer(at).and_then(Value::as_f64).with_context(|| format!("no {at} in the report"))
    };
    let value = match measure {
        Measure::Calls => figure("/calls_per_second")?,
        Measure::Megabytes => figure("/bytes_per_second")? / 1e6,
        Measure::Entries => {
            let (entries, seconds) = (figure("/entries")?, figure("/seconds")?);
            ensure!(entries >= LISTED_ENTRIES.into(), "{entries} entries in {seconds:.0} s");
            entries / seconds
        }
        Measure::Latency(procedure) => figure(&format!("/procedures/{procedure}/p50_us"))?,
    };
    let start = figure("/started")?;
    let used = used_at(samples, start + figure("/seconds")?) - used_at(samples, start);
    Ok(Run { value, cpu_micros: used * 1e6 / figure("/calls")? })
}

/// Between two samples, use is taken to be even.
fn used_at(samples: &[Sample], time: f64) -> f64 {
    let next = samples.partition_point(|&(taken, _)| taken < time);
    match (samples[..next].last(), samples.get(next)) {
        (Some(&(from, low)), Some(&(to, high))) => low + (high - low) * (time - from) / (to - from),
        (Some(&(_, used)), None) | (None, Some(&(_, used))) => used,
        (None, None) => f64::NAN,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_that_was_cut_short_has_no_rate() {
        let rate = |entries: u32| {
            let report =
                serde_json::json!({ "started": 0, "seconds": 10, "calls": 1, "entries": entries });
            read_report(&report, Measure::Entries, &[]).map(|run| run.value).ok()
        };
        assert_eq!([rate(99_999), rate(100_000)], [None, Some(10_000.0)]);
    }

    #[test]
    fn only_the_processor_time_of_the_measured_calls_counts() {
        let report = serde_json::json!({ "started": 10.5, "seconds": 2.0, "calls": 1000, "calls_per_second": 500 });
        let samples = [(0.0, 0.0), (10.0, 7.0), (11.0, 8.0), (12.5, 8.5), (20.0, 15.0)];
        let run = read_report(&report, Measure::Calls, &samples).unwrap();
        assert_eq!((run.value, run.cpu_micros), (500.0, 1000.0));
    }
}
