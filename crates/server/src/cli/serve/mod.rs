//! `pacenfs serve`.

mod announce;
mod source;
mod state_dir;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::ArgGroup;
use clap::builder::RangedU64ValueParser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use self::source::Source;
use super::{Failure, logging, units};
use crate::server::{DEFAULT_ADDRESS, DEFAULT_DRC_ENTRIES, MAX_DRC_ENTRIES};
use crate::{Builder, Clients, IpNet, Rule, Server, Squash};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("source").required(true).args(["dir", "memory"])))]
pub(super) struct Args {
    /// The directory to export, under its absolute path and under /NAME
    dir: Option<PathBuf>,

    /// Export an empty file system in memory, under /memory
    #[arg(long)]
    memory: bool,

    /// How much --memory may hold
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = units::parse_size, conflicts_with = "dir")]
    memory_size: u64,

    /// Where to listen, on TCP and UDP; port 0 picks a free one
    #[arg(long, value_name = "ADDR:PORT", default_value_t = DEFAULT_ADDRESS)]
    listen: SocketAddr,

    /// Serve this network or address; may be repeated [default: root and this account, on loopback]
    #[arg(long, value_name = "CIDR", value_parser = parse_network)]
    allow: Vec<IpNet>,

    /// Where the key that signs file handles is kept [default: $XDG_STATE_HOME/pacenfs]
    #[arg(long, value_name = "PATH")]
    state_dir: Option<PathBuf>,

    /// Refuse every change
    #[arg(long)]
    read_only: bool,

    /// Let a client's root act as root, not as nobody
    #[arg(long)]
    no_root_squash: bool,

    /// Reply before changes are durable: faster, but a power cut loses data
    #[arg(long = "async")]
    is_async: bool,

    /// Replies kept for clients that resend a call; 0 turns the cache off
    #[arg(long, value_name = "N", default_value_t = DEFAULT_DRC_ENTRIES, help_heading = "Tuning")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(0..=MAX_DRC_ENTRIES as u64))]
    drc_entries: usize,
}

fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    (text.parse().ok())
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        .ok_or("expected an address or a network, such as 192.168.1.0/24")
}

impl Args {
    fn clients(&self) -> Result<Vec<Clients>, Failure> {
        let is_loopback = self.listen.ip().to_canonical().is_loopback();
        if self.allow.is_empty() && !is_loopback {
            return Err(Failure::usage(format!(
                "{} is not a loopback address; say who may connect, such as --allow 192.168.1.0/24",
                self.listen.ip()
            )));
        }
        if is_loopback && self.allow.iter().any(|network| !network.addr().is_loopback()) {
            let port = self.listen.port();
            tracing::warn!(
                "listening on loopback only; other machines need --listen 0.0.0.0:{port}"
            );
        }
        let networks = self.allow.iter().copied().map(Clients::network);
        Ok(if self.allow.is_empty() { vec![Clients::local()] } else { networks.collect() })
    }

    fn rule(&self) -> Rule {
        let squash = if self.no_root_squash { Squash::None } else { Squash::Root };
        Rule::default().read_only(self.read_only).sync(!self.is_async).squash(squash)
    }
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    logging::install();
    raise_descriptor_limit();
    let clients = args.clients()?;
    let Source { path, export } = match &args.dir {
        Some(dir) => source::directory(dir, args.state_dir.as_deref())?,
        None => source::memory(args.memory_size),
    };
    let export =
        clients.into_iter().fold(export, |export, clients| export.allow(clients, args.rule()));
    let builder =
        Server::builder().listen(args.listen).drc_entries(args.drc_entries).export(export);

    let runtime = tokio::runtime::Runtime::new().map_err(crate::Error::Start)?;
    let squashes_root = rustix::process::geteuid().is_root() && !args.no_root_squash;
    runtime.block_on(serve_until_signal(builder, |address| {
        announce::print(&path, address, squashes_root)
    }))
}

async fn serve_until_signal(
    builder: Builder,
    announce: impl FnOnce(SocketAddr),
) -> Result<(), Failure> {
    let listen_for = |kind| signal(kind).map_err(crate::Error::Start);
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    // Once handled, a write past `ulimit -f` fails with an error instead of killing the server.
    let _too_large = listen_for(SignalKind::from_raw(libc::SIGXFSZ))?;

    let server = builder.start().await?;
    announce(server.local_addr());
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(server.shutdown().await?)
}

/// The usual soft limit of 1,024 is there for `select`, which nothing here uses.
pub(super) fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
