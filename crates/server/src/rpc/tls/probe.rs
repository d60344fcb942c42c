//! The call that asks for TLS, and its reply (RFC 9289, section 4.1). Both have their record marks.

use pacenfs_xdr::rpc::{AUTH_TLS, Auth, Body, Header, Outcome, ReplyStatus, VERSION, Xid};
use pacenfs_xdr::{Decode, Encode, Opaque, record};

/// No call is shorter.
pub(crate) const LEN: usize = 44;

/// The reply, if `start` is a NULL call that asks for TLS.
pub(crate) fn consent(start: &[u8]) -> Option<Vec<u8>> {
    let verifier = Auth { body: Opaque::new(b"STARTTLS"), ..Auth::default() };
    let status = ReplyStatus::Accepted { verifier, outcome: Outcome::Success };
    let reply = Header { xid: xid_of(start)?, body: Body::Reply { status } }.to_bytes();
    Some([&record::mark(reply.len())[..], &reply].concat())
}

fn xid_of(start: &[u8]) -> Option<Xid> {
    let Header { xid, body } =
        Header::from_bytes(start.strip_prefix(&record::mark(LEN - 4))?).ok()?;
    let Body::Call { target, credential, verifier } = body else { return None };
    let is_null = target.rpc_version == VERSION && target.procedure == 0;
    (is_null && credential.flavor == AUTH_TLS && verifier == Auth::default()).then_some(xid)
}
