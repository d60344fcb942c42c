//! Where connections and queued calls run.

use std::io;
use std::sync::Arc;

use pacenfs_pool::Executor;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub(super) enum Tasks {
    /// On the threads that also run the stores' jobs, so that a call need not change threads.
    Pool(Arc<OnPool>),
    /// Where the pool cannot wait for sockets, and for tests in virtual time.
    Runtime(Handle),
}

pub(super) struct OnPool {
    pub executor: Executor,
    /// The tasks use the runtime's timers, so they end with it as its own do.
    runtime_ended: CancellationToken,
    _sentinel: AbortOnDropHandle<()>,
}

impl Tasks {
    /// Must be called inside a tokio runtime.
    pub fn start() -> io::Result<Self> {
        if !Executor::WATCHES_SOCKETS {
            return Ok(Self::Runtime(Handle::current()));
        }
        let (executor, runtime_ended) =
            (Executor::new(Handle::current())?, CancellationToken::new());
        let guard = runtime_ended.clone().drop_guard();
        let sentinel = tokio::spawn(async move {
            let _guard = guard;
            std::future::pending().await
        });
        let _sentinel = AbortOnDropHandle::new(sentinel);
        Ok(Self::Pool(Arc::new(OnPool { executor, runtime_ended, _sentinel })))
    }

    /// Runs `work` to its end, or to that of the runtime.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        match self {
            Self::Runtime(runtime) => drop(runtime.spawn(work)),
            Self::Pool(pool) => {
                let kept = Arc::clone(pool);
                let work = async move {
                    tokio::select! {
                        biased;
                        () = kept.runtime_ended.cancelled() => {}
                        () = work => {}
                    }
                };
                pool.executor.spawn(work).detach();
            }
        }
    }
}
