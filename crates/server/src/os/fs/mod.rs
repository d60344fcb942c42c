//! Linux's file system calls, for the local store.

mod anchor;
mod data;
mod entries;
mod file_system;
mod range_sync;
mod status;

pub(crate) use anchor::{Access, Anchor, Patience, TimeChange};
pub(crate) use data::{
    WriteSync, advise_read, finish_writeback, read_at, start_writeback, write_at,
};
pub(crate) use entries::{Entries, Entry};
pub(crate) use file_system::{Family, FileSystem, descriptor_limit, sync_everything, sync_volume};
pub(crate) use range_sync::{check_ring, sync_by_mapping, sync_by_ring};
pub(crate) use status::{HandleKind, KernelHandle, Status, Time};
