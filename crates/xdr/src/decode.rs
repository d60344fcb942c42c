//! Reading: one cursor that cannot run past its end, and the primitive types.

use crate::padding;

/// Why some bytes are not a value of the type asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input ends inside a value.
    #[error("the message ends inside a value")]
    Truncated,
    /// A length is above the limit of its type.
    #[error("a length of {length} is above the limit of {limit}")]
    TooLong {
        /// The length on the wire.
        length: u32,
        /// The most that the type allows.
        limit: u32,
    },
    /// An enumeration, union or boolean has a value that its type does not list.
    #[error("{value} is not a valid {of}")]
    UnknownValue {
        /// The name of the type.
        of: &'static str,
        /// The value on the wire.
        value: u32,
    },
}

/// A cursor over borrowed bytes.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Starts at the beginning of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// Decodes the next value. After an error the position is unspecified.
    #[inline]
    pub fn read<T: Decode<'a>>(&mut self) -> Result<T, Error> {
        T::decode(self)
    }

    /// The bytes that have not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8], Error> {
        let (taken, rest) = self.rest.split_at_checked(length).ok_or(Error::Truncated)?;
        self.rest = rest;
        Ok(taken)
    }

    #[inline]
    fn take_array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(Error::Truncated)?;
        self.rest = rest;
        Ok(*taken)
    }

    #[inline]
    pub(crate) fn length(&mut self, limit: u32) -> Result<usize, Error> {
        match self.read()? {
            length if length > limit => Err(Error::TooLong { length, limit }),
            length => Ok(length as usize),
        }
    }

    #[inline]
    pub(crate) fn opaque(&mut self, limit: u32) -> Result<&'a [u8], Error> {
        let length = self.length(limit)?;
        let bytes = self.take(length)?;
        self.take(padding(length).len())?;
        Ok(bytes)
    }
}

/// A type that can be read from XDR, borrowing from the input for `'a`.
pub trait Decode<'a>: Sized {
    /// Reads one value and moves `reader` past it.
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error>;

    /// Reads one value from the start of `bytes`, ignoring whatever follows it.
    #[inline]
    fn from_bytes(bytes: &'a [u8]) -> Result<Self, Error> {
        Reader::new(bytes).read()
    }
}

impl Decode<'_> for () {
    #[inline]
    fn decode(_: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(())
    }
}

impl Decode<'_> for u32 {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.take_array().map(Self::from_be_bytes)
    }
}

impl Decode<'_> for u64 {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        reader.take_array().map(Self::from_be_bytes)
    }
}

impl Decode<'_> for bool {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        match reader.read()? {
            0 => Ok(false),
            1 => Ok(true),
            value => Err(Error::UnknownValue { of: "bool", value }),
        }
    }
}

impl<const N: usize> Decode<'_> for [u8; N] {
    #[inline]
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let bytes = reader.take_array()?;
        reader.take(padding(N).len())?;
        Ok(bytes)
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        reader.opaque(u32::MAX)
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        reader.read::<bool>()?.then(|| reader.read()).transpose()
    }
}

/// A union on a status word: zero and then `T`, or else an `E` that begins with that word.
impl<'a, T: Decode<'a>, E: Decode<'a>> Decode<'a> for Result<T, E> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        if let Some(rest) = reader.rest.strip_prefix(&[0; 4]) {
            reader.rest = rest;
            reader.read().map(Ok)
        } else {
            reader.read().map(Err)
        }
    }
}
