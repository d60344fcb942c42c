//! The settings of pacing.

use std::io;
use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// How the server meets overload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PacingMode {
    /// Bounded, fair queues, and a controller that sets how many calls reach the store and when
    /// UDP replies leave.
    #[default]
    Adaptive,
    /// The same queues without the controller: [`PacingConfig::min_running`] calls of each kind
    /// run at once, and no reply is held.
    Fixed,
    /// The classic server: [`PacingConfig::min_running`] workers, first come first served, and a
    /// UDP socket of the kernel's default size that is read only when a worker is free.
    Off,
}

/// The limits of the queues and of the controller. The defaults need no tuning.
///
/// ```
/// let mut pacing = pacenfs::PacingConfig::default();
/// pacing.tcp_total_bytes = 32 << 20;
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PacingConfig {
    /// How the server meets overload.
    pub mode: PacingMode,
    /// The UDP receive buffer to ask for, in the units of `net.core.rmem_max` (the kernel doubles
    /// it). More absorbs the first calls of more clients at once, and costs kernel memory while it
    /// is full. `None` asks for 16 MiB, or leaves the kernel's default when pacing is off.
    pub socket_buffer: Option<usize>,
    /// Unanswered calls kept for one UDP address and port. Below a client's slot count it causes
    /// resends; above, it only lets a flood wait longer. Default 128.
    pub udp_client_calls: usize,
    /// The same bound in bytes: 4 KiB a call, plus its message and its reply. Default 5 MiB, which
    /// holds 128 transfers of 32 KiB.
    pub udp_client_bytes: usize,
    /// Memory for all UDP calls and replies. More serves more busy clients without a resend. It
    /// also bounds the client table, at one entry per 4 KiB. Default 64 MiB.
    pub udp_total_bytes: usize,
    /// Unanswered calls at which a connection is no longer read. More helps one client fill a
    /// store of high latency, and costs memory. Default 64.
    pub tcp_connection_calls: usize,
    /// The same bound in bytes of calls and unsent replies. Default 16 MiB.
    pub tcp_connection_bytes: usize,
    /// Memory for the calls and replies of all connections, the kernel's send queues included, beyond
    /// 48 KiB for each. Less makes large transfers take turns. Default 256 MiB.
    pub tcp_total_bytes: usize,
    /// Open connections. One more closes the oldest that has made no NFS call, or else is closed
    /// itself. Each takes a descriptor, so half of the process's limit applies too. Default 8,192.
    pub tcp_connections: usize,
    /// Open connections from one address. One more is closed at once. `None` is 1,024, or half of
    /// all if that is less, and leaves loopback unbounded.
    pub tcp_address_connections: Option<usize>,
    /// How long a connection may go without a call. Clients connect again when they next need to.
    /// Default 10 minutes, twice what Linux waits before it hangs up by itself.
    pub tcp_idle_timeout: Duration,
    /// How long a connection may stand still with a call half sent or a reply unread. Less frees
    /// its memory sooner, and makes clients on a failing link reconnect more. Default 60 s.
    pub tcp_stall_timeout: Duration,
    /// Calls of one kind that may always wait on one export's store at once. Less is fairer to clients with
    /// few calls in flight; more lets more writes share a sync from the start. Default 16.
    pub min_running: usize,
    /// The most calls of one kind that the controller lets wait on one store. More fills a store
    /// of high latency and high parallelism. Default 512.
    pub max_running: usize,
    /// How long the store may leave a read or a query unanswered before its file counts as stuck.
    /// Other calls may wait for a sync, and get three times as long. After a twentieth of it, a
    /// call may lose its slot. Less names a stuck file sooner, and risks telling the clients of a
    /// slow disk to try again later. Default 2 s.
    pub stuck_timeout: Duration,
    /// Memory for calls that the store is late with, and for those that wait behind them. While it
    /// lasts, they do not count against the bounds of their clients. Default 256 MiB.
    pub stuck_bytes: usize,
}

impl Default for PacingConfig {
    fn default() -> Self {
        Self {
            mode: PacingMode::default(),
            socket_buffer: None,
            udp_client_calls: 128,
            udp_client_bytes: 5 * MIB,
            udp_total_bytes: 64 * MIB,
            tcp_connection_calls: 64,
            tcp_connection_bytes: 16 * MIB,
            tcp_total_bytes: 256 * MIB,
            tcp_connections: 8192,
            tcp_address_connections: None,
            tcp_idle_timeout: Duration::from_secs(600),
            tcp_stall_timeout: Duration::from_secs(60),
            min_running: 16,
            max_running: 512,
            stuck_timeout: Duration::from_secs(2),
            stuck_bytes: 256 * MIB,
        }
    }
}

/// Why [`PacingConfig::check`] failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the pacing limit {name}{} is {value}, but must be at least {least}",
    if name.ends_with("_timeout") { " in seconds" } else { "" }
)]
pub struct LimitTooLow {
    /// The name of the field of [`PacingConfig`].
    pub name: &'static str,
    value: usize,
    least: usize,
}

impl From<LimitTooLow> for io::Error {
    fn from(error: LimitTooLow) -> Self {
        Self::new(io::ErrorKind::InvalidInput, error.to_string())
    }
}

impl PacingConfig {
    /// The receive buffer to ask for, if any.
    pub fn wanted_socket_buffer(&self) -> Option<usize> {
        self.socket_buffer.or((self.mode != PacingMode::Off).then_some(16 * MIB))
    }

    /// Refuses limits under which some valid call could never be served.
    pub fn check(&self) -> Result<(), LimitTooLow> {
        let minimums = [
            ("socket_buffer", self.socket_buffer.unwrap_or(usize::MAX), 32 * KIB),
            ("udp_client_calls", self.udp_client_calls, 1),
            ("udp_client_bytes", self.udp_client_bytes, 128 * KIB),
            ("udp_total_bytes", self.udp_total_bytes, 256 * KIB),
            ("tcp_connection_calls", self.tcp_connection_calls, 1),
            ("tcp_total_bytes", self.tcp_total_bytes, 4 * MIB),
            ("tcp_connections", self.tcp_connections, 1),
            ("tcp_address_connections", self.tcp_address_connections.unwrap_or(1), 1),
            ("tcp_idle_timeout", self.tcp_idle_timeout.as_secs().min(1) as usize, 1),
            ("min_running", self.min_running, 1),
            ("max_running", self.max_running, self.min_running),
            ("stuck_timeout", self.stuck_timeout.as_secs().min(1) as usize, 1),
            ("stuck_bytes", self.stuck_bytes, 4 * MIB),
        ];
        match minimums.into_iter().find(|&(_, value, least)| value < least) {
            None => Ok(()),
            Some((name, value, least)) => Err(LimitTooLow { name, value, least }),
        }
    }
}
