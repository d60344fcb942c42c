//! `pacenfs serve`.

pub(super) mod announce;
pub(super) mod board;
#[cfg_attr(not(feature = "s3"), path = "no_buckets.rs")]
mod buckets;
mod confinement;
mod disks;
pub(super) mod links;
pub(super) mod mount;
mod reload;
mod security;
pub(super) mod state_dir;
mod stores;
pub(super) mod terminal;
mod watchdog;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::ArgGroup;
use futures_util::future::OptionFuture;
use pacenfs::{Builder, Server};
use pacenfs_os::mounts::MountWatch;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::board::{Board, Phase};
use self::buckets::Buckets;
use self::mount::Mounting;
use self::reload::{Reloader, Triggers};
use self::security::Security;
use self::stores::Opened;
use self::terminal::Terminal;
use self::watchdog::{Signals, Watchdog};
use super::admin::Socket;
use super::audit;
use super::config::{
    BucketUrl, Config, ExportConfig, Loader, Origin, Overrides, Report, Source, is_configuration,
};
use super::failure::Failure;
use super::logging::Log;
use super::metrics::Endpoint;
use super::systemd::{self, Activation};
use super::units;

const MEMORY_PATH: &str = "/memory";
/// How long the exit waits for a reload that is stuck, as on a name server.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a server that has failed to start, or was replaced, may take to let go.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

const EXAMPLES: &str = "\
Examples:
  pacenfs serve ~/share
  pacenfs serve /srv/media --read-only --listen 0.0.0.0:2049 --allow 192.168.1.0/24
  pacenfs serve --config /etc/exports";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group(ArgGroup::new("source").required(true).args(["dir", "memory", "config"])))]
pub(super) struct Args {
    /// The directory to export, or s3://BUCKET/PREFIX
    ///
    /// Clients mount a directory by its absolute path or as /NAME, and a bucket as /BUCKET.
    dir: Option<PathBuf>,

    /// Export an empty file system in memory, under /memory
    #[arg(long)]
    memory: bool,

    /// How much --memory may hold
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = units::parse_size)]
    #[arg(conflicts_with_all = ["dir", "config"], hide_short_help = true)]
    memory_size: u64,

    /// Serve what a TOML file or an /etc/exports file describes
    ///
    /// Flags override the file, and SIGHUP reads it again.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    fn origin(&self) -> Result<Origin, Failure> {
        let (source, mount_as) = match (&self.config, &self.dir) {
            (Some(file), _) => return Ok(Origin::File(file.clone())),
            (None, Some(dir)) if let Some(url) = BucketUrl::parse(dir) => {
                (Source::Bucket(url.map_err(Failure::usage)?), Vec::new())
            }
            (None, Some(file)) if is_configuration(file) => return Ok(Origin::File(file.clone())),
            (None, Some(dir)) => {
                let dir = std::path::absolute(dir)
                    .map_err(|error| Failure::new(format!("cannot serve {dir:?}: {error}")))?;
                let names = links::short_names(&dir);
                (Source::Directory(dir), names)
            }
            (None, None) => (Source::Memory(self.memory_size), vec![MEMORY_PATH.into()]),
        };
        Ok(Origin::Flags(Box::new(ExportConfig { mount_as, ..ExportConfig::new(None, source) })))
    }
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    serve(args, None)
}

