//! Linux's file system calls.

mod anchor;
mod data;
mod entries;
mod range_sync;
mod rights;
mod status;

pub(crate) use anchor::Anchor;
pub(crate) use data::{
    advise_read, finish_writeback, read_at, reopen_to_read, start_writeback, sync_everything,
    take_write_error, write_at,
};
pub(crate) use entries::Entries;
pub(crate) use range_sync::{check_ring, sync_by_mapping, sync_by_ring};
