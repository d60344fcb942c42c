//! What every RPC program is given, and what it gives back.

use bytes::Bytes;
use pacenfs_xdr::rpc::{Header, Outcome, Xid};
use pacenfs_xdr::{Decode, Encode};

use crate::export::{Client, Table};
use crate::store::Caller;

/// One call, past its RPC header.
pub(crate) struct Request<'a> {
    pub xid: Xid,
    pub client: &'a Client,
    /// Who the caller says it is; `None` for AUTH_NONE.
    pub claimed: Option<&'a Caller>,
    /// The most data that one reply may carry on this transport.
    pub max_transfer: u32,
    pub exports: &'a Table,
    /// The whole call, which write payloads are sliced from.
    pub message: &'a Bytes,
    pub arguments: &'a [u8],
}

/// The arguments are not those of the procedure.
pub(crate) struct Garbage;

impl<'a> Request<'a> {
    pub fn decode<A: Decode<'a>>(&self) -> Result<A, Garbage> {
        A::from_bytes(self.arguments).map_err(|_| Garbage)
    }

    /// A reply with these results, which leaves out the data of their payload, if any.
    pub fn reply(&self, results: &impl Encode) -> Reply {
        // Enough for every reply of fixed size.
        let mut head = Vec::with_capacity(280);
        Header::accepted(self.xid, Outcome::Success).encode(&mut head);
        results.encode_head(&mut head);
        Reply::from(head)
    }

    /// A reply whose status is success.
    pub fn ok(&self, results: impl Encode) -> Reply {
        self.reply(&Ok::<_, ()>(results))
    }
}

/// On the wire: `head`, `payload`, and the padding that the payload needs.
#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub head: Vec<u8>,
    pub payload: Bytes,
}

impl From<Vec<u8>> for Reply {
    fn from(head: Vec<u8>) -> Self {
        Self { head, payload: Bytes::new() }
    }
}

impl From<Header<'_>> for Reply {
    fn from(header: Header<'_>) -> Self {
        header.to_bytes().into()
    }
}
