//! RPCSEC_GSS (RFC 2203): calls that Kerberos has signed or encrypted.
//!
//! [`Gss::open`] and [`Sealed`] turn such a call into a plain one, which is admitted like any other.
//! Its [`Seal`] protects the reply. The cache therefore sees no sequence number, and a resend, which
//! has a new one, gets the first results under a seal of its own.

mod contexts;
mod kerberos;
mod mechanism;
mod seal;
#[cfg(test)]
mod tests;
#[cfg(any(test, fuzzing))]
pub(crate) mod toy;
mod turns;
mod window;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use dashmap::DashMap;
use pacenfs_drc::Fingerprint;
use pacenfs_xdr::gss::{self, Credential, InitResults, Service, Step};
use pacenfs_xdr::rpc::{
    Auth, AuthError, Body, Denial, Header, MessageType, Outcome, RPCSEC_GSS, Target, Xid,
};
use pacenfs_xdr::{Decode, Encode, Reader};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::contexts::{Context, Contexts, Handle, MAX_LIFETIME};
pub use self::kerberos::{Kerberos, KerberosError};
use self::mechanism::{Accepted, Ids, Mechanism, Rejected};
pub(super) use self::seal::Seal;
use self::seal::signed_header;
use self::turns::Turns;
use self::window::Window;
use super::header::CallHeader;
use super::peer::Peer;
use super::reply::{Fault, Reply, Results};
use super::security::Refusals;
use crate::export::{Flavor, Proof, Remembered};
use crate::store::Caller;

/// Windows allows its own tickets, which are the largest, 48,000 bytes.
const MAX_TICKET: usize = 64 << 10;
/// How many tickets are checked at once, each on a thread that serves no calls.
const MAX_ACCEPTING: usize = 2;
/// From this size, a message's cryptography takes much longer than handing it to [`Turns`] does.
pub(super) const BULKY: usize = 4096;

pub(super) struct Gss {
    mechanism: Arc<dyn Mechanism>,
    contexts: Mutex<Contexts>,
    accepting: Arc<Semaphore>,
    turns: Arc<Turns>,
    users: Arc<Remembered<Arc<str>, Ids>>,
    /// The calls that are under way, each with the seal of its latest resend.
    resends: DashMap<Fingerprint, Option<Seal>, foldhash::fast::RandomState>,
    refused: AtomicU64,
    refusals: Refusals,
}

/// What a message with this flavor turns out to be.
pub(super) enum Opened {
    Call(Sealed),
    /// A NULL call that asks for a context.
    Init {
        header: CallHeader,
        ticket: Bytes,
    },
    Answer(Reply),
    Replay,
}

/// A call whose header is true, and whose arguments are yet to be opened.
pub(super) struct Sealed {
    /// For a message that has only the plain arguments.
    pub header: CallHeader,
    pub proof: Arc<Proof>,
    pub seal: Seal,
    body: Bytes,
}

impl Sealed {
    pub fn is_costly(&self) -> bool {
        self.seal.is_costly(self.body.len())
    }

    /// `None` if they are not what the client sent.
    pub fn arguments(&self) -> Option<Bytes> {
        self.seal.open(self.body.clone())
    }

    pub async fn with_arguments_in_turn(self, gss: Arc<Gss>) -> (Self, Option<Bytes>) {
        let arguments = self.seal.open_in_turn(&gss.turns, self.body.clone()).await;
        (self, arguments)
    }
}

/// What is left to do for a call that has been admitted.
pub(super) enum Duty {
    Seal(Sealing),
    Accept(Arc<Gss>, Bytes),
}

/// A client takes only a reply to the sequence number that it sent last.
pub(super) struct Sealing {
    gss: Arc<Gss>,
    call: Fingerprint,
    own: Option<Seal>,
}

impl Sealing {
    pub fn spend(&mut self) {
        self.own.iter_mut().for_each(Seal::spend);
    }

    pub fn apply(mut self, reply: Reply) -> Reply {
        self.take_latest().apply(reply)
    }

    pub async fn apply_in_turn(mut self, xid: Xid, reply: Reply) -> Reply {
        let seal = self.take_latest();
        if seal.is_costly(reply.head.len() + reply.payload.len()) {
            seal.apply_in_turn(&self.gss.turns, xid, reply).await
        } else {
            seal.apply(reply)
        }
    }

