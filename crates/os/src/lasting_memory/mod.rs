//! Memory that outlives its process, though not the boot.
//!
//! It is a System V segment. Unlike a mapped file, that is never written back, so a store to it
//! waits for no disk. Nothing can truncate it or leave it without room, so it raises no SIGBUS. It
//! also needs no mount, no descriptor and no Landlock rule.

#[cfg_attr(not(portable), path = "linux.rs")]
#[cfg_attr(portable, path = "portable.rs")]
mod system;

pub use self::system::*;
