//! A whole configuration, whichever format it came from.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::export::{ClientRule, ExportConfig};
use super::hosts::Hosts;
use super::report::Report;
use super::settings::{Given, Settings};

const DEFAULT_PORT: u16 = 2049;

/// A configuration that can be served, at least in part.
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
        let mut address = self.address_without_port_setting();
        address.set_port(self.settings.port.unwrap_or(address.port()));
        address
    }

    fn address_without_port_setting(&self) -> SocketAddr {
        match self.settings.listen {
            Some(address) => address,
            None if !self.listens_for_its_clients() => (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            None if socket2::Socket::new(socket2::Domain::IPV6, socket2::Type::DGRAM, None)
                .is_ok() =>
            {
                (Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into()
            }
            None => (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into(),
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

    pub fn has_kerberos(&self) -> bool {
        self.settings.security.keytab.is_some() || self.rules().any(|it| it.options.has_kerberos())
    }

    pub fn rules(&self) -> impl Iterator<Item = &ClientRule> {
        self.exports.iter().flat_map(|export| &export.rules)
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
