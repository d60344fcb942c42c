//! Reads the server's own format.

mod options;
mod table;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use toml::de::DeTable;

use self::table::{Document, Section, Table, Value};
use super::bucket::BucketUrl;
use super::export::{ClientRule, ExportConfig, Options, Source, is_plain};
use super::files;
use super::hosts::Hosts;
use super::report::{Line, Report};
use super::settings::{Given, SETTINGS};
use crate::units::parse_size;

pub(super) const SECTIONS: [Section; 3] = [TOP, EXPORT, ALLOW];
const TOP: Section = Section {
    place: "at the top, before any table",
    keys: || SETTINGS.iter().map(|setting| &*setting.key).chain(["export"]).collect(),
};
const EXPORT: Section = Section {
    place: "under [[export]]",
    keys: || {
        with_options(&[
            "path",
            "memory",
            "mount_as",
            "mount_point",
            "allow",
            "deny",
            TOTAL_BYTES,
            TOTAL_CALLS,
        ])
    },
};
const ALLOW: Section =
    Section { place: "under [[export.allow]]", keys: || with_options(&["clients"]) };

const TOTAL_BYTES: &str = "max_total_bytes_per_second";
const TOTAL_CALLS: &str = "max_total_calls_per_second";

fn with_options(own: &[&'static str]) -> Vec<&'static str> {
    own.iter().chain(options::KEYS.iter().map(|(key, _)| key)).copied().collect()
}

/// Reads `text`, which `file` holds, and the exports in the drop-in folder beside it.
pub(super) fn parse(text: &str, file: &Path, report: &mut Report) -> (Given, Vec<ExportConfig>) {
    let document = Document { text, folder: file.parent().unwrap_or(file), file: 0 };
    let (given, mut exports) = read(document, report);
    let folder = &files::drop_in_folder(file);
    for (whole, text) in files::read_all(folder, "toml", report) {
        let (misplaced, more) = read(Document { text: &text, folder, file: whole.file }, report);
        for (key, _) in misplaced.values() {
            let cause = format!("`{key}` belongs in {file:?}; a drop-in file holds only exports");
            report.mistake(misplaced.line_of(key), cause);
        }
        exports.extend(more);
    }
    files::warn_of_others(folder, "toml", report);
    (given, exports)
}

fn read(document: Document<'_>, report: &mut Report) -> (Given, Vec<ExportConfig>) {
    let text = document.text;
    let entries = match DeTable::parse(text) {
        Ok(entries) => entries,
        Err(error) => {
            let line = error.span().map(|span| document.line_at(span.start));
            let quoted = line
                .and_then(|Line { number, .. }| text.lines().nth(number - 1))
                .unwrap_or_default();
            let look_alike = quoted.chars().find_map(super::text::look_alike);
            let hint = look_alike.map(|cause| format!(" ({cause})")).unwrap_or_default();
            report.mistake(line, format!("bad TOML in {quoted:?}: {}{hint}", error.message()));
            return Default::default();
        }
    };
    let top = Table { document, entries: entries.get_ref() };
    top.check_keys(&TOP, &SECTIONS, report);
    let exports = members(&top, "export").into_iter().filter_map(|value| export(value, report));
    let exports = exports.collect();
    (settings(&top, report), exports)
}

fn members<'a>(table: &Table<'a>, key: &str) -> Vec<Value<'a>> {
    table.get(key).map(Value::members).unwrap_or_default()
}

fn settings(top: &Table<'_>, report: &mut Report) -> Given {
    let mut given = Given::default();
    for setting in SETTINGS.iter() {
        let Some(value) = top.get(&setting.key) else { continue };
        value.read(report, |value| {
            let text = if setting.is_path { value.path()?.into() } else { value.text()?.into() };
            given.set(setting, text, value.line())
        });
    }
    given
}

