//! Work and timers on threads of their own, for stopping and for changes of exports.
//!
//! A store that blocks its thread can take every worker of the runtime, and its timers with them.
//! Nothing here needs a worker, and no thread is ever joined.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::mpsc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// Runs `work` on a new thread, or in place if there is none to be had. Dropping the future drops
/// `work` as soon as that yields. `work` is dropped before its result is returned.
pub(crate) async fn run<W>(work: W) -> W::Output
where
    W: Future<Output: Send + 'static> + Send + 'static,
{
    let Ok(runtime) = Handle::try_current() else { return work.await };
    let (give, take) = mpsc::channel::<W>();
    let (mut done, result) = oneshot::channel();
    let started = start(move || {
        let Ok(work) = take.recv() else { return };
        let outcome = runtime.block_on(async {
            tokio::select! {
                outcome = AssertUnwindSafe(work).catch_unwind() => Some(outcome),
                () = done.closed() => None,
            }
        });
        drop(outcome.map(|outcome| done.send(outcome)));
    });
    if !started {
        return work.await;
    }
    drop(give.send(work));
    match result.await {
        Ok(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
        // The thread sends a result unless this future is gone.
        Err(_) => std::future::pending().await,
    }
}

/// Waits for `time` by the real clock.
pub(crate) async fn sleep(time: Duration) {
    let (_waiting, dropped) = mpsc::channel::<()>();
    let (ring, rung) = oneshot::channel();
    let started = start(move || {
        let _ = dropped.recv_timeout(time);
        let _ = ring.send(());
    });
    if started {
        let _ = rung.await;
    } else {
        tokio::time::sleep(time).await;
    }
}

fn start(body: impl FnOnce() + Send + 'static) -> bool {
    std::thread::Builder::new().name("pacenfs-aside".into()).spawn(body).is_ok()
}
