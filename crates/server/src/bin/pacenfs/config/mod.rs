//! What to serve and how: from a TOML file, an exports file or flags, checked and in one form.

mod bucket;
#[cfg(feature = "s3")]
mod credentials;
mod describe;
mod export;
mod exports_file;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod hosts;
mod locking;
mod mounts;
mod nesting;
mod overrides;
mod report;
mod review;
mod settings;
#[cfg(test)]
mod tests;
mod text;
mod toml_file;
mod tuning;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use pacenfs::DEFAULT_ADDRESS;
pub(super) use pacenfs_os::mounts::MountTable;

pub(super) use self::bucket::BucketUrl;
pub(super) use self::describe::describe;
pub(super) use self::export::{ClientRule, ExportConfig, Options, Ports, Source, resolve_existing};
pub(super) use self::hosts::Hosts;
use self::hosts::Resolver;
pub(super) use self::mounts::{Disks, MountId};
pub(super) use self::overrides::Overrides;
pub(super) use self::report::{Line, Report};
pub(super) use self::settings::{Given, Settings};

/// A configuration without mistakes.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub format: Format,
    pub given: Given,
    pub settings: Settings,
    /// Each has at least one rule.
    pub exports: Vec<ExportConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Flags,
    Toml,
    Exports,
}

impl Config {
    pub fn address(&self) -> SocketAddr {
        let port = DEFAULT_ADDRESS.port();
        match self.settings.listen {
            Some(address) => address,
            None if !self.listens_for_its_clients() => DEFAULT_ADDRESS,
            None if socket2::Socket::new(socket2::Domain::IPV6, socket2::Type::DGRAM, None)
                .is_ok() =>
            {
                (Ipv6Addr::UNSPECIFIED, port).into()
            }
            None => (Ipv4Addr::UNSPECIFIED, port).into(),
        }
    }

    /// An exports file cannot say where to listen, and whoever wrote it expects its clients served.
    pub fn listens_for_its_clients(&self) -> bool {
        self.format == Format::Exports
            && self.settings.listen.is_none()
            && self.has_remote_clients()
    }

    fn has_remote_clients(&self) -> bool {
        self.rules().any(|rule| !rule.hosts.is_loopback())
    }

    pub fn rules(&self) -> impl Iterator<Item = &ClientRule> {
        self.exports.iter().flat_map(|export| &export.rules)
    }

    /// The first mistake that it would have with `exports`, where their paths lead now.
    pub fn check_nesting_of(&self, exports: Vec<ExportConfig>) -> Result<(), String> {
        let mut report = Report::new(None);
        nesting::check(&Self { exports, ..self.clone() }, &mut report);
        report.mistakes().into_iter().next().map_or(Ok(()), Err)
    }

    /// Checks that its clients and `address` suit each other.
    pub fn check_address(&self, address: SocketAddr, report: &mut Report) {
        let (line, ip) = (self.given.line_of("listen"), address.ip());
        let (allow, listen) = match self.format {
            Format::Toml => ("allow = \"192.168.1.0/24\"", "listen = \"0.0.0.0:PORT\""),
            Format::Flags | Format::Exports => ("--allow 192.168.1.0/24", "--listen 0.0.0.0:PORT"),
        };
        if !ip.to_canonical().is_loopback() {
            if self.rules().all(|rule| rule.hosts == Hosts::Local) {
                let remedy = format!("say who may connect, such as {allow}");
                report.mistake(line, format!("{ip} is not a loopback address; {remedy}"));
            }
        } else if self.has_remote_clients() {
            let listen = listen.replace("PORT", &address.port().to_string());
            report.warn(line, format!("listening on loopback only; other machines need {listen}"));
        }
    }
}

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
    resolver: Resolver,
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
                let read = text::read(file).and_then(|text| Ok((text, std::path::absolute(file)?)));
                let read = read.map_err(|error| format!("cannot read the file: {error}"));
                let (text, file) = report.accept(None, read)?;
                self.parse(&text, &file, report)
            }
        }
    }

    fn parse(&self, text: &str, file: &Path, report: &mut Report) -> Option<Config> {
        if text::is_toml(text) {
            let (given, exports) = toml_file::parse(text, file.parent().unwrap_or(file), report);
            self.complete(Format::Toml, given, exports, report)
        } else {
            let exports = exports_file::parse(text, report);
            exports_file::warn_of_further_files(file, report);
            self.complete(Format::Exports, Given::default(), exports, report)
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
            export.rules.iter_mut().for_each(|rule| self.resolve(rule, report));
        }
        let config = Config { format, given, settings, exports };
        review::review(&config, report);
        nesting::check(&config, report);
        (!report.has_mistakes()).then_some(config)
    }

    fn resolve(&self, rule: &mut ClientRule, report: &mut Report) {
        let Hosts::Name(name, addresses) = &mut rule.hosts else { return };
        match (self.resolver)(name) {
            Ok(found) => *addresses = found,
            Err(error) => {
                let effect = "so its rule matches no one until a reload";
                report.warn(rule.line, format!("{name} has no address, {effect}: {error}"));
            }
        }
        addresses.sort();
        addresses.dedup();
    }
}
