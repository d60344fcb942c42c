//! Threads for work that may block.
//!
//! Waking a thread costs more than most jobs. So one thread works through the queue while it makes
//! progress, and a second only watches, stepping in when the first is stuck or far behind. For the same
//! reason, the results of quick jobs are handed over a few at a time.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use pacenfs_store::{Caller, Error, Result};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::acting::Acting;

/// How often the watching thread looks at the queue.
const WATCH_PERIOD: Duration = Duration::from_millis(1);
/// How long an idle thread keeps its last caller's identity, since the next job is likely theirs.
const LINGER: Duration = Duration::from_millis(20);
/// Jobs with a result are bounded by the calls in flight. Nothing bounds hints but this.
const MAX_QUEUED_HINTS: usize = 256;

pub(super) struct Pool(Arc<Inner>);

struct Inner {
    name: &'static str,
    max_threads: usize,
    /// How long a job may run before new ones stop queueing behind it.
    hand_off_after: Duration,
    cores: usize,
    acting: Arc<Acting>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: Vec<JoinHandle<()>>,
    /// The last to fall asleep is the first to be woken: its caches are warm.
    asleep: Vec<Thread>,
    working: usize,
    /// Kept only while a thread watches, which hands them over if the next job blocks.
    results: Vec<Handover>,
    /// When a job last started, unless a worker has stopped since.
    progress: Option<Instant>,
    workers_called: usize,
    watcher_called: bool,
    watched: bool,
    closed: bool,
}

struct Job {
    queued: Instant,
    identity: Option<Caller>,
    run: Work,
}

/// Told whether the thread could take on the identity.
type Work = Box<dyn FnOnce(Result<()>) -> Option<Handover> + Send>;
/// Wakes whoever waits for a job's result.
type Handover = Box<dyn FnOnce() + Send>;

type Locked<'a> = MutexGuard<'a, State>;

impl Pool {
    /// Threads start when they are first needed.
    pub(super) fn new(
        name: &'static str,
        max_threads: usize,
        hand_off_after: Duration,
        acting: &Arc<Acting>,
    ) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (acting, state) = (Arc::clone(acting), Mutex::default());
        Self(Arc::new(Inner { name, max_threads, hand_off_after, cores, acting, state }))
    }

    /// Queues `work` at once, to run as `identity` (`None` is the server) even if nobody waits.
    pub(super) fn run<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        identity: Option<Caller>,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let (sender, receiver) = oneshot::channel();
        let run = move |switched: Result<()>| {
            let result = switched.and_then(|()| work());
            Some(Box::new(move || drop(sender.send(result))) as Handover)
        };
        let queued = self.0.submit(identity, Box::new(run), usize::MAX);
        async move {
            queued?;
            receiver.await.unwrap_or(Err(Error::Io))
        }
    }

    /// Queues `work` for the server's identity, or fails if too much is waiting.
    pub(super) fn start(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let run = |_| {
            work();
            None
        };
        self.0.submit(None, Box::new(run), MAX_QUEUED_HINTS)
    }

    /// Drops the jobs that have not started, and waits for the threads to end.
    pub(super) fn close(&self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        let abandoned = std::mem::take(&mut state.jobs);
        let threads = std::mem::take(&mut state.threads);
        drop((state, abandoned));
        threads.iter().for_each(|handle| handle.thread().unpark());
        threads.into_iter().for_each(join);
    }
}

/// Waits for a thread, unless it is this one: a waker can drop the store from anywhere.
pub(super) fn join(handle: JoinHandle<()>) {
    if handle.thread().id() != thread::current().id() && handle.join().is_err() {
        tracing::error!("a thread of the local store panicked");
    }
}

/// Returns with none kept, though the lock is released meanwhile.
fn hand_over(state: &mut Locked<'_>) {
    while !state.results.is_empty() {
        let results = std::mem::take(&mut state.results);
        MutexGuard::unlocked(state, || results.into_iter().for_each(|result| result()));
    }
}

