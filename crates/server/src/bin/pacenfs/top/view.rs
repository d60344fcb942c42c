//! A report as lines of text.

use textwrap::Options;
use textwrap::WordSplitter::NoHyphenation;

use super::numbers::{count, size, time, uptime};
use super::report::{ClientRow, ProcedureRow, Report, UserRow};
use crate::metrics::ExportRow;
use crate::metrics::snapshot::DrcTable;

/// A blank line and a heading.
const TABLE_OVERHEAD: usize = 2;
/// The rows that each table gets on a short screen, before any gets more.
const FIRST_ROWS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Heading,
    Trouble,
}

pub(super) struct Line {
    pub text: String,
    pub tone: Tone,
}

impl Line {
    /// Some of the words come from the network, and must not drive the terminal.
    fn new(tone: Tone, text: &str) -> Self {
        Self { text: text.trim_end().replace(char::is_control, "?"), tone }
    }

    fn plain(text: String) -> Self {
        Self::new(Tone::Plain, &text)
    }
}

/// The tables give up their last rows to fit `height`.
pub(super) fn lines(report: &Report, server: &str, width: usize, height: usize) -> Vec<Line> {
    let mut lines = summary(report, server);
    lines.push(Line::plain(String::new()));
    if report.findings.is_empty() {
        lines.push(Line::plain("No sign of trouble.".into()));
    }
    for finding in &report.findings {
        lines.extend(wrapped(&format!("! {}", finding.text), Tone::Trouble, width));
    }

    let tables = tables(report);
    let mut left = height.saturating_sub(lines.len());
    let mut shown = tables.each_ref().map(|(_, rows)| {
        let first = rows.len().min(FIRST_ROWS).min(left.saturating_sub(TABLE_OVERHEAD));
        left -= if first > 0 { first + TABLE_OVERHEAD } else { 0 };
        first
    });
    for ((heading, rows), shown) in tables.into_iter().zip(&mut shown).filter(|(_, it)| **it > 0) {
        let more = (rows.len() - *shown).min(left);
        left -= more;
        lines.extend([Line::plain(String::new()), Line::new(Tone::Heading, &heading)]);
        lines.extend(rows.into_iter().take(*shown + more));
    }
    lines
}

/// Each heading, with its rows.
fn tables(report: &Report) -> [(String, Vec<Line>); 4] {
    let seconds = report.interval_seconds;
    let procedure =
        ["PROCEDURE", "CALLS/S", "TOTAL", "RUN", "QUEUE", "SERVICE", "99% IN", "ERRORS/S"];
    let load = |name| client_columns([name, "CALLS/S", "READ/S", "WRITTEN/S"]);
    [
        (
            procedure_columns(procedure),
            report.procedures.iter().map(|row| procedure_line(row, seconds)).collect(),
        ),
        (load("CLIENT"), report.clients.iter().map(client_line).collect()),
        (
            format!("{} {:>9}", load("EXPORT"), "FREE"),
            report.exports.iter().map(|row| export_line(row, seconds)).collect(),
        ),
        (load("USER"), report.users.iter().map(user_line).collect()),
    ]
}

