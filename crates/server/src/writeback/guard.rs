//! Keeps a store's panic, and a caller that goes away, from stranding the calls that wait on it.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::store::{Error, Result};

/// Calls a store, and takes a panic for a failure of the storage.
pub(super) async fn unpanicking<T, F: Future<Output = Result<T>>>(
    call: impl FnOnce() -> F,
) -> Result<T> {
    AssertUnwindSafe(async { call().await }).catch_unwind().await.unwrap_or(Err(Error::Io))
}

/// Runs `work` where it is awaited, and in a task of its own if it is dropped unfinished.
///
/// Abandoning a sync would lose its result, and with it the only report of a lost write.
pub(super) fn finish_anyway<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    FinishAnyway(Some(Box::pin(work)))
}

struct FinishAnyway<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send> Future for FinishAnyway<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(mut work) = self.0.take() else { return Poll::Pending };
        let poll = work.as_mut().poll(context);
        self.0 = poll.is_pending().then_some(work);
        poll
    }
}

impl<T: Send> Drop for FinishAnyway<T> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
