//! Tasks that run on the pool's threads, inside a tokio runtime.
//!
//! The runtime's own threads could not run a job between two polls: while one of them blocks,
//! another may not be watching the sockets.

use std::io;
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_task::FallibleTask;
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::AbortOnDropHandle;

use crate::socket::Socket;
use crate::threads::Pool;

/// How long a runtime that ends waits for a task that blocks its thread.
const LONGEST_POLL: Duration = Duration::from_secs(2);

/// Runs tasks on the process's pool, which keeps two threads while there is one of these.
#[derive(Clone)]
pub struct Executor(Arc<Inner>);

struct Inner {
    pool: &'static Pool,
    runtime: Handle,
    ending: Arc<Ending>,
    _sentinel: AbortOnDropHandle<()>,
}

/// A runtime drops its own tasks before it stops its timers, which panic from then on.
#[derive(Default)]
struct Ending {
    has_begun: CancellationToken,
    /// Shared by the polls in progress.
    polls: RwLock<()>,
}

/// Lives in one of the runtime's own tasks, so that the pool's tasks end with that one.
struct Sentinel(Arc<Ending>);

impl Drop for Sentinel {
    fn drop(&mut self) {
        self.0.has_begun.cancel();
        drop(self.0.polls.try_write_for(LONGEST_POLL));
    }
}

impl Executor {
    /// Whether [`watch`](Self::watch) works on this system.
    pub const WATCHES_SOCKETS: bool = pacenfs_os::poller::Poller::WATCHES_SOCKETS;

    /// Its tasks can use the timers and sockets of `runtime`, and spawn onto it. They are dropped
    /// when it ends.
    pub fn new(runtime: Handle) -> io::Result<Self> {
        Self::within(Pool::shared()?, runtime)
    }

    pub(crate) fn within(pool: &'static Pool, runtime: Handle) -> io::Result<Self> {
        let mut schedule = pool.schedule.lock();
        pool.ensure_thread(&mut schedule)?;
        schedule.executors += 1;
        drop(schedule);
        let ending = Arc::<Ending>::default();
        let sentinel = Sentinel(Arc::clone(&ending));
        let _sentinel = AbortOnDropHandle::new(runtime.spawn(async move {
            let _sentinel = sentinel;
            std::future::pending().await
        }));
        Ok(Self(Arc::new(Inner { pool, runtime, ending, _sentinel })))
    }

    /// Starts `future`. Dropping the result cancels it, and awaiting it gives `None` after a panic.
    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> FallibleTask<T> {
        let pool = self.0.pool;
        let runtime_ends = Box::pin(self.0.ending.has_begun.clone().cancelled_owned());
        let entered =
            Entered { future: Some(Box::pin(future)), runtime_ends, executor: self.clone() };
        let (runnable, task) = async_task::spawn(entered, move |runnable| {
            let mut schedule = pool.schedule.lock();
            schedule.tasks.push_back(runnable);
            pool.announce(schedule);
        });
        runnable.schedule();
        task.fallible()
    }

    /// Has the pool's idle threads wait for `stream`, which must not block.
    pub fn watch(&self, stream: TcpStream) -> io::Result<Socket> {
        Socket::new(self.0.pool, stream)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let mut schedule = self.pool.schedule.lock();
        schedule.executors -= 1;
        self.pool.announce(schedule);
    }
}

/// A future that is polled and dropped inside its runtime.
struct Entered<F> {
    future: Option<Pin<Box<F>>>,
    runtime_ends: Pin<Box<WaitForCancellationFutureOwned>>,
    executor: Executor,
}

impl<F: Future> Future for Entered<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Self { future, runtime_ends, executor } = self.get_mut();
        let (_inside, polling) = (executor.0.runtime.enter(), executor.0.ending.polls.try_read());
        if polling.is_none() || runtime_ends.as_mut().poll(cx).is_ready() {
            *future = None;
        }
        future.as_mut().map_or(Poll::Pending, |future| future.as_mut().poll(cx))
    }
}

impl<F> Drop for Entered<F> {
    fn drop(&mut self) {
        let _inside = self.executor.0.runtime.enter();
        self.future = None;
    }
}
