//! What a procedure returns, and the reply that is made of it.

use bytes::{BufMut, Bytes};
use pacenfs_xdr::rpc::{AuthError, Denial, Header, Outcome, Xid};
use pacenfs_xdr::{Encode, Sink};

/// No reply is larger, but for its data, entries or link target. RENAME and CREATE come closest.
pub(super) const FIXED_REPLY_LEN: usize = 280;
/// The header of an accepted call's reply, with an empty verifier.
const HEADER_LEN: usize = 24;

/// A procedure's status and the body of its reply.
pub(crate) struct Results {
    /// Room for the header, so that adding it moves nothing, and then the body.
    buffer: Vec<u8>,
    /// Zero, or one of the program's [`errors`](super::Description::errors).
    pub status: u32,
    /// The file data that ends the body. It is sent from here, without a copy.
    pub payload: Bytes,
    /// How much file data the call stored.
    pub bytes_written: u32,
    /// The client will send the call again under the same xid, and it has to run then.
    pub asks_for_retry: bool,
}

impl Results {
    /// A body that leaves out the data of its payload, if it has one.
    pub fn new(body: &impl Encode) -> Self {
        let mut results = Self::empty();
        body.encode_head(&mut results.buffer);
        results
    }

    /// A body that begins with the status for success.
    pub fn ok(body: impl Encode) -> Self {
        Self::new(&Ok::<_, ()>(body))
    }

    /// A body that begins with an error's `status`.
    pub fn error(status: u32, body: &impl Encode) -> Self {
        let mut results = Self { status, ..Self::new(&status) };
        body.encode(&mut results.buffer);
        results
    }

    pub fn with_payload(self, payload: Bytes) -> Self {
        Self { payload, ..self }
    }

    pub fn with_bytes_written(self, bytes_written: u32) -> Self {
        Self { bytes_written, ..self }
    }

    /// The length of the reply, without its payload.
    pub fn reply_len(&self) -> usize {
        self.buffer.len()
    }

    pub fn from_body(body: &[u8]) -> Self {
        let mut results = Self::empty();
        results.buffer.extend_from_slice(body);
        results
    }

    pub fn body(&self) -> &[u8] {
        &self.buffer[HEADER_LEN..]
    }

    fn empty() -> Self {
        let mut buffer = Vec::with_capacity(FIXED_REPLY_LEN);
        buffer.extend_from_slice(&[0; HEADER_LEN]);
        Self { buffer, status: 0, payload: Bytes::new(), bytes_written: 0, asks_for_retry: false }
    }
}

/// Why a call has no results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    GarbageArguments,
    ProcedureUnavailable,
    SystemError,
    /// The caller has not proved enough about itself.
    TooWeak,
    /// The export does not offer the program.
    ProgramUnavailable,
    /// Any reply would mislead. Without one, the client sends the call again under the same xid,
    /// perhaps to another server.
    Unanswered,
}

/// On the wire: `head`, `payload`, and the padding that the payload needs.
#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub head: Vec<u8>,
    pub payload: Bytes,
}

impl Reply {
    #[inline]
    pub(super) fn new(xid: Xid, served: Result<Results, Fault>) -> Self {
        let header = match served {
            Ok(Results { buffer: mut head, payload, .. }) => {
                let mut room = Overwrite(&mut head[..HEADER_LEN]);
                Header::accepted(xid, Outcome::Success).encode(&mut room);
                return Self { head, payload };
            }
            Err(Fault::GarbageArguments) => Header::accepted(xid, Outcome::GarbageArguments),
            Err(Fault::ProcedureUnavailable) => {
                Header::accepted(xid, Outcome::ProcedureUnavailable)
            }
            Err(Fault::ProgramUnavailable) => Header::accepted(xid, Outcome::ProgramUnavailable),
            Err(Fault::SystemError) => Header::accepted(xid, Outcome::SystemError),
            Err(Fault::TooWeak) => Header::denied(xid, Denial::Auth { error: AuthError::TooWeak }),
            Err(Fault::Unanswered) => return Self { head: xid.to_bytes(), payload: Bytes::new() },
        };
        Self::without_results(header)
    }

    /// Whether it only ends its call, and must not be sent. It then holds nothing but the xid.
    #[inline]
    pub fn is_silent(&self) -> bool {
        self.head.len() == size_of::<Xid>()
    }

    pub(super) fn without_results(header: Header<'_>) -> Self {
        Self { head: header.to_bytes(), payload: Bytes::new() }
    }
}

struct Overwrite<'a>(&'a mut [u8]);

impl Sink for Overwrite<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.0.put_slice(bytes);
    }
}
