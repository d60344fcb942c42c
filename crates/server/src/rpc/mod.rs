//! ONC RPC: from a message to its reply, through the duplicate request cache.

mod accounts;
mod call;
mod header;
mod programs;
mod record;
mod replies;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use pacenfs_drc::Fingerprint;
use pacenfs_xdr::rpc::{AuthError, Denial, Header};
use pacenfs_xdr::{Decode, mount, nfs, nlm, nsm};

use self::accounts::Accounts;
pub(crate) use self::call::{Call, Class};
use self::header::{Parsed, Unfit};
use self::programs::Procedure;
pub(crate) use self::programs::{Programs, SERVED};
use self::replies::{Replies, Seen};
use crate::export::{Account, Client, Exports, Share, Table, Undecided};
use crate::metrics::{Meter, Rejection};
use crate::program::canonical;
pub(crate) use crate::program::{Protocol, Reply};

/// The sender of a message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    pub remote: SocketAddr,
    local: SocketAddr,
    protocol: Protocol,
    max_transfer: u32,
    /// `None` if that could not be found out, for want of a descriptor.
    account: Option<Account>,
}

impl Peer {
    fn client(&self) -> Client {
        Client {
            address: canonical(self.remote),
            account: self.account.unwrap_or(Account::Unknown),
        }
    }
}

/// What a transport is to do with a message.
#[expect(clippy::large_enum_variant, reason = "nearly every message is a call to run")]
pub(crate) enum Admission {
    /// Run it or queue it. Dropping it frees its place in the cache.
    Run(Call),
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
    exports: Exports,
    programs: Programs,
    replies: Replies,
    accounts: Accounts,
    meter: Meter,
}

impl Dispatcher {
    pub fn new(exports: Exports, programs: Programs, drc_entries: usize) -> io::Result<Self> {
        let replies = Replies::new(drc_entries)?;
        Ok(Self { exports, programs, replies, accounts: Accounts::new(), meter: record::meter() })
    }

    pub fn exports(&self) -> &Exports {
        &self.exports
    }

    pub fn call_stats(&self) -> crate::CallStats {
        self.meter.stats()
    }

    pub fn drc_stats(&self) -> crate::DrcStats {
        self.replies.stats()
    }

    /// Whether a call that a copy was merged with has yet to finish. Admitting the copy again would
    /// say so too, but count it twice.
    pub fn is_running(&self, call: Fingerprint) -> bool {
        self.replies.is_running(call)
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
        let peer = Peer { remote, local, protocol, max_transfer, account: None };
        Peer { account: self.accounts.of(&peer, &self.exports.table()), ..peer }
    }

    /// Decides what becomes of a message, before it is queued. It never blocks.
    pub fn admit(self: &Arc<Self>, mut peer: Peer, message: &Bytes) -> Admission {
        let parsed = match Parsed::new(message, &self.programs, &peer) {
            Ok(parsed) => parsed,
            Err(Unfit::NotACall) => return Admission::Ignore,
            Err(Unfit::Refused(header)) => {
                self.meter.reject(Rejection::Unsupported);
                record::log_unsupported(peer.client().address, message, &header);
                return Admission::Answer(header.into());
            }
        };
        // A port can change hands while its owner is remembered. Every other call needs a handle,
        // so it is enough to look again before giving one out.
        let is_loopback = peer.remote.ip().to_canonical().is_loopback();
        if is_loopback
            && peer.protocol == Protocol::Udp
            && matches!(parsed.procedure, Procedure::Mount(_))
        {
            peer.account = self.accounts.of_receiver(&peer);
        }
        // It waits for its sender's name here, where a slow name server holds up no one else.
        let Ok(share) = self.share_of(&parsed, &peer.client()) else { return Admission::Later };
        // A refusal would be final. Without an answer, the client tries again.
        let needs_account = |table: &Table| table.has_local_rule() || table.tells_accounts_apart();
        if peer.account.is_none() && (!is_loopback || needs_account(&self.exports.table())) {
            return Admission::Ignore;
        }
        // Strangers are turned away here, where they can fill neither the cache nor a queue.
        let Some(share) = share else {
            self.meter.reject(Rejection::Denied);
            let client = peer.client();
            tracing::warn!(
                client = %client.address,
                "refused a call: no rule of any export allows this client{}",
                self.exports.table().local_rule_hint(&client)
            );
            let denial = Denial::Auth { error: AuthError::TooWeak };
            return Admission::Answer(Header::denied(parsed.xid, denial).into());
        };
        let fingerprint = self.replies.fingerprint(&peer, &parsed);
        match self.replies.begin(parsed.procedure.class(), fingerprint) {
            Seen::New(entry) => Admission::Run(Call::new(
                Arc::clone(self),
                peer,
                share,
                message,
                parsed,
                fingerprint,
                entry,
            )),
            Seen::Running => Admission::Merged(fingerprint),
            Seen::Done(reply) => Admission::Replay(reply),
            Seen::Full => Admission::Later,
        }
    }

    /// `None` if the call is not for this client to make.
    fn share_of(&self, call: &Parsed<'_>, client: &Client) -> Result<Option<Share>, Undecided> {
        match call.procedure {
            Procedure::Portmap(_)
            | Procedure::Rpcbind(_)
            | Procedure::Mount(mount::Procedure::Null)
            | Procedure::Nfs(nfs::Procedure::Null)
            | Procedure::Nlm(nlm::Procedure::Null)
            | Procedure::Nsm(nsm::Procedure::Null) => Ok(Some(Share::default())),
            // MOUNT has refusals of its own.
            Procedure::Mount(procedure) => {
                let (table, claimed) = (self.exports.table(), call.claimed.as_ref());
                crate::programs::mount::decide(procedure, call.arguments, &table, client, claimed)?;
                Ok(Some(Share::default()))
            }
            Procedure::Nlm(procedure) => {
                let handle =
                    crate::programs::lock::file_of(procedure, call.arguments).unwrap_or_default();
                Ok(self.exports.table().share_of(handle, client)?.map(|_| Share::default()))
            }
            Procedure::Nsm(_) => self.exports.table().share_of(&[], client),
            Procedure::Nfs(_) => {
                // The arguments of every other procedure begin with a handle.
                let handle = nfs::Handle::from_bytes(call.arguments).unwrap_or_default();
                self.exports.table().share_of(handle.0, client)
            }
        }
    }
}
