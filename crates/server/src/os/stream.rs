//! Options that make a TCP stream cheaper. Only speed depends on them.

use std::io;
use std::net::IpAddr;

use socket2::SockRef;

/// Whether [`wake_for`] does anything.
pub(crate) const CAN_WAKE_LATE: bool = cfg!(not(portable));

/// Makes the socket readable only once it has `bytes`, has ended, or can take no more. Lowering
/// that to what has already come wakes its poller.
#[cfg(not(portable))]
pub(crate) fn wake_for(socket: SockRef<'_>, bytes: usize) -> io::Result<()> {
    let fd = std::os::fd::AsRawFd::as_raw_fd(&*socket);
    let bytes = libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX);
    let (value, len) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
    // SAFETY: the kernel reads `len` bytes from `bytes`.
    match unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(portable)]
pub(crate) fn wake_for(_: SockRef<'_>, _: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Loopback has no congestion, and a default such as BBR would space its segments with timers.
#[cfg(not(portable))]
pub(crate) fn unpace_on_loopback(socket: SockRef<'_>, remote: IpAddr) {
    if remote.to_canonical().is_loopback() {
        socket.set_tcp_congestion(b"reno").ok();
    }
}

#[cfg(portable)]
pub(crate) fn unpace_on_loopback(_: SockRef<'_>, _: IpAddr) {}
