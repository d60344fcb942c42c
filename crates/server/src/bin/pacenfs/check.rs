//! `pacenfs check`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use pacenfs::Kerberos;

use rustix::process::geteuid;

use super::config::{
    Config, Format, Loader, Origin, Overrides, Report, TlsFiles, describe, describe_expiry,
};
use super::failure::Failure;
use super::manual::printed;
use super::serve::links::{Way, writable_directories};
use super::serve::state_dir;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A TOML configuration, or a file in the format of /etc/exports, or a folder of certificates
    file: PathBuf,
}

pub(super) fn run(Args { file }: Args) -> Result<(), Failure> {
    if file.is_dir() && TlsFiles::in_folder(&file).certificate.exists() {
        return check_folder(&file);
    }
    let (mut report, mut expiries) = (Report::new(Some(&file)), String::new());
    let config = Loader::new(Origin::File(file), Overrides::default()).load(&mut report);
    if let Some(config) = &config {
        config.check_address(config.address(), &mut report);
        check_directories(config, &mut report);
        expiries = check_security(config, &mut report);
    }
    for warning in report.warnings() {
        // With standard error closed, the exit code still tells what matters.
        let _ = writeln!(io::stderr(), "pacenfs: warning: {warning}");
    }
    let config = config.filter(|_| !report.has_mistakes()).ok_or_else(|| Failure::from(&report))?;
    let kind = if config.format == Format::Exports { "exports file" } else { "configuration" };
    let verdict = if report.errors().is_empty() { "is valid" } else { "can be served in part" };
    printed(write!(io::stdout(), "This {kind} {verdict}.\n{}{expiries}", describe(&config)))?;
    report.escalate();
    if report.has_mistakes() { Err(Failure::from(&report)) } else { Ok(()) }
}

fn check_folder(dir: &Path) -> Result<(), Failure> {
    let (text, warnings) =
        check_certificates(&TlsFiles::in_folder(dir), Some(dir)).map_err(Failure::new)?;
    for warning in warnings {
        let _ = writeln!(io::stderr(), "pacenfs: warning: {warning}");
    }
    printed(write!(io::stdout(), "These certificates can be served.\n{text}"))
}

/// Returns when each certificate expires.
fn check_security(config: &Config, report: &mut Report) -> String {
    let (security, line) = (&config.settings.security, config.given.line_of("tls"));
    if let Some(Err(error)) =
        config.has_kerberos().then(|| Kerberos::new(security.keytab.as_deref()))
    {
        report.warn(config.given.line_of("keytab"), format!("as things stand, {error}"));
    }
    let Some(files) = security.tls_files().ok().flatten() else { return String::new() };
    let checked = check_certificates(&files, security.tls.as_deref());
    let (text, warnings) = report.accept(line, checked).unwrap_or_default();
    warnings.into_iter().for_each(|warning| report.warn(line, warning));
    text
}

/// What to print, and the warnings. `dir` may be from `pacenfs tls init`.
fn check_certificates(
    files: &TlsFiles,
    dir: Option<&Path>,
) -> Result<(String, Vec<String>), String> {
    let tls = files.open()?;
    let mut text =
        format!("\nWith TLS, clients mount it as {}:\n", tls.server_names().join(" or "));
    text.extend(tls.expiries().iter().map(|expiry| format!("  {}\n", describe_expiry(expiry))));
    let mut warnings = files.warnings(&tls);
    for (sentence, is_due) in dir.into_iter().flat_map(crate::tls::describe_clients) {
        text += &format!("  {sentence}\n");
        warnings.extend(is_due.then(|| format!("{sentence}; renew it")));
    }
    Ok((text, warnings))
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
