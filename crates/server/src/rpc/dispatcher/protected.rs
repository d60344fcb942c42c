//! Admitting a call whose credential is for Kerberos, or asks for TLS.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use pacenfs_xdr::rpc::{AuthError, Denial, Header, RPCSEC_GSS, Target, Xid};

use super::{Admission, Dispatcher};
use crate::export::{Account, Client, Errand};
use crate::rpc::gss::{BULKY, Duty, Gss, Opened, Sealed};
use crate::rpc::header::{CallHeader, HeaderError};
use crate::rpc::peer::Peer;

type Unsealed = BoxFuture<'static, (Sealed, Option<Bytes>)>;

/// A connection's message that waits to be checked or decrypted, if it has one.
#[derive(Default)]
pub(crate) struct Unsealing(Option<(Bytes, Unsealed)>);

impl Dispatcher {
    /// Like [`Self::admit`], but a large call with Kerberos waits its turn for a core. Offer the
    /// message again when the task is woken.
    #[inline]
    pub fn poll_admit(
        &self,
        peer: &Peer,
        message: &Bytes,
        unsealing: &mut Unsealing,
        cx: &mut Context<'_>,
    ) -> Poll<Admission> {
        match &self.security.gss {
            Some(gss) if message.len() >= BULKY => {
                self.poll_admit_bulky(gss, peer, message, unsealing, cx)
            }
            _ => Poll::Ready(self.admit(peer.clone(), message)),
        }
    }

    fn poll_admit_bulky(
        &self,
        gss: &Arc<Gss>,
        peer: &Peer,
        message: &Bytes,
        Unsealing(slot): &mut Unsealing,
        cx: &mut Context<'_>,
    ) -> Poll<Admission> {
        // Another message may have been put in front of the one that was begun.
        slot.take_if(|(begun, _)| begun.as_ptr() != message.as_ptr());
        let (_, unsealed) = match slot {
            Some(begun) => begun,
            None => {
                let Err(HeaderError::Protected(xid, _, RPCSEC_GSS)) = CallHeader::parse(message)
                else {
                    return Poll::Ready(self.admit(peer.clone(), message));
                };
                let sealed = match gss.open(peer, xid, message, Instant::now()) {
                    Opened::Call(sealed) if sealed.is_costly() => sealed,
                    opened => {
                        return Poll::Ready(self.admit_gss(gss, peer.clone(), opened, message));
                    }
                };
                slot.insert((
                    message.clone(),
                    Box::pin(sealed.with_arguments_in_turn(Arc::clone(gss))),
                ))
            }
        };
        let (sealed, arguments) = ready!(unsealed.as_mut().poll(cx));
        *slot = None;
        Poll::Ready(self.admit_unsealed(gss, peer.clone(), sealed, arguments))
    }

    #[cold]
    pub(super) fn admit_protected(
        &self,
        peer: Peer,
        (xid, target, flavor): (Xid, Target, u32),
        message: &Bytes,
    ) -> Admission {
        let mechanism = if flavor == RPCSEC_GSS { "KERBEROS" } else { "TLS" };
        let cause = match (&self.security.gss, &self.security.tls) {
            (Some(gss), _) if flavor == RPCSEC_GSS => {
                let opened = gss.open(&peer, xid, message, Instant::now());
                return self.admit_gss(gss, peer, opened, message);
            }
            _ if flavor == RPCSEC_GSS => {
                "Kerberos, which is off; start the server with --keytab FILE"
            }
            (_, None) => "TLS, which is off; start the server with --tls DIR",
            (_, Some(_)) => "TLS, which only the first call of a TCP connection can begin",
        };
        tracing::warn!(client = %peer.client().address, "refused a call: it asks for {cause}");
        self.security.refusals.tell(peer.client().address, mechanism, peer.proof.as_deref());
        let denial = Denial::Auth { error: AuthError::RejectedCredential };
        self.unsupported(&peer, target, Header::denied(xid, denial))
    }

    /// For a message that was merged with a call too late for its reply, and will be admitted again.
    pub fn undo_merge(&self, message: &[u8]) {
        if let Some(gss) = &self.security.gss
            && let Err(HeaderError::Protected(.., RPCSEC_GSS)) = CallHeader::parse(message)
        {
            gss.give_back(message);
        }
    }

    fn admit_gss(&self, gss: &Arc<Gss>, peer: Peer, opened: Opened, message: &Bytes) -> Admission {
        match opened {
            Opened::Answer(reply) => Admission::Answer(reply),
            Opened::Replay => Admission::Ignore,
            Opened::Init { header, ticket } => {
                // A stranger's ticket is not even parsed. But rpc.gssd calls in clear, and from a
                // socket of the user's, so only its address says whose mount it calls for.
                let mut client = Client { errand: Errand::Mount, ..peer.client() };
                if matches!(client.account, Account::Other(_)) {
                    client.account = Account::Root;
                }
                let table = self.exports().table();
                match table.place(&[], &client) {
                    Ok(Some(_)) => {}
                    Ok(None) => {
                        self.security.refusals.tell(client.address, "KERBEROS", None);
                        return self.refuse_stranger(header.xid, &client, &table);
                    }
                    Err(_) => return Admission::Later,
                }
                let mut admission = self.admit_call(peer, header, message);
                if let Admission::Run(call) = &mut admission {
                    call.duty = Some(Box::new(Duty::Accept(Arc::clone(gss), ticket)));
                }
                admission
            }
            Opened::Call(sealed) => {
                let arguments = sealed.arguments();
                self.admit_unsealed(gss, peer, sealed, arguments)
            }
        }
    }

    fn admit_unsealed(
        &self,
        gss: &Arc<Gss>,
        mut peer: Peer,
        sealed: Sealed,
        arguments: Option<Bytes>,
    ) -> Admission {
        let Some(arguments) = arguments else {
            return Admission::Answer(gss.refuse_altered(&peer, sealed));
        };
        let Sealed { header, proof, seal, .. } = sealed;
        peer.proof = Some(proof);
        match self.admit_call(peer, header, &arguments) {
            Admission::Run(mut call) => {
                call.duty = Some(Box::new(Duty::Seal(gss.begin(call.fingerprint, seal))));
                Admission::Run(call)
            }
            Admission::Answer(reply) => Admission::Answer(seal.apply(reply)),
            Admission::Replay(reply) => Admission::Replay(seal.apply(reply)),
            Admission::Merged(call) => {
                if gss.merge(call, seal) {
                    Admission::Merged(call)
                } else {
                    Admission::Later
                }
            }
            unanswered @ (Admission::Later | Admission::Ignore) => unanswered,
        }
    }
}
