//! What rules ask for with `xprtsec` and `sec`, and whether the settings can give it.

use std::path::PathBuf;

use pacenfs::{Channel, Flavor};

use super::export::{ClientRule, ExportConfig, Options, resolve_existing};
use super::hosts::Hosts;
use super::model::Config;
use super::report::{Report, expected_one_of};
use super::tls_files::TlsFiles;

pub(super) const KERBEROS: [Flavor; 3] = [Flavor::Krb5p, Flavor::Krb5i, Flavor::Krb5];

/// Reads a list such as `tls:mtls`.
pub(super) fn channels(list: &str) -> Result<Vec<Channel>, String> {
    members(list, &[Channel::Clear, Channel::Tls, Channel::MutualTls])
}

/// Reads a list such as `krb5p:krb5i`.
pub(super) fn flavors(list: &str) -> Result<Vec<Flavor>, String> {
    members(list, &[Flavor::Sys, Flavor::Krb5, Flavor::Krb5i, Flavor::Krb5p])
}

fn members<T: Copy + ToString>(list: &str, known: &[T]) -> Result<Vec<T>, String> {
    let names = Vec::from_iter(known.iter().map(T::to_string));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let find = |member| match names.iter().position(|name| *name == member) {
        Some(at) => Ok(known[at]),
        None => Err(expected_one_of(member, &names)),
    };
    list.split(':').map(find).collect()
}

pub(super) fn joined(members: &[impl ToString]) -> String {
    Vec::from_iter(members.iter().map(ToString::to_string)).join(":")
}

impl Options {
    pub fn has_kerberos(&self) -> bool {
        self.flavors.iter().flatten().any(|&flavor| flavor != Flavor::Sys)
    }

    /// Whether a call may say who it is from without proof.
    pub fn has_sys(&self) -> bool {
        self.flavors.as_ref().is_none_or(|flavors| flavors.contains(&Flavor::Sys))
    }
}

impl ClientRule {
    /// Whether it serves only clients that show a certificate.
    pub fn needs_certificate(&self) -> bool {
        matches!(self.hosts, Hosts::Certificate(_))
            || self.options.channels.as_deref() == Some(&[Channel::MutualTls])
    }
}

pub(super) fn review(config: &Config, report: &mut Report) {
    let security = &config.settings.security;
    let files = report.accept(config.given.line_of("tls"), security.tls_files()).flatten();
    for rule in config.rules() {
        let mut channels = rule.options.channels.iter().flatten();
        let may_show_certificate = channels.clone().any(|&it| it == Channel::MutualTls);
        let is_by_certificate = matches!(rule.hosts, Hosts::Certificate(_));
        let cause = if is_by_certificate && rule.options.channels.is_some() && !may_show_certificate
        {
            "a rule for a certificate serves no one unless its `xprtsec` has `mtls`"
        } else if files.is_none() && (is_by_certificate || channels.any(|&it| it != Channel::Clear))
        {
            "TLS is not offered unless the server is started with --tls DIR"
        } else if rule.needs_certificate()
            && files.as_ref().is_some_and(|it| it.authorities.is_none())
        {
            "no client can show a certificate without an authority; add ca.pem, or --tls-ca FILE"
        } else {
            continue;
        };
        report.warn(rule.line, cause);
    }
    let secrets = Vec::from_iter(files.iter().map(|files| &files.key).chain(&security.keytab));
    let public = Vec::from_iter(files.iter().flat_map(TlsFiles::all));
    for export in &config.exports {
        warn_of_shadowed_certificates(export, report);
        let inside = |paths: &[&PathBuf]| {
            let mut paths = paths.iter().map(|path| resolve_existing(path));
            paths.find(|path| export.directory().is_some() && path.starts_with(export.name()))
        };
        let (file, harm) = match inside(&secrets) {
            None if export.is_read_only() => continue,
            None => (inside(&public), "replace"),
            secret => (secret, "read"),
        };
        if let Some(file) = file {
            let cause =
                format!("{file:?} is inside this export, where clients may {harm} it; move it");
            report.mistake(export.line, cause);
        }
    }
}

/// The holder of a certificate gets the first rule that matches it, and so may escape its `uid`.
fn warn_of_shadowed_certificates(export: &ExportConfig, report: &mut Report) {
    for (index, rule) in export.rules.iter().enumerate() {
        let Hosts::Certificate(name) = &rule.hosts else { continue };
        let may_match = |earlier: &&ClientRule| match &earlier.hosts {
            // These have a warning of their own.
            hosts if hosts.covers(&rule.hosts) => false,
            Hosts::Certificate(pattern) => may_hold(&pattern.to_string(), &name.to_string()),
            hosts => !hosts.is_loopback(),
        };
        let mut differing = export.rules[..index].iter().filter(|it| it.options != rule.options);
        if let Some(first) = differing.find(may_match) {
            let (wider, place) = (&first.hosts, report.refer_to(first.line, rule.line));
            let cause =
                format!("the one for {wider}{place} may match first; put this one before it");
            report.warn(rule.line, format!("the rule for {name} may not apply: {cause}"));
        }
    }
}

/// Goes only by what comes before the first wildcard and after the last.
fn may_hold(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.to_lowercase(), name.to_lowercase());
    let wildcards = ['*', '?', '[', ']'];
    match (pattern.split_once(wildcards), pattern.rsplit_once(wildcards)) {
        (Some((start, _)), Some((_, end))) => name.starts_with(start) && name.ends_with(end),
        _ => pattern == name,
    }
}
