//! Datagrams in batches, each with the local address that it was sent to.

#[cfg_attr(not(portable), path = "linux.rs")]
#[cfg_attr(portable, path = "portable.rs")]
mod system;

use std::io::{self, IoSlice};
use std::mem::{size_of, size_of_val, zeroed};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsFd;
use std::ptr;

use nix::sys::socket::{SockaddrLike, SockaddrStorage};
use socket2::SockAddr;

use self::system::Message;
pub use self::system::{
    allow_largest_datagram, receive_usage, report_local_addresses, size_buffers,
};

/// The most datagrams that one syscall moves.
pub const BATCH: usize = 32;

/// Holds any datagram. The odd size keeps the slots out of each other's cache sets.
const SLOT_LEN: usize = (64 << 10) + 320;

/// Room for an IPv4 and an IPv6 packet-info message, aligned as `cmsghdr` is.
type Control = [usize; 80 / size_of::<usize>()];

/// The two ends of a datagram.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub remote: SocketAddr,
    pub local: SocketAddr,
}

/// Buffers for one batch of incoming datagrams.
pub struct Inbox {
    bound: SocketAddr,
    slots: Vec<u8>,
    names: [libc::sockaddr_in6; BATCH],
    controls: [Control; BATCH],
    received: Vec<(usize, Route)>,
}

/// For connected sockets, which need no routes. Any number of them can use it in turn.
impl Default for Inbox {
    fn default() -> Self {
        Self::new((Ipv4Addr::UNSPECIFIED, 0).into())
    }
}

impl Inbox {
    /// For a socket that is bound to `bound`.
    pub fn new(bound: SocketAddr) -> Self {
        // SAFETY: both are plain integers, for which zero is valid.
        let (names, controls) = unsafe { zeroed() };
        Self { bound, slots: vec![0; BATCH * SLOT_LEN], names, controls, received: Vec::new() }
    }

    /// Reads up to `max` datagrams without blocking, and returns how many there were.
    pub fn receive(&mut self, socket: impl AsFd, max: usize) -> io::Result<usize> {
        self.received.clear();
        // SAFETY: both are integers and raw pointers, for which zero is valid.
        let (mut vectors, mut headers): ([libc::iovec; BATCH], [Message; BATCH]) =
            unsafe { zeroed() };
        let buffers =
            self.slots.chunks_exact_mut(SLOT_LEN).zip(&mut self.names).zip(&mut self.controls);
        for ((header, vector), ((slot, name), control)) in
            headers.iter_mut().zip(&mut vectors).zip(buffers)
        {
            *vector = libc::iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: slot.len() };
            let header = &mut header.msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (vector, 1);
            header.msg_namelen = size_of_val(name) as _;
            header.msg_name = ptr::from_mut(name).cast();
            header.msg_controllen = size_of_val(control) as _;
            header.msg_control = control.as_mut_ptr().cast();
        }
        // SAFETY: each header points to buffers of the stated lengths, which outlive the call.
        let count =
            unsafe { system::receive_many(socket.as_fd(), &mut headers[..max.min(BATCH)]) }?;
        for header in &headers[..count] {
            // SAFETY: the kernel has filled in this header, and its buffers are still there.
            let route = unsafe { route_of(&header.msg_hdr, self.bound) };
            self.received.push((header.msg_len as usize, route.ok_or(io::ErrorKind::InvalidData)?));
        }
        Ok(count)
    }

    /// One of the datagrams that the last `receive` counted.
    pub fn get(&self, index: usize) -> (&[u8], Route) {
        let (len, route) = self.received[index];
        (&self.slots[index * SLOT_LEN..][..len], route)
    }
}

/// # Safety
/// `header` must be as `recvmsg` left it, with its name and control buffers alive.
unsafe fn route_of(header: &libc::msghdr, bound: SocketAddr) -> Option<Route> {
    // SAFETY: the name holds an address of the length that the kernel stated.
    let name =
        unsafe { SockaddrStorage::from_raw(header.msg_name.cast(), Some(header.msg_namelen)) }?;
    let remote = match name.as_sockaddr_in() {
        Some(&v4) => v4.into(),
        None => (*name.as_sockaddr_in6()?).into(),
    };
    let mut local = bound;
    // SAFETY: the macros stay within the control buffer, and a message's level and type say which
    // struct it holds.
    unsafe {
        let mut message = libc::CMSG_FIRSTHDR(header);
        while let Some(found) = message.as_ref() {
            let data = libc::CMSG_DATA(message);
            match (found.cmsg_level, found.cmsg_type) {
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    let info = data.cast::<libc::in_pktinfo>().read_unaligned();
                    let ip = Ipv4Addr::from(system::local_address(&info).s_addr.to_ne_bytes());
                    local = SocketAddr::new(ip.into(), bound.port());
                    break;
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    let info = data.cast::<libc::in6_pktinfo>().read_unaligned();
                    let ip = Ipv6Addr::from(info.ipi6_addr.s6_addr);
                    let scope = if ip.is_unicast_link_local() { info.ipi6_ifindex } else { 0 };
                    if !ip.is_multicast() {
                        local = SocketAddrV6::new(ip, bound.port(), 0, scope).into();
                    }
                }
                _ => {}
            }
            message = libc::CMSG_NXTHDR(header, message);
        }
    }
    Some(Route { remote, local })
}

