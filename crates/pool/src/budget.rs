//! A share of the pool for jobs of one kind.

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::jobs::{Length, QueueId};
use crate::threads::{Locked, Pool};

/// A queue of jobs that may block, of which only so many run at a time. It holds no thread while
/// it has no job. Dropping it [closes](Self::close) it.
///
/// A job is refused once the budget is closed, or if the pool cannot start its first thread.
pub struct Budget {
    pool: &'static Pool,
    queue: QueueId,
}

impl Budget {
    /// A budget of `threads` in the process's pool.
    pub fn new(threads: usize) -> io::Result<Self> {
        Ok(Self::within(Pool::shared()?, threads))
    }

    pub(crate) fn within(pool: &'static Pool, threads: usize) -> Self {
        Self { pool, queue: pool.schedule.lock().jobs.add_queue(threads) }
    }

    /// Queues `work`, to run even if nobody waits for it. `None` if it is refused. The receiver
    /// fails if it panics, or is dropped by [`close`](Self::close).
    pub fn run<T: Send + 'static>(
        &self,
        length: Length,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<oneshot::Receiver<T>> {
        let (sender, receiver) = oneshot::channel();
        let job = move || {
            let result = work();
            Pool::note_job_ending();
            drop(sender.send(result));
        };
        self.start(length, usize::MAX, job).then_some(receiver)
    }

    /// Queues `work` unless `max_waiting` jobs wait already. Returns whether it did.
    #[must_use]
    pub fn start(
        &self,
        length: Length,
        max_waiting: usize,
        work: impl FnOnce() + Send + 'static,
    ) -> bool {
        let (job, now) = (Box::new(work), Instant::now());
        let Some(mut schedule) = self.admit(max_waiting) else { return false };
        schedule.jobs.push(self.queue, job, length, now);
        self.pool.announce(schedule);
        true
    }

    /// Queues brief `work` after `delay`. Returns whether it will.
    #[must_use]
    pub fn start_after(&self, delay: Duration, work: impl FnOnce() + Send + 'static) -> bool {
        let (job, due) = (Box::new(work), Instant::now() + delay);
        let Some(mut schedule) = self.admit(usize::MAX) else { return false };
        schedule.jobs.delay(self.queue, job, due);
        self.pool.announce(schedule);
        true
    }

    /// Drops the jobs that have not started. It does not wait for the others.
    pub fn close(&self) {
        let mut schedule = self.pool.schedule.lock();
        let dropped = schedule.jobs.close(self.queue);
        // Only without the lock, since a job may own a budget or wake a task.
        if !dropped.is_empty() {
            self.pool.announce(schedule);
        }
    }

    fn admit(&self, max_waiting: usize) -> Option<Locked<'static>> {
        let mut schedule = self.pool.schedule.lock();
        schedule.jobs.waiting(self.queue).filter(|&waiting| waiting < max_waiting)?;
        self.pool.ensure_thread(&mut schedule).ok()?;
        Some(schedule)
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.close();
        self.pool.schedule.lock().jobs.abandon(self.queue);
    }
}
