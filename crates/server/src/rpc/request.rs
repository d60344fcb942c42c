//! What a procedure is given.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use pacenfs_xdr::Decode;
use pacenfs_xdr::rpc::Xid;

use super::peer::Protocol;
use super::reply::Fault;
use crate::export::journal::Change;
use crate::export::{Client, Table, Visitor};
use crate::store::{CallId, Caller};

/// One call, past its RPC header.
pub(crate) struct Request<'a> {
    pub xid: Xid,
    /// The version of the program that was called.
    pub version: u32,
    pub(super) procedure: u32,
    pub client: &'a Client,
    /// The address that was called, which may be an IPv4 address in its mapped form.
    pub local: &'a SocketAddr,
    pub protocol: Protocol,
    /// Who the caller says it is; `None` for AUTH_NONE.
    pub claimed: Option<&'a Caller>,
    /// The credential's bytes that stay the same in a resend.
    pub identity: &'a [u8],
    /// The most data that one reply may carry on this transport.
    pub max_transfer: u32,
    /// The size of WRITE that the client is asked to keep to.
    pub max_write: u32,
    pub exports: &'a Table,
    /// The whole call, which write payloads are sliced from.
    pub message: &'a Bytes,
    pub arguments: &'a [u8],
    pub remembered: Option<&'a Remembered<'a>>,
}

/// Where a change is recorded, so that it does not run again after a crash.
pub(crate) enum Remembered<'a> {
    ByJournal(&'a Arc<Change>),
    ByStore(CallId),
}

impl<'a> Request<'a> {
    pub fn procedure<P: TryFrom<u32>>(&self) -> Result<P, Fault> {
        P::try_from(self.procedure).map_err(|_| Fault::ProcedureUnavailable)
    }

    pub fn decode<A: Decode<'a>>(&self) -> Result<A, Fault> {
        A::from_bytes(self.arguments).map_err(|_| Fault::GarbageArguments)
    }

    pub fn remembered(&self, remembered: &'a Remembered<'a>) -> Self {
        Self { remembered: Some(remembered), ..*self }
    }

    pub fn visitor(&self) -> Visitor<'a> {
        Visitor { table: self.exports, client: self.client, claimed: self.claimed }
    }
}
