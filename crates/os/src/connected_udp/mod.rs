//! Batches of datagrams, on a socket that has one peer.

#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod portable;

#[cfg(not(portable))]
pub use self::linux::DatagramBatch;
#[cfg(portable)]
pub use self::portable::DatagramBatch;

/// The most datagrams in one batch.
pub const BATCH: usize = 32;
const LARGEST_DATAGRAM: usize = 1 << 16;