impl Inner {
    fn submit(
        self: &Arc<Self>,
        identity: Option<Caller>,
        run: Work,
        max_queued: usize,
    ) -> Result<()> {
        let job = Job { queued: Instant::now(), identity, run };
        let mut state = self.state.lock();
        if state.closed || state.jobs.len() >= max_queued {
            return Err(Error::TryLater);
        }
        let recruit = if self.is_stalled(&state, job.queued) {
            self.call_worker(&mut state, job.queued)
        } else {
            self.call_watcher(&mut state)
        };
        if state.threads.is_empty() {
            return Err(Error::TryLater);
        }
        state.jobs.push_back(job);
        drop(state);
        recruit.inspect(Thread::unpark);
        Ok(())
    }

    fn is_stalled(&self, state: &State, now: Instant) -> bool {
        state
            .progress
            .is_none_or(|start| now.saturating_duration_since(start) >= self.hand_off_after)
    }

    fn call_worker(self: &Arc<Self>, state: &mut State, now: Instant) -> Option<Thread> {
        let thread = self.recruit(state)?;
        state.workers_called += 1;
        state.progress = Some(now);
        Some(thread)
    }

    fn call_watcher(self: &Arc<Self>, state: &mut State) -> Option<Thread> {
        let thread = if state.watched { None } else { self.recruit(state) }?;
        (state.watched, state.watcher_called) = (true, true);
        Some(thread)
    }

    fn recruit(self: &Arc<Self>, state: &mut State) -> Option<Thread> {
        if !state.asleep.is_empty() || state.threads.len() >= self.max_threads {
            return state.asleep.pop();
        }
        let (pool, builder) = (Arc::clone(self), thread::Builder::new().name(self.name.into()));
        // A new thread inherits the identity of the one that starts it.
        let handle = self.acting.as_server(|| builder.spawn(move || pool.serve())).ok()?.ok()?;
        let thread = handle.thread().clone();
        state.threads.push(handle);
        Some(thread)
    }

    fn serve(self: &Arc<Self>) {
        let mut state = self.state.lock();
        while !state.closed {
            if state.workers_called > 0 {
                state.workers_called -= 1;
                self.work(&mut state);
            } else if std::mem::take(&mut state.watcher_called) {
                self.watch(&mut state);
            } else {
                self.sleep(&mut state);
            }
        }
    }

    fn work(&self, state: &mut Locked<'_>) {
        state.working += 1;
        let mut handed_over = Instant::now();
        while let Some(job) = state.jobs.pop_front() {
            state.progress = Some(Instant::now());
            let result = MutexGuard::unlocked(state, || {
                let switched = self.acting.switch(job.identity.as_ref());
                catch_unwind(AssertUnwindSafe(|| (job.run)(switched))).unwrap_or_else(|_| {
                    tracing::error!("a job of the local store panicked");
                    None
                })
            });
            state.results.extend(result);
            // With as many jobs left as results, the calls that follow their replies come in time.
            let may_keep = state.watched
                && state.results.len() < state.jobs.len()
                && handed_over.elapsed() < self.hand_off_after;
            if !may_keep {
                hand_over(state);
                handed_over = Instant::now();
            }
        }
        state.working -= 1;
        state.progress = None;
    }

    fn watch(self: &Arc<Self>, state: &mut Locked<'_>) {
        loop {
            MutexGuard::unlocked(state, || thread::sleep(WATCH_PERIOD));
            hand_over(state);
            let now = Instant::now();
            let is_behind = |oldest: &Job| {
                state.working < self.cores && now.duration_since(oldest.queued) > WATCH_PERIOD
            };
            if self.is_stalled(state, now) || state.jobs.front().is_some_and(is_behind) {
                break;
            }
        }
        state.watched = false;
        if state.jobs.len() > 1 {
            self.call_watcher(state).inspect(Thread::unpark);
        }
        if !state.jobs.is_empty() {
            self.work(state);
        }
    }

    fn sleep(&self, state: &mut Locked<'_>) {
        let me = thread::current();
        state.asleep.push(me.clone());
        let is_left_alone =
            |state: &State| !state.closed && state.asleep.iter().any(|it| it.id() == me.id());
        if self.acting.is_switched() {
            MutexGuard::unlocked(state, || thread::park_timeout(LINGER));
        }
        while is_left_alone(state) {
            MutexGuard::unlocked(state, || {
                // If this fails, so does the switch before the next job, which then does not run.
                let _ = self.acting.switch(None);
                thread::park();
            });
        }
    }
}
