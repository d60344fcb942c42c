//! The flags that take precedence over a file.

use std::net::IpAddr;

use super::export::{ClientRule, ExportConfig, Ports};
use super::hosts::Hosts;
use super::settings::Given;
use pacenfs::{IpNet, Squash};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Access")]
pub(crate) struct Overrides {
    /// Serve this network or address; may be repeated
    ///
    /// Without it, only root and the server's own account are served, on loopback.
    #[arg(long, value_name = "CIDR", value_parser = parse_network)]
    allow: Vec<IpNet>,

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

fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    (text.parse().ok())
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        .ok_or("expected an address or a network, such as 192.168.1.0/24")
}

impl Overrides {
    /// Leaves `export` with at least one rule.
    pub(super) fn apply(&self, export: &mut ExportConfig) {
        let rule = |hosts| ClientRule { line: None, hosts, options: export.defaults.clone() };
        if !self.allow.is_empty() {
            let networks = self.allow.iter().map(|network| Hosts::Network(network.trunc()));
            export.rules = networks.map(rule).collect();
        } else if export.rules.is_empty() {
            export.rules = vec![rule(Hosts::Local)];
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
            if self.insecure {
                options.ports = Ports::Any;
            }
            if self.no_root_squash && options.squash == Squash::Root {
                options.squash = Squash::None;
            }
        }
    }
}
