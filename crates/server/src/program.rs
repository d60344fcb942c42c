//! What every RPC program is given, and what it gives back.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use bytes::Bytes;
use pacenfs_xdr::rpc::{Header, Outcome, Xid};
use pacenfs_xdr::{Decode, Encode};

use crate::export::{Client, Table, Visitor};
use crate::store::Caller;

/// No reply is larger, but for its data, entries or link target. RENAME and CREATE come closest.
pub(crate) const FIXED_REPLY_LEN: usize = 280;

/// A program that is served, on TCP and UDP alike.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub number: u32,
    pub versions: RangeInclusive<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
}

/// An IPv6 socket shows IPv4 addresses in a mapped form.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// One call, past its RPC header.
pub(crate) struct Request<'a> {
    pub xid: Xid,
    /// The version of the program that was called.
    pub version: u32,
    pub client: &'a Client,
    /// The address that was called, which may not be [`canonical`].
    pub local: &'a SocketAddr,
    pub protocol: Protocol,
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
    pub fn visitor(&self) -> Visitor<'a> {
        Visitor { table: self.exports, client: self.client, claimed: self.claimed }
    }

    pub fn decode<A: Decode<'a>>(&self) -> Result<A, Garbage> {
        A::from_bytes(self.arguments).map_err(|_| Garbage)
    }

    /// A reply with these results, which leaves out the data of their payload, if any.
    pub fn reply(&self, results: &impl Encode) -> Reply {
        let mut head = Vec::with_capacity(FIXED_REPLY_LEN);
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
