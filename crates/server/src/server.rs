//! Putting a server together, starting it and stopping it.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use crate::discovery::{Advertised, Discovery, Portmap};
use crate::error::Error;
use crate::export::{
    Clients, Export, Exports, Hook, MountRequest, StateKeeper, Timeouts, UnmountHook, Unmounted,
};
use crate::metrics::{CallStats, DrcStats, ExportStats};
use crate::net::{Sockets, Transport};
use crate::programs::audit::{Audit, AuditEvent};
use crate::programs::lock::{LockConfig, LockStats};
use crate::rpc::{Dispatcher, Kerberos, Security, SecurityStats, Tls};
use crate::running::{Owner, Running, ServerHandle};
use crate::schedule::{PacingConfig, PacingStats};
use crate::stopping::Progress;
use crate::writeback::{WriteBack, WriteBackConfig, WriteBackStats};
use crate::{detached, programs};

/// Where a server listens unless [`Builder::listen`] says otherwise.
pub(crate) const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 2049));
/// The default for [`Builder::drc_entries`]. It remembers 728 changes a second for the whole 360 s
/// in which Linux may resend them.
pub const DEFAULT_DRC_ENTRIES: usize = 262_144;
/// The most that [`Builder::drc_entries`] takes: about 7 GiB. More could abort the process.
pub const MAX_DRC_ENTRIES: usize = 1 << 24;
/// The default for [`Builder::stop_timeout`].
pub const DEFAULT_STOP_TIMEOUT: Duration = Timeouts::DEFAULT.stop;

/// The settings of a [`Server`] that has not started.
#[must_use]
pub struct Builder {
    address: SocketAddr,
    sockets: Option<(TcpListener, UdpSocket)>,
    has_udp: bool,
    portmap: Portmap,
    portmap_sockets: Option<(TcpListener, UdpSocket)>,
    exports: Vec<Export>,
    hook: Option<Hook>,
    unmount_hook: Option<UnmountHook>,
    tls: Option<Tls>,
    kerberos: Option<Kerberos>,
    audit: Option<Arc<Audit>>,
    pacing: PacingConfig,
    write_back: WriteBackConfig,
    locks: LockConfig,
    drc_entries: usize,
    timeouts: Timeouts,
}

impl Builder {
    /// Where to listen, on TCP and UDP alike. Port 0 picks a free one. Default: 127.0.0.1:2049.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// Serves on sockets that are already bound, such as those from systemd, whatever
    /// [`listen`](Self::listen) says. Both must have the same port.
    pub fn sockets(self, tcp: TcpListener, udp: UdpSocket) -> Self {
        Self { sockets: Some((tcp, udp)), ..self }
    }

    /// With `false`, the server has no UDP socket and no thread for one. Linux clients then need
    /// `mountproto=tcp`. Default: `true`.
    pub fn udp(self, udp: bool) -> Self {
        Self { has_udp: udp, ..self }
    }

    /// What answers for the server on port 111. Default: nothing, so that clients must be told
    /// the port, and cannot lock files.
    pub fn portmap(self, portmap: Portmap) -> Self {
        Self { portmap, ..self }
    }

    /// Serves the built-in portmapper on sockets that are already bound to port 111, such as those
    /// from systemd, whatever [`portmap`](Self::portmap) says.
    pub fn portmap_sockets(self, tcp: TcpListener, udp: UdpSocket) -> Self {
        Self { portmap_sockets: Some((tcp, udp)), ..self }
    }

    /// Adds an export.
    pub fn export(mut self, export: Export) -> Self {
        self.exports.push(export);
        self
    }