fn summary(report: &Report, server: &str) -> Vec<Line> {
    let (figures, seconds) = (&report.figures, report.interval_seconds);
    let rate = |growth: f64| count(growth / seconds);
    let drc =
        |of: fn(&DrcTable) -> u64| rate(report.drc.values().map(|table| of(table) as f64).sum());
    let age = report.drc.get("changes").and_then(DrcTable::mean_eviction_age);
    let title = format!(
        "pacenfs {} at {server}, up {}, processor {:.0}% of {}",
        report.version,
        uptime(report.uptime_seconds as u64),
        100.0 * figures.cpu_seconds / seconds / figures.processors,
        figures.processors,
    );
    let parts = [
        format!(
            "Load        {} calls/s, {}/s read, {}/s written, {} TCP connections",
            count(report.procedures.iter().map(|row| row.calls_per_second).sum()),
            size(figures.read_bytes / seconds),
            size(figures.written_bytes / seconds),
            figures.tcp_connections,
        ),
        format!(
            "Pacing      {} queued, {} at the store, limits of {} reads and {} writes",
            figures.queued_calls, figures.store_calls, figures.read_limit, figures.write_limit,
        ),
        format!(
            "UDP         {} buffer, {} dropped/s, {} shed/s, {} replies held/s",
            size(figures.udp_socket_buffer_bytes),
            rate(figures.udp_socket_drops),
            rate(figures.udp_shed_calls),
            rate(figures.udp_held_replies),
        ),
        format!(
            "DRC         {} replayed/s, {} merged/s, {}",
            drc(|table| table.hits),
            drc(|table| table.merges),
            age.map_or("no change evicted".into(), |age| format!(
                "changes evicted after {}",
                time(age)
            )),
        ),
        format!(
            "Write-back  {} dirty in {} files, {} syncs/s, {} saved/s",
            size(figures.dirty_bytes),
            figures.dirty_files,
            rate(figures.syncs),
            rate(figures.syncs_saved),
        ),
    ];
    [Line::new(Tone::Heading, &title)].into_iter().chain(parts.map(Line::plain)).collect()
}

fn procedure_line(row: &ProcedureRow, seconds: f64) -> Line {
    let time_or_dash = |value: Option<f64>| value.map_or("-".into(), time);
    let errors: f64 = row.errors.values().map(|&errors| errors as f64).sum();
    let commonest = row.errors.iter().max_by_key(|&(_, errors)| errors);
    let name = match row.program.as_str() {
        "nfs" => row.procedure.clone(),
        program => format!("{program}.{}", row.procedure),
    };
    Line::plain(procedure_columns([
        &name,
        &count(row.calls_per_second),
        &count(row.calls_total as f64),
        &row.running.to_string(),
        &time_or_dash(row.queue_mean_seconds),
        &time_or_dash(row.service_mean_seconds),
        &time_or_dash(row.service_p99_seconds),
        &commonest
            .map_or(String::new(), |(status, _)| format!("{} {status}", count(errors / seconds))),
    ]))
}

fn procedure_columns(
    [name, rate, total, running, queue, service, p99, errors]: [&str; 8],
) -> String {
    format!(
        "{name:<13} {rate:>7} {total:>7} {running:>4} {queue:>8} {service:>8} {p99:>8}  {errors}"
    )
}

fn client_line(row: &ClientRow) -> Line {
    Line::plain(client_columns([
        &row.address.to_string(),
        &count(row.calls_per_second),
        &size(row.read_bytes_per_second),
        &size(row.written_bytes_per_second),
    ]))
}

fn user_line(row: &UserRow) -> Line {
    Line::plain(client_columns([
        &format!("uid {}", row.uid),
        &count(row.calls_per_second),
        &size(row.read_bytes_per_second),
        &size(row.written_bytes_per_second),
    ]))
}

fn export_line(row: &ExportRow, seconds: f64) -> Line {
    let load = client_columns([
        &row.path,
        &count(row.calls as f64 / seconds),
        &size(row.read_bytes as f64 / seconds),
        &size(row.written_bytes as f64 / seconds),
    ]);
    let free = row.available_bytes.map_or("-".into(), |bytes| size(bytes as f64));
    Line::plain(format!("{load} {free:>9}"))
}

fn client_columns([address, calls, read, written]: [&str; 4]) -> String {
    format!("{address:<39} {calls:>7} {read:>10} {written:>10}")
}

