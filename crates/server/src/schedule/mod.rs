//! Decides which call runs next, how many run at once, and when a reply may leave.
//!
//! NFSv3 cannot tell a client to slow down. But a client keeps a bounded number of calls in
//! flight, so the timing of its replies sets its rate. Everything here is a plain state machine
//! that is handed the time; `transport` does the I/O.

mod ceiling;
mod config;
mod invitations;
mod lane;
mod limiter;
mod scheduler;
mod senders;
mod spacing;
mod stats;
#[cfg(test)]
mod tests;

pub(crate) use ceiling::Ceilings;
pub use config::{LimitTooLow, PacingConfig, PacingMode};
pub(crate) use invitations::{SocketState, transfer_size};
pub(crate) use lane::{Lane, Slot, Starts};
pub(crate) use senders::{Counts, Demand, Senders, Ticket};
pub use stats::PacingStats;

/// How often the controller looks at its signals while calls flow.
pub(crate) const TICK: std::time::Duration = std::time::Duration::from_millis(10);

/// What a call costs besides its bytes, in the scheduler and against the UDP bounds.
const CALL_OVERHEAD: usize = 4096;

/// The cost of a call of `message_len` bytes whose reply may have `reply_len`.
pub(crate) fn cost(message_len: usize, reply_len: usize) -> usize {
    CALL_OVERHEAD + message_len + reply_len
}
