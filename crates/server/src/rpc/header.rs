//! Reading a call's header and authenticating it (RFC 5531, section 9).

use std::ops::Range;

use bytes::Bytes;
use pacenfs_xdr::rpc::{
    self, AUTH_NONE, AUTH_SYS, AUTH_TLS, Auth, AuthError, AuthSys, Denial, MessageType, RPCSEC_GSS,
    Target, Xid,
};
use pacenfs_xdr::{Decode, Reader};

use super::peer::Peer;
use super::request::Request;
use crate::export::{Client, Table};
use crate::store::Caller;

/// The header of a call whose credential is accepted. Its methods take the message that it is from.
pub(super) struct CallHeader {
    pub xid: Xid,
    pub target: Target,
    claimed: Option<Caller>,
    identity: Range<usize>,
    arguments_at: usize,
}

pub(super) enum HeaderError {
    /// No reply is possible or due, or one could start two servers answering each other for ever.
    NotACall,
    Denied(Xid, Target, Denial),
    /// It has this flavor, which takes more than parsing.
    Protected(Xid, Target, u32),
}

impl CallHeader {
    pub fn parse(message: &[u8]) -> Result<Self, HeaderError> {
        let mut reader = Reader::new(message);
        let (Ok(xid), Ok(MessageType::Call), Ok(target)) =
            (reader.read(), reader.read(), reader.read::<Target>())
        else {
            return Err(HeaderError::NotACall);
        };
        let denied = |reason| HeaderError::Denied(xid, target, reason);
        let bad = |error| denied(Denial::Auth { error });
        if target.rpc_version != rpc::VERSION {
            return Err(denied(Denial::RpcMismatch { low: rpc::VERSION, high: rpc::VERSION }));
        }
        // The credential's flavor and length come before its body.
        let body_at = message.len() - reader.rest().len() + 2 * size_of::<u32>();
        let credential: Auth<'_> = reader.read().map_err(|_| bad(AuthError::BadCredential))?;
        reader.read::<Auth<'_>>().map_err(|_| bad(AuthError::BadVerifier))?;
        let (claimed, identity) = match credential.flavor {
            AUTH_NONE => (None, 0..0),
            AUTH_SYS => {
                let body = credential.body.0;
                let user = AuthSys::from_bytes(body).map_err(|_| bad(AuthError::BadCredential))?;
                let caller = Caller::new(user.uid, user.gid).with_groups(user.groups.iter());
                (Some(caller), body_at + size_of_val(&user.stamp)..body_at + body.len())
            }
            flavor @ (RPCSEC_GSS | AUTH_TLS) => {
                return Err(HeaderError::Protected(xid, target, flavor));
            }
            _ => return Err(bad(AuthError::RejectedCredential)),
        };
        let arguments_at = message.len() - reader.rest().len();
        Ok(Self { xid, target, claimed, identity, arguments_at })
    }

    /// For a call whose credential was checked elsewhere, and proves it to be from `user`.
    pub fn opened(xid: Xid, target: Target, user: Option<Caller>, arguments_at: usize) -> Self {
        Self { xid, target, claimed: user, identity: 0..0, arguments_at }
    }

    pub fn note_sender(&mut self, client: &Client) {
        self.claimed.iter_mut().for_each(|caller| client.sign(caller));
    }

    /// The credential without its time stamp, which some clients renew when they resend.
    pub fn identity<'a>(&self, message: &'a [u8]) -> &'a [u8] {
        &message[self.identity.clone()]
    }

    pub fn arguments<'a>(&self, message: &'a [u8]) -> &'a [u8] {
        &message[self.arguments_at..]
    }

    #[inline]
    pub fn request<'a>(
        &'a self,
        message: &'a Bytes,
        peer: &'a Peer,
        client: &'a Client,
        exports: &'a Table,
    ) -> Request<'a> {
        Request {
            xid: self.xid,
            version: self.target.version,
            procedure: self.target.procedure,
            client,
            local: &peer.local,
            protocol: peer.protocol,
            claimed: self.claimed.as_ref(),
            identity: self.identity(message),
            max_transfer: peer.max_transfer,
            max_write: peer.max_write,
            exports,
            message,
            arguments: self.arguments(message),
            remembered: None,
        }
    }
}