/// Breaks `text` between words, and indents all lines but the first.
pub(super) fn wrapped(text: &str, tone: Tone, width: usize) -> Vec<Line> {
    let options = Options::new(width).subsequent_indent("  ").word_splitter(NoHyphenation);
    textwrap::wrap(text, options).iter().map(|line| Line::new(tone, line)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::metrics::snapshot::{Client, Procedure, Snapshot};

    /// 28 procedures and 64 clients, with a name that would clear the screen.
    fn crowded() -> Report {
        let procedure = |calls| Procedure { name: "\x1b[2J".into(), calls, ..Procedure::default() };
        let client = |host| Client {
            address: [10, 0, 0, host].into(),
            calls: 1,
            read_bytes: 0,
            written_bytes: 0,
        };
        let earlier = Snapshot { procedures: vec![procedure(0); 28], ..Snapshot::default() };
        let mut now = Snapshot { procedures: vec![procedure(9); 28], ..Snapshot::default() };
        now.clients = (0..64).map(client).collect();
        (now.figures.uptime_seconds, now.figures.processors, now.figures.udp_socket_drops) =
            (1.0, 2.0, 5.0);
        Report::between(&earlier, &now).unwrap()
    }

    #[test]
    fn a_crowded_report_fits_a_small_screen_with_its_findings_and_some_clients() {
        let lines = lines(&crowded(), "127.0.0.1:9049", 80, 24);
        assert_eq!(lines.len(), 24);
        assert!(lines.iter().all(|line| line.text.chars().count() <= 80));
        assert!(lines.iter().any(|line| line.tone == Tone::Trouble));
        assert_eq!(lines.iter().filter(|line| line.text.starts_with("10.0.0.")).count(), 3);
    }

    #[test]
    fn no_size_of_screen_lets_a_control_character_through() {
        for (width, height) in [(0, 0), (1, 1), (20, 12), (100, usize::MAX)] {
            let lines = lines(&crowded(), "here", width, height);
            assert!(lines.iter().all(|line| !line.text.contains(char::is_control)));
        }
    }

    /// A snapshot whose every number and name a server chose freely.
    fn any_snapshot() -> impl Strategy<Value = Snapshot> {
        let real = prop_oneof![-1e6..1e6, Just(0.0), Just(f64::MAX), Just(f64::MIN_POSITIVE)];
        let whole = prop_oneof![0..4u64, Just(u64::MAX)];
        let numbers = (prop::collection::vec(real, 64), prop::collection::vec(whole, 16));
        (numbers, "(?s).{0,8}").prop_map(|((reals, wholes), name)| {
            let (mut reals, mut wholes) = (reals.iter().cycle(), wholes.iter().cycle());
            let mut figures = json!(crate::metrics::Figures::default());
            let each = figures.as_object_mut().unwrap().values_mut();
            each.for_each(|figure| *figure = json!(reals.next()));
            let (mut real, mut whole) = (|| reals.next(), || wholes.next());
            let [queue, service]: [Value; 2] = std::array::from_fn(
                |_| json!({ "buckets": [[real(), whole()], [null, whole()]], "sum": real() }),
            );
            let snapshot = json!({
                "version": name,
                "figures": figures,
                "procedures": [{
                    "program": name, "name": name, "calls": whole(), "running": whole(),
                    "errors": { "IO": whole(), &name: whole() }, "queue": queue, "service": service,
                }],
                "clients": [{
                    "address": "::1", "calls": whole(), "read_bytes": whole(), "written_bytes": whole(),
                }],
                "users": [{ "uid": 7, "calls": whole(), "read_bytes": whole(), "written_bytes": whole() }],
                "exports": [{
                    "path": name, "state": "full", "read_only": false, "available_bytes": whole(),
                    "mounts": whole(), "calls": whole(), "errors": whole(), "read_bytes": whole(),
                    "written_bytes": whole(), "dirty_bytes": whole(), "queued_calls": whole(),
                }],
                "stuck": [{
                    "export": name, "calls": whole(), "seconds": real(), "file_count": whole(),
                    "files": [{ "inode": whole(), "calls": whole(), "seconds": real() }],
                }],
                "drc": { "changes": {
                    "hits": whole(), "misses": whole(), "merges": whole(), "refusals": whole(),
                    "evictions": whole(), "eviction_age_seconds": real(),
                } },
            });
            serde_json::from_value(snapshot).unwrap()
        })
    }

    proptest! {
        #[test]
        fn no_answer_of_a_server_drives_the_terminal(earlier in any_snapshot(), now in any_snapshot()) {
            let report = Report::between(&earlier, &now);
            for line in report.iter().flat_map(|report| lines(report, "here", 100, usize::MAX)) {
                prop_assert!(!line.text.contains(char::is_control), "{:?}", line.text);
            }
        }
    }
}