fn serve(args: Args, mounting: Option<Mounting>) -> Result<(), Failure> {
    let terminal = Terminal::open();
    let activation = Activation::take()?;
    raise_descriptor_limit();
    let loader = Loader::new(args.origin()?, args.overrides);
    let signals = Signals::catch().map_err(pacenfs::Error::Start)?;
    let hangup = catch(SignalKind::hangup()).map_err(pacenfs::Error::Start)?;
    let toggle_trace = catch(SignalKind::user_defined1()).map_err(pacenfs::Error::Start)?;
    // Once handled, a write past `ulimit -f` fails with an error instead of killing the server.
    let _too_large = catch(SignalKind::from_raw(libc::SIGXFSZ)).map_err(pacenfs::Error::Start)?;
    let (config, mut report) = load(&loader, activation.as_ref().map(|given| given.address))?;
    mounting.iter().try_for_each(|mounting| mounting.check(&config))?;
    let log = Log::install(config.settings.log);
    // Before the first thread starts, so that all inherit it.
    let (export_pins, _other_pins) = confinement::enter(&config, loader.file())?;
    let security = Security::open(&config)?;
    let watchdog = signals.watch(config.settings.stop_timeout).map_err(pacenfs::Error::Start)?;
    let audit = config.settings.audit_log.as_deref().map(audit::Writer::start).transpose()?;
    pacenfs_os::keep_heap_warm();
    let runtime = tokio::runtime::Runtime::new().map_err(pacenfs::Error::Start)?;
    let result = runtime.block_on(async {
        terminal.into_iter().for_each(|terminal| terminal.watch(Arc::clone(&watchdog)));
        // Only a file can make an export wait for a mount.
        let mounts = loader.file().map(|_| MountWatch::new()).transpose();
        let mounts = mounts.map_err(pacenfs::Error::Start)?;
        let buckets = Buckets::default();
        stores::check_ports_before_fencing(&config, activation.is_some())?;
        let opened =
            stores::open_all(&config.exports, &config.settings, &[], &buckets, &mut report);
        if report.has_mistakes() {
            return give_up(&buckets, Failure::from(&report)).await;
        }
        reload::log_warnings(&report, &opened);
        // The stores hold their directories now, and these would block an unmount.
        drop(export_pins);
        let mut socket = Socket::bind(state_dir::root(config.settings.state_dir.as_deref()));
        let (file, audit) =
            (loader.file().map(Into::into), audit.as_ref().map(|it| it.log.clone()));
        let board = Arc::new(Board::new(&config, file, buckets.clone(), audit));
        let reloader =
            Reloader::new(loader, security, Arc::new(config), opened, buckets, Arc::clone(&board));
        let triggers = Triggers { asked: board.reloads_asked(), mounts };
        tokio::select! {
            result = serve_until_signal(reloader, triggers, activation, mounting, &watchdog) => result,
            never = socket.serve(&board) => match never {},
            never = reload_at_each(hangup, &board) => match never {},
            never = log.attend(toggle_trace) => match never {},
        }
    });
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    drop(audit);
    result
}

async fn reload_at_each(mut hangup: Signal, board: &Board) -> Infallible {
    while hangup.recv().await.is_some() {
        if !board.can_reload() {
            tracing::warn!("ignored SIGHUP: without --config there is nothing to reload");
        }
        drop(board.reload());
    }
    std::future::pending().await
}

/// Listens for a signal without starting a thread. Any later runtime passes it on.
fn catch(kind: SignalKind) -> io::Result<Signal> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _inside = runtime.enter();
    signal(kind)
}

/// Reads the configuration. `bound` is the address of sockets that were handed over.
fn load(loader: &Loader, bound: Option<SocketAddr>) -> Result<(Config, Report), Failure> {
    let mut report = Report::new(loader.file());
    let config = loader.load(&mut report);
    config
        .iter()
        .for_each(|config| config.check_address(bound.unwrap_or(config.address()), &mut report));
    let Some(config) = config.filter(|_| !report.has_mistakes()) else {
        let failure = Failure::from(&report);
        return Err(if loader.file().is_some() { failure } else { failure.into_usage() });
    };
    Ok((config, report))
}

fn builder(config: &Config, opened: &[Opened], address: SocketAddr) -> Builder {
    let builder = Server::builder()
        .listen(address)
        .portmap(config.settings.portmap)
        .drc_entries(config.settings.drc_entries)
        // The watchdog keeps the deadline, for the buckets and the exit too.
        .stop_timeout(Duration::MAX)
        .store_timeout(config.settings.store_timeout)
        .locks(config.settings.locks.clone())
        .pacing(config.settings.pacing.clone())
        .write_back(config.settings.write_back.clone());
    opened.iter().map(Opened::to_export).fold(builder, Builder::export)
}

