//! `pacenfs check`.

use std::io::{self, Write};
use std::path::PathBuf;

use rustix::process::geteuid;

use super::config::{Config, Format, Loader, Origin, Overrides, Report, describe};
use super::failure::Failure;
use super::manual::printed;
use super::serve::links::{Way, writable_directories};
use super::serve::state_dir;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A TOML configuration, or a file in the format of /etc/exports
    file: PathBuf,
}

pub(super) fn run(Args { file }: Args) -> Result<(), Failure> {
    let mut report = Report::new(Some(&file));
    let config = Loader::new(Origin::File(file), Overrides::default()).load(&mut report);
    if let Some(config) = &config {
        config.check_address(config.address(), &mut report);
        check_directories(config, &mut report);
    }
    for warning in report.warnings() {
        // With standard error closed, the exit code still tells what matters.
        let _ = writeln!(io::stderr(), "pacenfs: warning: {warning}");
    }
    let config = config.filter(|_| !report.has_mistakes()).ok_or_else(|| Failure::from(&report))?;
    let kind = if config.format == Format::Exports { "exports file" } else { "configuration" };
    let verdict = if report.errors().is_empty() { "is valid" } else { "can be served in part" };
    printed(write!(io::stdout(), "This {kind} {verdict}.\n{}", describe(&config)))?;
    report.escalate();
    if report.has_mistakes() { Err(Failure::from(&report)) } else { Ok(()) }
}

/// What depends on this machine or user is only a warning: the file may be meant for another.
fn check_directories(config: &Config, report: &mut Report) {
    let state_root = config.settings.state_dir.as_deref();
    let writable = writable_directories(&config.exports);
    for export in &config.exports {
        let Some(way) = export.directory().map(Way::to) else { continue };
        let dir = export.name();
        let missing = dir.read_dir().err().filter(|_| export.mount_points.is_empty());
        if let Some(error) = way.check(&writable, geteuid().as_raw()).err().or(missing) {
            let fate = if export.may_be_missing { "would be withheld" } else { "cannot be served" };
            report.warn(export.line, format!("as things stand, {dir:?} {fate}: {error}"));
        }
        match state_dir::for_export(&dir, state_root) {
            Err(cause) if state_root.is_some() => report.mistake(export.line, cause),
            Err(cause) => report.warn(export.line, cause),
            Ok(_) => {}
        }
    }
}
