//! File system calls for the local store: Linux's own, or those that every Unix has.

mod file_system;
mod handle;
#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod portable;
mod types;

pub use file_system::{Family, FileSystem, sync_volume};
pub use handle::{HandleKind, KernelHandle};
#[cfg(not(portable))]
pub use linux::*;
#[cfg(portable)]
pub use portable::*;
pub use rustix::fs::Access as Right;
pub use types::{Access, Entry, IoMode, Status, Time, TimeChange, WriteSync};

pub use super::descriptors::descriptor_limit;
