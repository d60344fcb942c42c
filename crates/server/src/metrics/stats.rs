//! The figures that a server reports about its calls.

use super::clients::{ClientStats, UserStats};
use super::histogram::Histogram;

/// The calls that a server has answered since it started. A resent call counts once, unless it ran
/// again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallStats {
    /// Every procedure that the server has, called or not.
    pub procedures: Vec<ProcedureStats>,
    /// File data in replies to READ.
    pub bytes_read: u64,
    /// File data that WRITE has accepted.
    pub bytes_written: u64,
    /// NFS calls from clients that no rule of any export allows.
    pub denied_calls: u64,
    /// Calls to a program, version or procedure that the server lacks, or with a credential that it
    /// does not take.
    pub unsupported_calls: u64,
    /// The clients that were busiest of late, busiest first. There are at most 64.
    pub clients: Vec<ClientStats>,
    /// The same for users.
    pub users: Vec<UserStats>,
}

/// The calls to one procedure.
///
/// Counts are exact. Times are sampled once a thread gets more than about 2,000 calls a second to
/// the procedure: each timed call then also stands for the untimed ones after it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcedureStats {
    /// The RPC program, such as `nfs` or `mount`.
    pub program: &'static str,
    /// The name in the RFC, such as `GETATTR`.
    pub name: &'static str,
    /// Calls that have finished, well or not.
    pub calls: u64,
    /// Calls that have started and not finished.
    pub running: u64,
    /// How many ended with each error that has occurred, by its name in the RFC, such as `NOENT`.
    pub errors: Vec<(&'static str, u64)>,
    /// From when a call was read to when it started.
    pub queue_time: Histogram,
    /// From when it started to when its reply was ready.
    pub service_time: Histogram,
}

/// The counts of the duplicate request cache, for each of its tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DrcStats {
    /// SETATTR, and the calls that add, remove or move names.
    pub changes: pacenfs_drc::Stats,
    /// WRITE.
    pub writes: pacenfs_drc::Stats,
    /// Every other call. Copies are merged while it runs, and no reply is kept.
    pub others: pacenfs_drc::Stats,
}
