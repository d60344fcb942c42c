//! The replies that a connection has yet to send.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};
use pacenfs_xdr::rpc::LAST_FRAGMENT;
use smallvec::SmallVec;

use crate::rpc::Reply;

/// Shorter parts cost less to copy than to give an entry of their own in a `writev`.
const COPY_BELOW: usize = 1024;

/// The most entries in one `writev`.
const MAX_SLICES: usize = 64;

/// An empty outbox keeps no larger a buffer.
const IDLE_CAPACITY: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    /// The small parts of all replies, in order.
    copied: BytesMut,
    /// The large parts, each with the count of copied bytes between it and the one before.
    shared: VecDeque<(usize, Bytes)>,
    /// The copied bytes after the last large part.
    tail: usize,
    /// For each reply, its unsent bytes and the memory that it holds.
    replies: VecDeque<(usize, usize)>,
    held: usize,
    grown: bool,
}

impl Outbox {
    pub fn replies(&self) -> usize {
        self.replies.len()
    }

    pub fn held(&self) -> usize {
        self.held
    }

    /// `estimate` is what the call could have returned. A payload may be a slice of a buffer of
    /// that size, so it is charged until the reply is sent.
    pub fn push(&mut self, reply: Reply, estimate: usize) {
        let Reply { head, payload } = reply;
        let padding = pacenfs_xdr::padding(payload.len());
        let len = head.len() + payload.len() + padding.len();
        let mark = (LAST_FRAGMENT | len as u32).to_be_bytes();
        let mut held = mark.len() + len;
        self.copy(&mark);
        if head.len() < COPY_BELOW {
            self.copy(&head);
        } else {
            held += head.capacity() - head.len();
            self.share(head.into());
        }
        if payload.len() < COPY_BELOW {
            self.copy(&payload);
        } else {
            held = held.max(estimate);
            self.share(payload);
        }
        self.copy(padding);
        self.replies.push_back((mark.len() + len, held));
        self.held += held;
    }

    /// The first of the unsent bytes.
    pub fn slices(&self) -> SmallVec<[IoSlice<'_>; MAX_SLICES]> {
        let mut slices = SmallVec::new();
        let mut copied = &self.copied[..];
        for (before, part) in &self.shared {
            if slices.len() + 3 > MAX_SLICES {
                return slices;
            }
            let (small, rest) = copied.split_at(*before);
            slices.extend([small, part].map(IoSlice::new));
            copied = rest;
        }
        slices.push(IoSlice::new(copied));
        slices
    }

    /// Forgets `len` bytes that were sent.
    pub fn advance(&mut self, len: usize) {
        let mut left = len;
        while let Some((before, part)) = self.shared.front_mut() {
            self.copied.advance(take(before, &mut left));
            part.advance(take(&mut part.len(), &mut left));
            if !part.is_empty() {
                break;
            }
            self.shared.pop_front();
        }
        self.copied.advance(take(&mut self.tail, &mut left));

        let mut left = len;
        while let Some((unsent, held)) = self.replies.front_mut() {
            take(unsent, &mut left);
            if *unsent > 0 {
                return;
            }
            self.held -= *held;
            self.replies.pop_front();
        }
        if self.grown {
            *self = Self::default();
        }
    }

    fn copy(&mut self, bytes: &[u8]) {
        self.copied.extend_from_slice(bytes);
        self.tail += bytes.len();
        self.grown |= self.copied.capacity() > IDLE_CAPACITY;
    }

    fn share(&mut self, part: Bytes) {
        self.shared.push_back((std::mem::take(&mut self.tail), part));
    }
}

/// Lowers both by as much as the smaller, and returns by how much.
fn take(one: &mut usize, other: &mut usize) -> usize {
    let common = (*one).min(*other);
    *one -= common;
    *other -= common;
    common
}
