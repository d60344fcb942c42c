//! Batches of datagrams, on a socket that has one peer.

#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod portable;

#[cfg(not(portable))]
pub(crate) use self::linux::DatagramBatch;
#[cfg(portable)]
pub(crate) use self::portable::DatagramBatch;

/// The most datagrams in one batch.
pub(crate) const BATCH: usize = 32;
const LARGEST_DATAGRAM: usize = 1 << 16;
