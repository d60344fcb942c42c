//! RFC 5531, section 9 and appendix A.

use pacenfs_xdr::Words;
use pacenfs_xdr::rpc::*;

use crate::oracle::Oracle;

fn opaque_auth(o: &mut Oracle) -> Auth<'static> {
    Auth { flavor: o.uint(), body: o.opaque(400) }
}

fn call_body(o: &mut Oracle) -> Body<'static> {
    let target =
        Target { rpc_version: o.uint(), program: o.uint(), version: o.uint(), procedure: o.uint() };
    Body::Call { target, credential: opaque_auth(o), verifier: opaque_auth(o) }
}

fn accepted_reply(o: &mut Oracle) -> ReplyStatus<'static> {
    let verifier = opaque_auth(o);
    let outcome = o.switch(&[
        (0, |_| Outcome::Success),
        (1, |_| Outcome::ProgramUnavailable),
        (2, |o| Outcome::ProgramMismatch { low: o.uint(), high: o.uint() }),
        (3, |_| Outcome::ProcedureUnavailable),
        (4, |_| Outcome::GarbageArguments),
        (5, |_| Outcome::SystemError),
    ]);
    ReplyStatus::Accepted { verifier, outcome }
}

pub const AUTH_STAT: &[(i32, AuthError)] = &[
    (1, AuthError::BadCredential),
    (2, AuthError::RejectedCredential),
    (3, AuthError::BadVerifier),
    (4, AuthError::RejectedVerifier),
    (5, AuthError::TooWeak),
    (6, AuthError::InvalidResponse),
    (7, AuthError::Failed),
    (13, AuthError::GssCredentialProblem),
    (14, AuthError::GssContextProblem),
];

fn rejected_reply(o: &mut Oracle) -> ReplyStatus<'static> {
    let reason = o.switch(&[
        (0, |o| Denial::RpcMismatch { low: o.uint(), high: o.uint() }),
        (1, |o| Denial::Auth { error: o.one_of(AUTH_STAT) }),
    ]);
    ReplyStatus::Denied { reason }
}

fn reply_body(o: &mut Oracle) -> Body<'static> {
    Body::Reply { status: o.switch(&[(0, accepted_reply), (1, rejected_reply)]) }
}

mod rpc_msg {
    use super::*;
    properties!(|o| Header {
        xid: Xid(o.uint()),
        body: o.switch(&[(0, call_body), (1, reply_body)])
    });
}

mod accepted_reply {
    use super::*;
    properties!(|o| o.switch(&[(0, accepted_reply)]));
}

mod authsys_parms {
    use super::*;
    properties!(|o| AuthSys {
        stamp: o.uint(),
        machine: o.opaque(255),
        uid: o.uint(),
        gid: o.uint(),
        groups: Words(o.uints(16)),
    });
}
