//! The cryptography of large messages. A megabyte takes milliseconds, which no connection's task
//! may. So it runs in jobs of the pool, at most one for each core, and its owners take turns.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use pacenfs_pool::{Budget, Length};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A principal at one address, however many contexts and connections it has.
pub(super) type Owner = (IpAddr, String);

/// Whoever waits for it holds it, so that its memory goes when they do.
type Job = Mutex<Option<Box<dyn FnOnce() + Send>>>;

pub(super) struct Turns {
    /// Without it, whoever asks does the work.
    budget: Option<Budget>,
    /// An owner that is here has exactly one job in the budget's queue, or running.
    waiting: Mutex<HashMap<Owner, VecDeque<Weak<Job>>>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self::new(std::thread::available_parallelism().map_or(1, NonZeroUsize::get))
    }
}

impl Turns {
    fn new(threads: usize) -> Self {
        Self { budget: Budget::new(threads).ok(), waiting: Mutex::default() }
    }

    /// Queues `work` at once. The result is `None` if it panics.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        self: &Arc<Self>,
        owner: &Owner,
        work: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let (sender, receiver) = oneshot::channel();
        let job: Arc<Job> = Arc::new(Mutex::new(Some(Box::new(|| drop(sender.send(work()))))));
        let mut waiting = self.waiting.lock();
        let was_idle = !waiting.contains_key(owner);
        waiting.entry(owner.clone()).or_default().push_back(Arc::downgrade(&job));
        drop(waiting);
        if was_idle {
            self.queue(owner);
        }
        async move {
            let _job = job;
            receiver.await.ok()
        }
    }

    /// Puts `owner` behind all others.
    fn queue(self: &Arc<Self>, owner: &Owner) {
        let start = |budget: &Budget| {
            let (turns, owner) = (Arc::clone(self), owner.clone());
            budget.start(Length::Long, usize::MAX, move || {
                if turns.take_turn(&owner) {
                    turns.queue(&owner);
                }
            })
        };
        while !self.budget.as_ref().is_some_and(start) && self.take_turn(owner) {}
    }

    /// Returns whether `owner` has more to do.
    fn take_turn(&self, owner: &Owner) -> bool {
        let job = self.waiting.lock().get_mut(owner).and_then(VecDeque::pop_front);
        if let Some(work) = job.and_then(|job| job.upgrade()?.lock().take()) {
            _ = catch_unwind(AssertUnwindSafe(work));
        }
        let mut waiting = self.waiting.lock();
        let has_more = waiting.get(owner).is_some_and(|jobs| !jobs.is_empty());
        if !has_more {
            waiting.remove(owner);
        }
        has_more
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn owners_take_turns_and_work_that_no_one_waits_for_is_not_done() {
        let (turns, order) = (Arc::new(Turns::new(1)), Arc::new(Mutex::new(String::new())));
        let owner = |name: char| (IpAddr::from([192, 0, 2, 1]), name.to_string());
        let (release, held) = mpsc::channel::<()>();
        let first = turns.run(&owner('x'), move || held.recv().is_ok());
        let note = |name| {
            let order = Arc::clone(&order);
            turns.run(&owner(name), move || order.lock().push(name))
        };
        drop(note('d'));
        let all = Vec::from_iter("aaaabbc".chars().map(note));
        let panicking = turns.run(&owner('b'), || panic!("on purpose"));
        let last = note('b');
        release.send(()).unwrap();
        assert_eq!((first.await, panicking.await, last.await), (Some(true), None::<()>, Some(())));
        join_all(all).await;
        assert_eq!(*order.lock(), "abcabaab");
    }
}
