//! A call that has been admitted, and how it runs.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use pacenfs_drc::Fingerprint;
use pacenfs_xdr::nfs::{self as wire, ReadArgs, ReadDirArgs, ReadDirPlusArgs, Stable, WriteArgs};
use pacenfs_xdr::rpc::{Header, Outcome, Xid};
use pacenfs_xdr::{Decode, mount as mount_wire, nlm};

use super::header::Parsed;
use super::programs::Procedure;
use super::record::{self, Traced};
use super::replies::Entry;
use super::{Dispatcher, Peer, Reply};
use crate::export::Share;
use crate::metrics::Timing;
use crate::program::{FIXED_REPLY_LEN, Garbage, Protocol, Request};
use crate::programs::nfs;
use crate::programs::portmap::LARGEST_DUMP;
use crate::store::Caller;

const LINK_TARGET_LEN: u32 = 4096;

/// What a call asks of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Reads attributes or names.
    Query,
    Read,
    Write,
    /// A WRITE that waits for a sync. The cache knows it as a `Write`.
    StableWrite,
    /// Changes attributes or names.
    Change,
    Commit,
}

/// A new call. Its copies are merged with it until it has run or is dropped.
pub(crate) struct Call {
    dispatcher: Arc<Dispatcher>,
    peer: Peer,
    share: Share,
    message: Bytes,
    arguments_at: usize,
    xid: Xid,
    version: u32,
    procedure: Procedure,
    claimed: Option<Caller>,
    fingerprint: Fingerprint,
    entry: Entry,
    /// Boxed, since few calls are timed and all are moved.
    timing: Option<Box<Timing>>,
}

impl Call {
    pub(super) fn new(
        dispatcher: Arc<Dispatcher>,
        peer: Peer,
        share: Share,
        message: &Bytes,
        parsed: Parsed<'_>,
        fingerprint: Fingerprint,
        entry: Entry,
    ) -> Self {
        let Parsed { xid, target, procedure, claimed, arguments, .. } = parsed;
        let (message, arguments_at) = (message.clone(), message.len() - arguments.len());
        let timing = dispatcher.meter.arrive(procedure.index(), record::is_tracing());
        Self {
            dispatcher,
            peer,
            share,
            message,
            arguments_at,
            xid,
            version: target.version,
            procedure,
            claimed,
            fingerprint,
            entry,
            timing,
        }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub fn class(&self) -> Class {
        let is_stable = |args: WriteArgs<'_>| args.stable != Stable::Unstable;
        match self.procedure.class() {
            Class::Write if WriteArgs::from_bytes(self.arguments()).is_ok_and(is_stable) => {
                Class::StableWrite
            }
            class => class,
        }
    }

    pub fn share(&self) -> Share {
        self.share
    }

    /// NFS and NLM, but for NULL, are admitted only from a client of some export.
    pub fn is_from_allowed_client(&self) -> bool {
        matches!(self.procedure, Procedure::Nfs(procedure) if procedure != wire::Procedure::Null)
            || matches!(self.procedure, Procedure::Nlm(procedure) if procedure != nlm::Procedure::Null)
    }

    pub fn message_len(&self) -> usize {
        self.message.len()
    }

    /// About how much file data it reads or writes.
    pub fn data_len(&self) -> usize {
        match self.class() {
            Class::Read => self.reply_len() - FIXED_REPLY_LEN,
            Class::Write | Class::StableWrite => self.arguments().len(),
            Class::Query | Class::Change | Class::Commit => 0,
        }
    }

    /// The most that the reply can take.
    pub fn reply_len(&self) -> usize {
        let arguments = self.arguments();
        let asked = match self.procedure {
            Procedure::Nfs(wire::Procedure::Read) => {
                ReadArgs::from_bytes(arguments).map(|args| args.count)
            }
            Procedure::Nfs(wire::Procedure::ReadDir) => {
                ReadDirArgs::from_bytes(arguments).map(|args| args.count)
            }
            Procedure::Nfs(wire::Procedure::ReadDirPlus) => {
                ReadDirPlusArgs::from_bytes(arguments).map(|args| args.max_count)
            }
            Procedure::Nfs(wire::Procedure::ReadLink) => Ok(LINK_TARGET_LEN),
            Procedure::Mount(mount_wire::Procedure::Dump | mount_wire::Procedure::Export) => {
                Ok(u32::MAX)
            }
            Procedure::Portmap(_) | Procedure::Rpcbind(_)
                if self.peer.protocol == Protocol::Tcp =>
            {
                Ok(LARGEST_DUMP)
            }
            _ => Ok(0),
        };
        FIXED_REPLY_LEN + asked.unwrap_or(0).min(self.peer.max_transfer) as usize
    }

    /// Ready at the first poll, unless the store has to wait. A store that panics fails this call.
    pub async fn run(mut self) -> Reply {
        self.dispatcher.meter.start(self.procedure.index(), self.timing.as_deref_mut());
        let reply = match AssertUnwindSafe(self.execute()).catch_unwind().await {
            Ok(Ok(reply)) => reply,
            Ok(Err(Garbage)) => Header::accepted(self.xid, Outcome::GarbageArguments).into(),
            Err(_) => {
                tracing::error!(procedure = ?self.procedure, "a call panicked");
                Header::accepted(self.xid, Outcome::SystemError).into()
            }
        };
        self.record(&reply);
        self.dispatcher.replies.finish(self.entry, &reply);
        reply
    }

    fn record(&mut self, reply: &Reply) {
        let Self { xid, procedure, .. } = *self;
        let (meter, ended) = (&self.dispatcher.meter, record::ended(procedure, reply));
        meter.end(procedure.index(), &ended);
        if let Some(mut timing) = self.timing.take() {
            let client = self.peer.client().address;
            meter.time(procedure.index(), client.ip(), &ended, &mut timing);
            let (uid, arguments) = (self.claimed.as_ref().map(|user| user.uid), self.arguments());
            Traced { client, xid, uid, procedure, arguments }.log(ended.status, &timing);
        }
    }

    async fn execute(&self) -> Result<Reply, Garbage> {
        let request = Request {
            xid: self.xid,
            version: self.version,
            local: &self.peer.local,
            protocol: self.peer.protocol,
            client: &self.peer.client(),
            claimed: self.claimed.as_ref(),
            max_transfer: self.peer.max_transfer,
            exports: &self.dispatcher.exports.table(),
            message: &self.message,
            arguments: self.arguments(),
        };
        match self.procedure {
            Procedure::Nfs(procedure) => nfs::serve(procedure, &request).await,
            other => {
                let Dispatcher { programs, exports, .. } = &*self.dispatcher;
                Box::pin(programs.serve(other, &request, exports)).await
            }
        }
    }

    fn arguments(&self) -> &[u8] {
        &self.message[self.arguments_at..]
    }
}
