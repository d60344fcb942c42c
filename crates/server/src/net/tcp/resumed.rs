//! The calls that began on a connection's task and now wait for the store.
//!
//! That task goes on polling them. A task for each would wake other threads, and would send one
//! by one the replies that became ready together.

use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;

/// Dropping it cancels nothing: the calls then end in a task of their own.
pub(super) struct Resumed<T: 'static>(FuturesUnordered<BoxFuture<'static, T>>);

impl<T> Resumed<T> {
    pub fn new() -> Self {
        Self(FuturesUnordered::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The call wakes nobody until [`Self::next_ended`] has polled it.
    pub fn push(&mut self, call: impl Future<Output = T> + Send + 'static) {
        self.0.push(Box::pin(call));
    }

    pub fn next_ended(&mut self, cx: &mut Context<'_>) -> Option<T> {
        match self.0.poll_next_unpin(cx) {
            Poll::Ready(ended) => ended,
            Poll::Pending => None,
        }
    }
}

impl<T> Drop for Resumed<T> {
    fn drop(&mut self) {
        if !self.0.is_empty()
            && let Ok(runtime) = Handle::try_current()
        {
            let mut calls = std::mem::take(&mut self.0);
            runtime.spawn(async move { while calls.next().await.is_some() {} });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_call_outlives_its_connection() {
        let ((go, wait), (done, ended)) = (oneshot::channel::<()>(), oneshot::channel());
        let mut resumed = Resumed::new();
        resumed.push(async move { done.send(wait.await) });
        drop(resumed);
        go.send(()).unwrap();
        assert_eq!(ended.await, Ok(Ok(())));
    }
}
