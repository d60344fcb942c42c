//! From a file or flags to a checked configuration.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use pacenfs_os::directory;

use super::export::{ClientRule, ExportConfig};
use super::hosts::{self, Hosts, Resolver};
use super::model::{Config, Format};
use super::overrides::Overrides;
use super::report::Report;
use super::settings::Given;
use super::{exports_file, nesting, protection, review, text, toml_file};

/// Where exports are described.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    File(PathBuf),
    Flags(Box<ExportConfig>),
}

/// Reads a configuration, as often as it is asked to.
#[derive(Clone, Debug)]
pub(crate) struct Loader {
    origin: Origin,
    overrides: Overrides,
    pub resolver: Resolver,
}

impl Loader {
    pub fn new(origin: Origin, overrides: Overrides) -> Self {
        Self { origin, overrides, resolver: hosts::system_resolver }
    }

    pub fn file(&self) -> Option<&Path> {
        match &self.origin {
            Origin::File(file) => Some(file),
            Origin::Flags(_) => None,
        }
    }

    /// `None` if there are mistakes, which `report` then has. It may wait for name servers.
    pub fn load(&self, report: &mut Report) -> Option<Config> {
        match &self.origin {
            Origin::Flags(export) => {
                self.complete(Format::Flags, Given::default(), vec![(**export).clone()], report)
            }
            Origin::File(file) => {
                let read =
                    text::read(file).and_then(|bytes| Ok((bytes, std::path::absolute(file)?)));
                let read = read.map_err(|error| format!("cannot read the file: {error}"));
                let (bytes, file) = report.accept(None, read)?;
                self.parse(&bytes, &file, report)
            }
        }
    }

    /// Like [`load`](Self::load), where `file` holds `bytes`.
    pub fn parse(&self, bytes: &[u8], file: &Path, report: &mut Report) -> Option<Config> {
        let text = text::decode(bytes).map_err(|cause| format!("cannot read the file: {cause}"));
        let text = &report.accept(None, text)?;
        // A file of comments alone may leave all to its drop-in folder.
        let is_blank = text.lines().map(str::trim).all(|it| it.is_empty() || it.starts_with('#'));
        if text::is_toml(text) || is_blank && file.extension().is_some_and(|end| end == "toml") {
            let (given, exports) = toml_file::parse(text, file, report);
            self.complete(Format::Toml, given, exports, report)
        } else {
            let exports = exports_file::parse(text, file, report);
            let config = self.complete(Format::Exports, Given::default(), exports, report);
            if config.is_none() {
                report.escalate();
            }
            config
        }
    }

    fn complete(
        &self,
        format: Format,
        mut given: Given,
        mut exports: Vec<ExportConfig>,
        report: &mut Report,
    ) -> Option<Config> {
        given.override_with(&self.overrides.settings);
        let settings = report.accept(None, given.parse())?;
        for export in &mut exports {
            self.overrides.apply(export);
            for rule in export.rules.iter_mut().filter(|_| settings.security.keytab.is_some()) {
                rule.options.flavors.get_or_insert(protection::KERBEROS.into());
            }
            export.rules.iter_mut().for_each(|rule| self.resolve(rule, false, report));
            let can_withhold = export.directory().is_some();
            let mut resolve_denials = |report: &mut Report| {
                export.denied.iter_mut().for_each(|rule| self.resolve(rule, true, report));
            };
            if can_withhold {
                export.is_mistyped |= report.confine(resolve_denials);
            } else {
                resolve_denials(report);
            }
        }
        let config = Config { format, given, settings, exports };
        review::review(&config, report);
        protection::review(&config, report);
        nesting::check(&config, report);
        (!report.has_mistakes()).then_some(config)
    }

    /// A slip in a denial would let in the very client that it is meant for.
    fn resolve(&self, rule: &mut ClientRule, is_denial: bool, report: &mut Report) {
        let cannot_deny = |name: &str, error| {
            format!("cannot deny {name}: {error}; mend the name, or deny by address")
        };
        if let (Hosts::Netgroup(group), true) = (&rule.hosts, is_denial)
            && let group = group.to_string()
            && let Err(error) = directory::require_netgroup(group.trim_start_matches('@'))
        {
            report.mistake(rule.line, cannot_deny(&group, error));
        }
        let Hosts::Name(name, addresses) = &mut rule.hosts else { return };
        match (self.resolver)(name) {
            Ok(found) => *addresses = found,
            Err(error) if is_denial && error.kind() == ErrorKind::NotFound => {
                report.mistake(rule.line, cannot_deny(name, error));
            }
            Err(error) => {
                let effect = match is_denial {
                    true => "so the export's clients wait until it has one",
                    false => "so it is looked up again as clients call",
                };
                report.warn(rule.line, format!("{name} has no address, {effect}: {error}"));
            }
        }
        addresses.sort();
        addresses.dedup();
    }
}
