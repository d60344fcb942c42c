//! Many datagrams per syscall.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, MultiHeaders, recvmmsg, sendmmsg};

use super::{BATCH, LARGEST_DATAGRAM};

/// Message headers and receive buffers, which any number of sockets can use in turn.
pub struct DatagramBatch {
    outgoing: MultiHeaders<()>,
    incoming: MultiHeaders<()>,
    buffers: Vec<u8>,
    lengths: Vec<usize>,
}

impl Default for DatagramBatch {
    fn default() -> Self {
        Self {
            outgoing: MultiHeaders::preallocate(BATCH, None),
            incoming: MultiHeaders::preallocate(BATCH, None),
            buffers: vec![0; BATCH * LARGEST_DATAGRAM],
            lengths: Vec::with_capacity(BATCH),
        }
    }
}

impl DatagramBatch {
    /// Sends up to [`BATCH`] datagrams of three pieces each. Those that find no room are lost.
    pub fn send(&mut self, socket: impl AsFd, datagrams: &[[IoSlice<'_>; 3]]) -> io::Result<()> {
        let socket = socket.as_fd().as_raw_fd();
        let controls: [ControlMessage<'_>; 0] = [];
        let (headers, to_the_peer) = (&mut self.outgoing, [None; BATCH]);
        match sendmmsg(socket, headers, datagrams, to_the_peer, controls, MsgFlags::empty()) {
            Ok(_) | Err(Errno::EAGAIN | Errno::ENOBUFS | Errno::EINTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Up to `limit` of the datagrams that have arrived. It does not wait.
    pub fn receive(
        &mut self,
        socket: impl AsFd,
        limit: usize,
    ) -> io::Result<impl Iterator<Item = &[u8]>> {
        let socket = socket.as_fd().as_raw_fd();
        let mut buffers = self.buffers.chunks_mut(LARGEST_DATAGRAM);
        let mut slices: [_; BATCH] =
            std::array::from_fn(|_| [IoSliceMut::new(buffers.next().unwrap_or_default())]);
        let slices = slices.iter_mut().take(limit);
        self.lengths.clear();
        match recvmmsg(socket, &mut self.incoming, slices, MsgFlags::MSG_DONTWAIT, None) {
            Ok(received) => self.lengths.extend(received.map(|datagram| datagram.bytes)),
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let buffers = self.buffers.chunks(LARGEST_DATAGRAM);
        Ok(buffers.zip(&self.lengths).map(|(buffer, &length)| &buffer[..length]))
    }
}
