//! The results in Markdown.

use crate::results::{Entrant, Match, RowResult};

pub const DETAILS_HEADING: &str = "\
| load | server | median | lowest to highest | CPU per call, µs | peak memory, MiB |
|---|---|--:|--:|--:|--:|";

const SUMMARY_HEADING: &str = "\
| load | pacenfs | closest peer | advantage | of the ceiling |
|---|--:|--:|--:|--:|";

pub fn summary(results: &[RowResult]) -> String {
    let lines: Vec<_> = results.iter().filter_map(summary_line).collect();
    format!("{SUMMARY_HEADING}\n{}", lines.concat())
}

fn summary_line(result: &RowResult) -> Option<String> {
    let (row, Match { ours, theirs, advantage }) = (result.row, result.closest()?);
    let ceiling = result.against_ceiling().map(|it| format!("{:.0}%", it.advantage * 100.0));
    Some(format!(
        "| {} | {} {} | {} {} | {advantage:.2}× | {} |\n",
        row.title,
        number(ours.median()?),
        row.measure.unit(),
        theirs.kind.name(),
        number(theirs.median()?),
        ceiling.unwrap_or_default(),
    ))
}

pub fn details(result: &RowResult) -> String {
    let heading = format!("{} ({})", result.row.title, result.row.measure.unit());
    let titles = std::iter::once(heading.as_str()).chain(std::iter::repeat(""));
    let line = |(entrant, title): (&Entrant, _)| {
        format!("| {title} | {} | {} |\n", entrant.kind.name(), figures(entrant))
    };
    result.entrants.iter().zip(titles).map(line).collect()
}

fn figures(entrant: &Entrant) -> String {
    // The cause may quote a server, and must stay one cell.
    let failure = entrant.failure.as_ref().map(|cause| cause.replace(['|', '\n', '<'], " "));
    let (Some(values), Some([_, cpu, _])) =
        (entrant.spread(|run| run.value), entrant.spread(|run| run.cpu_micros))
    else {
        return format!("failed | {} | |", failure.unwrap_or_default());
    };
    let [low, median, high] = values.map(number);
    let cut_short =
        failure.map(|cause| format!(" (run {} failed: {cause})", entrant.runs.len() + 1));
    let mebibytes = entrant.peak_bytes.div_ceil(1 << 20);
    format!(
        "{median} | {low} to {high}{} | {} | {mebibytes}",
        cut_short.unwrap_or_default(),
        number(cpu)
    )
}

/// Three significant digits, with commas between thousands.
fn number(value: f64) -> String {
    if value.is_nan() {
        return String::new();
    }
    if !(100.0..f64::INFINITY).contains(&value) {
        return format!("{value:.*}", if value < 10.0 { 2 } else { 1 });
    }
    let step = 10f64.powi(value.log10() as i32 - 2);
    let mut digits = format!("{:.0}", (value / step).round() * step);
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_have_three_significant_digits() {
        let shown = [1.234, 12.34, 123.4, 1234.0, 123_456.0, 1_238_000.0].map(super::number);
        assert_eq!(shown, ["1.23", "12.3", "123", "1,230", "123,000", "1,240,000"]);
    }
}
