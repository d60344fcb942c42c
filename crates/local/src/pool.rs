//! A store's share of the process's threads, for one kind of work that may block.

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub(super) use pacenfs_pool::Length;
use pacenfs_pool::{Budget, restore_later};
use pacenfs_store::{Caller, Error, Result};

use super::abandoned::{Abandoned, Topic};
use super::acting::Acting;

/// Jobs with a result are bounded by the calls in flight, and by [`Abandoned`].
/// Nothing bounds hints but this.
const MAX_QUEUED_HINTS: usize = 256;

pub(super) struct Pool {
    budget: Budget,
    length: Length,
    acting: Arc<Acting>,
    abandoned: Abandoned,
}

impl Pool {
    /// At most `threads` of its jobs run at a time. `length` is what they usually take.
    pub(super) fn new(threads: usize, length: Length, acting: &Arc<Acting>) -> io::Result<Self> {
        let (budget, abandoned) = (Budget::new(threads)?, Abandoned::new(threads));
        Ok(Self { budget, length, acting: Arc::clone(acting), abandoned })
    }

    /// Queues `work` at once, to run as `identity` (`None` is the server) even if nobody waits.
    pub(super) fn run<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        identity: Option<Caller>,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        self.run_for(self.length, identity, work)
    }

    /// Like [`run`](Self::run), for work whose length is not the usual one.
    pub(super) fn run_for<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        length: Length,
        identity: Option<Caller>,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let result = self.budget.run(length, self.acting_as(identity, work));
        async move { result.ok_or(Error::TryLater)?.await.unwrap_or(Err(Error::Io)) }
    }

    /// Runs `work` as the server, for a caller that may stop waiting and ask again.
    pub(super) async fn query<T: Send + 'static>(
        &self,
        topic: Topic,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (alive, _waiting) = self.abandoned.admit(topic)?;
        self.run(None, move || {
            let _alive = alive;
            work()
        })
        .await
    }

    /// Queues `work` for the server's identity, or fails if too much is waiting.
    pub(super) fn start(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let is_queued = self.budget.start(self.length, MAX_QUEUED_HINTS, self.as_server(work));
        is_queued.then_some(()).ok_or(Error::TryLater)
    }

    /// Queues `work` for the server's identity after `delay`.
    pub(super) fn start_after(
        &self,
        delay: Duration,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        self.budget.start_after(delay, self.as_server(work)).then_some(()).ok_or(Error::TryLater)
    }

    /// Drops the jobs that have not started. It does not wait for the others.
    pub(super) fn close(&self) {
        self.budget.close();
    }

    fn acting_as<T, F: FnOnce() -> Result<T>>(
        &self,
        identity: Option<Caller>,
        work: F,
    ) -> impl FnOnce() -> Result<T> + use<T, F> {
        let acting = Arc::clone(&self.acting);
        move || {
            let switched = acting.switch(identity.as_ref());
            // Also as the server: the work may fail to switch back from a caller.
            restore_later(acting);
            switched.and_then(|()| work())
        }
    }

    fn as_server<F: FnOnce()>(&self, work: F) -> impl FnOnce() + use<F> {
        let acting = Arc::clone(&self.acting);
        move || {
            // Others wait for this work. If the switch fails, it has only fewer rights.
            let _ = acting.switch(None);
            restore_later(acting);
            work();
        }
    }
}
