//! Results as text.

use comfy_table::{CellAlignment, ColumnConstraint, Table, presets};
use pacenfs_load::{Series, Tally};

use super::report::{Bound, Mark, Part, Run};
use crate::units::format_duration;

/// A whole number with commas between its thousands.
pub(super) fn grouped(value: f64) -> String {
    let mut text = (value.round() as u64).to_string();
    for place in (1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(place, ',');
    }
    text
}

pub(super) fn counted(count: u32, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count.into()), if count == 1 { "" } else { "s" })
}

/// At least three digits, and none that are only zeros after the point.
fn figure(value: f64) -> String {
    match value.abs() {
        size if size.is_nan() => "-".to_owned(),
        size if size.is_infinite() => "∞".to_owned(),
        size if size >= 1000.0 && value > 0.0 => grouped(value),
        size => {
            let decimals = 1 + usize::from(size < 10.0) + usize::from(size < 1.0);
            format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
        }
    }
}

/// Columns two spaces apart, the first `labels` of them flush left. Empty columns are left out.
fn align(header: &[&str], rows: &[Vec<String>], labels: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((2, 0));
        if column.index >= labels {
            column.set_cell_alignment(CellAlignment::Right);
        }
        if rows.iter().all(|row| row[column.index].is_empty()) {
            column.set_constraint(ColumnConstraint::Hidden);
        }
    }
    table.trim_fmt() + "\n"
}

/// A table of rates, one of latencies, and any faults.
fn runs(runs: &[Run]) -> String {
    let faults =
        runs.iter().flat_map(|run| &run.measurement.groups).flat_map(|group| &group.faults);
    let faults = faults.map(|((procedure, fault), &count)| {
        format!("  {} × {}: {fault}\n", grouped(count as f64), procedure.name())
    });
    format!("{}\n{}{}", rates(runs), latencies(runs), faults.collect::<String>())
}

fn rates(runs: &[Run]) -> String {
    let mut keys: Vec<&str> = Vec::new();
    for (key, _) in runs.iter().flat_map(|run| &run.figures) {
        if !keys.contains(key) {
            keys.push(key);
        }
    }
    let row = |run: &Run| {
        let (measurement, load) = (&run.measurement, run.measurement.load());
        let rate_of = |amount, unit: f64| match amount {
            0 => String::new(),
            amount => figure(measurement.per_second(amount) / unit),
        };
        let unanswered = load.sent - load.calls() - load.errors();
        let own = [
            run.label.clone(),
            format_duration(measurement.elapsed),
            grouped(measurement.call_rate()),
            rate_of(load.bytes, 1e6),
            rate_of(load.entries, 1.0),
            grouped(load.resends() as f64),
            grouped(load.errors() as f64),
            if unanswered > 0 { grouped(unanswered as f64) } else { String::new() },
            if load.shares.len() > 1 { format!("{:.3}", load.fairness()) } else { String::new() },
        ];
        own.into_iter().chain(keys.iter().map(|key| figure(run.figure(key)))).collect()
    };
    let titles: Vec<_> = keys.iter().map(|key| key.replace('_', " ")).collect();
    let own = ["", "time", "calls/s", "MB/s", "entries/s", "resends", "errors", "given up", "Jain"];
    let header: Vec<_> = own.into_iter().chain(titles.iter().map(String::as_str)).collect();
    align(&header, &runs.iter().map(row).collect::<Vec<_>>(), 1)
}

fn latencies(runs: &[Run]) -> String {
    let mut rows = Vec::new();
    for run in runs {
        let mut label = run.label.clone();
        for (name, series) in named_series(run) {
            let own = [std::mem::take(&mut label), name, grouped(series.calls() as f64)];
            let times = [0.5, 0.9, 0.99, 0.999, 1.0].map(|at| format_duration(series.latency(at)));
            rows.push(own.into_iter().chain(times).collect());
        }
    }
    align(&["", "procedure", "calls", "p50", "p90", "p99", "p99.9", "max"], &rows, 2)
}

/// Every series that has calls. A bystander's carries the name of its group.
pub(super) fn named_series(run: &Run) -> Vec<(String, &Series)> {
    let load = run.measurement.load().name;
    let name = |group: &Tally, series: &Series| match group.name {
        name if name == load => series.procedure.name().to_owned(),
        name => format!("{name} {}", series.procedure.name()),
    };
    let groups = run.measurement.groups.iter();
    let all = groups.flat_map(|group| group.series.iter().map(move |series| (group, series)));
    all.filter(|(_, series)| series.calls() > 0)
        .map(|(group, series)| (name(group, series), series))
        .collect()
}

pub(super) fn part(part: &Part) -> String {
    let Part { store, failures, marks, .. } = part;
    let failures = failures.iter().map(|mark| verdict(mark, "failure shown", "failure absent"));
    let verdicts: String =
        failures.chain(marks.iter().map(|mark| verdict(mark, "holds", "MISSED"))).collect();
    let gap = if verdicts.is_empty() { "" } else { "\n" };
    format!("{}\nStore: {store}\n\n{}{gap}{verdicts}", part.heading(), runs(&part.runs))
}

fn verdict(mark: &Mark, if_holds: &str, if_not: &str) -> String {
    let Mark { what, measured, unit, bound, holds } = mark;
    let (relation, limit) = match *bound {
        Bound::AtLeast(limit) => ("at least", limit),
        Bound::AtMost(limit) => ("at most", limit),
        Bound::Under(limit) => ("under", limit),
    };
    let (word, measured, limit) =
        (if *holds { if_holds } else { if_not }, figure(*measured), figure(limit));
    format!("  {word:<14}  {what}: {measured}{unit} ({relation} {limit}{unit})\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_flush_left_figures_flush_right_and_empty_columns_gone() {
        let rows =
            [["", "on", "9 µs", ""], ["", "off", "", ""]].map(|row| row.map(String::from).into());
        assert_eq!(
            align(&["a", "", "p99.9", "b"], &rows, 2),
            "       p99.9\n  on    9 µs\n  off\n"
        );
    }

    #[test]
    fn numbers_keep_three_digits_and_group_their_thousands() {
        let values = [0.0, 0.0123, -2.5, 94.96, 100.0, 1234.4, 123_456.0, 2_490_000.0, f64::NAN];
        let shown = ["0", "0.012", "-2.5", "95", "100", "1,234", "123,456", "2,490,000", "-"];
        assert_eq!(values.map(figure), shown);
    }
}
