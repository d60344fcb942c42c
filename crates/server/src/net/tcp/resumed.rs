//! The calls that began on a connection's task and now wait for the store.
//!
//! That task goes on polling them. A task for each would wake other threads, and would send one
//! by one the replies that became ready together.

use std::task::{Context, Poll, Waker};

use futures_util::future::{self, BoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::Handle;

/// Dropping it cancels nothing: the calls then end in a task of their own.
pub(super) struct Resumed<T: 'static>(FuturesUnordered<BoxFuture<'static, T>>);

impl<T: Send> Resumed<T> {
    pub fn new() -> Self {
        // The set wakes its task whenever it has polled all that it holds, which for a lone call
        // would wake a second thread. So it also holds a future that is never woken.
        let mut calls = FuturesUnordered::from_iter([future::pending().boxed()]);
        _ = calls.poll_next_unpin(&mut Context::from_waker(Waker::noop()));
        Self(calls)
    }

    pub fn len(&self) -> usize {
        self.0.len() - 1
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
        if self.0.len() > 1
            && let Ok(runtime) = Handle::try_current()
        {
            let (count, calls) = (self.0.len() - 1, std::mem::take(&mut self.0));
            runtime.spawn(calls.take(count).for_each(|_| future::ready(())));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::task::Wake;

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

    #[test]
    fn a_call_that_waits_does_not_wake_its_connection() {
        struct Counter(AtomicUsize);
        impl Wake for Counter {
            fn wake(self: Arc<Self>) {
                self.0.fetch_add(1, SeqCst);
            }
        }
        let wakes = Arc::new(Counter(AtomicUsize::new(0)));
        let (waker, mut resumed) = (Waker::from(Arc::clone(&wakes)), Resumed::new());
        let cx = &mut Context::from_waker(&waker);
        for _ in 0..2 {
            let (go, wait) = oneshot::channel::<()>();
            resumed.push(wait);
            assert_eq!((resumed.next_ended(cx), wakes.0.swap(0, SeqCst)), (None, 0));
            go.send(()).unwrap();
            assert_eq!((resumed.next_ended(cx), wakes.0.swap(0, SeqCst)), (Some(Ok(())), 1));
        }
    }
}
