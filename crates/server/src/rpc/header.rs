//! Reading a call's header, and every RPC-level reason to refuse it (RFC 5531, section 9).

use pacenfs_xdr::portmap::Procedure::CallIt;
use pacenfs_xdr::rpc::{
    self, AUTH_NONE, AUTH_SYS, Auth, AuthError, AuthSys, Denial, Header, MessageType, Outcome,
    Target, Xid,
};
use pacenfs_xdr::{Decode, Reader};

use super::programs::{Procedure, Programs};
use super::{Peer, Protocol};
use crate::programs::portmap;
use crate::store::Caller;

pub(super) enum Unfit {
    /// No reply is possible or due, or one could start two servers answering each other for ever.
    NotACall,
    Refused(Header<'static>),
}

/// A call to a procedure that this server has.
pub(super) struct Parsed<'a> {
    pub xid: Xid,
    pub target: Target,
    pub procedure: Procedure,
    pub claimed: Option<Caller>,
    /// The credential without its time stamp, which some clients renew when they resend.
    pub identity: &'a [u8],
    pub arguments: &'a [u8],
}

impl<'a> Parsed<'a> {
    pub fn new(message: &'a [u8], programs: &Programs, peer: &Peer) -> Result<Self, Unfit> {
        let mut reader = Reader::new(message);
        let (Ok(xid), Ok(MessageType::Call), Ok(target)) =
            (reader.read(), reader.read(), reader.read::<Target>())
        else {
            return Err(Unfit::NotACall);
        };
        let denied = |reason| Unfit::Refused(Header::denied(xid, reason));
        let bad = |error| denied(Denial::Auth { error });
        if target.rpc_version != rpc::VERSION {
            return Err(denied(Denial::RpcMismatch { low: rpc::VERSION, high: rpc::VERSION }));
        }
        let credential: Auth<'_> = reader.read().map_err(|_| bad(AuthError::BadCredential))?;
        reader.read::<Auth<'_>>().map_err(|_| bad(AuthError::BadVerifier))?;
        let (claimed, identity) = match credential.flavor {
            AUTH_NONE => (None, &[][..]),
            AUTH_SYS => {
                let user = AuthSys::from_bytes(credential.body.0)
                    .map_err(|_| bad(AuthError::BadCredential))?;
                let caller = Caller::new(user.uid, user.gid).with_groups(user.groups.iter());
                (Some(caller), &credential.body.0[size_of_val(&user.stamp)..])
            }
            _ => return Err(bad(AuthError::RejectedCredential)),
        };
        let procedure = match programs.procedure(target, peer.local.port()) {
            Ok(Procedure::Portmap(CallIt)) if !portmap::is_search_for_servers(reader.rest()) => {
                Err(Outcome::ProcedureUnavailable)
            }
            found => found,
        };
        let procedure = procedure.map_err(|outcome| {
            if peer.protocol == Protocol::Udp && portmap::is_to_be_forwarded(target) {
                return Unfit::NotACall;
            }
            Unfit::Refused(Header::accepted(xid, outcome))
        })?;
        Ok(Self { xid, target, procedure, claimed, identity, arguments: reader.rest() })
    }
}
