//! What `serve` prints once it is listening.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use pacenfs::{Advertised, Channel, Server, Squash, Tls};

use super::stores::Opened;
use crate::config::{ClientRule, Config, Format, Hosts, Ports};
use crate::systemd;

pub(super) fn print(
    config: &Config,
    opened: &[Opened],
    address: SocketAddr,
    found: Advertised,
    tls: Option<&Tls>,
) {
    let (withheld, served): (Vec<_>, Vec<_>) = opened.iter().partition(|one| one.is_faulty());
    let paths: Vec<_> = served.iter().chain(&withheld).map(|one| one.config.name()).collect();
    let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    let (served, withheld) = names.split_at(served.len());
    let served = if served.is_empty() { "nothing yet".into() } else { served.join(", ") };
    let mut text = format!("Serving {served} on {address} (TCP and UDP)\n");
    if !withheld.is_empty() {
        text += &format!("Withheld for the errors in the log: {}\n", withheld.join(", "));
    }
    if !systemd::is_service() {
        let first = opened.iter().find(|one| paths.first() == Some(&one.config.name()));
        let protection = Protection::of(first.and_then(|one| one.config.rules.first()), tls);
        text += &advice(config, &paths, address, found, &protection);
    }
    // Serving does not depend on anyone reading this.
    let _ = io::stdout().write_all(text.as_bytes());
}

fn advice(
    config: &Config,
    paths: &[PathBuf],
    address: SocketAddr,
    found: Advertised,
    protection: &Protection,
) -> String {
    let mut text = String::new();
    if config.listens_for_its_clients() {
        text +=
            "That is every address, since the file names other machines; --listen chooses one.\n";
    }
    let needs_low_port = config.rules().any(|rule| match rule.options.ports {
        Ports::Privileged => true,
        Ports::AsNeeded => rule.hosts != Hosts::Local,
        Ports::Any => false,
    });
    text += &format!("\n{}", mount_commands(&paths[0], address, found, needs_low_port, protection));
    if paths.len() > 1 {
        text += "The other exports are mounted in the same way.\n";
    }
    let squashes_root = config.rules().any(|rule| rule.options.squash == Squash::Root);
    if config.format == Format::Flags && squashes_root && rustix::process::geteuid().is_root() {
        text += "\nA client's root acts as nobody; --no-root-squash lets it act as root.\n";
    }
    text
}

/// What a rule adds to a mount command.
#[derive(Default)]
struct Protection {
    options: String,
    /// The name in the server's certificate.
    host: Option<String>,
}

impl Protection {
    fn of(rule: Option<&ClientRule>, tls: Option<&Tls>) -> Self {
        let (Some(rule), mut protection) = (rule, Self::default()) else { return Self::default() };
        let channels = rule.options.channels.as_deref();
        if let Some(tls) = tls.filter(|_| channels != Some(&[Channel::Clear])) {
            let is_mutual =
                rule.needs_certificate() || channels.is_some_and(|it| !it.contains(&Channel::Tls));
            protection.options += if is_mutual { ",xprtsec=mtls" } else { ",xprtsec=tls" };
            protection.host = tls.server_names().into_iter().find(|name| !name.contains('*'));
        }
        if let Some(flavor) =
            rule.options.flavors.iter().flatten().next().filter(|_| !rule.options.has_sys())
        {
            protection.options += &format!(",sec={flavor}");
        }
        protection
    }
}

/// A server that stops leaves their programs waiting, which is right only if it comes back.
pub(super) fn warn_of_mounts(server: &Server) {
    const MAX_NAMED: usize = 10;
    let hosts = BTreeSet::from_iter(server.stats().exports.into_iter().flat_map(|it| it.mounts));
    let named = Vec::from_iter(hosts.iter().take(MAX_NAMED).map(IpAddr::to_string)).join(", ");
    let more = if hosts.len() > MAX_NAMED { " and more" } else { "" };
    if !hosts.is_empty() {
        tracing::warn!(
            "stopping with clients still mounted: {named}{more}; their programs wait until the server is back"
        );
    }
}

