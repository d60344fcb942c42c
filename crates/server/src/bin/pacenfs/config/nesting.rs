//! Finds the inner exports whose rules an outer export would get round.

use std::path::Path;

use pacenfs::{Channel, find_bypasses};
use pacenfs_os::mounts::MountTable;

use super::export::{ExportConfig, resolve_existing};
use super::model::{Config, Format};
use super::report::Report;

/// The first mistake that `config` would have with `exports`, where their paths lead now.
pub(crate) fn check_nesting(config: &Config, exports: Vec<ExportConfig>) -> Result<(), String> {
    let mut report = Report::new(None);
    check(&Config { exports, ..config.clone() }, &mut report);
    report.mistakes().into_iter().next().map_or(Ok(()), Err)
}

pub(super) fn check(config: &Config, report: &mut Report) {
    // Without /proc, opening a directory says what is wrong.
    let mounts = MountTable::read().unwrap_or_default();
    let exports: Vec<_> =
        config.exports.iter().filter(|it| it.directory().is_some() && !it.is_mistyped).collect();
    let read = |&export: &&ExportConfig| {
        let mut export = export.clone();
        // Without TLS, a rule that names no channel asks for none.
        for rule in export.rules.iter_mut().filter(|_| !config.settings.security.has_tls()) {
            rule.options.channels.get_or_insert(vec![
                Channel::Clear,
                Channel::Tls,
                Channel::MutualTls,
            ]);
        }
        (export.name(), export.library_rules().collect::<Vec<_>>())
    };
    let read: Vec<_> = exports.iter().map(read).collect();
    let all: Vec<_> = read.iter().map(|(dir, rules)| (&**dir, &rules[..])).collect();
    let awaited = exports.iter().flat_map(|export| &export.mount_points);
    let awaited: Vec<_> = awaited.map(|point| resolve_existing(point)).collect();
    let is_border = |dir: &Path, outer: &Path| {
        mounts.is_border(dir, outer) || awaited.iter().any(|point| point == dir)
    };

    for (outer, inner, error) in find_bypasses(&all, is_border) {
        let (export, outer, inner) = (exports[inner], all[outer].0, all[inner].0);
        if config.format == Format::Exports {
            let warning = format!(
                "{inner:?} is inside the export {outer:?} and is no file system of its own, so as \
                 on Linux's server, that export's rules hold for those who come through it"
            );
            report.warn(export.line, warning);
            continue;
        }
        // What is missing cannot be served here, and may be a mount point on another machine.
        if inner.exists() || !export.mount_points.is_empty() {
            report.mistake(export.line, error);
        } else {
            report.warn(export.line, format!("as things stand, {error}"));
        }
    }
}
