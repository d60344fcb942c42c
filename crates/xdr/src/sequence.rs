//! Values of variable length. All of them stay in the input buffer.

use std::fmt;
use std::marker::PhantomData;

use crate::encode::put_length;
use crate::{Decode, Encode, Error, Reader, Sink};

/// Opaque bytes or a string. Decoding refuses more than `MAX` bytes; encoding does not check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Opaque<'a, const MAX: u32>(pub &'a [u8]);

impl<'a, const MAX: u32> Opaque<'a, MAX> {
    /// The constructor, for use through a type alias.
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl<const MAX: u32> Encode for Opaque<'_, MAX> {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        self.0.encode(sink);
    }
}

impl<'a, const MAX: u32> Decode<'a> for Opaque<'a, MAX> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        reader.opaque(MAX).map(Self)
    }
}

/// File data at the end of a message, which [`Encode::encode_head`] leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Payload<'a>(pub &'a [u8]);

impl Encode for Payload<'_> {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        put_length(self.0.len(), sink);
        sink.put_payload(self.0);
    }
}

impl<'a> Decode<'a> for Payload<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        reader.read().map(Self)
    }
}

/// A counted array of at most `MAX` big-endian 32-bit words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Words<'a, const MAX: u32>(pub &'a [[u8; 4]]);

impl<'a, const MAX: u32> Words<'a, MAX> {
    /// The words as numbers.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = u32> + use<'a, MAX> {
        self.0.iter().copied().map(u32::from_be_bytes)
    }
}

impl<const MAX: u32> Encode for Words<'_, MAX> {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        put_length(self.0.len(), sink);
        sink.put(self.0.as_flattened());
    }
}

impl<'a, const MAX: u32> Decode<'a> for Words<'a, MAX> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let length = reader.length(MAX)?.checked_mul(4).ok_or(Error::Truncated)?;
        Ok(Self(reader.take(length)?.as_chunks().0))
    }
}

/// A linked list. Decoding checks every item and keeps the bytes; iterating decodes them again.
pub struct List<'a, T> {
    /// Each item behind its "one more follows" word.
    items: &'a [u8],
    item: PhantomData<fn() -> T>,
}

impl<'a, T: Decode<'a>> List<'a, T> {
    /// The items in order.
    pub fn iter(&self) -> impl Iterator<Item = T> + use<'a, T> {
        let mut reader = Reader::new(self.items);
        std::iter::from_fn(move || reader.read::<Option<T>>().ok().flatten())
    }
}

impl<T> Default for List<'_, T> {
    fn default() -> Self {
        Self { items: &[], item: PhantomData }
    }
}

impl<T> Clone for List<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for List<'_, T> {}

impl<'a, T: Decode<'a> + PartialEq> PartialEq for List<'a, T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<'a, T: Decode<'a> + Eq> Eq for List<'a, T> {}

impl<'a, T: Decode<'a> + fmt::Debug> fmt::Debug for List<'a, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

impl<T> Encode for List<'_, T> {
    fn encode(&self, sink: &mut impl Sink) {
        sink.put(self.items);
        false.encode(sink);
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for List<'a, T> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let start = reader.rest();
        let mut length = 0;
        while reader.read::<Option<T>>()?.is_some() {
            length = start.len() - reader.rest().len();
        }
        Ok(Self { items: &start[..length], item: PhantomData })
    }
}

/// Encodes the items of a [`List`] as they come, so that they need not outlive it.
#[derive(Clone, Debug, Default)]
pub struct ListBuilder {
    items: Vec<u8>,
}

impl ListBuilder {
    /// Appends an item. All items of one list must have the same type.
    #[inline]
    pub fn push(&mut self, item: &impl Encode) {
        true.encode(&mut self.items);
        item.encode(&mut self.items);
    }

    /// The bytes that [`push`](Self::push) would add for `item`.
    #[inline]
    pub fn cost_of(item: &impl Encode) -> usize {
        true.encoded_len() + item.encoded_len()
    }

    /// The items so far, as a list of the type that was pushed.
    pub fn list<T>(&self) -> List<'_, T> {
        List { items: &self.items, item: PhantomData }
    }
}