fn mount_commands(
    path: &Path,
    address: SocketAddr,
    found: Advertised,
    needs_low_port: bool,
    protection: &Protection,
) -> String {
    let (host, tcp) = match address.ip().to_canonical() {
        any if any.is_unspecified() => {
            (rustix::system::uname().nodename().to_string_lossy().into(), "tcp")
        }
        IpAddr::V4(host) => (host.to_string(), "tcp"),
        IpAddr::V6(host) => (format!("[{host}]"), "tcp6"),
    };
    let host = match &protection.host {
        Some(name) if name.contains(':') => format!("[{name}]"),
        name => name.clone().unwrap_or(host),
    };
    let source = quote(&format!("{host}:{}", path.display()));
    let (mut linux, mut macos) = (String::from("vers=3"), String::from("vers=3"));
    if found == Advertised::Nothing {
        let ports = format!("port={0},mountport={0}", address.port());
        linux += &format!(",proto={tcp},mountproto={tcp},{ports}");
        macos += &format!(",proto={tcp},{ports}");
    }
    if matches!(found, Advertised::Nothing | Advertised::Files) {
        linux += ",nolock";
        macos += ",locallocks";
    }
    // Linux calls from a port below 1024 unasked.
    if needs_low_port {
        macos += ",resvport";
    }
    let caveat = match found {
        Advertised::LocksFromElsewhere => {
            "On this machine itself add nolock, or its kernel takes the lock manager's place.\n"
        }
        _ => "",
    };
    if !protection.options.is_empty() {
        let options = linux + &protection.options;
        return format!(
            "Mount it on Linux:\n  sudo mount -t nfs -o {options} {source} /mnt\n{caveat}"
        );
    }
    format!(
        "Mount it on Linux:\n  sudo mount -t nfs -o {linux} {source} /mnt\n\
         or on macOS:\n  mkdir -p ~/nfs && sudo mount -t nfs -o {macos} {source} ~/nfs\n{caveat}"
    )
}

pub(crate) fn quote(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/:._-".contains(letter);
    if word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_can_be_pasted_whatever_the_path() {
        let plain = mount_commands(
            Path::new("/srv/a"),
            "127.0.0.1:2049".parse().unwrap(),
            Advertised::Nothing,
            false,
            &Protection::default(),
        );
        assert!(plain.contains(
            "proto=tcp,mountproto=tcp,port=2049,mountport=2049,nolock 127.0.0.1:/srv/a /mnt"
        ));
        let odd = mount_commands(
            Path::new("/Bob's $files"),
            "[::1]:7".parse().unwrap(),
            Advertised::Nothing,
            true,
            &Protection::default(),
        );
        assert!(odd.contains("locallocks,resvport ") && !plain.contains("resvport"));
        assert!(
            odd.contains(
                r"mountproto=tcp6,port=7,mountport=7,nolock '[::1]:/Bob'\''s $files' /mnt"
            )
        );
    }

    #[test]
    fn the_options_are_those_that_port_111_does_not_spare() {
        for (found, linux, macos) in [
            (Advertised::Files, "vers=3,nolock", "vers=3,locallocks"),
            (Advertised::LocksFromElsewhere, "vers=3", "vers=3"),
            (Advertised::Locks, "vers=3", "vers=3"),
        ] {
            let text = mount_commands(
                Path::new("/a"),
                "10.0.0.1:7".parse().unwrap(),
                found,
                false,
                &Protection::default(),
            );
            assert!(text.contains(&format!("-o {linux} 10.0.0.1:/a /mnt")), "{text}");
            assert!(text.contains(&format!("-o {macos} 10.0.0.1:/a ~/nfs")), "{text}");
            assert_eq!(text.contains("add nolock"), found == Advertised::LocksFromElsewhere);
        }
    }
}
