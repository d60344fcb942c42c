//! How clients that ask port 111 find the server.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use pacenfs_xdr::{nfs, portmap};

use crate::error::Error;
use crate::net::{Sockets, Transport};
use crate::programs::lock::Locks;
use crate::programs::portmap::Registrar;
use crate::rpc::Dispatcher;
use crate::schedule::PacingConfig;
use crate::writeback::WriteBack;

/// What answers for the server on port 111, where clients ask for its port unless they are told it,
/// and always for that of its lock manager.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Portmap {
    /// Nothing. The portmapper answers only on the server's own port.
    #[default]
    Off,
    /// On port 2049, the system's rpcbind. Where none is installed, a server of root's that is not
    /// on loopback answers itself. The start never fails for it.
    Auto,
    /// The server itself, which then needs the right to bind port 111.
    BuiltIn,
    /// The system's rpcbind, which must run and must know no other live NFS server.
    Rpcbind,
}

/// What a client that asks port 111 finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advertised {
    /// Nothing: a client must name the port, and cannot lock.
    Nothing,
    /// NFS and MOUNT.
    Files,
    /// The lock manager too, but this machine's kernel would take its place in rpcbind.
    LocksFromElsewhere,
    /// NFS, MOUNT and the lock manager.
    Locks,
}

pub(crate) struct Discovery {
    pub found: Advertised,
    listeners: Vec<Transport>,
    registrar: Option<Registrar>,
}

impl Portmap {
    /// The port on which a server at `address` serves its portmapper and nothing else.
    pub(crate) fn extra_port(self, address: SocketAddr) -> Option<u16> {
        (self.is_built_in(address) && address.port() != portmap::PORT).then_some(portmap::PORT)
    }

    fn is_built_in(self, address: SocketAddr) -> bool {
        self == Self::BuiltIn
            || self == Self::Auto && is_the_machines(address) && !Registrar::is_rpcbind_installed()
    }
}

/// Whether a server at `address` is this machine's NFS server, which others expect on port 111.
fn is_the_machines(address: SocketAddr) -> bool {
    address.port() == nfs::PORT
        && !address.ip().to_canonical().is_loopback()
        && rustix::process::geteuid().is_root()
}

impl Discovery {
    /// `extra_port` is what [`Portmap::extra_port`] gave, and `bound` are sockets on it.
    pub async fn start(
        (mode, extra_port): (Portmap, Option<u16>),
        bound: Option<(TcpListener, UdpSocket)>,
        address: SocketAddr,
        locks: &Locks,
        dispatcher: &Arc<Dispatcher>,
        write_back: &Arc<WriteBack>,
    ) -> Result<Self, Error> {
        let mut this = Self { found: Advertised::Nothing, listeners: Vec::new(), registrar: None };
        let served = dispatcher.registry().ids();
        let register = async |wait| {
            // On loopback the lock manager is not registered.
            let callback = match address.ip().to_canonical().is_loopback() {
                true => None,
                false => locks.manager().use_statd(address.port()).await.ok(),
            };
            Registrar::start(&served, address, callback, wait).await
        };
        if let Some(port) = extra_port {
            match listen(address, port, bound, dispatcher, write_back) {
                Ok(listeners) => (this.listeners, this.found) = (listeners, Advertised::Locks),
                // In a container, it may be the host's rpcbind that has the port.
                Err(error) if mode == Portmap::Auto => tracing::warn!("{error}"),
                Err(error) => return Err(error),
            }
        }
        match mode {
            Portmap::BuiltIn => this.found = Advertised::Locks,
            Portmap::Rpcbind => {
                let registrar = register(false).await.map_err(Error::Rpcbind)?;
                this.found = found_through(&registrar);
                if let Err(error) = registrar.at_start {
                    return Err(Error::Rpcbind(error));
                }
                this.registrar = Some(registrar);
            }
            Portmap::Auto if address.port() == nfs::PORT && this.listeners.is_empty() => {
                let started = register(is_the_machines(address) && extra_port.is_none()).await;
                let trouble = started.as_ref().map_or_else(Some, |it| it.at_start.as_ref().err());
                if let Some(error) = trouble.filter(|error| error.kind() != ErrorKind::NotFound) {
                    tracing::warn!("cannot register with rpcbind: {error}");
                } else if started.is_err()
                    && !address.ip().to_canonical().is_loopback()
                    && extra_port.is_none()
                {
                    tracing::warn!(
                        "nothing answers on port 111, so other machines must mount with the port \
                         and nolock; start rpcbind first, or choose the built-in portmapper"
                    );
                }
                this.registrar = started.ok();
                this.found = this.registrar.as_ref().map_or(Advertised::Nothing, found_through);
            }
            Portmap::Auto | Portmap::Off => {}
        }
        Ok(this)
    }

    pub async fn shutdown(self) {
        if let Some(registrar) = self.registrar {
            registrar.withdraw().await;
        }
        for listener in self.listeners {
            listener.shutdown().await;
        }
    }
}

fn found_through(registrar: &Registrar) -> Advertised {
    match registrar.at_start {
        Err(_) => Advertised::Nothing,
        Ok(()) if registrar.has_locks => Advertised::LocksFromElsewhere,
        Ok(()) => Advertised::Files,
    }
}

/// Listens on `port` of the server's address, and of loopback, where lockd and statd register.
fn listen(
    mut address: SocketAddr,
    port: u16,
    bound: Option<(TcpListener, UdpSocket)>,
    dispatcher: &Arc<Dispatcher>,
    write_back: &Arc<WriteBack>,
) -> Result<Vec<Transport>, Error> {
    // Anyone may call, so this is kept small, and apart from what clients of NFS draw on.
    let limits = PacingConfig {
        socket_buffer: Some(128 << 10),
        udp_total_bytes: 4 << 20,
        tcp_total_bytes: 4 << 20,
        tcp_connection_bytes: 2 << 20,
        tcp_connections: 128,
        tcp_stall_timeout: Duration::from_secs(10),
        ..PacingConfig::default()
    };
    let start = |sockets| {
        let write_back = Arc::clone(write_back);
        Transport::start(sockets, Arc::clone(dispatcher), &limits, move || {
            write_back.dirty_fraction()
        })
    };
    let listen = |address| start(Sockets::bind(address, &limits)?);
    address.set_port(port);
    let sockets = match bound {
        Some((tcp, udp)) => Sockets::adopt(tcp, udp, &limits),
        None => Sockets::bind(address, &limits),
    };
    address = sockets.as_ref().map_or(address, Sockets::local_addr);
    let mut listeners =
        vec![sockets.and_then(start).map_err(|source| Error::Portmapper { address, source })?];
    let ip = address.ip().to_canonical();
    // The kernel registers over IPv4, and libtirpc over IPv6 if the machine has it.
    for loopback in [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)] {
        if ip == loopback || ip.is_unspecified() && (ip.is_ipv6() || loopback.is_ipv4()) {
            continue;
        }
        // Servers on other addresses may want it too, and other machines do not need it.
        match listen((loopback, port).into()) {
            Ok(listener) => listeners.push(listener),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                tracing::warn!("another portmapper has port {port} of {loopback}");
            }
            Err(error) => tracing::debug!("cannot serve the portmapper on {loopback}: {error}"),
        }
    }
    Ok(listeners)
}
