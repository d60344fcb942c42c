//! A call that has been admitted, and how it runs.

use std::any::Any;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pacenfs_drc::Fingerprint;
use pacenfs_xdr::rpc::Xid;

use super::cache::{Entry, Likeness, ReplyCache};
use super::gss::Duty;
use super::header::CallHeader;
use super::peer::Peer;
use super::program::{Access, Class, Plan, Program};
use super::reply::{FIXED_REPLY_LEN, Fault, Reply, Results};
use super::topic::Topic;
use super::trace;
use crate::export::{Errand, ExportKey, Exports, Served, Share};
use crate::metrics::{Meter, ProcedureIndex, Timing};

/// What all calls to one server use.
pub(super) struct Context {
    pub exports: Exports,
    pub programs: Vec<Arc<dyn Program>>,
    pub cache: ReplyCache,
    pub meter: Meter,
}

/// [`Call::run_on`] for one program. It boxes the procedure's future with its own, where a `dyn`
/// method that returned a future would cost each call another allocation.
pub(super) type Run = fn(Box<Call>) -> BoxFuture<'static, Reply>;

/// The procedure that a call names.
#[derive(Clone, Copy)]
pub(super) struct Route {
    /// An index into [`Context::programs`].
    pub program: usize,
    pub procedure: ProcedureIndex,
    pub issues_handles: bool,
    pub errand: Errand,
    pub run: Run,
}

/// A new call. Its copies are merged with it until it has run or is dropped. For a call that is safe
/// to repeat, that begins when it first waits.
///
/// It is large, and so travels in a box.
pub(crate) struct Call {
    pub(super) context: Arc<Context>,
    pub(super) peer: Peer,
    pub(super) message: Bytes,
    pub(super) header: CallHeader,
    pub(super) route: Route,
    pub(super) plan: Plan,
    pub(super) fingerprint: Fingerprint,
    pub(super) entry: Entry,
    /// Boxed, since few calls are timed.
    pub(super) timing: Option<Box<Timing>>,
    /// Set for a call with Kerberos.
    pub(super) duty: Option<Box<Duty>>,
}

impl Call {
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub fn likeness(&self) -> Likeness {
        Likeness::of(self.fingerprint, &self.peer)
    }

    pub fn xid(&self) -> Xid {
        self.header.xid
    }

    pub fn keeps_reply(&self) -> bool {
        self.entry.keeps_reply()
    }

    /// For whoever queues it: from now on its copies are merged with it, whatever its procedure.
    pub fn note_waiting(&mut self) {
        self.context.cache.note_waiting(&mut self.entry, self.fingerprint);
    }

    /// Ends it with the reply that the cache has for `first`, if any. That came from `port`, and
    /// then counts as never sent. `None` if it must run.
    pub fn inherit(&mut self, first: Fingerprint, port: u16) -> Option<Reply> {
        let Context { exports, programs, cache, .. } = &*self.context;
        let (client, table) = (self.peer.client(), exports.table());
        let request = self.header.request(&self.message, &self.peer, &client, &table);
        let served = cache.remove(first).filter(|it| !matches!(it, Err(Fault::Unanswered)))?;
        if served.as_ref().is_ok_and(|it| !programs[self.route.program].inherit(&request, port, it))
        {
            // Told to try later, the client would take a new xid and lose the reply again.
            self.entry.may_have_run = true;
            return None;
        }
        cache.finish(&mut self.entry, &served);
        Some(sealed(self.duty.take(), Reply::new(self.header.xid, served)))
    }

    pub fn class(&self) -> Class {
        self.plan.class
    }

    /// `None` for a call that is about no export which serves its client, such as NULL.
    pub fn export(&self) -> Option<ExportKey> {
        self.plan.export
    }

    /// Whether its export could not be told until all of it had come, as with Kerberos.
    pub fn hid_export(&self) -> bool {
        self.duty.is_some()
    }

    pub fn topic(&self) -> Topic {
        self.plan.topic.unwrap_or_else(|| Topic::default().and(self.route.procedure.0))
    }

    pub fn share_holder(&self) -> SocketAddr {
        self.peer.share_holder()
    }

    pub fn share(&self) -> Share {
        if let Access::Allowed(share) = self.plan.access { share } else { Share::default() }
    }

    pub fn is_from_allowed_client(&self) -> bool {
        matches!(self.plan.access, Access::Allowed(_))
    }

    pub fn message_len(&self) -> usize {
        self.message.len()
    }

    /// About how much file data it reads or writes.
    pub fn data_len(&self) -> usize {
        match self.class() {
            Class::Read => self.reply_len() - FIXED_REPLY_LEN,
            Class::Write | Class::StableWrite => self.header.arguments(&self.message).len(),
            Class::Query | Class::Change | Class::Commit => 0,
        }
    }

