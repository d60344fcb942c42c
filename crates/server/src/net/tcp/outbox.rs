//! The writing side of a connection: the replies that it has yet to send, and those that the
//! kernel has taken but not delivered.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use pacenfs_xdr::record::{self, Encoder};
use smallvec::SmallVec;

use super::stream::Stream;
use crate::rpc::Reply;

/// Shorter parts cost less to copy than to give an entry of their own in a `writev`.
const COPY_BELOW: usize = 1024;

/// The most entries in one `writev`.
const MAX_SLICES: usize = 64;

/// An empty outbox keeps no larger a buffer.
const IDLE_CAPACITY: usize = 8 << 10;

/// A shorter send queue is not counted, which spares small replies a system call each.
const SHORT_SEND_QUEUE: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    encoder: Encoder<Bytes>,
    replies: VecDeque<Queued>,
    held: usize,
    /// The stream has taken every reply, but still buffers some of them.
    is_flushing: bool,
    /// What was undelivered at the last look, and what has been written since.
    send_queue: usize,
}

/// A reply in the encoder.
struct Queued {
    unsent: usize,
    /// The memory that it holds until its last byte is sent.
    held: usize,
}

impl Outbox {
    pub fn replies(&self) -> usize {
        self.replies.len()
    }

    /// Whether the stream has taken everything.
    pub fn is_written(&self) -> bool {
        self.replies.is_empty() && !self.is_flushing
    }

    /// Whether the client has nothing left to read, or next to nothing.
    pub fn is_delivered(&self) -> bool {
        self.is_written() && self.in_kernel() == 0
    }

    /// The memory that it holds, here and in the kernel.
    pub fn held(&self) -> usize {
        self.held + self.in_kernel()
    }

    pub fn in_kernel(&self) -> usize {
        if self.send_queue >= SHORT_SEND_QUEUE { self.send_queue } else { 0 }
    }

    /// `estimate` is what the call could have returned. A payload may be a slice of a buffer of
    /// that size, so it is charged until the reply is sent.
    pub fn push(&mut self, reply: Reply, estimate: usize) {
        let Reply { head, payload } = reply;
        let padding = pacenfs_xdr::padding(payload.len());
        let len = head.len() + payload.len() + padding.len();
        let mark = record::mark(len);
        let mut held = mark.len() + len;
        self.encoder.copy(&mark);
        if head.len() < COPY_BELOW {
            self.encoder.copy(&head);
        } else {
            held += head.capacity() - head.len();
            self.encoder.attach(head.into());
        }
        if payload.len() < COPY_BELOW {
            self.encoder.copy(&payload);
        } else {
            held = held.max(estimate);
            self.encoder.attach(payload);
        }
        self.encoder.copy(padding);
        self.replies.push_back(Queued { unsent: mark.len() + len, held });
        self.held += held;
    }

    /// Writes until nothing is left or the stream is full. Returns how many more bytes are known to
    /// have reached the client.
    pub fn flush(&mut self, stream: &mut impl Stream, cx: &mut Context<'_>) -> io::Result<usize> {
        let before = self.send_queue;
        while self.replies() > 0 {
            let written = Pin::new(&mut *stream).poll_write_vectored(cx, &self.slices())?;
            let Poll::Ready(len) = written else { break };
            if len == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.advance(len);
            self.send_queue += len;
        }
        if self.replies() == 0 {
            self.is_flushing = Pin::new(&mut *stream).poll_flush(cx)?.is_pending();
        }
        if self.is_delivered() {
            return Ok(0);
        }
        let delivered = self.send_queue.saturating_sub(stream.undelivered());
        if delivered == 0 && self.send_queue == before {
            // The count stays as it is after a reset.
            stream.check()?;
        }
        self.send_queue -= delivered;
        Ok(delivered)
    }

    /// The first of the unsent bytes.
    pub fn slices(&self) -> SmallVec<[IoSlice<'_>; MAX_SLICES]> {
        let mut slices = SmallVec::new();
        slices.extend(self.encoder.slices().take(MAX_SLICES));
        slices
    }

    /// Forgets `len` bytes that were sent.
    pub fn advance(&mut self, mut len: usize) {
        self.encoder.advance(len);
        while let Some(sent) = self.replies.pop_front_if(|reply| reply.unsent <= len) {
            len -= sent.unsent;
            self.held -= sent.held;
        }
        if let Some(begun) = self.replies.front_mut() {
            begun.unsent -= len;
        } else if self.encoder.capacity() > IDLE_CAPACITY {
            (self.encoder, self.replies) = Default::default();
        }
    }
}
