//! Decides when a UDP reply may leave, and which calls to shed.
//!
//! NFSv3 cannot tell a client to slow down. But a client keeps a bounded number of calls in
//! flight, so the timing of its replies sets its rate. Everything here is a state machine that is
//! handed the time and does no I/O.

mod credits;
mod memory;
mod senders;
mod spacing;
#[cfg(test)]
mod tests;

pub(super) use credits::{SocketState, transfer_size};
pub(super) use senders::{Counts, Demand, Senders, Ticket};
