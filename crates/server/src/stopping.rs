//! Flushes each store apart from the others, so that one that is stuck holds up no other.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::backlog::Backlog;
use crate::detached;
use crate::export::Exports;
use crate::rpc::Dispatcher;
use crate::store::Result;
use crate::writeback::WriteBack;

/// How long running calls are waited for before data is flushed beside them, and how often after.
const FLUSH_PERIOD: Duration = Duration::from_millis(250);

/// Tells what a server has yet to finish, from any thread and also while it shuts down. It does not
/// keep the server alive.
#[derive(Clone)]
pub struct Progress {
    pub(crate) dispatcher: Weak<Dispatcher>,
}

impl Progress {
    /// What would be left undone if the process ended now. It waits for no store.
    pub fn backlog(&self) -> Backlog {
        let Some(dispatcher) = self.dispatcher.upgrade() else { return Backlog::default() };
        let procedures = dispatcher.call_stats().procedures.into_iter();
        let running = procedures.filter(|it| it.running > 0).map(|it| (it.name, it.running));
        Backlog { unflushed: dispatcher.exports().unflushed(|_| true), running: running.collect() }
    }
}

/// Makes durable all that is written until `calls` have ended, and returns the first error. If that
/// takes long it also starts the idle notices, which would otherwise wait behind a stuck store.
pub(crate) async fn drain(
    calls: impl Future<Output = ()>,
    write_back: &Arc<WriteBack>,
    exports: &Exports,
) -> Result<()> {
    let (mut calls, mut have_ended) = (pin!(calls), false);
    let mut period = Box::pin(detached::sleep(FLUSH_PERIOD));
    let (mut flushes, mut busy, mut outcome) = (FuturesUnordered::new(), Vec::new(), Ok(()));
    loop {
        tokio::select! {
            () = &mut calls, if !have_ended => have_ended = true,
            () = &mut period => {
                period.set(detached::sleep(FLUSH_PERIOD));
                exports.hurry_notices();
            }
            Some((store, flushed)) = flushes.next() => {
                busy.retain(|other| !Arc::ptr_eq(other, &store));
                outcome = outcome.and(flushed);
                if !have_ended || !flushes.is_empty() {
                    continue;
                }
            }
        }
        for store in write_back.dirty_stores().into_iter().map(|dirty| dirty.store) {
            if !busy.iter().any(|other| Arc::ptr_eq(other, &store)) {
                busy.push(Arc::clone(&store));
                let write_back = Arc::clone(write_back);
                flushes.push(detached::run(async move {
                    let flushed = write_back.flush(&store).await;
                    (store, flushed)
                }));
            }
        }
        if have_ended && flushes.is_empty() {
            return outcome;
        }
    }
}