    /// The most that the reply can take.
    pub fn reply_len(&self) -> usize {
        FIXED_REPLY_LEN + self.plan.reply_data.min(self.peer.max_transfer) as usize
    }

    /// Tells the client to send the call again later. The cache forgets it, so that it runs then.
    pub fn put_off(self) -> Reply {
        let Context { exports, programs, meter, .. } = &*self.context;
        let (client, table) = (self.peer.client(), exports.table());
        let request = self.header.request(&self.message, &self.peer, &client, &table);
        let answer = match self.duty.as_deref() {
            // It is no plain NULL, whose empty results would pass for a context.
            Some(Duty::Accept(..)) => Err(Fault::SystemError),
            _ if self.entry.may_have_run => Err(Fault::Unanswered),
            _ => programs[self.route.program].try_later(&request),
        };
        meter.start(self.route.procedure, None);
        meter.end(self.route.procedure, &trace::ended(meter.labels(self.route.procedure), &answer));
        sealed(self.duty, Reply::new(self.header.xid, answer))
    }

    /// Ready at the first poll, unless the store has to wait. A store that panics fails this call.
    pub fn run(mut self: Box<Self>) -> BoxFuture<'static, Reply> {
        match self.duty.take() {
            None => (self.route.run)(self),
            Some(duty) => self.run_with(*duty),
        }
    }

    fn run_with(self: Box<Self>, duty: Duty) -> BoxFuture<'static, Reply> {
        match duty {
            Duty::Seal(mut sealing) => {
                sealing.spend();
                let xid = self.header.xid;
                Box::pin((self.route.run)(self).then(move |it| sealing.apply_in_turn(xid, it)))
            }
            Duty::Accept(gss, ticket) => {
                let accepting = gss.accept(self.peer.client().address, self.header.xid, ticket);
                Box::pin(accepting.inspect(|_| drop(self)))
            }
        }
    }

    pub(super) fn run_on<P: Program>(mut self: Box<Self>) -> BoxFuture<'static, Reply> {
        Box::pin(async move {
            let Context { exports, programs, cache, meter } = &*self.context;
            let program: &dyn Any = &*programs[self.route.program];
            let program = program.downcast_ref::<P>().expect("the registry pairs it with `P`");
            let labels = meter.labels(self.route.procedure);
            meter.start(self.route.procedure, self.timing.as_deref_mut());

            let (client, table) = (self.peer.client(), exports.table());
            let request = self.header.request(&self.message, &self.peer, &client, &table);
            let mut serving = pin!(AssertUnwindSafe(program.serve(&request)).catch_unwind());
            let served = poll_fn(|cx| {
                let polled = serving.as_mut().poll(cx);
                if polled.is_pending() {
                    cache.note_waiting(&mut self.entry, self.fingerprint);
                }
                polled
            })
            .await;
            let served = served.unwrap_or_else(|_| {
                tracing::error!(
                    program = labels.program,
                    procedure = labels.name,
                    "a call panicked"
                );
                Err(Fault::SystemError)
            });
            let export = self.plan.export.and_then(|key| table.by_key(key));
            let served = match served {
                Ok(failed) if failed.status != 0 && self.is_in_doubt(&failed, export) => {
                    Err(Fault::Unanswered)
                }
                served => served,
            };

            let ended = trace::ended(labels, &served);
            meter.end(self.route.procedure, &ended);
            if let Some(export) = export {
                export.meter.end(&ended);
            }
            if let Some(timing) = &mut self.timing {
                let from = (client.address.ip(), request.claimed.map(|user| user.uid));
                meter.time(self.route.procedure, from, &ended, timing);
                trace::log_call(program, labels, &request, &ended, timing);
            }
            cache.finish(&mut self.entry, &served);
            Reply::new(self.header.xid, served)
        })
    }

    /// Whether a change that has `failed` may have been made all the same. Only the store's
    /// successor can tell, and only by the xid, which Linux changes when it is told to try later.
    #[cold]
    fn is_in_doubt(&self, failed: &Results, export: Option<&Served>) -> bool {
        matches!(self.class(), Class::Change | Class::StableWrite)
            && (export.is_some_and(|export| export.store.has_ended())
                || self.entry.may_have_run && failed.asks_for_retry)
    }
}

fn sealed(duty: Option<Box<Duty>>, reply: Reply) -> Reply {
    match duty.map(|duty| *duty) {
        Some(Duty::Seal(sealing)) => sealing.apply(reply),
        Some(Duty::Accept(..)) | None => reply,
    }
}