/// Sends up to [`BATCH`] datagrams without blocking, each from its route's local address. Returns
/// how many were sent; an error concerns the first.
pub fn send<'a, const PARTS: usize>(
    socket: &UdpSocket,
    datagrams: impl Iterator<Item = (Route, [IoSlice<'a>; PARTS])>,
) -> io::Result<usize> {
    let mut datagrams: Vec<_> = datagrams
        .take(BATCH)
        .map(|(route, parts)| {
            (SockAddr::from(route.remote), route.local, parts, Control::default())
        })
        .collect();
    // SAFETY: it is integers and raw pointers, for which zero is valid.
    let mut headers: [Message; BATCH] = unsafe { zeroed() };
    for (header, (name, local, parts, control)) in headers.iter_mut().zip(&mut datagrams) {
        let header = &mut header.msg_hdr;
        (header.msg_name, header.msg_namelen) = (name.as_ptr().cast_mut().cast(), name.len());
        // An `IoSlice` is an `iovec`, by the standard library's promise.
        (header.msg_iov, header.msg_iovlen) = (parts.as_mut_ptr().cast(), PARTS as _);
        header.msg_controllen = write_source(control, *local) as _;
        header.msg_control = control.as_mut_ptr().cast();
    }
    // SAFETY: these headers point into `datagrams`, which outlives the call.
    unsafe {
        system::send_many(socket.as_fd(), &mut headers[..datagrams.len()], libc::MSG_DONTWAIT)
    }
}

/// Sends up to [`BATCH`] datagrams to a connected socket's peer, and blocks if the socket does.
/// Those that find no room are lost.
pub fn send_to_peer(socket: impl AsFd, datagrams: &mut [[IoSlice<'_>; 3]]) -> io::Result<()> {
    // SAFETY: it is integers and raw pointers, for which zero is valid.
    let mut headers: [Message; BATCH] = unsafe { zeroed() };
    for (Message { msg_hdr, .. }, parts) in headers.iter_mut().zip(&mut *datagrams) {
        (msg_hdr.msg_iov, msg_hdr.msg_iovlen) = (parts.as_mut_ptr().cast(), parts.len() as _);
    }
    let headers = &mut headers[..datagrams.len().min(BATCH)];
    // SAFETY: these headers point into `datagrams`, which outlives the call.
    let sent = unsafe { system::send_many(socket.as_fd(), headers, 0) };
    match sent.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::EAGAIN | libc::ENOBUFS | libc::EINTR)) => Ok(()),
        _ => sent.map(drop),
    }
}

/// Writes the control message that names the source address, and returns its length.
fn write_source(control: &mut Control, local: SocketAddr) -> usize {
    let scope = if let SocketAddr::V6(v6) = local { v6.scope_id() } else { 0 };
    match local.ip().to_canonical() {
        IpAddr::V4(ip) => {
            let source = libc::in_addr { s_addr: u32::from_ne_bytes(ip.octets()) };
            let info = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: source, ipi_addr: source };
            write_control(control, libc::IPPROTO_IP, libc::IP_PKTINFO, info)
        }
        IpAddr::V6(ip) => {
            let ipi6_addr = libc::in6_addr { s6_addr: ip.octets() };
            let info = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: scope };
            write_control(control, libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, info)
        }
    }
}

fn write_control<T>(control: &mut Control, level: i32, kind: i32, data: T) -> usize {
    const { assert!(size_of::<libc::cmsghdr>() + size_of::<T>() + 16 <= size_of::<Control>()) };
    let message = control.as_mut_ptr().cast::<libc::cmsghdr>();
    // SAFETY: `control` is aligned for a header, and has room for it, the data and any padding.
    unsafe {
        (*message).cmsg_len = libc::CMSG_LEN(size_of::<T>() as _) as _;
        ((*message).cmsg_level, (*message).cmsg_type) = (level, kind);
        libc::CMSG_DATA(message).cast::<T>().write_unaligned(data);
        libc::CMSG_SPACE(size_of::<T>() as _) as usize
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_connected_socket_exchanges_datagrams_and_learns_that_its_peer_is_gone() {
        let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        near.connect(far.local_addr().unwrap()).unwrap();
        far.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut datagrams =
            [[&b"a"[..], b"", b"bc"], [b"d", b"e", b""]].map(|it| it.map(IoSlice::new));
        send_to_peer(&near, &mut datagrams).unwrap();
        let mut inbox = Inbox::default();
        for expected in [&b"abc"[..], b"de"] {
            far.peek(&mut [0]).unwrap();
            assert_eq!(inbox.receive(&far, 1).unwrap(), 1);
            assert_eq!(inbox.get(0).0, expected);
        }
        // A connected socket refuses everyone else, and keeps its port from other tests.
        far.connect(far.local_addr().unwrap()).unwrap();
        let error = (0..10_000).find_map(|_| send_to_peer(&near, &mut datagrams[..1]).err());
        assert_eq!(error.unwrap().kind(), io::ErrorKind::ConnectionRefused);
    }
}
