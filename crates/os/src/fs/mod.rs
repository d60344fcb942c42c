//! File system calls for the local store: Linux's own, or those that every Unix has.

mod file_system;
mod handle;
mod quota;
#[cfg_attr(not(portable), path = "linux/mod.rs")]
#[cfg_attr(portable, path = "portable/mod.rs")]
mod system;
mod types;

pub use file_system::{Family, FileSystem, sync_volume};
pub use handle::{HandleKind, KernelHandle};
pub use quota::Usage;
pub use rustix::fs::Access as Right;
pub use system::*;
pub use types::{Access, Entry, IoMode, Status, Time, TimeChange, WriteSync};

pub use super::descriptors::descriptor_limit;
