//! Linux's file system calls.

mod data;
mod entries;
mod path_fd;
mod range_sync;
mod rights;
mod status;

pub use data::{
    advise_read, finish_writeback, read_at, reopen_to_read, start_writeback, sync_everything,
    take_write_error, write_at,
};
pub use entries::Entries;
pub use path_fd::PathFd;
pub use range_sync::{check_ring, sync_by_mapping, sync_by_ring};
