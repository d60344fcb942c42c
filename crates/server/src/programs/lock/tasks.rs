//! Work in the background that ends with its owner.

use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub(super) struct Tasks {
    stop: CancellationToken,
    running: TaskTracker,
}

impl Tasks {
    /// A group that ends with this one, or earlier.
    pub fn child(&self) -> Self {
        Self { stop: self.stop.child_token(), running: self.running.clone() }
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone();
        self.running.spawn(async move {
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = work => {}
            }
        });
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Waits for the tasks, which must have been stopped, to let go of what they hold.
    pub async fn ended(&self) {
        self.running.close();
        self.running.wait().await;
    }

    pub fn stop_on_drop(self) -> DropGuard {
        self.stop.drop_guard()
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }
}
