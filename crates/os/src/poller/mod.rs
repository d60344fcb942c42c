//! A poller that many threads wait in. Each event wakes one: the last to have begun waiting.
//!
//! Beside sockets it has a bell and an alarm, which also wake one thread each.

#[cfg_attr(not(portable), path = "linux.rs")]
#[cfg_attr(portable, path = "portable.rs")]
mod system;

pub use system::Poller;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Bell,
    /// With the token that it was added under.
    Socket(usize, Ready),
}

/// A socket that has failed is ready in every way.
#[derive(Clone, Copy, Debug)]
pub struct Ready {
    pub is_readable: bool,
    pub is_writable: bool,
    /// Its peer sends no more.
    pub has_ended: bool,
}
