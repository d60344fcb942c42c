//! A bulkhead around one export's calls of one class: what hangs in it holds up nothing else.
//!
//! Calls get their slots from a [`Lane`], and each [`File`](file::File) has a window besides. A
//! call that the store does not answer goes through these stages:
//!
//! 1. After the [`Timeout`] it is *overdue*, and gives up its slot. The time
//!    starts again when an older call ends, so a store that works through a long queue has no
//!    overdue calls.
//! 2. It is *set aside*, as are the calls that wait behind it: the [`Reserve`] is charged for them
//!    in place of their clients, whose other calls are then read.
//! 3. After [`Limits::stuck_after`] it is *stuck*. If such calls fill their file's window, the
//!    calls that wait for it are *put off*, beyond the first [`MAX_WAITING`].
//!
//! Overdue calls of many files *close* the bulkhead, which then acts like one full window.
//!
//! No more than `max_running` calls are ever in the store. Every call is handed back once: to be
//! started, to be put off, or because it was withdrawn.

mod file;
mod review;
mod state;
mod timeout;

use std::hash::{BuildHasher, Hash};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use smallvec::SmallVec;

use self::state::{State, Step};
use self::timeout::Timeout;
use super::config::{PacingConfig, PacingMode};
use super::lane::Lane;
use super::reserve::Reserve;
use super::scheduler::Flow;
use super::stats::PacingStats;

/// As many as one stream usually keeps in flight, so that such a stream is never put off.
pub(crate) const MAX_WAITING: usize = 64;

/// Whoever waits for a call's reply.
pub(crate) trait Requester {
    type Call;
    /// What calls have in common that are likely to hang together: above all, their file.
    type Topic: Copy + Eq + Hash;

    /// The call is not to count against its client any more. It must not block.
    fn set_aside(&mut self);
}

/// Later calls have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct CallId(u64);

/// What the bulkhead knows of a call.
#[derive(Clone, Copy)]
pub(crate) struct Demand<K> {
    pub flow: Flow,
    pub weight: NonZeroU32,
    /// Its [`cost`](super::cost), which is also the memory that it may take.
    pub cost: usize,
    pub topic: K,
}

/// What the owner of a bulkhead is to do.
#[must_use]
pub(crate) struct Actions<R: Requester> {
    /// Run each, and then call [`Bulkhead::end`].
    pub start: SmallVec<[(CallId, R::Call); 1]>,
    /// Tell each to try again later.
    pub put_off: Vec<(R::Call, R)>,
    /// Call [`Bulkhead::review`] at this time.
    pub alarm: Option<Duration>,
    pub news: Vec<News<R::Topic>>,
}

/// What deserves a line in the log. `None` is the whole bulkhead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News<K> {
    Stuck(Option<K>),
    Recovered(Option<K>),
}

/// A call that has ended.
pub(crate) struct Ended<R> {
    pub requester: R,
    pub was_set_aside: bool,
}

/// Calls on one topic that the store does not answer.
pub(crate) struct Stuck<K> {
    pub topic: K,
    pub calls: usize,
    /// When the oldest started.
    pub since: Duration,
}

#[derive(Clone, Copy)]
struct Limits {
    /// The classic server has no windows, and no call of its is ever overdue.
    isolates: bool,
    min_running: usize,
    max_running: usize,
    /// The most memory that one file's running calls should take.
    file_bytes: usize,
    stuck_after: Duration,
}

/// Times are counted from any fixed moment.
pub(crate) struct Bulkhead<R: Requester> {
    lane: Lane<CallId>,
    /// A Bloom filter of the topics that may have no room, which spares the others the lock.
    blocked: AtomicU64,
    limits: Limits,
    reserve: Arc<Reserve>,
    state: Mutex<State<R>>,
}

