//! Asking the kernel how far a TCP connection's bytes have got.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

/// Lets any thread ask about a socket that another owns. Once that is closed, it must not be used.
#[derive(Clone, Copy)]
#[cfg_attr(portable, expect(dead_code, reason = "only Linux can be asked"))]
pub struct Probe(RawFd);

/// Counts of bytes are from the start of the connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    /// What has left this machine at least once.
    pub sent: u64,
    pub acknowledged: u64,
    /// How often in a row the peer has failed to answer in time.
    pub timeouts: u8,
    /// It has been reset, or has timed out.
    pub is_broken: bool,
    /// The peer has closed its end, behind whatever is still unread.
    pub has_hung_up: bool,
    /// How long ago the peer was last heard.
    pub silence: Duration,
}

impl Probe {
    pub fn new(socket: &impl AsFd) -> Self {
        Self(socket.as_fd().as_raw_fd())
    }

    /// `None` before Linux 4.19.
    #[cfg(not(portable))]
    pub fn delivery(self) -> Option<Delivery> {
        // Offsets in `struct tcp_info` of linux/tcp.h, which the C library knows only in part.
        const STATE: usize = 0;
        const RETRANSMITS: usize = 2;
        const PROBES: usize = 3;
        const LAST_DATA_RECV: usize = 52;
        const LAST_ACK_RECV: usize = 56;
        const BYTES_ACKED: usize = 120;
        const BYTES_SENT: usize = 200;
        const BYTES_RETRANS: usize = 208;
        const TCP_CLOSE: u8 = 7;
        const TCP_CLOSE_WAIT: u8 = 8;

        let mut info = [0u8; BYTES_RETRANS + size_of::<u64>()];
        let (room, mut len) = (info.as_mut_ptr().cast(), info.len() as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes, whatever the descriptor is.
        let result =
            unsafe { libc::getsockopt(self.0, libc::IPPROTO_TCP, libc::TCP_INFO, room, &mut len) };
        let info = info.get(..len as usize).filter(|_| result == 0)?;
        let count = |at: usize| Some(u64::from_ne_bytes(*info.get(at..)?.first_chunk()?));
        let millis = |at: usize| Some(u32::from_ne_bytes(*info.get(at..)?.first_chunk()?));
        let silence = millis(LAST_DATA_RECV)?.min(millis(LAST_ACK_RECV)?);
        Some(Delivery {
            sent: count(BYTES_SENT)?.saturating_sub(count(BYTES_RETRANS)?),
            acknowledged: count(BYTES_ACKED)?,
            // The last probe has had no time to be answered.
            timeouts: info[RETRANSMITS].max(info[PROBES].saturating_sub(1)),
            is_broken: info[STATE] == TCP_CLOSE,
            has_hung_up: info[STATE] == TCP_CLOSE_WAIT,
            silence: Duration::from_millis(silence.into()),
        })
    }

    /// From now on, a socket with keepalive probes its peer after each second of silence.
    #[cfg(not(portable))]
    pub fn ask_peer(self) {
        let second: libc::c_int = 1;
        let (value, len) = ((&raw const second).cast(), size_of_val(&second) as libc::socklen_t);
        for option in [libc::TCP_KEEPINTVL, libc::TCP_KEEPIDLE] {
            // SAFETY: the kernel reads only `len` bytes.
            unsafe { libc::setsockopt(self.0, libc::IPPROTO_TCP, option, value, len) };
        }
    }

    /// Resets the connection, so that nothing more of it can arrive. Its owner's next read fails.
    #[cfg(not(portable))]
    pub fn abort(self) {
        let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
        // SAFETY: the kernel reads only the address.
        unsafe { libc::connect(self.0, &nowhere, size_of_val(&nowhere) as libc::socklen_t) };
    }

    #[cfg(portable)]
    pub fn delivery(self) -> Option<Delivery> {
        None
    }

    #[cfg(portable)]
    pub fn ask_peer(self) {}

    #[cfg(portable)]
    pub fn abort(self) {}
}

#[cfg(all(test, not(portable)))]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn it_counts_what_was_acknowledged_and_sees_a_reset() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut server = listener.accept().unwrap().0;
        let probe = Probe::new(&server);
        server.write_all(b"reply").unwrap();
        client.read_exact(&mut [0; 5]).unwrap();
        client.write_all(b"!").unwrap();
        server.read_exact(&mut [0]).unwrap();
        let delivery = || probe.delivery().map(|it| Delivery { silence: Duration::ZERO, ..it });
        let alive = Delivery { sent: 5, acknowledged: 5, ..Delivery::default() };
        assert_eq!(delivery(), Some(alive));

        Probe::new(&client).abort();
        assert!(server.read(&mut [0]).is_err());
        assert_eq!(delivery(), Some(Delivery { is_broken: true, ..alive }));
    }
}
