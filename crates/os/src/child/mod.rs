//! Running a few system calls in a child process that shares this one's memory and descriptors.
//!
//! Unlike a thread, such a child can enter a user namespace, and outlives a parent that is killed.

#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod portable;

#[cfg(not(portable))]
pub use self::linux::*;
#[cfg(portable)]
pub use self::portable::*;