    fn take_latest(&mut self) -> Seal {
        self.spend();
        let latest = self.gss.resends.remove(&self.call).and_then(|(_, resend)| resend);
        let own = self.own.take().expect("only this takes the call's seal");
        latest.into_iter().fold(own, Seal::or_later)
    }
}

impl Drop for Sealing {
    fn drop(&mut self) {
        if self.own.is_some() {
            self.gss.resends.remove(&self.call);
        }
    }
}

impl Gss {
    pub fn new(Kerberos(mechanism): Kerberos, refusals: Refusals) -> Self {
        let contexts = Contexts::new(Instant::now()).into();
        let accepting = Arc::new(Semaphore::new(MAX_ACCEPTING));
        let users = Remembered::new("the user", mechanism.users());
        Self {
            mechanism,
            contexts,
            accepting,
            turns: Arc::default(),
            users,
            resends: DashMap::default(),
            refused: 0.into(),
            refusals,
        }
    }

    pub fn contexts(&self) -> usize {
        self.contexts.lock().len()
    }

    pub fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    pub fn open(&self, peer: &Peer, xid: Xid, message: &Bytes, now: Instant) -> Opened {
        self.try_open(peer, message, now).unwrap_or_else(|error| Opened::Answer(denied(xid, error)))
    }

    fn try_open(&self, peer: &Peer, message: &Bytes, now: Instant) -> Result<Opened, AuthError> {
        let (mut reader, bad) = (Reader::new(message), |_| AuthError::BadCredential);
        let xid: Xid = reader.read().map_err(bad)?;
        reader.read::<MessageType>().map_err(bad)?;
        let target: Target = reader.read().map_err(bad)?;
        let credential: Auth<'_> = reader.read().map_err(bad)?;
        let signed = &message[..message.len() - reader.rest().len()];
        let verifier: Auth<'_> = reader.read().map_err(|_| AuthError::BadVerifier)?;
        let body_at = message.len() - reader.rest().len();
        let Credential { version, step, sequence, service, handle } =
            Credential::from_bytes(credential.body.0).map_err(bad)?;
        if version != gss::VERSION || step != Step::Data && target.procedure != 0 {
            return Err(AuthError::BadCredential);
        }
        match step {
            Step::Init => {
                let ticket = reader.read::<&[u8]>().ok().filter(|it| it.len() <= MAX_TICKET);
                let ticket = message.slice_ref(ticket.ok_or(AuthError::BadCredential)?);
                return Ok(Opened::Init {
                    header: CallHeader::opened(xid, target, None, body_at),
                    ticket,
                });
            }
            // Kerberos never needs it.
            Step::ContinueInit => return Err(AuthError::GssCredentialProblem),
            Step::Data | Step::Destroy => {}
        }
        let service = Service::from_bytes(&service.to_be_bytes()).map_err(bad)?;

        // These two are routine, as after a restart. The client makes a new context.
        let handle = Handle::try_from(handle.0).map_err(|_| AuthError::GssCredentialProblem)?;
        let context = self.contexts.lock().find(&handle).ok_or(AuthError::GssCredentialProblem)?;
        let (client, principal) = (peer.client().address, &context.principal);
        if verifier.flavor != RPCSEC_GSS || !context.keys.lock().verify(signed, verifier.body.0) {
            self.refuse(client, principal, "its header was altered on its way; check the network");
            return Err(AuthError::GssCredentialProblem);
        }
        if now >= context.expires || sequence >= gss::MAX_SEQUENCE {
            self.contexts.lock().remove(&handle);
            return Err(AuthError::GssContextProblem);
        }
        let Some(seal) = Seal::take(Arc::clone(&context), sequence, service) else {
            let cause = "it is a replay, or came far too late; if this goes on, check the network";
            self.refuse(client, principal, cause);
            return Ok(Opened::Replay);
        };
        if step == Step::Destroy {
            self.contexts.lock().remove(&handle);
            let done = Reply::new(xid, Ok(Results::new(&())));
            return Ok(Opened::Answer(seal.for_header_only().apply(done)));
        }
        self.contexts.lock().note_use(&handle);

        let flavor = match service {
            Service::None => Flavor::Krb5,
            Service::Integrity => Flavor::Krb5i,
            Service::Privacy => Flavor::Krb5p,
        };
        let uid = context.user.as_ref().map(|user| user.uid);
        let proof = Proof::of_principal(peer.proof.as_deref(), principal, uid, flavor);
        let header = CallHeader::opened(xid, target, context.user.clone(), 0);
        Ok(Opened::Call(Sealed { header, body: message.slice(body_at..), proof, seal }))
    }

