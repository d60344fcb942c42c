//! From the answers of a metrics port to what `top` prints, for the fuzz targets.

use super::report::Report;
use super::{PAGE_WIDTH, fetch, view};

/// The lines of the report on what happened between two responses, or of the error.
pub fn top_lines(earlier: &[u8], now: &[u8]) -> Vec<String> {
    let report = match (fetch::parse(earlier), fetch::parse(now)) {
        (Ok(earlier), Ok(now)) => Report::between(&earlier, &now),
        (Err(error), _) | (_, Err(error)) => return vec![error.to_string()],
    };
    let lines =
        report.iter().flat_map(|report| view::lines(report, "here", PAGE_WIDTH, usize::MAX));
    lines.map(|line| line.text).collect()
}
