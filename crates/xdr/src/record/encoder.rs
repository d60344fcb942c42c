//! Records on their way into a stream: many to a write, with no copy of their large parts.

use std::collections::VecDeque;
use std::io::IoSlice;

use crate::encode::padding;
use crate::rpc::LAST_FRAGMENT;

/// What precedes a record of `len` bytes, less than 2 GiB, that is sent as one fragment.
#[inline]
pub fn mark(len: usize) -> [u8; 4] {
    (LAST_FRAGMENT | len as u32).to_be_bytes()
}

/// The unsent bytes of a stream. Small parts are copied together; large ones, `P`, are attached.
#[derive(Debug, Default)]
pub struct Encoder<P> {
    copied: Vec<u8>,
    attached: VecDeque<Attached<P>>,
    /// The copied bytes after the last attached part.
    tail: usize,
}

#[derive(Debug)]
struct Attached<P> {
    /// The copied bytes between the part before and this one.
    copied_before: usize,
    part: P,
    sent: usize,
}

impl<P: AsRef<[u8]>> Encoder<P> {
    /// Whether everything has been sent.
    pub fn is_empty(&self) -> bool {
        self.copied.is_empty() && self.attached.is_empty()
    }

    /// The memory that it keeps for copies.
    pub fn capacity(&self) -> usize {
        self.copied.capacity()
    }

    /// Adds a record: what `encode` appends, the payload that it returns, and that one's padding.
    pub fn push(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> P) {
        self.copy(&mark(0));
        let start = self.copied.len();
        let payload = encode(&mut self.copied);
        let (head_len, payload_len) = (self.copied.len() - start, payload.as_ref().len());
        let mark = mark(head_len + payload_len + padding(payload_len).len());
        self.copied[start - mark.len()..start].copy_from_slice(&mark);
        self.tail += head_len;
        self.attach(payload);
        self.copy(padding(payload_len));
    }

    /// Adds bytes as they are, to a record that the caller has begun with a [`mark`].
    pub fn copy(&mut self, bytes: &[u8]) {
        self.copied.extend_from_slice(bytes);
        self.tail += bytes.len();
    }

    /// The same without a copy. `part` is dropped once it is sent.
    pub fn attach(&mut self, part: P) {
        if !part.as_ref().is_empty() {
            let copied_before = std::mem::take(&mut self.tail);
            self.attached.push_back(Attached { copied_before, part, sent: 0 });
        }
    }

    /// The unsent bytes, in order.
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let (mut copied, tail) = self.copied.split_at(self.copied.len() - self.tail);
        let pairs = self.attached.iter().flat_map(move |Attached { copied_before, part, sent }| {
            [copied.split_off(..*copied_before).unwrap_or_default(), &part.as_ref()[*sent..]]
        });
        pairs.chain([tail]).map(IoSlice::new)
    }

    /// Forgets the first `len` bytes of [`slices`](Self::slices), which were sent.
    pub fn advance(&mut self, mut len: usize) {
        let mut of_all_copies = 0;
        while let Some(Attached { copied_before, part, sent }) = self.attached.front_mut() {
            let of_copies = len.min(*copied_before);
            let of_part = (len - of_copies).min(part.as_ref().len() - *sent);
            *copied_before -= of_copies;
            *sent += of_part;
            of_all_copies += of_copies;
            len -= of_copies + of_part;
            if *sent < part.as_ref().len() {
                break;
            }
            self.attached.pop_front();
        }
        self.tail -= len;
        self.copied.drain(..of_all_copies + len);
    }
}
