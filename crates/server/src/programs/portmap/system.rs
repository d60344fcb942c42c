//! Staying registered with the system's rpcbind for as long as the server runs.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use pacenfs_client::{Connection, Error};
use pacenfs_xdr::nlm;
use pacenfs_xdr::portmap::PORT;
use pacenfs_xdr::rpcbind::{DumpArgs, SetArgs, UnsetArgs};
use tokio::sync::oneshot;

use super::binding::Binding;
use super::registration::{Conflict, Registration, Registry};
use crate::programs::lock::statd::CALLBACK_VERSION;
use crate::rpc::{ProgramId, Protocol};

/// rpcbind takes registrations only here, where it can see whose they are.
const SOCKET: &str =
    if cfg!(target_os = "linux") { "/run/rpcbind.sock" } else { "/var/run/rpcbind.sock" };
const PROGRAM_PATHS: [&str; 3] = ["/sbin/rpcbind", "/usr/sbin/rpcbind", "/usr/bin/rpcbind"];
const TIMEOUT: Duration = Duration::from_secs(5);
/// rpcbind may restart and forget, and the kernel's lockd removes whoever has its number.
const CHECK_EVERY: Duration = Duration::from_secs(10);

/// Keeps the registration. Dropping it withdraws that soon; [`withdraw`](Self::withdraw) waits.
pub(crate) struct Registrar {
    /// Whether NFS was registered at the start, or else why not.
    pub at_start: io::Result<()>,
    /// Whether the lock manager was.
    pub has_locks: bool,
    stop: mpsc::Sender<()>,
    /// Closes when the thread ends.
    ended: oneshot::Receiver<()>,
}

impl Registrar {
    pub fn is_rpcbind_installed() -> bool {
        PROGRAM_PATHS.iter().any(|path| Path::new(path).exists())
    }

    /// Fails with `NotFound` if no rpcbind runs, unless it is to `wait` for one. With any other
    /// trouble it keeps trying.
    pub async fn start(
        served: &[ProgramId],
        address: SocketAddr,
        statd_callback: Option<SocketAddr>,
        wait: bool,
    ) -> io::Result<Self> {
        let mut registration = Registration::new(served, address);
        registration.statd_callback = statd_callback.map(|address| Binding {
            program: nlm::PROGRAM,
            version: CALLBACK_VERSION,
            protocol: Protocol::Udp,
            address,
        });
        let ((stop, stopped), (alive, ended)) = (mpsc::channel(), oneshot::channel());
        let (report, reported) = oneshot::channel();
        thread::Builder::new().name("pacenfs-rpcbind".into()).spawn(move || {
            let _alive: oneshot::Sender<()> = alive;
            let first = claim(&registration);
            let is_down = matches!(&first, Err(Error::Io(error)) if is_absent(error));
            if is_down && !wait {
                return;
            }
            let has_locks = first.as_ref().is_ok_and(|&conflict| registration.has_locks(conflict));
            let trouble = trouble_of(&first);
            let at_start = match first {
                Ok(_) if trouble.is_none() => Ok(()),
                Err(_) if is_down => Err(io::Error::other(
                    "it is installed but does not run; start it, or use --portmap built-in",
                )),
                Ok(Some(conflict)) if conflict.held > 0 => {
                    tracing::warn!("not all is registered with rpcbind: {conflict}");
                    Ok(())
                }
                Ok(conflict) => {
                    conflict.map_or(Ok(()), |it| Err(io::Error::new(ErrorKind::AddrInUse, it)))
                }
                Err(error) => Err(io::Error::other(error)),
            };
            report.send((at_start, has_locks)).ok();
            keep(&registration, trouble, &stopped);
        })?;
        let absent = |_| {
            io::Error::new(
                ErrorKind::NotFound,
                format!("none answers at {SOCKET} and on port {PORT}"),
            )
        };
        let (at_start, has_locks) = reported.await.map_err(absent)?;
        Ok(Self { at_start, has_locks, stop, ended })
    }

    pub async fn withdraw(self) {
        drop(self.stop);
        self.ended.await.ok();
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}

fn keep(registration: &Registration, mut trouble: Option<String>, stopped: &mpsc::Receiver<()>) {
    while stopped.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
        let now = trouble_of(&claim(registration));
        match &now {
            _ if now == trouble => {}
            Some(now) => tracing::warn!("not all is registered with rpcbind: {now}"),
            None => tracing::info!("all is registered with rpcbind now"),
        }
        trouble = now;
    }
    match connect().and_then(|mut rpcbind| registration.withdraw(&mut rpcbind)) {
        Err(Error::Io(error)) if is_absent(&error) => {}
        Err(error) => tracing::warn!("cannot unregister from rpcbind: {error}"),
        Ok(()) => {}
    }
}

fn trouble_of(claimed: &Result<Option<Conflict>, Error>) -> Option<String> {
    match claimed {
        Ok(conflict) => conflict.filter(|it| !it.is_harmless()).map(|it| it.to_string()),
        Err(error) => Some(error.to_string()),
    }
}

fn claim(registration: &Registration) -> Result<Option<Conflict>, Error> {
    registration.claim(&mut connect()?)
}

fn connect() -> Result<Connection, Error> {
    let connection = Connection::open_local(Path::new(SOCKET), TIMEOUT)?;
    // The socket can be reached from another network namespace, where every server that rpcbind
    // knows would seem to be gone.
    match TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, PORT).into(), TIMEOUT) {
        Ok(_) => Ok(connection),
        Err(error) => Err(io::Error::new(ErrorKind::NotFound, error).into()),
    }
}

/// The owner is left empty, since rpcbind asks the kernel.
impl Registry for Connection {
    fn list(&mut self) -> Result<Vec<Binding>, Error> {
        Ok(self.call(&DumpArgs {})?.iter().filter_map(Binding::from_rpcbind).collect())
    }

    fn set(&mut self, binding: &Binding) -> Result<bool, Error> {
        binding.as_rpcbind("", |mapping| self.call(&SetArgs { mapping }))
    }

    fn unset(&mut self, binding: &Binding) -> Result<bool, Error> {
        binding.as_rpcbind("", |mapping| self.call(&UnsetArgs { mapping }))
    }

    /// By binding it: a call would take a server that is busy or stopped for one that is gone.
    fn is_in_use(&self, binding: &Binding) -> bool {
        let bound = match binding.protocol {
            Protocol::Tcp => TcpListener::bind(binding.address).map(drop),
            Protocol::Udp => UdpSocket::bind(binding.address).map(drop),
        };
        bound.is_err_and(|error| error.kind() != ErrorKind::AddrNotAvailable)
    }
}
