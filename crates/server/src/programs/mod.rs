//! The RPC programs, a folder each.

pub(crate) mod lock;
pub(crate) mod mount;
pub(crate) mod nfs;
pub(crate) mod portmap;
