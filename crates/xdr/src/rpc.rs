//! ONC RPC version 2 (RFC 5531). A message is a header, then the arguments or results.

use crate::{Decode, Encode, Opaque, Words};

/// The only version of RPC.
pub const VERSION: u32 = 2;
/// The flavor of a call without credentials.
pub const AUTH_NONE: u32 = 0;
/// The flavor whose body is an [`AuthSys`].
pub const AUTH_SYS: u32 = 1;
/// The flavor whose body is a [`gss::Credential`](crate::gss::Credential).
pub const RPCSEC_GSS: u32 = 6;
/// The flavor of a NULL call that asks for TLS (RFC 9289).
pub const AUTH_TLS: u32 = 7;
/// Set in the mark before the last fragment of a TCP record; the other bits are its length.
pub const LAST_FRAGMENT: u32 = 1 << 31;

/// The arguments of one procedure, tied to its numbers and its results.
pub trait Arguments: Encode {
    /// The program's number.
    const PROGRAM: u32;
    /// The program's version.
    const VERSION: u32;
    /// The procedure's number.
    const PROCEDURE: u32;
    /// What follows the header of a successful reply.
    type Results<'r>: Encode + Decode<'r>;
}

newtypes! {
    /// The number that pairs a reply with its call.
    Xid(u32);
}

structs! {
    /// `rpc_msg`, up to the arguments or results.
    Header<'a> { xid: Xid, body: Body<'a> }

    /// The part of `call_body` that says what is called. It can be read when the rest cannot.
    Target { rpc_version: u32, program: u32, version: u32, procedure: u32 }

    /// `opaque_auth`: a credential or a verifier. The default is AUTH_NONE.
    #[derive(Default)]
    Auth<'a> { flavor: u32, body: Opaque<'a, 400> }

    /// `authsys_parms`.
    #[derive(Default)]
    AuthSys<'a> { stamp: u32, machine: Opaque<'a, 255>, uid: u32, gid: u32, groups: Words<'a, 16> }
}

unions! {
    /// What follows the xid.
    Body<'a> {
        0 => Call { target: Target, credential: Auth<'a>, verifier: Auth<'a> },
        1 => Reply { status: ReplyStatus<'a> },
    }

    /// `reply_body`.
    ReplyStatus<'a> {
        0 => Accepted { verifier: Auth<'a>, outcome: Outcome },
        1 => Denied { reason: Denial },
    }

    /// `accept_stat`, with what each value carries.
    Outcome {
        0 => Success,
        1 => ProgramUnavailable,
        2 => ProgramMismatch { low: u32, high: u32 },
        3 => ProcedureUnavailable,
        4 => GarbageArguments,
        5 => SystemError,
    }

    /// `rejected_reply`.
    Denial {
        0 => RpcMismatch { low: u32, high: u32 },
        1 => Auth { error: AuthError },
    }
}

enums! {
    /// `msg_type`: the word that begins a [`Body`].
    MessageType { Call = 0, Reply = 1 }

    /// `auth_stat`, without the values of Kerberos 4.
    #[non_exhaustive]
    AuthError {
        BadCredential = 1,
        RejectedCredential = 2,
        BadVerifier = 3,
        RejectedVerifier = 4,
        TooWeak = 5,
        InvalidResponse = 6,
        Failed = 7,
        GssCredentialProblem = 13,
        GssContextProblem = 14,
    }
}

impl Target {
    /// The procedure that takes `A`.
    pub const fn of<A: Arguments>() -> Self {
        Self {
            rpc_version: VERSION,
            program: A::PROGRAM,
            version: A::VERSION,
            procedure: A::PROCEDURE,
        }
    }
}

impl<'a> Header<'a> {
    /// The header of a call, with no verifier.
    pub fn call(xid: Xid, target: Target, credential: Auth<'a>) -> Self {
        Self { xid, body: Body::Call { target, credential, verifier: Auth::default() } }
    }

    /// The header of a reply to a call whose credentials were accepted.
    pub fn accepted(xid: Xid, outcome: Outcome) -> Self {
        let status = ReplyStatus::Accepted { verifier: Auth::default(), outcome };
        Self { xid, body: Body::Reply { status } }
    }

    /// The whole reply to a call that was denied.
    pub fn denied(xid: Xid, reason: Denial) -> Self {
        Self { xid, body: Body::Reply { status: ReplyStatus::Denied { reason } } }
    }

    /// Whether this is a reply that results follow.
    pub fn is_success(&self) -> bool {
        matches!(
            self.body,
            Body::Reply { status: ReplyStatus::Accepted { outcome: Outcome::Success, .. } }
        )
    }
}
