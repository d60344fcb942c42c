//! Options that make a TCP stream cheaper. Only speed depends on them, so a refusal is ignored.

use std::net::IpAddr;

use socket2::SockRef;

/// Makes the socket readable only once it has `bytes`, has ended, or can take no more. Lowering
/// that to what has already come wakes its poller, since Linux 4.18.
#[cfg(not(portable))]
pub fn set_low_watermark(socket: SockRef<'_>, bytes: usize) {
    let fd = std::os::fd::AsRawFd::as_raw_fd(&*socket);
    let bytes = libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX);
    let (value, len) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
    // SAFETY: the kernel reads `len` bytes from `bytes`.
    unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, len) };
}

#[cfg(portable)]
pub fn set_low_watermark(_: SockRef<'_>, _: usize) {}

/// Loopback has no congestion, and a default such as BBR would space its segments with timers.
#[cfg(not(portable))]
pub fn unpace_on_loopback(socket: SockRef<'_>, remote: IpAddr) {
    if remote.to_canonical().is_loopback() {
        socket.set_tcp_congestion(b"reno").ok();
    }
}

#[cfg(portable)]
pub fn unpace_on_loopback(_: SockRef<'_>, _: IpAddr) {}
