//! `pacenfs tls`: a small certificate authority.

mod authority;
mod ledger;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clap::Subcommand;
use pacenfs::Expiry;
use rustls::pki_types::DnsName;

use self::authority::Authority;
use crate::config::TlsFiles;
use crate::failure::Failure;
use crate::manual::printed;
use crate::serve::announce::quote;

/// Where the printed instructions put files on a client.
const CLIENT_FOLDER: &str = "/etc/pacenfs";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make an authority and the server's certificate, for `serve --tls DIR`
    Init {
        /// The folder to write them to
        dir: PathBuf,
        /// A host name or address that clients mount the server by; may be repeated
        #[arg(long, value_name = "HOST", required = true, value_parser = parse_host)]
        name: Vec<String>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Make a client's certificate, and print how to mount with it
    Client {
        /// The folder that `tls init` made
        dir: PathBuf,
        /// What rules call the client, as cert:NAME
        #[arg(value_parser = parse_name)]
        name: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Revoke every certificate of a client; a reload of the server then cuts it off
    Revoke {
        /// The folder that `tls init` made
        dir: PathBuf,
        /// The name that `tls client` was given
        name: String,
    },
}

#[derive(clap::Args)]
struct Terms {
    /// How long the certificate is valid
    #[arg(long, default_value_t = 5 * 365, value_parser = clap::value_parser!(u32).range(1..=7300))]
    days: u32,
    /// Replace the certificate that is there, and its key
    #[arg(long)]
    renew: bool,
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_valid = text.parse::<IpAddr>().is_ok() || DnsName::try_from(text).is_ok();
    let host = is_valid.then(|| text.trim_end_matches('.').into());
    host.ok_or("expected a host name or an address, without a port")
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._@".contains(letter);
    if ["ca", "server", "crl"].iter().any(|taken| text.eq_ignore_ascii_case(taken)) {
        Err("the server's own files have this name; choose another")
    } else if text.starts_with(char::is_alphanumeric)
        && text.len() <= 64
        && text.chars().all(is_plain)
    {
        Ok(text.into())
    } else {
        Err("expected a letter or digit, and then up to 63 of those and of -._@")
    }
}

pub(super) fn run(Args { command }: Args) -> Result<(), Failure> {
    let text = match command {
        Command::Init { dir, name, terms } => init(&dir, &name, &terms)?,
        Command::Client { dir, name, terms } => client(&dir, &name, &terms)?,
        Command::Revoke { dir, name } if Authority::open(&dir)?.revoke(&name)? => {
            format!(
                "Revoked {name} in {}. Reload the server to cut it off.\n",
                path(&dir, "crl.pem")
            )
        }
        Command::Revoke { dir, name } => {
            return Err(Failure::new(format!(
                "{name:?} has no certificate; `pacenfs check {}` lists them",
                dir.display()
            )));
        }
    };
    printed(io::stdout().write_all(text.as_bytes()))
}

fn check_free(authority: &Authority, name: &str, terms: &Terms) -> Result<(), Failure> {
    match authority.has(name) && !terms.renew {
        true => Err(Failure::new(format!(
            "there is a certificate for {name} already; --renew replaces it"
        ))),
        false => Ok(()),
    }
}

fn init(dir: &Path, names: &[String], terms: &Terms) -> Result<String, Failure> {
    let authority = Authority::open_or_create(dir)?;
    check_free(&authority, "server", terms)?;
    authority.issue_server(names, terms.days)?;
    let (folder, ca) = (quote(&dir.to_string_lossy()), path(dir, "ca.pem"));
    Ok(format!(
        "Made the server's certificate for {}, valid for {} days.\n\n\
         Serve with it:\n  pacenfs serve DIR --tls {folder} --listen 0.0.0.0:2049 --allow CIDR\n\n\
         To give a client a certificate of its own:\n  pacenfs tls client {folder} NAME\n\n\
         To encrypt without one, copy {ca} to {CLIENT_FOLDER} on the client.\n{}",
        names.join(", "),
        terms.days,
        instructions(&names[0], None)
    ))
}

fn client(dir: &Path, name: &str, terms: &Terms) -> Result<String, Failure> {
    let authority = Authority::open(dir)?;
    check_free(&authority, name, terms)?;
    authority.issue_client(name, terms.days)?;
    let hosts = TlsFiles::in_folder(dir).open().map(|tls| tls.server_names()).unwrap_or_default();
    let files =
        ["ca.pem", &format!("{name}.pem"), &format!("{name}.key")].map(|file| path(dir, file));
    Ok(format!(
        "Made the certificate of {name}, valid for {} days.\n\n\
         Serve it with --allow cert:{name}, or as one user with --allow cert:{name}=UID.\n\n\
         Copy these to {CLIENT_FOLDER} on the client, owned by root and with their modes:\n  {}\n{}",
        terms.days,
        files.join(" "),
        instructions(hosts.first().map_or("HOST", String::as_str), Some(name))
    ))
}

fn instructions(host: &str, name: Option<&str>) -> String {
    let own = name.map(|name| {
        format!("x509.certificate={CLIENT_FOLDER}/{name}.pem\nx509.private_key={CLIENT_FOLDER}/{name}.key\n")
    });
    let channel = if name.is_some() { "mtls" } else { "tls" };
    let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
    format!(
        "Put this in its /etc/tlshd.conf, and restart tlshd (from ktls-utils):\n\n\
         [authenticate.client]\nx509.truststore={CLIENT_FOLDER}/ca.pem\n{}\n\
         Then mount, on Linux 6.5 or later, adding any options that `serve` prints:\n  \
         sudo mount -t nfs -o vers=3,xprtsec={channel} {} /mnt\n",
        own.unwrap_or_default(),
        quote(&format!("{host}:/PATH"))
    )
}

fn path(dir: &Path, name: &str) -> String {
    quote(&dir.join(name).to_string_lossy())
}

/// A sentence on each client of the authority in `dir`, and whether it calls for a warning.
pub(super) fn describe_clients(dir: &Path) -> Vec<(String, bool)> {
    let issued = authority::read_ledger(dir).unwrap_or_default().0;
    let latest = BTreeMap::from_iter(issued.iter().map(|issued| (&issued.name, issued)));
    let describe = |issued: &ledger::Issued| {
        let (name, now) = (&issued.name, SystemTime::now());
        let expires = UNIX_EPOCH + Duration::from_secs(issued.expires.into());
        let date = humantime::format_rfc3339_seconds(expires).to_string();
        let state = match issued.revoked {
            Some(_) => "is revoked".into(),
            None => {
                format!("{} on {}", if expires < now { "expired" } else { "expires" }, &date[..10])
            }
        };
        let is_due = issued.revoked.is_none() && expires < now + Expiry::NOTICE;
        (format!("the certificate of the client {name:?} {state}"), is_due)
    };
    latest.into_values().map(describe).collect()
}
