//! Waiting for many sockets and one timer.

#[cfg(not(portable))]
mod epoll;
#[cfg(portable)]
mod poll;

#[cfg(not(portable))]
pub use self::epoll::Poller;
#[cfg(portable)]
pub use self::poll::Poller;

/// What a socket is watched for. Errors are always reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    pub read: bool,
    pub write: bool,
}