async fn start(
    reloader: &Reloader,
    address: SocketAddr,
    activation: Option<&Activation>,
) -> Result<Server, pacenfs::Error> {
    let mut builder =
        reloader.security.apply(builder(&reloader.at_start, &reloader.opened, address));
    if let Some(activation) = activation {
        builder = activation.lend(builder).map_err(pacenfs::Error::Start)?;
    }
    if let Some(audit) = reloader.board.audit.clone() {
        builder = builder.audit(move |event| audit.record(event));
    }
    builder.start().await
}

async fn give_up(buckets: &Buckets, failure: Failure) -> Result<(), Failure> {
    let _ = tokio::time::timeout(RELEASE_TIMEOUT, buckets.close()).await;
    Err(failure)
}

/// While it only stands by there is no server, so that clients are refused and look elsewhere.
async fn serve_until_signal(
    mut reloader: Reloader,
    mut triggers: Triggers,
    activation: Option<Activation>,
    mut mounting: Option<Mounting>,
    watchdog: &Watchdog,
) -> Result<(), Failure> {
    let (config, buckets) = (Arc::clone(&reloader.at_start), reloader.buckets.clone());
    let metrics = match Endpoint::bind(config.settings.metrics).await {
        Ok(metrics) => metrics,
        Err(failure) => return give_up(&buckets, failure).await,
    };
    let board = Arc::clone(&reloader.board);
    let mut address = activation.as_ref().map_or(config.address(), |given| given.address);
    let server = loop {
        let server = if reloader.only_stands_by() {
            board.enter(Phase::StandingBy);
            systemd::ready("Standing by");
            None
        } else {
            let server = match start(&reloader, address, activation.as_ref()).await {
                Ok(server) => server,
                Err(error) => return give_up(&buckets, error.into()).await,
            };
            address = server.local_addr();
            board.enter(Phase::Serving(server.handle()));
            watchdog.has_started(server.progress());
            let tls = reloader.security.tls.as_ref();
            if let Some(mounting) = &mut mounting {
                if let Err(failure) = mounting.attach(&server, &config, &reloader.opened).await {
                    let _ = tokio::time::timeout(RELEASE_TIMEOUT, server.shutdown()).await;
                    return give_up(&buckets, failure).await;
                }
            } else {
                announce::print(&config, &reloader.opened, address, server.advertised(), tls);
            }
            metrics.announce();
            systemd::ready(&format!("Serving on {address}"));
            Some(server)
        };
        let exports = server.as_ref().map(|server| server.exports().clone());
        let next = tokio::select! {
            Some(next) = reloader.follow(&mut triggers, exports, address) => Some(next),
            () = watchdog.stop_is_asked() => None,
            Some(()) = OptionFuture::from(mounting.as_ref().map(Mounting::gone)) => None,
            // The other exports are flushed as usual, and closing the buckets reports it.
            () = buckets.one_has_failed() => None,
            never = metrics.serve(&board) => match never {},
        };
        let Some(next) = next else { break server };
        reloader = next;
        if let Some(server) = server {
            // What it cannot flush, its clients send to the new writer.
            let _ = tokio::time::timeout(RELEASE_TIMEOUT, server.shutdown()).await;
        }
    };
    drop((metrics, activation));
    board.enter(Phase::Stopping);
    watchdog.begin_stopping();
    systemd::stopping();
    let unmounted = match mounting {
        Some(mounting) => mounting.detach(server.as_ref(), &config).await,
        None => {
            server.iter().for_each(announce::warn_of_mounts);
            Ok(())
        }
    };
    let flushed = OptionFuture::from(server.map(Server::shutdown)).await;
    buckets.close().await?;
    flushed.unwrap_or(Ok(()))?;
    unmounted
}

/// The usual soft limit of 1,024 is there for `select`, which nothing here uses.
pub(super) fn raise_descriptor_limit() {
    if let Err(error) = pacenfs_os::descriptors::raise_descriptor_limit() {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
