//! NFS version 3 (RFC 1813).

mod procedures;
mod types;

pub use procedures::*;
pub use types::*;

/// The program's number.
pub const PROGRAM: u32 = 100_003;
/// The version described here.
pub const VERSION: u32 = 3;
/// The port that is assigned to NFS.
pub const PORT: u16 = 2049;
