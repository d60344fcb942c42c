//! Stores that model slow hardware: the files are another store's, and only the timing is made up.

mod disk;
mod hang;
mod slow_disk;
mod stalls;
mod timing;

pub(super) use disk::{BYTES_PER_SECOND, SEEK, SYNC};
pub(super) use hang::Hang;
pub(super) use slow_disk::SlowDisk;
pub(super) use stalls::Stalls;
pub(super) use timing::{Modelled, Timing};
