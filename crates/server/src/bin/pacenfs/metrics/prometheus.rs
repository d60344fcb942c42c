//! The Prometheus text format, version 0.0.4. Labels come from fixed lists in this program, but
//! for those that name exports, users and what is stuck. The server bounds their number.
//!
//! prometheus-client has no summaries, and would spell the smallest `le` labels differently.
//! The prometheus crate's messages take more code to fill in than this takes to write the text.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::exports::{ExportRow, State};
use super::figures::{Figure, Kind};
use super::snapshot::{Snapshot, StuckExport, User};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Clients choose the ids, and each is a series for Prometheus to keep.
const MAX_USERS: usize = 16;

pub(super) struct Text<'a>(pub &'a Snapshot);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let version = format!("{{version=\"{}\"}}", self.0.version);
        family(out, "build_info", "gauge", "Always 1.", [(version, 1)])?;
        // The command knows more of its exports than the library does.
        let mut shared = self.0.metrics.iter().filter(|it| !it.name.starts_with("pacenfs_export_"));
        shared.try_for_each(|metric| metric.fmt(out))?;
        self.drc(out)?;
        self.exports(out)?;
        self.users(out)?;
        self.stuck(out)?;
        self.0.figures.list().into_iter().try_for_each(|Figure { name, kind, help, value }| {
            let sample = [(String::new(), value)];
            match kind {
                Kind::Counter => family(out, &format!("{name}_total"), "counter", help, sample),
                Kind::Gauge => family(out, name, "gauge", help, sample),
            }
        })
    }
}

impl Text<'_> {
    fn exports(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut each = |name: &str, help, value: &dyn Fn(&ExportRow) -> Option<u64>| {
            let sample = |it: &ExportRow| Some((format!("{{{}}}", export(&it.label)), value(it)?));
            let samples = self.0.exports.iter().filter_map(sample);
            family(out, &format!("export_{name}"), kind_of(name), help, samples)
        };
        let is = |state| move |it: &ExportRow| Some(u64::from(it.state == state));
        each("full", "1 while a writable export has no room.", &is(State::Full))?;
        each("stuck", "1 while its store leaves calls unanswered.", &is(State::Stuck))?;
        each("failed", "1 while its directory has gone or its store fails.", &is(State::Failed))?;
        each("withheld", "1 while it is withheld from clients.", &is(State::Withheld))?;
        each("size_bytes", "The size of its file system.", &|it| it.size_bytes)?;
        each("available_bytes", "What a user can still write there.", &|it| it.available_bytes)?;
        each("available_files", "The files that it has room for.", &|it| it.available_files)?;
        each("mounts", "Its entries in the mount list.", &|it| Some(it.mounts as u64))?;
        each("calls_total", "Its calls that have finished.", &|it| Some(it.calls))?;
        each("errors_total", "Those that ended with an error.", &|it| Some(it.errors))?;
        each("read_bytes_total", "File data read from it.", &|it| Some(it.read_bytes))?;
        each("written_bytes_total", "File data written to it.", &|it| Some(it.written_bytes))?;
        each("dirty_bytes", "Its data that is not yet durable.", &|it| Some(it.dirty_bytes))?;
        each("queued_calls", "Its calls that wait to start.", &|it| Some(it.queued_calls as u64))
    }

    fn users(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut each = |name, help, value: fn(&User) -> u64| {
            let busiest = self.0.users.iter().take(MAX_USERS);
            let samples = busiest.map(|user| (format!("{{uid=\"{}\"}}", user.uid), value(user)));
            family(out, name, "counter", help, samples)
        };
        each("user_calls_total", "The calls of one of the busiest users.", |it| it.calls)?;
        each("user_read_bytes_total", "File data that it has read.", |it| it.read_bytes)?;
        each("user_written_bytes_total", "File data that it has written.", |it| it.written_bytes)
    }

    fn stuck(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let label = |it: &StuckExport| export(&it.export);
        let exports = self.0.stuck.iter().map(|it| (format!("{{{}}}", label(it)), it.seconds));
        let help = "The age of a stuck export's oldest call.";
        family(out, "stuck_export_seconds", "gauge", help, exports)?;
        // Files of two file systems in one export may share a number. The oldest comes first.
        let mut files = BTreeMap::new();
        for export in &self.0.stuck {
            for file in &export.files {
                let labels = format!("{{{},inode=\"{}\"}}", label(export), file.inode);
                files.entry(labels).or_insert(file.seconds);
            }
        }
        family(out, "stuck_file_seconds", "gauge", "The age of a stuck file's oldest call.", files)
    }

    fn drc(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let ages = self.0.drc.iter().flat_map(|(name, table)| {
            [("_sum", table.eviction_age_seconds), ("_count", table.evictions as f64)]
                .map(|(suffix, value)| (format!("{suffix}{{table=\"{name}\"}}"), value))
        });
        let help = "The age of replies that were replaced before they expired.";
        family(out, "drc_eviction_age_seconds", "summary", help, ages)
    }
}

fn kind_of(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}

fn export(path: &str) -> String {
    let path = path.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("export=\"{path}\"")
}

/// Each sample is what follows the name, and a value.
fn family(
    out: &mut Formatter<'_>,
    name: &str,
    kind: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, impl Display)>,
) -> fmt::Result {
    writeln!(out, "# HELP pacenfs_{name} {help}\n# TYPE pacenfs_{name} {kind}")?;
    samples.into_iter().try_for_each(|(rest, value)| writeln!(out, "pacenfs_{name}{rest} {value}"))
}

#[test]
fn a_stuck_export_and_its_files_are_named_once_and_escaped() {
    let file = |inode, seconds| super::snapshot::StuckFile { inode, calls: 1, seconds };
    let files = vec![file(7, 9.5), file(7, 3.0)];
    let stuck =
        StuckExport { export: r#"/a\"b"#.into(), calls: 2, seconds: 9.5, file_count: 2, files };
    let text = Text(&Snapshot { stuck: vec![stuck], ..Snapshot::default() }).to_string();
    let lines: Vec<_> = text.lines().filter(|line| line.contains("export=")).collect();
    let expected = [
        r#"pacenfs_stuck_export_seconds{export="/a\\\"b"} 9.5"#,
        r#"pacenfs_stuck_file_seconds{export="/a\\\"b",inode="7"} 9.5"#,
    ];
    assert_eq!(lines, expected);
}
