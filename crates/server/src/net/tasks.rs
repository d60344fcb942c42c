//! Where connections and queued calls run.

use std::io;

use pacenfs_pool::Executor;
use tokio::runtime::Handle;

#[derive(Clone)]
pub(super) enum Tasks {
    /// On the threads that also run the stores' jobs, so that a call need not change threads.
    Pool(Executor),
    /// Where the pool cannot wait for sockets, and for tests in virtual time.
    Runtime(Handle),
}

impl Tasks {
    /// Must be called inside a tokio runtime.
    pub fn start() -> io::Result<Self> {
        if Executor::WATCHES_SOCKETS {
            Executor::new(Handle::current()).map(Self::Pool)
        } else {
            Ok(Self::Runtime(Handle::current()))
        }
    }

    /// Runs `work` to its end, or to that of the runtime.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        match self {
            Self::Runtime(runtime) => drop(runtime.spawn(work)),
            Self::Pool(executor) => executor.spawn(work).detach(),
        }
    }
}
