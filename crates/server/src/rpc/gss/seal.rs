//! Protecting a reply as its call was protected (RFC 2203, sections 5.3.2 and 5.3.3.2).

use std::sync::Arc;

use bytes::Bytes;
use pacenfs_xdr::gss::{Service, Signed};
use pacenfs_xdr::rpc::{Auth, AuthError, Body, Header, Outcome, RPCSEC_GSS, ReplyStatus, Xid};
use pacenfs_xdr::{Decode, Encode, Opaque, Reader, padding};

use super::contexts::Context;
use super::mechanism::Keys;
use super::turns::Turns;
use super::{BULKY, denied, word};
use crate::rpc::reply::Reply;
use crate::store::spare;

/// More than the checksum that follows a reply's results.
const ROOM: usize = 128;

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

    pub(super) fn principal(&self) -> &str {
        &self.context.principal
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

    /// Whether `len` bytes of arguments or results take too long for a connection's task.
    pub fn is_costly(&self, len: usize) -> bool {
        self.service != Service::None && len >= BULKY
    }

    pub fn apply(self, reply: Reply) -> Reply {
        let context = Arc::clone(&self.context);
        self.apply_with(&mut **context.keys.lock(), reply)
    }

    pub(super) async fn apply_in_turn(self, turns: &Arc<Turns>, xid: Xid, reply: Reply) -> Reply {
        let context = Arc::clone(&self.context);
        let sealed = in_turn(turns, context, move |keys| self.apply_with(keys, reply)).await;
        sealed.unwrap_or_else(|| denied(xid, AuthError::GssContextProblem))
    }

    fn apply_with(mut self, keys: &mut dyn Keys, reply: Reply) -> Reply {
        self.spend();
        let mut reader = Reader::new(&reply.head);
        let Ok(Header { xid, body: Body::Reply { status: ReplyStatus::Accepted { outcome, .. } } }) =
            reader.read()
        else {
            // A denial has no place for a verifier.
            return reply;
        };
        let sealed = self.protect(keys, xid, outcome, reader.rest(), &reply.payload);
        sealed.unwrap_or_else(|| denied(xid, AuthError::GssContextProblem))
    }

    fn protect(
        &self,
        keys: &mut dyn Keys,
        xid: Xid,
        outcome: Outcome,
        results: &[u8],
        payload: &Bytes,
    ) -> Option<Reply> {
        let mut head = signed_header(keys, xid, self.sequence, outcome)?;
        if outcome != Outcome::Success || self.service == Service::None {
            head.extend_from_slice(results);
            return Some(Reply { head, payload: payload.clone() });
        }
        let parts = [&self.sequence.to_be_bytes(), results, payload, padding(payload.len())];
        let len = parts.iter().map(|part| part.len()).sum();
        let mut data = spare::take(len + ROOM);
        parts.iter().for_each(|part| data.extend_from_slice(part));
        if self.service == Service::Privacy {
            let payload = keys.encrypt(&spare::lend(data))?;
            word(payload.len()).encode(&mut head);
            return Some(Reply { head, payload });
        }
        word(len).encode(&mut head);
        let checksum = keys.sign(&data)?;
        (&checksum[..]).encode(&mut data);
        Some(Reply { head, payload: spare::lend(data) })
    }

    /// The arguments in a call's `body`. `None` if they are not what the client sent.
    pub(super) fn open(&self, body: Bytes) -> Option<Bytes> {
        open(&mut **self.context.keys.lock(), self.service, self.sequence, body)
    }

    pub(super) async fn open_in_turn(&self, turns: &Arc<Turns>, body: Bytes) -> Option<Bytes> {
        let (context, service, sequence) = (Arc::clone(&self.context), self.service, self.sequence);
        in_turn(turns, context, move |keys| open(keys, service, sequence, body)).await?
    }
}

fn open(keys: &mut dyn Keys, service: Service, sequence: u32, body: Bytes) -> Option<Bytes> {
    let data = match service {
        Service::None => return Some(body),
        Service::Integrity => {
            let Signed { data, checksum } = Decode::from_bytes(&body).ok()?;
            keys.verify(data, checksum).then(|| body.slice_ref(data))?
        }
        Service::Privacy => keys.decrypt(<&[u8]>::from_bytes(&body).ok()?)?,
    };
    data.strip_prefix(&sequence.to_be_bytes()).map(|arguments| data.slice_ref(arguments))
}

async fn in_turn<T: Send + 'static>(
    turns: &Arc<Turns>,
    context: Arc<Context>,
    work: impl FnOnce(&mut dyn Keys) -> T + Send + 'static,
) -> Option<T> {
    let owner = (context.address, context.principal.clone());
    turns.run(&owner, move || work(&mut **context.bulk_keys.lock())).await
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
