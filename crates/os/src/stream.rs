//! A TCP stream's reads, writes and options. Where only speed depends on one, a refusal is ignored.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::ReadBuf;

/// Reads into the unfilled part of `buffer`, without zeroing that first.
pub fn receive(socket: BorrowedFd<'_>, buffer: &mut ReadBuf<'_>) -> io::Result<()> {
    // SAFETY: the kernel only writes to the room, and has written as many bytes as it says.
    unsafe {
        let len = SockRef::from(&socket).recv(buffer.unfilled_mut())?;
        buffer.assume_init(len);
        buffer.advance(len);
    }
    Ok(())
}

/// A peer that has gone makes it fail, and raises no SIGPIPE.
pub fn send(socket: BorrowedFd<'_>, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    let socket = SockRef::from(&socket);
    match slices {
        [bytes] => socket.send_with_flags(bytes, libc::MSG_NOSIGNAL),
        _ => socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL),
    }
}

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

/// The bytes in the send queue, sent or not, that the peer has yet to acknowledge.
#[cfg(not(portable))]
pub fn unacknowledged(socket: SockRef<'_>) -> usize {
    let (fd, mut bytes) = (std::os::fd::AsRawFd::as_raw_fd(&*socket), 0 as libc::c_int);
    // SAFETY: the kernel writes one `int`. On a socket this request is SIOCOUTQ.
    unsafe { libc::ioctl(fd, libc::TIOCOUTQ, &raw mut bytes) };
    usize::try_from(bytes).unwrap_or(0)
}

#[cfg(portable)]
pub fn unacknowledged(_: SockRef<'_>) -> usize {
    0
}

/// Has the kernel end a connection, open or closed, whose peer takes no data for this long.
#[cfg(not(portable))]
pub fn set_delivery_timeout(socket: SockRef<'_>, timeout: Duration) -> io::Result<()> {
    socket.set_tcp_user_timeout(Some(timeout.min(Duration::from_millis(i32::MAX as u64))))
}

#[cfg(portable)]
pub fn set_delivery_timeout(_: SockRef<'_>, _: Duration) -> io::Result<()> {
    Ok(())
}

/// Loopback has no congestion, and a default such as BBR would space its segments with timers.
#[cfg(not(portable))]
pub fn unpace_on_loopback(socket: SockRef<'_>, remote: IpAddr) {
    if remote.to_canonical().is_loopback() {
        socket.set_tcp_congestion(b"reno").ok();
    }
}

#[cfg(portable)]
pub fn unpace_on_loopback(_: SockRef<'_>, _: IpAddr) {}

/// Little need wait unsent on loopback, and a short queue is still in the CPU's cache when read.
#[cfg(not(portable))]
pub fn shorten_queue_on_loopback(socket: SockRef<'_>, remote: IpAddr) {
    if remote.to_canonical().is_loopback() {
        socket.set_tcp_notsent_lowat(512 << 10).ok();
    }
}

#[cfg(portable)]
pub fn shorten_queue_on_loopback(_: SockRef<'_>, _: IpAddr) {}
