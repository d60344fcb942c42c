//! The RPC header of a call, and of its reply.

use pacenfs_xdr::rpc::{
    AUTH_SYS, Arguments, Auth, AuthSys, Body, Header, Outcome, ReplyStatus, Target, Xid,
};
use pacenfs_xdr::{Decode, Encode, Opaque, Reader};

use crate::error::Error;

/// An AUTH_SYS identity, encoded once.
#[derive(Clone, Debug)]
pub struct Credential(Vec<u8>);

impl Credential {
    pub fn new(uid: u32, gid: u32) -> Self {
        Self(AuthSys { machine: Opaque(b"pacenfs"), uid, gid, ..AuthSys::default() }.to_bytes())
    }

    /// Appends a call, without the payload that may end it.
    pub fn encode_call<A: Arguments>(&self, xid: Xid, args: &A, out: &mut Vec<u8>) {
        self.header::<A>(xid).encode(out);
        args.encode_head(out);
    }

    pub fn encode_whole_call<A: Arguments>(&self, xid: Xid, args: &A, out: &mut Vec<u8>) {
        self.header::<A>(xid).encode(out);
        args.encode(out);
    }

    fn header<A: Arguments>(&self, xid: Xid) -> Header<'_> {
        Header::call(xid, Target::of::<A>(), Auth { flavor: AUTH_SYS, body: Opaque(&self.0) })
    }
}

/// A message from the server, of which only the xid has been read.
pub struct Reply<'a> {
    pub xid: Xid,
    rest: Reader<'a>,
}

impl<'a> Reply<'a> {
    pub fn new(message: &'a [u8]) -> Option<Self> {
        let mut rest = Reader::new(message);
        Some(Self { xid: rest.read().ok()?, rest })
    }

    /// The results of the procedure that takes `A`.
    pub fn results<A: Arguments>(mut self) -> Result<A::Results<'a>, Error> {
        let Body::Reply { status } = self.rest.read()? else { return Err(Error::NotAReply) };
        match status {
            ReplyStatus::Accepted { outcome: Outcome::Success, .. } => {
                Ok(Decode::decode(&mut self.rest)?)
            }
            ReplyStatus::Accepted { outcome, .. } => Err(Error::NotRun(outcome)),
            ReplyStatus::Denied { reason } => Err(Error::Denied(reason)),
        }
    }
}
