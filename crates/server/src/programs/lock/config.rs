//! The lock manager's settings and counters.

use std::time::Duration;

use smart_default::SmartDefault;

/// How files are locked.
#[derive(Clone, Debug, PartialEq, Eq, SmartDefault)]
#[non_exhaustive]
pub struct LockConfig {
    /// How long clients have to reclaim their locks after a restart. Meanwhile no new lock is
    /// granted on a file that had one. Default: 45 s.
    #[default(Duration::from_secs(45))]
    pub grace: Duration,
    /// The most locked ranges, waiting requests and shares in all. Default: 65,536.
    #[default(65_536)]
    pub limit: usize,
    /// The same, for each client address. Default: 8,192.
    #[default(8192)]
    pub client_limit: usize,
    /// The port of a client's portmapper, which says where to call that client back. With 0 no
    /// client is called: waiters must ask again, and no one hears of a restart. Default: 111.
    #[default(111)]
    pub callback_port: u16,
}

/// The lock manager's counters and gauges.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LockStats {
    /// Locked ranges, and shares.
    pub held: usize,
    /// Requests that wait for a lock.
    pub waiting: usize,
    /// Client addresses that hold or wait for any.
    pub clients: usize,
    /// Exports whose clients may reclaim their locks at present.
    pub exports_in_grace: usize,
    /// Requests refused because a bound was reached, or their client could not be recorded.
    pub refused: u64,
    /// Calls to clients that could not be sent, or got no answer.
    pub failed_callbacks: u64,
}
