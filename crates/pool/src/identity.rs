//! A job may leave its thread acting as a caller, since the next job is likely that caller's too.
//!
//! Nothing else may run so: a task would have the wrong rights, and a new thread would inherit them.

use std::cell::Cell;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A way to give a thread the server's identity again.
pub trait Restore {
    /// Returns whether this thread now has it.
    fn restore(&self) -> bool;
}

thread_local! {
    static OWED: Cell<Option<Arc<dyn Restore>>> = const { Cell::new(None) };
}

/// For a job: has the pool use `way` before this thread does anything but run another job.
pub fn restore_later(way: Arc<dyn Restore>) {
    OWED.set(Some(way));
}

pub(crate) fn restore() {
    let Some(way) = OWED.take() else { return };
    // The kernel needs memory for it. To go on without would be worse than to wait.
    while !way.restore() {
        tracing::error!("a thread cannot take back the server's identity, and waits");
        thread::sleep(RETRY_AFTER);
    }
}
