//! Linux moves many datagrams with one syscall, and says how full a socket is.

use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{io, ptr};

use nix::sys::socket::{setsockopt, sockopt};

pub(super) type Message = libc::mmsghdr;

/// Makes the kernel say which address each datagram was sent to.
pub fn report_local_addresses(socket: &UdpSocket) -> io::Result<()> {
    if socket.local_addr()?.is_ipv6() {
        setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true)?;
    }
    // On an IPv6 socket too: only this one names an address to answer an IPv4 broadcast from.
    Ok(setsockopt(socket, sockopt::Ipv4PacketInfo, &true)?)
}

/// Any send buffer does here.
pub fn allow_largest_datagram(_: &impl AsFd) -> io::Result<()> {
    Ok(())
}

/// Asks for buffers of `size`, past the system's limit if the process is allowed to.
pub fn size_buffers(socket: &UdpSocket, size: usize) -> io::Result<()> {
    let size = size.min(i32::MAX as usize / 2);
    setsockopt(socket, sockopt::RcvBufForce, &size)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &size))?;
    setsockopt(socket, sockopt::SndBufForce, &size)
        .or_else(|_| setsockopt(socket, sockopt::SndBuf, &size))?;
    Ok(())
}

/// The bytes in the receive buffer, and the count of datagrams dropped.
pub fn receive_usage(socket: &UdpSocket) -> io::Result<(usize, u32)> {
    let mut info = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&info) as libc::socklen_t;
    let (fd, out) = (socket.as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes to `info`.
    if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, out, &mut len) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((info[libc::SK_MEMINFO_RMEM_ALLOC as usize] as usize, info[libc::SK_MEMINFO_DROPS as usize]))
}

/// The address to answer from.
pub(super) fn local_address(info: &libc::in_pktinfo) -> libc::in_addr {
    info.ipi_spec_dst
}

/// # Safety
/// Each message must point to writable buffers of the lengths that it states.
pub(super) unsafe fn receive_many(
    socket: BorrowedFd<'_>,
    messages: &mut [Message],
) -> io::Result<usize> {
    let (fd, count, flags) = (socket.as_raw_fd(), messages.len() as _, libc::MSG_DONTWAIT as _);
    // SAFETY: the caller vouches for the buffers.
    let count = unsafe { libc::recvmmsg(fd, messages.as_mut_ptr(), count, flags, ptr::null_mut()) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// # Safety
/// Each message must point to buffers of the lengths that it states.
pub(super) unsafe fn send_many(
    socket: BorrowedFd<'_>,
    messages: &mut [Message],
    flags: i32,
) -> io::Result<usize> {
    let (fd, count, flags) = (socket.as_raw_fd(), messages.len() as _, flags as _);
    // SAFETY: the caller vouches for the buffers.
    let sent = unsafe { libc::sendmmsg(fd, messages.as_mut_ptr(), count, flags) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}
