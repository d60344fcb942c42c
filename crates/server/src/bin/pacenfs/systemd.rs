//! What a service manager hands over and is told. Without one, none of this does anything.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;

use listenfd::ListenFd;
use pacenfs::Builder;
use pacenfs_xdr::portmap;
use sd_notify::NotifyState;
use tracing::Level;

use super::failure::Failure;

/// The sockets of socket activation.
pub(super) struct Activation {
    pub address: SocketAddr,
    main: Pair,
    portmapper: Option<Pair>,
}

type Pair = (TcpListener, UdpSocket);

impl Activation {
    /// It changes the environment, so it must run before any thread starts.
    pub fn take() -> Result<Option<Self>, Failure> {
        let mut passed = ListenFd::from_env();
        let count = passed.len();
        if count == 0 {
            return Ok(None);
        }
        let mut tcp =
            Vec::from_iter((0..count).filter_map(|at| passed.take_tcp_listener(at).ok()?));
        let mut udp = Vec::from_iter((0..count).filter_map(|at| passed.take_udp_socket(at).ok()?));
        let is_portmap = |at: io::Result<SocketAddr>| at.is_ok_and(|at| at.port() == portmap::PORT);
        tcp.sort_by_key(|it| is_portmap(it.local_addr()));
        udp.sort_by_key(|it| is_portmap(it.local_addr()));
        let mut pairs = tcp.into_iter().zip(udp);
        let (main, portmapper) = (pairs.next(), pairs.next());
        let portmapper =
            portmapper.filter(|it| is_portmap(it.0.local_addr()) && is_portmap(it.1.local_addr()));
        let Some(main) = main.filter(|_| count == if portmapper.is_some() { 4 } else { 2 }) else {
            return Err(Failure::new(format!(
                "socket activation needs one TCP and one UDP socket, and passed {count} in all; \
                 give the socket unit one ListenStream= and one ListenDatagram= with the same port, \
                 and at most one more of each with port 111"
            )));
        };
        let address = main.0.local_addr().map_err(pacenfs::Error::Start)?;
        Ok(Some(Self { address, main, portmapper }))
    }

    /// Gives copies, so that the sockets outlast a server that goes back to standing by.
    pub fn lend(&self, builder: Builder) -> io::Result<Builder> {
        let builder = builder.sockets(self.main.0.try_clone()?, self.main.1.try_clone()?);
        Ok(match &self.portmapper {
            Some((tcp, udp)) => builder.portmap_sockets(tcp.try_clone()?, udp.try_clone()?),
            None => builder,
        })
    }
}

/// Whether the journal reads `stream`. A child of a service inherits the variable, but may not have
/// the stream.
pub(super) fn is_journal(stream: impl AsFd) -> bool {
    let id = rustix::fs::fstat(stream).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    id.is_ok_and(|id| std::env::var_os("JOURNAL_STREAM").is_some_and(|given| given == *id))
}

/// No one is at a terminal to take advice.
pub(super) fn is_service() -> bool {
    is_journal(io::stdout()) || std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// Puts `level` before each line, as sd-daemon(3) has it.
pub(super) fn with_priority(level: Level, lines: &str) -> String {
    let priority = match level {
        Level::ERROR => 3,
        Level::WARN => 4,
        Level::INFO => 6,
        _ => 7,
    };
    lines.lines().map(|line| format!("<{priority}>{line}\n")).collect()
}

/// It serves calls, or stands by: after the start, and after each reload.
pub(super) fn ready(status: &str) {
    log_failure(sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(status)]));
}

pub(super) fn reloading() {
    let now = NotifyState::monotonic_usec_now();
    log_failure(now.and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now])));
}

pub(super) fn stopping() {
    let status = NotifyState::Status("Finishing calls and flushing");
    log_failure(sd_notify::notify(&[NotifyState::Stopping, status]));
}

fn log_failure(sent: io::Result<()>) {
    if let Err(error) = sent {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}