impl<R: Requester> Bulkhead<R> {
    /// Calls that `may_sync` take seconds on a busy disk, and so count as stuck later.
    pub fn new(config: &PacingConfig, may_sync: bool, reserve: Arc<Reserve>) -> Self {
        // A year is as good as never, and cannot overflow.
        let stuck_timeout = config.stuck_timeout.min(Duration::from_secs(365 * 86_400));
        let limits = Limits {
            isolates: config.mode != PacingMode::Off,
            min_running: config.min_running,
            max_running: config.max_running,
            file_bytes: config.stuck_bytes / 4,
            stuck_after: stuck_timeout * if may_sync { 3 } else { 1 },
        };
        let timeout = Timeout::new(stuck_timeout / 20, limits.stuck_after / 2);
        let (lane, state) = (Lane::new(config), Mutex::new(State::new(timeout)));
        Self { lane, blocked: AtomicU64::new(0), limits, reserve, state }
    }

    pub fn limit(&self) -> usize {
        self.lane.limit()
    }

    /// How many calls wait or run.
    pub fn len(&self) -> usize {
        self.state.lock().calls.len()
    }

    /// Whether a call may start without queueing. If it ends at once, nothing need be recorded.
    pub fn has_room(&self, topic: impl FnOnce() -> R::Topic) -> bool {
        self.lane.has_room()
            && match self.blocked.load(Relaxed) {
                0 => true,
                blocked => {
                    let topic = topic();
                    blocked & filter_bit(&topic) == 0 || self.step(Duration::ZERO).admits(&topic)
                }
            }
    }

    /// Records a call that found room, and now waits on the store.
    pub fn enter(
        &self,
        demand: Demand<R::Topic>,
        requester: R,
        now: Duration,
    ) -> (CallId, Actions<R>) {
        let mut step = self.step(now);
        (step.enter(demand, requester), step.finish())
    }

    pub fn enqueue(
        &self,
        demand: Demand<R::Topic>,
        call: R::Call,
        requester: R,
        now: Duration,
    ) -> Actions<R> {
        let mut step = self.step(now);
        step.enqueue(demand, call, requester);
        step.finish()
    }

    /// Takes a running call's end. See [`Lane::leave`] for `is_saturated`.
    pub fn end(
        &self,
        id: CallId,
        now: Duration,
        is_saturated: impl Fn() -> bool,
    ) -> (Ended<R>, Actions<R>) {
        let mut step = self.step(now);
        (step.end(id, is_saturated), step.finish())
    }

    /// Looks for calls that the store does not answer. `alarm` is the one that rang.
    pub fn review(&self, alarm: Duration, now: Duration) -> Actions<R> {
        let mut step = self.step(now);
        step.review(alarm);
        step.actions
    }

    /// Takes out those of the calls that have not started for which `is_unwanted` holds.
    pub fn withdraw(&self, is_unwanted: impl Fn(&R::Call, &R) -> bool) -> Vec<(R::Call, R)> {
        self.step(Duration::ZERO).withdraw(is_unwanted)
    }

    /// Adds this bulkhead's counts to `stats`.
    pub fn report(&self, stats: &mut PacingStats) {
        let state = self.state.lock();
        let (queued, running) = (stats.queued_calls, stats.running_calls);
        self.lane.report(stats);
        // The lane knows neither of the calls that wait for a window, nor of the overdue ones.
        stats.queued_calls = queued + state.calls.len() - state.running;
        stats.running_calls = running + state.running;
        stats.put_off_calls += state.put_off;
    }

    pub fn stuck(&self) -> Vec<Stuck<R::Topic>> {
        self.state.lock().stuck()
    }

    fn step(&self, now: Duration) -> Step<'_, R> {
        let (start, put_off, news) = Default::default();
        let actions = Actions { start, put_off, alarm: None, news };
        Step { bulkhead: self, state: self.state.lock(), now, actions }
    }
}

fn filter_bit(topic: &impl Hash) -> u64 {
    1 << (FixedState::default().hash_one(topic) >> 58)
}
