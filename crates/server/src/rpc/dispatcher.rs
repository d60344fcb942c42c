//! What becomes of a message, before it is queued.

mod protected;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use pacenfs_drc::Fingerprint;
use pacenfs_xdr::rpc::{Header, Outcome, Target, Xid};

pub(crate) use self::protected::Unsealing;
use super::accounts::Accounts;
use super::cache::{ReplyCache, Seen};
use super::call::{Call, Context};
use super::header::{CallHeader, HeaderError};
use super::peer::{Peer, Protocol};
use super::program::Access;
use super::registry::Registry;
use super::reply::{Fault, Reply};
use super::security::Security;
use super::trace;
use crate::export::{Client, ExportKey, Exports, Table};
use crate::metrics::{CallStats, DrcStats, Meter, Rejection};

/// What a transport is to do with a message.
pub(crate) enum Admission {
    /// Run it or queue it. Dropping it frees its place in the cache.
    Run(Box<Call>),
    /// Send this RPC-level error.
    Answer(Reply),
    /// The call was finished before, with this reply.
    Replay(Reply),
    /// A copy of the call is queued or running, and its reply will serve both.
    Merged(Fingerprint),
    /// The cache cannot track the call now, or its sender's name is being looked up. It must not
    /// run, but may be admitted again.
    Later,
    /// It is not an RPC call, or its sender cannot be told just now.
    Ignore,
}

pub(crate) struct Dispatcher {
    registry: Registry,
    accounts: Accounts,
    context: Arc<Context>,
    security: Security,
}

impl Dispatcher {
    pub fn new(exports: Exports, registry: Registry, drc_entries: usize) -> io::Result<Self> {
        let (cache, meter) = (ReplyCache::new(drc_entries)?, Meter::new(registry.labels()));
        let context = Arc::new(Context { exports, programs: registry.programs(), cache, meter });
        Ok(Self { registry, accounts: Accounts::new(), context, security: Security::default() })
    }

    pub fn with_security(self, security: Security) -> Self {
        Self { security, ..self }
    }

