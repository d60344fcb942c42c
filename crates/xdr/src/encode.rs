//! Writing: where bytes go, and the primitive types.

/// The zero bytes that follow `length` bytes of opaque data.
#[inline]
pub fn padding(length: usize) -> &'static [u8] {
    &[0; 3][..length.wrapping_neg() % 4]
}

/// Where encoded bytes go.
pub trait Sink {
    /// Appends `bytes` as they are.
    fn put(&mut self, bytes: &[u8]);

    /// Appends the data of a [`Payload`](crate::Payload), and its padding.
    #[inline]
    fn put_payload(&mut self, bytes: &[u8]) {
        self.put(bytes);
        self.put(padding(bytes.len()));
    }
}

impl Sink for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

struct Counter(usize);

impl Sink for Counter {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }
}

struct SkipPayload<'s, S>(&'s mut S);

impl<S: Sink> Sink for SkipPayload<'_, S> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.0.put(bytes);
    }

    #[inline]
    fn put_payload(&mut self, _: &[u8]) {}
}

/// A type that can be written as XDR.
pub trait Encode {
    /// Appends this value to `sink`.
    fn encode(&self, sink: &mut impl Sink);

    /// Appends all but the data of the [`Payload`](crate::Payload) that ends this value, so that
    /// the caller can send that data, and then its [`padding`], without copying it.
    #[inline]
    fn encode_head(&self, sink: &mut impl Sink) {
        self.encode(&mut SkipPayload(sink));
    }

    /// How many bytes [`encode`](Self::encode) appends.
    #[inline]
    fn encoded_len(&self) -> usize {
        let mut counter = Counter(0);
        self.encode(&mut counter);
        counter.0
    }

    /// This value in a buffer of its own.
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.encoded_len());
        self.encode(&mut bytes);
        bytes
    }
}

/// A length too large for XDR saturates, so that decoders refuse it.
#[inline]
pub(crate) fn put_length(length: usize, sink: &mut impl Sink) {
    u32::try_from(length).unwrap_or(u32::MAX).encode(sink);
}

impl Encode for () {
    #[inline]
    fn encode(&self, _: &mut impl Sink) {}
}

impl Encode for u32 {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        sink.put(&self.to_be_bytes());
    }
}

impl Encode for u64 {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        sink.put(&self.to_be_bytes());
    }
}

impl Encode for bool {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        u32::from(*self).encode(sink);
    }
}

impl<const N: usize> Encode for [u8; N] {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        sink.put(self);
        sink.put(padding(N));
    }
}

impl Encode for &[u8] {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        put_length(self.len(), sink);
        sink.put(self);
        if !self.len().is_multiple_of(4) {
            sink.put(padding(self.len()));
        }
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        self.is_some().encode(sink);
        if let Some(value) = self {
            value.encode(sink);
        }
    }
}

/// A union on a status word: zero and then `T`, or else an `E` that begins with that word.
impl<T: Encode, E: Encode> Encode for Result<T, E> {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        match self {
            Ok(value) => {
                0u32.encode(sink);
                value.encode(sink);
            }
            Err(error) => error.encode(sink),
        }
    }
}