    /// Asks `hook` what to serve each time one of `clients` mounts a path that no ordinary export
    /// offers it. `None` refuses the mount. The path must be that of the export returned, or below
    /// it. An export without rules is served to `clients` under the default [`Rule`](crate::Rule).
    ///
    /// The export is shown in no list, and several may have one path. It is served until it is
    /// [removed](Exports::remove), since clients do not reliably unmount; while there are 4,096,
    /// new ones are refused. For restarts, see [`Export::hook_only`].
    ///
    /// If the export is served already, the rules just returned hold for the address that mounts,
    /// and every other address keeps its rules. To tell apart tenants that share an address, give
    /// their exports different [ids](Export::id).
    ///
    /// To serve a volume again with the same handles, return the same id or the same `Arc`. A
    /// [`LocalStore`](crate::store::LocalStore) without a wrapper may also be opened anew, with the
    /// same paths and [`state_dir`](Export::state_dir). The store that is being served then stays.
    /// Any other store with that handle key is refused, since it may show other
    /// files. Wrappers pass a [`handle_key`](crate::store::Capabilities::handle_key) on, so give
    /// each wrapper of one store a key or a state directory of its own.
    ///
    /// ```
    /// use pacenfs::store::MemoryStore;
    /// use pacenfs::{Clients, Export, Server};
    ///
    /// // Each sandbox mounts /volume and gets its own. `remove_id("10.88.0.7")` takes one away.
    /// let sandboxes = Clients::network("10.88.0.0/24".parse()?);
    /// let builder = Server::builder().on_mount(sandboxes, |request| async move {
    ///     Some(Export::new("/volume", MemoryStore::new(1 << 30)).id(request.client.ip().to_string()))
    /// });
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_mount<Chosen>(
        self,
        clients: Clients,
        hook: impl Fn(MountRequest) -> Chosen + Send + Sync + 'static,
    ) -> Self
    where
        Chosen: Future<Output = Option<Export>> + Send + 'static,
    {
        let hook = Hook { clients, choose: Box::new(move |request| Box::pin(hook(request))) };
        Self { hook: Some(hook), ..self }
    }

    /// Calls `hook` when a client says that it unmounts a path that it mounted from this server.
    /// The client waits for the hook.
    ///
    /// Take it as a hint. A client that crashes or unmounts lazily says nothing. Linux's `umount`
    /// says it before it tries, and so also when the mount turns out to be busy.
    pub fn on_unmount<Done>(self, hook: impl Fn(Unmounted) -> Done + Send + Sync + 'static) -> Self
    where
        Done: Future<Output = ()> + Send + 'static,
    {
        Self { unmount_hook: Some(Box::new(move |event| Box::pin(hook(event)))), ..self }
    }

    /// Offers RPC over TLS (RFC 9289) on the server's port, and refuses NFS calls in clear unless a
    /// [rule](crate::Rule::channels) allows them. Keep a clone to [reload](Tls::reload) it.
    ///
    /// ```no_run
    /// use std::fs::read;
    ///
    /// use pacenfs::store::MemoryStore;
    /// use pacenfs::{Clients, Export, Rule, Server, Tls, TlsConfig};
    ///
    /// let files = TlsConfig::new(read("server.pem")?, read("server.key")?);
    /// let tls = Tls::new(&files.client_authorities(read("ca.pem")?))?;
    /// let export = Export::new("/scratch", MemoryStore::new(1 << 30))
    ///     .allow(Clients::certificate("laptop")?, Rule::default().uid(1000));
    /// let builder = Server::builder().tls(tls).export(export);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Accepts Kerberos (RFC 2203), and refuses NFS calls without it unless a
    /// [rule](crate::Rule::flavors) allows them. A principal acts as the user that `krb5.conf` maps
    /// it to. Machines' principals, and those that map to no user, are anonymous.
    pub fn kerberos(self, kerberos: Kerberos) -> Self {
        Self { kerberos: Some(kerberos), ..self }
    }

    /// Tells `hook` of each change, mount and unmount, of each other call to NFS that is refused,
    /// and of each client that TLS or Kerberos turns away. It is called before the reply is sent, and
    /// must not block.
    ///
    /// To tell the paths of files, the server looks up names and may list directories, as root or
    /// as the user that the export [acts as](Export::act_as).
    pub fn audit(self, hook: impl Fn(AuditEvent) + Send + Sync + 'static) -> Self {
        Self { audit: Some(Audit::new(hook)), ..self }
    }

    /// How calls are queued and clients slowed down.
    pub fn pacing(self, pacing: PacingConfig) -> Self {
        Self { pacing, ..self }
    }

    /// How written data is gathered and made durable.
    pub fn write_back(self, write_back: WriteBackConfig) -> Self {
        Self { write_back, ..self }
    }

    /// How files are locked.
    pub fn locks(self, locks: LockConfig) -> Self {
        Self { locks, ..self }
    }

    /// How many replies to changes are kept for clients that resend; half as many again are kept for
    /// writes. Those of an export with a [`state_dir`](Export::state_dir) survive a crash.
    /// Zero turns the cache off, so that a resent call runs twice. Default: 262,144, and at
    /// most 16,777,216.
    pub fn drc_entries(self, entries: usize) -> Self {
        Self { drc_entries: entries.min(MAX_DRC_ENTRIES), ..self }
    }

    /// How long [`Server::shutdown`] and [`Exports::remove`] wait for the stores before they fail
    /// with [`Error::StopTimeout`]. `Duration::MAX` waits for ever. Default: 30 s.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.stop = timeout;
        self
    }

