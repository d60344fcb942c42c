//! The slots of one class of call, and the queue for them.
//!
//! Threads share a lane. Asking whether it has room takes no lock.

use std::num::NonZeroU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::config::{PacingConfig, PacingMode};
use super::limiter::{Limiter, Observation};
use super::scheduler::{Dequeued, Flow, Scheduler};
use super::stats::PacingStats;

/// What a running call holds. Give it back to [`Lane::leave`].
#[derive(Debug)]
pub(crate) struct Slot {
    began: Duration,
    /// If it came through the queue.
    dequeued: Option<Dequeued>,
}

/// Calls that are to start now.
pub(crate) type Starts<T> = SmallVec<[(Slot, T); 2]>;

/// Times are counted from any fixed moment.
#[repr(align(128))]
pub(crate) struct Lane<T> {
    mode: PacingMode,
    max_running: usize,
    running: AtomicUsize,
    waiting: AtomicUsize,
    limit: AtomicUsize,
    samples: Samples,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// Each call, with the time that it came.
    scheduler: Scheduler<(Duration, T)>,
    limiter: Limiter,
    /// A call has had to wait since the last observation.
    queued: bool,
    delayed_calls: u64,
    queue_time: Duration,
}

impl<T> Lane<T> {
    pub fn new(config: &PacingConfig) -> Self {
        Self {
            mode: config.mode,
            max_running: config.max_running,
            running: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
            limit: AtomicUsize::new(config.min_running),
            samples: Samples::default(),
            state: Mutex::new(State {
                scheduler: Scheduler::default(),
                limiter: Limiter::new(config.min_running, config.max_running),
                queued: false,
                delayed_calls: 0,
                queue_time: Duration::ZERO,
            }),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// Whether a call may start without queueing. If it ends at once, it needs no slot.
    pub fn has_room(&self) -> bool {
        self.waiting.load(Relaxed) == 0 && self.running.load(Relaxed) < self.limit()
    }

    /// A slot for a call that found room, and now waits on the store.
    pub fn enter(&self, now: Duration) -> Slot {
        self.running.fetch_add(1, SeqCst);
        Slot { began: now, dequeued: None }
    }

    pub fn enqueue(
        &self,
        flow: Flow,
        weight: NonZeroU32,
        cost: usize,
        call: T,
        now: Duration,
    ) -> Starts<T> {
        let flow = if self.mode == PacingMode::Off { Flow::EVERYONE } else { flow };
        let mut state = self.state.lock();
        state.scheduler.push(flow, cost.div_ceil(weight.get() as usize), (now, call));
        self.fill(state, Some(flow), now)
    }

    /// Frees a slot. `is_saturated` is asked for [`Observation::saturated`], once a tick.
    pub fn leave(&self, slot: Slot, now: Duration, is_saturated: impl Fn() -> bool) -> Starts<T> {
        // Either this sees a call that is being queued, or that call's thread sees the free slot.
        let running = self.running.fetch_sub(1, SeqCst);
        let due = self.mode == PacingMode::Adaptive && self.samples.add(slot.began, now, running);
        if !due && slot.dequeued.is_none() && self.waiting.load(SeqCst) == 0 {
            return Starts::new();
        }
        let mut state = self.state.lock();
        if let Some(dequeued) = slot.dequeued {
            state.scheduler.finish(dequeued, self.limit());
        }
        if due && let Some((latency, running)) = self.samples.take(now) {
            let (queued, saturated) = (std::mem::take(&mut state.queued), is_saturated());
            state.limiter.observe(Observation { latency, running, queued, saturated });
            if self.limit.swap(state.limiter.limit(), Relaxed) != state.limiter.limit() {
                self.samples.valid_from.store(nanos(now), Relaxed);
            }
        }
        self.fill(state, slot.dequeued.map(|dequeued| dequeued.flow), now)
    }

    /// Frees a slot whose call has not ended, and so says nothing of the store's speed.
    pub fn vacate(&self, slot: Slot, now: Duration) -> Starts<T> {
        self.running.fetch_sub(1, SeqCst);
        let mut state = self.state.lock();
        if let Some(dequeued) = slot.dequeued {
            // No slot is kept for its flow, which has had no reply.
            state.scheduler.finish(dequeued, 0);
        }
        self.fill(state, None, now)
    }

    /// Drops the queued calls of `flow` that are not wanted.
    pub fn retain(&self, flow: Flow, is_wanted: impl Fn(&T) -> bool) {
        let flow = if self.mode == PacingMode::Off { Flow::EVERYONE } else { flow };
        let mut state = self.state.lock();
        state.scheduler.retain(flow, |(_, call)| is_wanted(call));
        self.waiting.store(state.scheduler.len(), SeqCst);
    }

    /// Adds this lane's counts to `stats`.
    pub fn report(&self, stats: &mut PacingStats) {
        let state = self.state.lock();
        stats.queued_calls += state.scheduler.len();
        stats.running_calls += self.running.load(Relaxed);
        stats.delayed_calls += state.delayed_calls;
        stats.queue_time += state.queue_time;
    }

    /// Takes from the queue the calls that have room, or that `flow` has reserved.
    fn fill(
        &self,
        mut state: MutexGuard<'_, State<T>>,
        flow: Option<Flow>,
        now: Duration,
    ) -> Starts<T> {
        let (flow, limit) = (flow.filter(|_| self.mode != PacingMode::Off), self.limit());
        let mut starts = Starts::new();
        self.waiting.store(state.scheduler.len(), SeqCst);
        while let Some((dequeued, (came, call))) = match self.running.load(SeqCst) {
            running if running >= self.max_running => None,
            _ if let Some(kept) = flow.and_then(|flow| state.scheduler.pop_kept(flow)) => {
                Some(kept)
            }
            running if running + state.scheduler.kept_slots(limit) < limit => state.scheduler.pop(),
            _ => flow.and_then(|flow| state.scheduler.pop_reserved(flow, limit)),
        } {
            state.delayed_calls += u64::from(now > came);
            state.queue_time += now.saturating_sub(came);
            starts.push((Slot { dequeued: Some(dequeued), ..self.enter(now) }, call));
        }
        self.waiting.store(state.scheduler.len(), SeqCst);
        state.queued |= state.scheduler.len() > 0;
        starts
    }
}

/// Sums over the calls of the next observation, with times in nanoseconds.
#[derive(Default)]
struct Samples {
    /// Calls that began before this ran under another limit.
    valid_from: AtomicU64,
    since: AtomicU64,
    calls: AtomicU64,
    latency: AtomicU64,
    running: AtomicU64,
}

impl Samples {
    /// Counts a call that ended as one of `running`. Returns whether an observation is due.
    fn add(&self, began: Duration, now: Duration, running: usize) -> bool {
        if nanos(began) < self.valid_from.load(Relaxed) {
            return false;
        }
        self.latency.fetch_add(nanos(now.saturating_sub(began)), Relaxed);
        self.running.fetch_add(running as u64, Relaxed);
        self.calls.fetch_add(1, Relaxed);
        self.means(now).is_some()
    }

    /// The mean latency and the mean count of running calls, once they make an observation.
    fn means(&self, now: Duration) -> Option<(Duration, usize)> {
        let calls = self.calls.load(Relaxed);
        let latency = Duration::from_nanos(self.latency.load(Relaxed).checked_div(calls)?);
        let running = (self.running.load(Relaxed) / calls) as usize;
        let period = now.saturating_sub(Duration::from_nanos(self.since.load(Relaxed)));
        Limiter::is_enough(calls as usize, period, running, latency).then_some((latency, running))
    }

    /// The means, unless another thread has just taken them. A call that ends meanwhile is lost,
    /// which does them no harm.
    fn take(&self, now: Duration) -> Option<(Duration, usize)> {
        let means = self.means(now)?;
        self.since.store(nanos(now), Relaxed);
        [&self.calls, &self.latency, &self.running].iter().for_each(|sum| sum.store(0, Relaxed));
        Some(means)
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
