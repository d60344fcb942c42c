//! File system calls for the local store: Linux's own, or those that every Unix has.

mod file_system;
mod handle;
#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod portable;
mod types;

pub(crate) use file_system::{Family, FileSystem, sync_volume};
pub(crate) use handle::{HandleKind, KernelHandle};
#[cfg(not(portable))]
pub(crate) use linux::*;
#[cfg(portable)]
pub(crate) use portable::*;
pub(crate) use rustix::fs::Access as Right;
pub(crate) use types::{Access, Entry, Patience, Status, Time, TimeChange, WriteSync};

pub(crate) use super::descriptors::descriptor_limit;
