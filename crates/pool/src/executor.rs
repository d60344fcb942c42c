//! Tasks that run on the pool's threads, inside a tokio runtime.
//!
//! The runtime's own threads could not run a job between two polls: while one of them blocks,
//! another may not be watching the sockets.

use std::io;
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_task::FallibleTask;
use tokio::runtime::Handle;

use crate::socket::Socket;
use crate::threads::Pool;

/// Runs tasks on the process's pool, which keeps two threads while there is one of these.
#[derive(Clone)]
pub struct Executor(Arc<Inner>);

struct Inner {
    pool: &'static Pool,
    runtime: Handle,
}

impl Executor {
    /// Whether [`watch`](Self::watch) works on this system.
    pub const WATCHES_SOCKETS: bool = pacenfs_os::poller::Poller::WATCHES_SOCKETS;

    /// Its tasks can use the timers and sockets of `runtime`, and spawn onto it.
    pub fn new(runtime: Handle) -> io::Result<Self> {
        Self::within(Pool::shared()?, runtime)
    }

    pub(crate) fn within(pool: &'static Pool, runtime: Handle) -> io::Result<Self> {
        let mut schedule = pool.schedule.lock();
        pool.ensure_thread(&mut schedule)?;
        schedule.executors += 1;
        Ok(Self(Arc::new(Inner { pool, runtime })))
    }

    /// Starts `future`. Dropping the result cancels it, and awaiting it gives `None` after a panic.
    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> FallibleTask<T> {
        let pool = self.0.pool;
        let entered = Entered { future: Some(Box::pin(future)), executor: self.clone() };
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
    executor: Executor,
}

impl<F: Future> Future for Entered<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Self { future, executor } = self.get_mut();
        let _inside = executor.0.runtime.enter();
        future.as_mut().map_or(Poll::Pending, |future| future.as_mut().poll(cx))
    }
}

impl<F> Drop for Entered<F> {
    fn drop(&mut self) {
        let _inside = self.executor.0.runtime.enter();
        self.future = None;
    }
}
