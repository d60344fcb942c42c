//! The threads, which carry out what the [`Schedule`] decides.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use async_task::Runnable;
use pacenfs_os::poller::{Event, Poller};
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use crate::identity;
use crate::readiness::Readiness;
use crate::schedule::{Schedule, Signals, Step, Worker};

pub(crate) type Job = Box<dyn FnOnce() + Send>;
pub(crate) type Locked<'a> = MutexGuard<'a, Schedule<Runnable, Job>>;

thread_local! {
    /// The pool that this thread belongs to.
    static HOME: Cell<Option<&'static Pool>> = const { Cell::new(None) };
    /// Whether this thread can block before it next asks the schedule.
    static MAY_BLOCK: Cell<bool> = const { Cell::new(true) };
}

pub(crate) struct Pool {
    pub schedule: Mutex<Schedule<Runnable, Job>>,
    pub poller: Poller,
    recall: Condvar,
    /// By their tokens in the poller.
    pub sockets: RwLock<BTreeMap<usize, Arc<Readiness>>>,
    /// No token is used twice, or a late event could tell a new socket that its peer has gone.
    pub next_token: AtomicUsize,
}

impl Pool {
    /// It starts no thread before its first use, so all inherit the confinement in force by then.
    ///
    /// On Linux a thread can have a user of its own. It then gets a pool of its own too, or its
    /// work would run with the rights of another.
    pub fn shared() -> io::Result<&'static Self> {
        type Identity = (u32, u32, Vec<u32>);
        static POOLS: Mutex<Vec<(Identity, &'static Pool)>> = Mutex::new(Vec::new());
        if let Some(home) = HOME.get() {
            return Ok(home);
        }
        let (identity, mut pools) = (pacenfs_os::identity::current()?, POOLS.lock());
        if let Some((_, pool)) = pools.iter().find(|(owner, _)| *owner == identity) {
            return Ok(pool);
        }
        let pool = Box::leak(Box::new(Self::new()?));
        pools.push((identity, pool));
        Ok(pool)
    }

    pub fn new() -> io::Result<Self> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let schedule = Mutex::new(Schedule::new(cores, Instant::now()));
        Ok(Self {
            schedule,
            poller: Poller::new()?,
            recall: Condvar::new(),
            sockets: RwLock::default(),
            next_token: AtomicUsize::new(0),
        })
    }

    /// Starts the first thread, unless there is one. The pool starts the others itself.
    pub fn ensure_thread(&'static self, schedule: &mut Locked<'_>) -> io::Result<()> {
        if schedule.threads() == 0 {
            self.start_thread()?;
            schedule.note_first_thread();
        }
        Ok(())
    }

    /// Sees to it that a thread acts on what has been changed in `schedule`.
    pub fn announce(&self, mut schedule: Locked<'_>) {
        if MAY_BLOCK.get() || !HOME.get().is_some_and(|home| ptr::eq(home, self)) {
            let signals = schedule.announce(Instant::now());
            self.signal(schedule, signals);
        }
    }

    /// For a job that will not block again: what it makes ready can wait for this thread.
    pub fn note_job_ending() {
        MAY_BLOCK.set(false);
    }

    fn signal(&self, schedule: Locked<'_>, signals: Signals) {
        // Under the lock, since the last time that is set must be the one that the schedule has.
        if let Some(time) = signals.set_alarm {
            self.poller.set_alarm(time);
        }
        drop(schedule);
        if signals.ring_bell {
            self.poller.ring_bell();
        }
        if signals.recall {
            self.recall.notify_one();
        }
    }

    fn start_thread(&'static self) -> io::Result<()> {
        thread::Builder::new().name("pacenfs-pool".into()).spawn(|| self.serve()).map(drop)
    }

    fn serve(&'static self) {
        let (mut worker, mut has_heard_bell) = (Worker::default(), false);
        let mut events = Vec::new();
        HOME.set(Some(self));
        loop {
            MAY_BLOCK.set(false);
            let mut schedule = self.schedule.lock();
            if std::mem::take(&mut has_heard_bell) {
                schedule.note_bell_heard();
            }
            let (step, signals) = schedule.next(&mut worker, Instant::now());
            if let Step::StandBy(timeout) = step {
                // Without letting go of the lock first, so that no recall is missed.
                signals.set_alarm.inspect(|&time| self.poller.set_alarm(time));
                self.recall.wait_for(&mut schedule, timeout);
                continue;
            }
            self.signal(schedule, signals);
            if !matches!(step, Step::Run(_)) {
                identity::restore();
            }
            match step {
                Step::Run(job) => {
                    MAY_BLOCK.set(true);
                    contain_panic(job);
                }
                Step::Poll(task) => contain_panic(|| _ = task.run()),
                Step::StandBy(_) => {}
                Step::Grow => self.grow(),
                Step::Listen(timeout) => has_heard_bell = self.listen(timeout, &mut events),
                Step::Exit => return HOME.set(None),
            }
        }
    }

    fn grow(&'static self) {
        if let Err(error) = self.start_thread() {
            self.schedule.lock().note_failed_growth(Instant::now());
            tracing::warn!("cannot start another thread, so calls wait for those running: {error}");
        }
    }

    /// Wakes the tasks whose sockets are ready, and returns whether the bell rang.
    fn listen(&self, timeout: Option<Duration>, events: &mut Vec<Event>) -> bool {
        self.poller.wait(timeout, events);
        let mut has_heard_bell = false;
        for event in events.drain(..) {
            match event {
                Event::Bell => has_heard_bell = true,
                Event::Socket(token, ready) => {
                    let socket = self.sockets.read().get(&token).cloned();
                    socket.inspect(|socket| socket.note(ready));
                }
            }
        }
        has_heard_bell
    }
}

fn contain_panic(work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        tracing::error!("work on a shared thread panicked");
    }
}
