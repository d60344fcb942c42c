//! Waiting for many sockets and one timer.

#[cfg(not(portable))]
mod epoll;
#[cfg(portable)]
mod poll;

#[cfg(not(portable))]
pub(crate) use self::epoll::Poller;
#[cfg(portable)]
pub(crate) use self::poll::Poller;

/// What a socket is watched for. Errors are always reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interest {
    pub(crate) read: bool,
    pub(crate) write: bool,
}
