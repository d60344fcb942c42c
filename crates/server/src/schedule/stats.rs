//! What pacing reports.

use std::time::Duration;

use pacenfs_store::FileId;

/// A snapshot of the queues and the controller. Counts run from the server's start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PacingStats {
    /// Calls now waiting for their turn at the store.
    pub queued_calls: usize,
    /// Calls now waiting on the store.
    pub running_calls: usize,
    /// How many READs may now run at once, on the export that has the most.
    pub read_limit: usize,
    /// How many WRITEs may now run at once, on the export that has the most.
    pub write_limit: usize,
    /// Calls that had to wait for their turn.
    pub delayed_calls: u64,
    /// The sum of their waits.
    pub queue_time: Duration,
    /// Calls that the store has left unanswered for
    /// [`stuck_timeout`](crate::PacingConfig::stuck_timeout).
    pub stuck_calls: usize,
    /// The exports that have such calls, those stuck for longest first. There are at most 32.
    pub stuck_exports: Vec<StuckExport>,
    /// Calls that were told to try again later, because they would have waited for stuck ones.
    pub put_off_calls: u64,
    /// Bytes that now count against [`stuck_bytes`](crate::PacingConfig::stuck_bytes).
    pub set_aside_bytes: usize,
    /// The UDP receive buffer that the kernel granted, in the units of
    /// [`socket_buffer`](crate::PacingConfig::socket_buffer).
    pub socket_buffer: usize,
    /// Datagrams that the kernel dropped, because that buffer was full or they were damaged.
    pub socket_drops: u64,
    /// The size of WRITE advertised on UDP.
    pub udp_transfer_size: u32,
    /// Bytes that now count against the bound for UDP.
    pub udp_bytes: usize,
    /// UDP calls dropped because their sender was past its bound.
    pub shed_calls: u64,
    /// UDP replies that were held back.
    pub held_replies: u64,
    /// Large UDP replies that were asked for again, and so presumably lost.
    pub lost_replies: u64,
    /// Open TCP connections.
    pub connections: usize,
    /// Bytes that now count against the bound for TCP.
    pub tcp_bytes: usize,
    /// Connections closed because too many were open.
    pub refused_connections: u64,
    /// Connections closed because they stood still with a call half sent or a reply unread, or
    /// were slow with memory that others needed.
    pub stalled_connections: u64,
}

/// An export whose store leaves calls unanswered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StuckExport {
    /// The first path under which it is mounted.
    pub path: String,
    /// How many of its calls are stuck.
    pub calls: usize,
    /// How long the oldest has been in the store.
    pub time: Duration,
    /// How many files they are for.
    pub file_count: usize,
    /// At most 8 of those, the one stuck for longest first.
    pub files: Vec<StuckFile>,
}

/// A file or directory whose calls the store leaves unanswered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StuckFile {
    /// Its `inode` is the number that `ls -i` shows.
    pub id: FileId,
    /// How many of its calls are stuck.
    pub calls: usize,
    /// How long the oldest has been in the store.
    pub time: Duration,
}