    /// The reply to a call whose arguments could not be opened.
    pub fn refuse_altered(&self, peer: &Peer, Sealed { header, seal, .. }: Sealed) -> Reply {
        let cause = "its arguments were altered on their way; check the network";
        self.refuse(peer.client().address, seal.principal(), cause);
        seal.apply(Reply::new(header.xid, Err(Fault::GarbageArguments)))
    }

    fn refuse(&self, client: SocketAddr, principal: &str, cause: &str) {
        self.count_refusal(client);
        tracing::warn!(%client, ?principal, "refused a Kerberos call: {cause}");
    }

    fn count_refusal(&self, client: SocketAddr) {
        self.refused.fetch_add(1, Relaxed);
        self.refusals.tell(client, "KERBEROS", None);
    }

    pub fn begin(self: &Arc<Self>, call: Fingerprint, seal: Seal) -> Sealing {
        self.resends.insert(call, None);
        Sealing { gss: Arc::clone(self), call, own: Some(seal) }
    }

    /// Has the reply to `call` sealed for its resend. Fails if that call has just ended.
    pub fn merge(&self, call: Fingerprint, mut seal: Seal) -> bool {
        let Some(mut latest) = self.resends.get_mut(&call) else { return false };
        seal.spend();
        *latest = latest.take().into_iter().chain([seal]).reduce(Seal::or_later);
        true
    }

    /// Frees the sequence number of a `message` that has been opened and merged, and has had no effect.
    pub fn give_back(&self, message: &[u8]) -> Option<()> {
        let Body::Call { credential, .. } = Header::from_bytes(message).ok()?.body else {
            return None;
        };
        let Credential { sequence, handle, .. } = Credential::from_bytes(credential.body.0).ok()?;
        let context = self.contexts.lock().find(handle.0.try_into().ok()?)?;
        context.window.lock().give_back(sequence);
        Some(())
    }

    /// Makes a context, or says why not.
    pub async fn accept(self: Arc<Self>, client: SocketAddr, xid: Xid, ticket: Bytes) -> Reply {
        let turn = Arc::clone(&self.accepting).acquire_owned().await;
        let mechanism = Arc::clone(&self.mechanism);
        let checking = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            mechanism.accept(&ticket)
        });
        let reply = match checking.await {
            Ok(Ok(accepted)) => self.establish(client, xid, accepted).await,
            Ok(Err(Rejected { major, minor, cause })) => {
                self.count_refusal(client);
                tracing::warn!(%client, "refused a Kerberos ticket: {cause}");
                let results = InitResults { handle: &[], major, minor, window: 0, token: &[] };
                Some(Reply::new(xid, Ok(Results::new(&results))))
            }
            Err(_) => None,
        };
        reply.unwrap_or_else(|| Reply::new(xid, Err(Fault::SystemError)))
    }

    async fn establish(&self, client: SocketAddr, xid: Xid, accepted: Accepted) -> Option<Reply> {
        let Accepted { mut keys, bulk_keys, token, principal, user_name, lifetime } = accepted;
        let user = match user_name {
            // In an outage it gets no context, or it would be anonymous while its ticket lasts.
            Some(name) => {
                self.users.get(name.into()).await?.map(|(uid, gid)| Caller::new(uid, gid))
            }
            None => None,
        };
        let mut handle = Handle::default();
        getrandom::fill(&mut handle).ok()?;
        let mut head = signed_header(&mut *keys, xid, window::SIZE, Outcome::Success)?;
        InitResults { handle: &handle, major: 0, minor: 0, window: window::SIZE, token: &token }
            .encode(&mut head);
        match &user {
            Some(user) => tracing::debug!(%client, ?principal, uid = user.uid, "accepted a ticket"),
            None => {
                tracing::info!(%client, ?principal, "this principal is no user here, so it is anonymous")
            }
        }
        let now = Instant::now();
        let (keys, bulk_keys, window) = (keys.into(), bulk_keys.into(), Window::new().into());
        let (address, expires) = (client.ip(), now + lifetime.min(MAX_LIFETIME));
        let context = Context { principal, address, user, expires, keys, bulk_keys, window };
        self.contexts.lock().add(handle, context, now);
        Some(Reply { head, payload: Bytes::new() })
    }
}

fn denied(xid: Xid, error: AuthError) -> Reply {
    Reply::without_results(Header::denied(xid, Denial::Auth { error }))
}

/// A length within a reply.
fn word(len: usize) -> u32 {
    len as u32
}