    /// How long a client waits for one call of a store. Default: for ever, as on a hard mount.
    ///
    /// | A call that times out | is | and the client |
    /// |---|---|---|
    /// | a query, such as `read` | dropped | is told to try later |
    /// | a change or `write` | left to run | gets an I/O error, though it may still take effect |
    /// | `commit` | left to run | is told to try later, and sends its data again |
    ///
    /// While a call is left to run, no other change or commit of its file or directory starts.
    /// Those wait as long again, and are then told to try later. A store that blocks its thread
    /// cannot be timed out.
    pub fn store_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeouts.store = timeout.into();
        self
    }

    /// Starts serving on the current tokio runtime, which must have I/O and time enabled.
    pub async fn start(self) -> Result<Server, Error> {
        let Self { address, has_udp, portmap, pacing, drc_entries, timeouts, .. } = self;
        let cannot_listen = |source| Error::Listen { address, source };
        let sockets = match (self.sockets, has_udp) {
            (Some((tcp, udp)), true) => Sockets::adopt(tcp, udp, &pacing).map_err(Error::Start),
            (Some((tcp, _)), false) => {
                Sockets::without_udp(Some(tcp), address, &pacing).map_err(Error::Start)
            }
            (None, true) => Sockets::bind(address, &pacing).map_err(cannot_listen),
            (None, false) => Sockets::without_udp(None, address, &pacing).map_err(cannot_listen),
        }?;
        let address = sockets.local_addr();
        let portmap = if self.portmap_sockets.is_some() { Portmap::BuiltIn } else { portmap };
        let portmap_port = portmap.extra_port(address);
        let write_back = WriteBack::new(self.write_back).map_err(Error::Start)?;
        let (exports, hook, shared) = (self.exports, self.hook, Arc::clone(&write_back));
        let open = async move { Exports::open(exports, hook, drc_entries, shared, timeouts) };
        let exports = detached::run(open).await?;
        self.unmount_hook.into_iter().for_each(|hook| exports.on_unmount(hook));
        let state = StateKeeper::start(&exports);
        let (programs, locks) = programs::all(
            &exports,
            self.locks,
            address,
            has_udp,
            portmap_port,
            self.audit.as_ref(),
        );
        let dispatcher = Dispatcher::new(exports, programs, drc_entries).map_err(Error::Start)?;
        let refusals = self.audit.map(Audit::refusals).unwrap_or_default();
        let security = Security::new(self.tls, self.kerberos, refusals);
        let dispatcher = Arc::new(dispatcher.with_security(security));
        let dirty = Arc::clone(&write_back);
        let transport = Transport::start(sockets, Arc::clone(&dispatcher), &pacing, move || {
            dirty.dirty_fraction()
        })
        .map_err(Error::Start)?;
        let discovery = Discovery::start(
            (portmap, portmap_port),
            self.portmap_sockets,
            address,
            &locks,
            &dispatcher,
            &write_back,
        )
        .await?;
        locks.start().await;
        let (exports, advertised) = (dispatcher.exports().clone(), discovery.found);
        let running = Running { discovery, transport, dispatcher, write_back, locks, state };
        Ok(Server { exports, advertised, owner: Owner::new(address, running) })
    }
}

