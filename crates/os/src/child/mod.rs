//! Running a few system calls in a child process that shares this one's memory and descriptors.
//!
//! Unlike a thread, such a child can enter a user namespace, and outlives a parent that is killed.

#[cfg_attr(not(portable), path = "linux.rs")]
#[cfg_attr(portable, path = "portable.rs")]
mod system;

pub use self::system::*;