fn export(value: Value<'_>, report: &mut Report) -> Option<ExportConfig> {
    let table = value.read(report, |value| {
        value.table().ok_or_else(|| "expected a table, which begins with [[export]]".into())
    })?;
    table.check_keys(&EXPORT, &SECTIONS, report);
    let defaults = options::read(&table, Options::default(), report);
    let allowed = members(&table, "allow").into_iter();
    let rules = allowed.flat_map(|value| allow(value, &defaults, report)).collect();
    let denied = members(&table, "deny").into_iter().filter_map(|value| {
        let hosts = value.read(report, hosts)?;
        Some(ClientRule { line: Some(value.line()), hosts, options: Options::default() })
    });
    let denied = denied.collect();
    let paths = members(&table, "mount_as").into_iter();
    let mount_as = paths.filter_map(|value| value.read(report, mount_path)).collect();

    let source = source(&table, value.line(), report)?;
    let export = ExportConfig::new(Some(value.line()), source);
    let points = members(&table, "mount_point").into_iter();
    let mount_points = points
        .filter_map(|value| value.read(report, |value| mount_point(value, &export))?)
        .collect();
    Some(ExportConfig {
        mount_as,
        mount_points,
        max_total_bytes_per_second: limit(&table, TOTAL_BYTES, options::rate, report),
        max_total_calls_per_second: limit(&table, TOTAL_CALLS, options::count, report),
        defaults,
        rules,
        denied,
        ..export
    })
}

fn limit<T>(
    table: &Table<'_>,
    key: &str,
    parse: fn(&str) -> Result<T, String>,
    report: &mut Report,
) -> Option<T> {
    table.get(key)?.read(report, |value| options::limit(value, parse))?
}

fn source(table: &Table<'_>, line: Line, report: &mut Report) -> Option<Source> {
    let mistake = match (table.get("path"), table.get("memory")) {
        (Some(path), None) => return path.read(report, directory_or_bucket),
        (None, Some(_)) if members(table, "mount_as").is_empty() => {
            "an export in memory needs `mount_as`, the path that clients mount"
        }
        (None, Some(size)) => {
            return size.read(report, |size| parse_size(&size.text()?)).map(Source::Memory);
        }
        (Some(_), Some(_)) => "an export has `path` or `memory`, not both",
        (None, None) => "an export needs `path`, a directory, or `memory`, a size",
    };
    report.mistake(line, mistake);
    None
}

/// Reads a client, or a table of clients with options of their own.
fn allow(value: Value<'_>, defaults: &Options, report: &mut Report) -> Vec<ClientRule> {
    let (clients, options) = match value.table() {
        Some(table) => {
            table.check_keys(&ALLOW, &SECTIONS, report);
            (members(&table, "clients"), options::read(&table, defaults.clone(), report))
        }
        None => (vec![value], defaults.clone()),
    };
    if clients.is_empty() {
        let cause = "a rule needs `clients`, such as \"192.168.1.0/24\"";
        report.mistake(value.line(), cause);
    }
    let rule = |client: Value<'_>| {
        let hosts = report.accept(client.line(), hosts(&client))?;
        Some(ClientRule { line: Some(client.line()), hosts, options: options.clone() })
    };
    clients.into_iter().filter_map(rule).collect()
}

fn directory_or_bucket(value: &Value<'_>) -> Result<Source, String> {
    match BucketUrl::parse(Path::new(&value.text().unwrap_or_default())) {
        Some(url) => url.map(Source::Bucket),
        None => value.path().map(Source::Directory),
    }
}

fn hosts(value: &Value<'_>) -> Result<Hosts, String> {
    match value.text()?.trim() {
        "local" => Ok(Hosts::Local),
        text => Hosts::parse(text),
    }
}

fn mount_path(value: &Value<'_>) -> Result<PathBuf, String> {
    Some(PathBuf::from(value.text()?))
        .filter(|path| is_plain(path))
        .ok_or_else(|| "expected a path that begins with / and has no ..".into())
}

fn mount_point(value: &Value<'_>, export: &ExportConfig) -> Result<Option<PathBuf>, String> {
    let dir = export.directory().ok_or("only an export with a `path` can wait for a mount")?;
    match value.boolean() {
        Ok(is_required) => Ok(is_required.then(|| dir.into())),
        Err(_) => value.path().map(Some),
    }
}
