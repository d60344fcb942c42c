//! One datagram per syscall.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::{BATCH, LARGEST_DATAGRAM};

/// Receive buffers, which any number of sockets can use in turn.
pub struct DatagramBatch {
    buffers: Vec<u8>,
    lengths: Vec<usize>,
}

impl Default for DatagramBatch {
    fn default() -> Self {
        Self { buffers: vec![0; BATCH * LARGEST_DATAGRAM], lengths: Vec::with_capacity(BATCH) }
    }
}

impl DatagramBatch {
    /// Sends up to [`BATCH`] datagrams of three pieces each. Those that find no room are lost.
    pub fn send(&mut self, socket: impl AsFd, datagrams: &[[IoSlice<'_>; 3]]) -> io::Result<()> {
        for datagram in datagrams.iter().take(BATCH) {
            let mut sent = rustix::io::writev(&socket, datagram);
            // macOS sends no datagram larger than the send buffer.
            if sent == Err(Errno::MSGSIZE) {
                rustix::net::sockopt::set_socket_send_buffer_size(&socket, 2 * LARGEST_DATAGRAM)?;
                sent = rustix::io::writev(&socket, datagram);
            }
            match sent {
                Ok(_) | Err(Errno::AGAIN | Errno::NOBUFS | Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Up to `limit` of the datagrams that have arrived. It does not wait.
    pub fn receive(
        &mut self,
        socket: impl AsFd,
        limit: usize,
    ) -> io::Result<impl Iterator<Item = &[u8]>> {
        self.lengths.clear();
        for buffer in self.buffers.chunks_mut(LARGEST_DATAGRAM).take(limit) {
            match rustix::net::recv(&socket, buffer, RecvFlags::DONTWAIT) {
                Ok((length, _)) => self.lengths.push(length),
                Err(errno)
                    if self.lengths.is_empty() && ![Errno::AGAIN, Errno::INTR].contains(&errno) =>
                {
                    return Err(errno.into());
                }
                Err(_) => break,
            }
        }
        let buffers = self.buffers.chunks(LARGEST_DATAGRAM);
        Ok(buffers.zip(&self.lengths).map(|(buffer, &length)| &buffer[..length]))
    }
}
