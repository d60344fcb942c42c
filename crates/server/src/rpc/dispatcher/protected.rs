//! Admitting a call whose credential is for Kerberos, or asks for TLS.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use pacenfs_xdr::rpc::{AuthError, Denial, Header, RPCSEC_GSS, Target, Xid};

use super::{Admission, Dispatcher};
use crate::export::{Account, Client, Errand};
use crate::rpc::gss::{Duty, Gss, Opened};
use crate::rpc::header::{CallHeader, HeaderError};
use crate::rpc::peer::Peer;

impl Dispatcher {
    #[cold]
    pub(super) fn admit_protected(
        &self,
        peer: Peer,
        (xid, target, flavor): (Xid, Target, u32),
        message: &Bytes,
    ) -> Admission {
        let cause = match (&self.security.gss, &self.security.tls) {
            (Some(gss), _) if flavor == RPCSEC_GSS => {
                return self.admit_gss(gss, peer, xid, message);
            }
            _ if flavor == RPCSEC_GSS => {
                "Kerberos, which is off; start the server with --keytab FILE"
            }
            (_, None) => "TLS, which is off; start the server with --tls DIR",
            (_, Some(_)) => "TLS, which only the first call of a TCP connection can begin",
        };
        tracing::warn!(client = %peer.client().address, "refused a call: it asks for {cause}");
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

    fn admit_gss(&self, gss: &Arc<Gss>, mut peer: Peer, xid: Xid, message: &Bytes) -> Admission {
        match gss.open(&peer, xid, message, Instant::now()) {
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
                    Ok(None) => return self.refuse_stranger(xid, &client, &table),
                    Err(_) => return Admission::Later,
                }
                let mut admission = self.admit_call(peer, header, message);
                if let Admission::Run(call) = &mut admission {
                    call.duty = Some(Box::new(Duty::Accept(Arc::clone(gss), ticket)));
                }
                admission
            }
            Opened::Call { header, message, proof, seal } => {
                peer.proof = Some(proof);
                match self.admit_call(peer, header, &message) {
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
    }
}
