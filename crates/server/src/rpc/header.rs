//! Reading a call's header, and every RPC-level reason to refuse it (RFC 5531, section 9).

use pacenfs_xdr::rpc::{
    self, AUTH_NONE, AUTH_SYS, Auth, AuthError, AuthSys, Denial, Header, MessageType, Outcome,
    Target, Xid,
};
use pacenfs_xdr::{Decode, Reader, mount, nfs};

use super::Class;
use crate::store::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Procedure {
    Nfs(nfs::Procedure),
    Mount(mount::Procedure),
}

impl Procedure {
    fn of(target: Target) -> Result<Self, Outcome> {
        let only = |version| Err(Outcome::ProgramMismatch { low: version, high: version });
        let procedure = match (target.program, target.version) {
            (nfs::PROGRAM, nfs::VERSION) => target.procedure.try_into().map(Self::Nfs),
            (mount::PROGRAM, mount::VERSION) => target.procedure.try_into().map(Self::Mount),
            (nfs::PROGRAM, _) => return only(nfs::VERSION),
            (mount::PROGRAM, _) => return only(mount::VERSION),
            _ => return Err(Outcome::ProgramUnavailable),
        };
        procedure.map_err(|_| Outcome::ProcedureUnavailable)
    }

    pub fn class(self) -> Class {
        use nfs::Procedure::{
            Commit, Create, Link, MkDir, MkNod, Read, Remove, Rename, RmDir, SetAttr, Symlink,
            Write,
        };
        match self {
            Self::Nfs(Read) => Class::Read,
            Self::Nfs(Write) => Class::Write,
            Self::Nfs(Commit) => Class::Commit,
            Self::Nfs(
                SetAttr | Create | MkDir | Symlink | MkNod | Remove | RmDir | Rename | Link,
            ) => Class::Change,
            Self::Nfs(_) | Self::Mount(_) => Class::Query,
        }
    }
}

pub(super) enum Unfit {
    /// No reply is possible, or one could start two servers answering each other for ever.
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
    pub fn new(message: &'a [u8]) -> Result<Self, Unfit> {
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
        let procedure = Procedure::of(target)
            .map_err(|outcome| Unfit::Refused(Header::accepted(xid, outcome)))?;
        Ok(Self { xid, target, procedure, claimed, identity, arguments: reader.rest() })
    }
}