    pub fn security(&self) -> &Security {
        &self.security
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn exports(&self) -> &Exports {
        &self.context.exports
    }

    pub fn call_stats(&self) -> CallStats {
        self.context.meter.stats()
    }

    pub fn drc_stats(&self) -> DrcStats {
        self.context.cache.stats()
    }

    /// Whether a call that a copy was merged with has yet to finish. Admitting the copy again would
    /// say so too, but count it twice.
    pub fn is_running(&self, call: Fingerprint) -> bool {
        self.context.cache.is_running(call)
    }

    /// Identifies a sender: once for a connection, or for each datagram. `local` is the address
    /// that it called, and `max_transfer` the most data that a call or reply may carry.
    pub fn peer(
        &self,
        remote: SocketAddr,
        local: SocketAddr,
        protocol: Protocol,
        max_transfer: u32,
    ) -> Peer {
        let peer = Peer::new(remote, local, protocol, max_transfer);
        let account = self.accounts.of(&peer, &self.exports().table());
        Peer { account, expected: self.security.expected(), ..peer }
    }

    /// It never blocks.
    pub fn admit(&self, peer: Peer, message: &Bytes) -> Admission {
        match CallHeader::parse(message) {
            Ok(header) => self.admit_call(peer, header, message),
            Err(HeaderError::NotACall) => Admission::Ignore,
            Err(HeaderError::Denied(xid, target, reason)) => {
                self.unsupported(&peer, target, Header::denied(xid, reason))
            }
            Err(HeaderError::Protected(xid, target, flavor)) => {
                self.admit_protected(peer, (xid, target, flavor), message)
            }
        }
    }

    #[inline(always)]
    fn admit_call(&self, mut peer: Peer, mut header: CallHeader, message: &Bytes) -> Admission {
        let Context { exports, programs, cache, meter } = &*self.context;
        let route = match self.registry.route(header.target, peer.local.port()) {
            Ok(route) => route,
            Err(outcome) => return self.unavailable(&peer, &header, outcome),
        };

        // A port can change hands while its owner is remembered. Every other call needs a handle,
        // so it is enough to look again before giving one out.
        let is_loopback = peer.remote.ip().to_canonical().is_loopback();
        if is_loopback && peer.protocol == Protocol::Udp && route.issues_handles {
            peer.account = self.accounts.of_receiver(&peer);
        }
        peer.errand = route.errand;
        let (client, table) = (peer.client(), exports.table());
        header.note_sender(&client);
        let request = header.request(message, &peer, &client, &table);
        // It waits for its sender's name here, where a slow name server holds up no one else.
        let Ok(plan) = programs[route.program].admit(&request) else { return Admission::Later };
        let needs_account = || !is_loopback || table.has_local_rule || table.tells_accounts_apart;
        match plan.access {
            Access::Unavailable => {
                return self.unavailable(&peer, &header, Outcome::ProcedureUnavailable);
            }
            // A refusal would be final. Without an answer, the client tries again.
            _ if peer.account.is_none() && needs_account() => return Admission::Ignore,
            // Refused here, it can fill neither the cache nor a queue.
            Access::Denied => {
                programs[route.program].note_denied(&request);
                return self.refuse_stranger(header.xid, &client, &table);
            }
            Access::Unprotected(shortfall) => {
                programs[route.program].note_denied(&request);
                meter.reject(Rejection::Denied);
                tracing::warn!(client = %client.address, "refused a call: {shortfall}");
                return Admission::Answer(Reply::new(header.xid, Err(Fault::TooWeak)));
            }
            Access::Open | Access::Allowed(_) => {}
        }

        // A port can change hands, or show no owner for a moment. A call must then not share the
        // answer that it would get with other rights.
        let standing =
            if route.issues_handles { client.account.is_trusted() } else { plan.is_refused };
        let fingerprint = cache.fingerprint(&peer, standing, &plan, &header, message);
        match cache.begin(plan.class, &plan.access, fingerprint) {
            Seen::New(entry) => Admission::Run(Box::new(Call {
                context: Arc::clone(&self.context),
                peer,
                message: message.clone(),
                header,
                route,
                plan,
                fingerprint,
                entry,
                duty: None,
                timing: meter.arrive(route.procedure, trace::is_enabled()),
            })),
            Seen::Running => Admission::Merged(fingerprint),
            Seen::Done(served) => Admission::Replay(Reply::new(header.xid, served)),
            Seen::Full => Admission::Later,
        }
    }

    /// The export that a call is about, told from its first bytes.
    pub fn export_of(&self, peer: &Peer, head: &[u8]) -> Option<ExportKey> {
        let header = CallHeader::parse(head).ok()?;
        let route = self.registry.route(header.target, peer.local.port()).ok()?;
        let (head, client) = (Bytes::copy_from_slice(head), peer.client());
        let table = self.exports().table();
        let request = header.request(&head, peer, &client, &table);
        self.context.programs[route.program].admit(&request).ok()?.export
    }

    pub fn export_count(&self) -> usize {
        self.exports().table().count()
    }

    fn refuse_stranger(&self, xid: Xid, client: &Client, table: &Table) -> Admission {
        self.context.meter.reject(Rejection::Denied);
        tracing::warn!(
            client = %client.address,
            certificate = client.names().first().map(tracing::field::debug),
            "refused a call: no rule of any export allows this client{}",
            table.local_rule_hint(client)
        );
        Admission::Answer(Reply::new(xid, Err(Fault::TooWeak)))
    }

    fn unavailable(&self, peer: &Peer, call: &CallHeader, outcome: Outcome) -> Admission {
        if peer.protocol == Protocol::Udp && self.registry.is_broadcast(call.target) {
            return Admission::Ignore;
        }
        self.unsupported(peer, call.target, Header::accepted(call.xid, outcome))
    }

    fn unsupported(&self, peer: &Peer, target: Target, answer: Header<'_>) -> Admission {
        self.context.meter.reject(Rejection::Unsupported);
        trace::log_unsupported(peer.client().address, target, &answer);
        Admission::Answer(Reply::without_results(answer))
    }
}

#[cfg(test)]
mod tests {
    use pacenfs_xdr::rpc::{Auth, Xid};
    use pacenfs_xdr::{Encode, mount, nfs, nlm, nsm};

    use super::*;
    use crate::store::MemoryStore;
    use crate::{Clients, Export, Rule, Server};

    #[tokio::test]
    async fn only_nfs_and_lock_calls_show_that_a_connection_is_no_strangers() {
        let clients = Clients::network("192.0.2.1/32".parse().unwrap());
        let export = Export::new("/m", MemoryStore::new(0)).allow(clients, Rule::default());
        let builder = Server::builder().listen(([127, 0, 0, 1], 0).into()).export(export);
        let server = builder.start().await.unwrap();
        let dispatcher = server.dispatcher();
        // `None` for a call that is refused.
        let admit = |host, target| {
            let remote = ([192, 0, 2, host], 700).into();
            let peer = dispatcher.peer(remote, server.local_addr(), Protocol::Tcp, 8192);
            let message = Header::call(Xid(1), target, Auth::default()).to_bytes().into();
            let Admission::Run(call) = dispatcher.admit(peer, &message) else { return None };
            Some(call.is_from_allowed_client())
        };
        for (target, of_client, of_stranger) in [
            (Target::of::<nfs::GetAttrArgs<'_>>(), Some(true), None),
            (Target::of::<nlm::TestArgs<'_>>(), Some(true), None),
            (Target::of::<nsm::StatArgs<'_>>(), Some(false), None),
            (Target::of::<mount::MountArgs<'_>>(), Some(false), Some(false)),
        ] {
            assert_eq!(
                (admit(1, target), admit(2, target)),
                (of_client, of_stranger),
                "{target:?}"
            );
            let null = Target { procedure: 0, ..target };
            assert_eq!([admit(1, null), admit(2, null)], [Some(false); 2], "{null:?}");
        }
    }
}
