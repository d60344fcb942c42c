//! The flags that take precedence over a file.

use std::net::SocketAddr;

use super::export::{ClientRule, ExportConfig, Options, Ports, parse_id};
use super::hosts::Hosts;
use super::protection;
use super::settings::Given;
use pacenfs::{Channel, Flavor, Squash};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Access")]
pub(crate) struct Overrides {
    /// Serve this network, address or cert:NAME; may be repeated
    ///
    /// Without it, only root and the server's own account are served, on loopback. With --tls,
    /// cert:NAME serves the client that has this certificate, and cert:NAME=UID makes it act as
    /// that one user.
    #[arg(long, value_name = "CIDR", value_parser = parse_allowed)]
    allow: Vec<(Hosts, Option<u32>)>,

    /// Serve only these of none, tls and mtls, joined by colons [default: with --tls, tls:mtls]
    #[arg(long, value_name = "LIST", value_parser = protection::channels, hide_short_help = true)]
    xprtsec: Option<List<Channel>>,

    /// Serve only these of sys, krb5, krb5i and krb5p [default: sys, or with --keytab the others]
    #[arg(long, value_name = "LIST", value_parser = protection::flavors, hide_short_help = true)]
    sec: Option<List<Flavor>>,

    /// Refuse this network, address or name, whatever allows it; may be repeated
    #[arg(long, value_name = "CIDR", value_parser = Hosts::parse, hide_short_help = true)]
    deny: Vec<Hosts>,

    /// Refuse every change
    #[arg(long)]
    read_only: bool,

    /// Let a client's root act as root, not as nobody
    #[arg(long)]
    no_root_squash: bool,

    /// Believe a call's uid from any port, so that any user of a client can act as any other
    #[arg(long, hide_short_help = true)]
    insecure: bool,

    /// Do not serve what is mounted inside the directory
    #[arg(long, hide_short_help = true)]
    hide_mounts: bool,

    /// Do not let clients read or set access control lists
    #[arg(long, hide_short_help = true)]
    no_acl: bool,

    /// Give file ids and directory cookies of 32 bits, for old programs
    #[arg(long, hide_short_help = true)]
    short_ids: bool,

    /// Take a caller's groups from this machine's user database, not from the call
    #[arg(long, hide_short_help = true)]
    look_up_groups: bool,

    /// Without root, show this user's files as each caller's own
    #[arg(long, hide_short_help = true)]
    owned_by_caller: bool,

    /// Reply before changes are durable: faster, but a power cut loses data
    #[arg(long = "async", hide_short_help = true)]
    is_async: bool,

    #[command(flatten)]
    pub(super) settings: Given,
}

/// One value. To clap, a `Vec` would mean that the flag is repeated.
type List<T> = Vec<T>;

fn parse_allowed(text: &str) -> Result<(Hosts, Option<u32>), String> {
    if text.starts_with("cert:") {
        let (name, uid) =
            text.split_once('=').map_or((text, None), |(name, uid)| (name, Some(uid)));
        return Ok((Hosts::parse(name)?, uid.map(parse_id).transpose()?));
    }
    match Hosts::parse(text)? {
        Hosts::Address(address) => Ok((Hosts::Network(address.into()), None)),
        hosts => Ok((hosts, None)),
    }
}

impl Overrides {
    /// The defaults of `pacenfs mount`, whose client is this machine.
    pub fn for_local_mount(&mut self, address: SocketAddr) {
        self.settings.default_to("listen", address.to_string());
        // Its root can reach the files anyway.
        self.no_root_squash |= self.allow.is_empty();
    }

    /// Leaves `export` with at least one rule.
    pub(super) fn apply(&self, export: &mut ExportConfig) {
        let rule = |(hosts, uid): (Hosts, Option<u32>)| {
            let options = Options { uid: uid.or(export.defaults.uid), ..export.defaults.clone() };
            ClientRule { line: None, hosts, options }
        };
        export.denied.extend(self.deny.iter().map(|hosts| rule((hosts.clone(), None))));
        if !self.allow.is_empty() {
            export.rules = self.allow.iter().cloned().map(rule).collect();
            // Or a network would let a certificate that is bound to one user claim another.
            export.rules.sort_by_key(|rule| rule.hosts.precedence());
        } else if export.rules.is_empty() {
            export.rules = vec![rule((Hosts::Local, None))];
        }
        for ClientRule { options, .. } in &mut export.rules {
            options.read_only |= self.read_only;
            options.sync &= !self.is_async;
            options.acls &= !self.no_acl;
            options.short_ids |= self.short_ids;
            options.look_up_groups |= self.look_up_groups;
            options.owned_by_caller |= self.owned_by_caller;
            options.hide_mounts |= self.hide_mounts;
            options.nohide &= !self.hide_mounts;
            options.channels = self.xprtsec.clone().or(options.channels.take());
            options.flavors = self.sec.clone().or(options.flavors.take());
            if self.insecure {
                options.ports = Ports::Any;
            }
            if self.no_root_squash && options.squash == Squash::Root {
                options.squash = Squash::None;
            }
        }
    }
}
