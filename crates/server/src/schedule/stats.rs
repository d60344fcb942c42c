//! What pacing reports.

use std::time::Duration;

/// A snapshot of the queues and the controller. Counts run from the server's start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PacingStats {
    /// Calls now waiting for their turn at the store.
    pub queued_calls: usize,
    /// Calls now waiting on the store.
    pub running_calls: usize,
    /// How many READs and listings may now run at once.
    pub read_limit: usize,
    /// How many WRITEs may now run at once.
    pub write_limit: usize,
    /// Calls that had to wait for their turn.
    pub delayed_calls: u64,
    /// The sum of their waits.
    pub queue_time: Duration,
    /// The UDP receive buffer that the kernel granted, in the units of
    /// [`socket_buffer`](crate::PacingConfig::socket_buffer).
    pub socket_buffer: usize,
    /// Datagrams that the kernel dropped, because that buffer was full or they were damaged.
    pub socket_drops: u64,
    /// The transfer size advertised on UDP.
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
    /// Connections closed because they stood still with a call half sent or a reply unread.
    pub stalled_connections: u64,
}
