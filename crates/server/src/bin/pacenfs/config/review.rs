//! The checks that need more than one line, which are the same for every format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rustix::process::geteuid;

use super::export::{ClientRule, ExportConfig, resolve_existing};
use super::hosts::Hosts;
use super::model::Config;
use super::report::Report;

/// RFC 1813, section 5.1.4.
const MAX_MOUNT_PATH_LEN: usize = 1024;

pub(super) fn review(config: &Config, report: &mut Report) {
    if config.exports.iter().all(|export| export.is_mistyped) {
        report.escalate();
    }
    if config.exports.is_empty() && !report.has_mistakes() {
        report.mistake(None, "nothing is exported");
    }
    if let Err(error) = config.settings.pacing.check() {
        report.mistake(config.given.line_of(error.name), error);
    }
    check_paths(&config.exports, report);
    check_audit_log(config, report);
    for export in config.exports.iter().filter(|export| !export.is_mistyped) {
        check_denied_certificates(export, report);
        warn_of_unreachable_rules(export, report);
    }
    for rule in config.rules().filter(|rule| rule.options.owned_by_caller && geteuid().is_root()) {
        report.warn(rule.line, "`owned_by_caller` has no effect on a server that root runs");
    }
}

fn check_paths(exports: &[ExportConfig], report: &mut Report) {
    let mut taken = BTreeMap::new();
    for (index, export) in exports.iter().enumerate() {
        for path in export.paths() {
            // As the server compares them: a `..` is left in the path of a directory that is missing.
            let mut mounted_as = PathBuf::new();
            for name in &path {
                if name == ".." { _ = mounted_as.pop() } else { mounted_as.push(name) }
            }
            let earlier = taken.insert(mounted_as, index).filter(|&earlier| earlier != index);
            if path.as_os_str().len() > MAX_MOUNT_PATH_LEN {
                let cause =
                    format!("clients cannot mount a path of over {MAX_MOUNT_PATH_LEN} bytes");
                report.mistake(export.line, cause);
            } else if let Some(earlier) = earlier {
                let cause = format!(
                    "{path:?} is exported already{}",
                    report.refer_to(exports[earlier].line, export.line)
                );
                report.mistake(export.line, cause);
            }
        }
    }
}

fn check_audit_log(config: &Config, report: &mut Report) {
    let Some(log) = config.settings.audit_log.as_deref().map(resolve_existing) else { return };
    let mut dirs = config.exports.iter().filter_map(ExportConfig::directory);
    if let Some(dir) = dirs.find(|dir| log.starts_with(resolve_existing(dir))) {
        let cause = format!(
            "the audit log {log:?} is inside the export {dir:?}, where clients could read or change it"
        );
        report.mistake(config.given.line_of("audit_log"), cause);
    }
}

fn check_denied_certificates(export: &ExportConfig, report: &mut Report) {
    let names_certificate = |rule: &&ClientRule| matches!(rule.hosts, Hosts::Certificate(_));
    if let Some(denial) = export.denied.iter().find(names_certificate)
        && let Some(rule) = export.rules.iter().find(|rule| !names_certificate(rule))
    {
        let (denied, allowed) = (&denial.hosts, &rule.hosts);
        let cause = format!(
            "{denied} could get in by the rule for {allowed}; revoke the certificate with \
             `pacenfs tls revoke`, or allow only certificates"
        );
        report.mistake(denial.line, cause);
    }
}

fn warn_of_unreachable_rules(export: &ExportConfig, report: &mut Report) {
    for (index, rule) in export.rules.iter().enumerate() {
        if let Some(denial) = export.denied.iter().find(|denial| denial.hosts.covers(&rule.hosts)) {
            let (hosts, wider) = (&rule.hosts, &denial.hosts);
            report
                .warn(rule.line, format!("the rule for {hosts} never applies: {wider} is denied"));
        }
        let protection =
            |it: &ClientRule| (it.options.channels.clone(), it.options.flavors.clone());
        let passes_on =
            |it: &ClientRule| it.hosts == rule.hosts && protection(it) != protection(rule);
        let mut earlier = export.rules[..index].iter();
        let first = earlier.find(|it| it.hosts.covers(&rule.hosts) && !passes_on(it));
        if let Some(first) = first.filter(|first| first.options != rule.options) {
            let (hosts, wider, place) =
                (&rule.hosts, &first.hosts, report.refer_to(first.line, rule.line));
            let cause = format!("the one for {wider}{place} matches first");
            report.warn(rule.line, format!("the rule for {hosts} never applies: {cause}"));
        }
    }
}
