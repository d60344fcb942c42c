//! What write-back counts.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

/// What write-back holds now, and what it has done since the server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteBackStats {
    /// Bytes that are being written, or are written and not yet known to be durable.
    pub dirty_bytes: u64,
    /// The most of them that there may be.
    pub dirty_limit: u64,
    /// Files that have such bytes.
    pub dirty_files: u64,
    /// Commits asked of the stores.
    pub syncs: u64,
    /// Those of them that failed.
    pub failed_syncs: u64,
    /// The time that the finished ones took, added up.
    pub sync_time: Duration,
    /// Times that none was needed, because the range was clean or another's sync served.
    pub syncs_saved: u64,
    /// Writes that reached a store as part of another.
    pub writes_gathered: u64,
    /// Writes that were delayed because a dirty limit was near, or to keep a UDP COMMIT short.
    pub writes_slowed: u64,
    /// Times that data may have been lost, so that the verifier told clients to send it again.
    pub verifier_changes: u64,
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) syncs: AtomicU64,
    pub(super) failed_syncs: AtomicU64,
    pub(super) sync_micros: AtomicU64,
    pub(super) syncs_saved: AtomicU64,
    pub(super) writes_gathered: AtomicU64,
    pub(super) writes_slowed: AtomicU64,
    pub(super) verifier_changes: AtomicU64,
}
