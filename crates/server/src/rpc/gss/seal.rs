//! Protecting a reply as its call was protected (RFC 2203, sections 5.3.2 and 5.3.3.2).

use std::sync::Arc;

use bytes::Bytes;
use pacenfs_xdr::gss::Service;
use pacenfs_xdr::rpc::{Auth, AuthError, Body, Header, Outcome, RPCSEC_GSS, ReplyStatus, Xid};
use pacenfs_xdr::{Decode, Encode, Opaque, Reader, padding};

use super::contexts::Context;
use super::mechanism::Keys;
use super::{denied, word};
use crate::rpc::reply::Reply;

/// More than a reply's header, and the checksums and lengths around its results.
const ROOM: usize = 256;

/// One call's sequence number, which it has taken from its context's window.
pub(in crate::rpc) struct Seal {
    context: Arc<Context>,
    sequence: u32,
    service: Service,
    is_spent: bool,
}

impl Seal {
    /// `None` for a replay.
    pub(super) fn take(context: Arc<Context>, sequence: u32, service: Service) -> Option<Self> {
        let is_new = context.window.lock().take(sequence);
        is_new.then(|| Self { context, sequence, service, is_spent: false })
    }

    /// The call may now take effect, so its number is never accepted again.
    pub fn spend(&mut self) {
        self.is_spent = true;
    }

    /// Of two copies of a call, the one that the client sent last, whichever was read first.
    pub(super) fn or_later(self, read_next: Self) -> Self {
        let is_comparable = Arc::ptr_eq(&self.context, &read_next.context);
        if is_comparable && self.sequence > read_next.sequence { self } else { read_next }
    }

    /// Signs only the header, as for a call that makes or ends a context.
    pub(super) fn for_header_only(mut self) -> Self {
        self.service = Service::None;
        self
    }

    pub fn apply(mut self, reply: Reply) -> Reply {
        self.spend();
        let mut reader = Reader::new(&reply.head);
        let Ok(Header { xid, body: Body::Reply { status: ReplyStatus::Accepted { outcome, .. } } }) =
            reader.read()
        else {
            // A denial has no place for a verifier.
            return reply;
        };
        let sealed = self.protect(xid, outcome, reader.rest(), &reply.payload);
        sealed.unwrap_or_else(|| denied(xid, AuthError::GssContextProblem))
    }

    fn protect(
        &self,
        xid: Xid,
        outcome: Outcome,
        results: &[u8],
        payload: &Bytes,
    ) -> Option<Reply> {
        let keys = &mut **self.context.keys.lock();
        let mut head = signed_header(keys, xid, self.sequence, outcome)?;
        if outcome != Outcome::Success || self.service == Service::None {
            head.extend_from_slice(results);
            return Some(Reply { head, payload: payload.clone() });
        }
        let parts = [&self.sequence.to_be_bytes(), results, payload, padding(payload.len())];
        if self.service == Service::Privacy {
            let payload = keys.encrypt(&parts.concat())?;
            word(payload.len()).encode(&mut head);
            return Some(Reply { head, payload });
        }
        let len = parts.iter().map(|part| part.len()).sum();
        head.reserve_exact(len + ROOM);
        word(len).encode(&mut head);
        parts.iter().for_each(|part| head.extend_from_slice(part));
        let checksum = keys.sign(&head[head.len() - len..])?;
        (&checksum[..]).encode(&mut head);
        Some(Reply { head, payload: Bytes::new() })
    }

    /// The sequence number and the arguments in `body`. `None` if they are not what the client sent.
    pub(super) fn open(&self, body: Bytes) -> Option<Bytes> {
        let keys = || self.context.keys.lock();
        let data = if self.service == Service::Privacy {
            keys().decrypt(<&[u8]>::from_bytes(&body).ok()?)?
        } else {
            let pacenfs_xdr::gss::Signed { data, checksum } = Decode::from_bytes(&body).ok()?;
            keys().verify(data, checksum).then(|| body.slice_ref(data))?
        };
        data.starts_with(&self.sequence.to_be_bytes()).then_some(data)
    }
}

/// A transport may offer a message again, if the server could not take it the first time.
impl Drop for Seal {
    fn drop(&mut self) {
        if !self.is_spent {
            self.context.window.lock().give_back(self.sequence);
        }
    }
}

/// The header of a reply whose verifier is the checksum of `number`.
pub(super) fn signed_header(
    keys: &mut dyn Keys,
    xid: Xid,
    number: u32,
    outcome: Outcome,
) -> Option<Vec<u8>> {
    let checksum = keys.sign(&number.to_be_bytes())?;
    let verifier = Auth { flavor: RPCSEC_GSS, body: Opaque::new(&checksum) };
    let status = ReplyStatus::Accepted { verifier, outcome };
    Some(Header { xid, body: Body::Reply { status } }.to_bytes())
}
