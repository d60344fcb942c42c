//! The same, one datagram at a time.

use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{io, ptr};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::SockRef;

/// macOS sends no datagram larger than the send buffer, which starts at 9 KiB.
const LEAST_SEND_BUFFER: usize = 128 << 10;

pub(super) struct Message {
    pub msg_hdr: libc::msghdr,
    pub msg_len: u32,
}

pub fn allow_largest_datagram(socket: &impl AsFd) -> io::Result<()> {
    if SockRef::from(socket).send_buffer_size()? < LEAST_SEND_BUFFER {
        SockRef::from(socket).set_send_buffer_size(LEAST_SEND_BUFFER)?;
    }
    Ok(())
}

/// Makes the kernel say which address each datagram was sent to.
pub fn report_local_addresses(socket: &UdpSocket) -> io::Result<()> {
    if socket.local_addr()?.is_ipv6() {
        Ok(setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true)?)
    } else {
        Ok(setsockopt(socket, sockopt::Ipv4PacketInfo, &true)?)
    }
}

/// Asks for buffers of `size`, and for less while that is refused.
pub fn size_buffers(socket: &UdpSocket, size: usize) -> io::Result<()> {
    let (socket, size) = (SockRef::from(socket), size.min(i32::MAX as usize / 2));
    let sizes =
        || std::iter::successors(Some(size), |size| Some(size / 4 * 3).filter(|it| *it > 0));
    let is_sized = sizes().any(|size| socket.set_recv_buffer_size(size).is_ok())
        && sizes().any(|size| socket.set_send_buffer_size(size).is_ok());
    if is_sized { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Only Linux says.
pub fn receive_usage(_: &UdpSocket) -> io::Result<(usize, u32)> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The address that was called. macOS fills in no other.
pub(super) fn local_address(info: &libc::in_pktinfo) -> libc::in_addr {
    info.ipi_addr
}

/// # Safety
/// Each message must point to writable buffers of the lengths that it states.
pub(super) unsafe fn receive_many(
    socket: BorrowedFd<'_>,
    messages: &mut [Message],
) -> io::Result<usize> {
    // SAFETY: the caller vouches for the buffers.
    each(messages, |header| unsafe {
        checked(libc::recvmsg(socket.as_raw_fd(), header, libc::MSG_DONTWAIT))
    })
}

/// # Safety
/// Each message must point to buffers of the lengths that it states.
pub(super) unsafe fn send_many(
    socket: BorrowedFd<'_>,
    messages: &mut [Message],
    flags: i32,
) -> io::Result<usize> {
    // SAFETY: the caller vouches for the buffers.
    let send = |header: &libc::msghdr| unsafe {
        checked(libc::sendmsg(socket.as_raw_fd(), header, flags))
    };
    each(messages, |header| match send(header) {
        // A broadcast address cannot be a source, so let the kernel choose one.
        Err(error) if error.kind() != io::ErrorKind::WouldBlock && header.msg_controllen > 0 => {
            (header.msg_control, header.msg_controllen) = (ptr::null_mut(), 0);
            send(header)
        }
        sent => sent,
    })
}

/// Returns how many went well before the first that did not, or that one's error if none did.
fn each(
    messages: &mut [Message],
    mut transfer: impl FnMut(&mut libc::msghdr) -> io::Result<u32>,
) -> io::Result<usize> {
    for (done, message) in messages.iter_mut().enumerate() {
        match transfer(&mut message.msg_hdr) {
            Ok(length) => message.msg_len = length,
            Err(error) if done == 0 => return Err(error),
            Err(_) => return Ok(done),
        }
    }
    Ok(messages.len())
}

fn checked(result: isize) -> io::Result<u32> {
    u32::try_from(result).map_err(|_| io::Error::last_os_error())
}
