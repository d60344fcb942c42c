//! A TCP stream's reads and writes, and options that make it cheaper. Only speed depends on the
//! options, so a refusal is ignored.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::BorrowedFd;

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

/// Loopback has no congestion, and a default such as BBR would space its segments with timers.
#[cfg(not(portable))]
pub fn unpace_on_loopback(socket: SockRef<'_>, remote: IpAddr) {
    if remote.to_canonical().is_loopback() {
        socket.set_tcp_congestion(b"reno").ok();
    }
}

#[cfg(portable)]
pub fn unpace_on_loopback(_: SockRef<'_>, _: IpAddr) {}
