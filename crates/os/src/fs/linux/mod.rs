//! Linux's file system calls.

mod anchor;
mod data;
mod entries;
mod range_sync;
mod rights;
mod status;

pub use anchor::Anchor;
pub use data::{
    advise_read, finish_writeback, read_at, reopen_to_read, start_writeback, sync_everything,
    take_write_error, write_at,
};
pub use entries::Entries;
pub use range_sync::{check_ring, sync_by_mapping, sync_by_ring};