/// A running NFS server. Dropping it stops it without waiting; [`shutdown`](Self::shutdown) waits.
#[must_use = "dropping the server stops it"]
pub struct Server {
    exports: Exports,
    advertised: Advertised,
    /// Dropped last, since the stores must go before their state directories.
    owner: Owner,
}

impl Server {
    #[cfg(test)]
    pub(crate) fn dispatcher(&self) -> Arc<Dispatcher> {
        self.owner.with(|running| Arc::clone(&running.dispatcher))
    }

    /// The default settings, with no export.
    pub fn builder() -> Builder {
        Builder {
            address: DEFAULT_ADDRESS,
            sockets: None,
            has_udp: true,
            portmap: Portmap::default(),
            portmap_sockets: None,
            exports: Vec::new(),
            hook: None,
            unmount_hook: None,
            tls: None,
            kerberos: None,
            audit: None,
            pacing: PacingConfig::default(),
            write_back: WriteBackConfig::default(),
            locks: LockConfig::default(),
            drc_entries: DEFAULT_DRC_ENTRIES,
            timeouts: Timeouts::DEFAULT,
        }
    }

    /// The address that it listens on, with the port that was picked.
    pub fn local_addr(&self) -> SocketAddr {
        self.handle().local_addr()
    }

    /// What a client that asks this machine's portmapper finds, and so which mount options it needs.
    pub fn advertised(&self) -> Advertised {
        self.advertised
    }

    /// Its exports, which can be changed while it runs.
    pub fn exports(&self) -> &Exports {
        &self.exports
    }

    /// What it has counted since it started.
    pub fn stats(&self) -> Stats {
        self.owner.with(Running::stats)
    }

    /// A way to reach the server from other tasks and threads.
    pub fn handle(&self) -> ServerHandle {
        self.owner.handle()
    }

    /// A way to ask what it has yet to finish, which outlasts [`shutdown`](Self::shutdown).
    pub fn progress(&self) -> Progress {
        Progress { dispatcher: self.owner.with(|running| Arc::downgrade(&running.dispatcher)) }
    }

    /// Stops reading calls, answers those in flight, flushes what clients have not committed, and
    /// gives the [idle notices](crate::store::Store::idle) that are owed. A store that is stuck
    /// keeps no other from being flushed.
    ///
    /// After [`Builder::stop_timeout`] it gives up, and says what was left. To give up sooner, ask
    /// [`progress`](Self::progress) and drop this future. Either way, calls that have reached a
    /// store may still take effect.
    pub async fn shutdown(self) -> Result<(), Error> {
        let (timeout, progress) = (self.exports().stop_timeout(), self.progress());
        let mut finished = pin!(detached::run(self.finish()));
        tokio::select! {
            biased;
            result = &mut finished => result,
            () = detached::sleep(timeout) => {
                Err(Error::StopTimeout { timeout, backlog: progress.backlog() })
            }
        }
    }

    async fn finish(self) -> Result<(), Error> {
        let Self { exports, owner, .. } = self;
        drop(exports);
        owner.finish().await
    }
}

/// A server's counters and gauges at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Calls, errors and times by procedure, and the busiest clients.
    pub calls: CallStats,
    /// The duplicate request cache.
    pub drc: DrcStats,
    /// Sockets, queues and the controller.
    pub pacing: PacingStats,
    /// Dirty data and syncs.
    pub write_back: WriteBackStats,
    /// File locks.
    pub locks: LockStats,
    /// TLS and Kerberos.
    pub security: SecurityStats,
    /// The hosts, netgroups and users that calls wait for, because a name service fails. Each counts
    /// until 30 s after its last failure.
    pub failing_lookups: usize,
    /// The exports' state folders in which a write has failed in the last 30 s.
    pub failing_state_folders: usize,
    /// Every export, also those that the mount hook chose.
    pub exports: Vec<ExportStats>,
}
