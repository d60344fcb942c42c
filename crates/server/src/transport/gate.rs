//! Lets calls through to the store: at once while there is room, else in the scheduler's order.
//!
//! Each class of call has a lane of its own, so a GETATTR never waits behind slow WRITEs. A lane's
//! lock is taken only while calls are queued in it, and once a tick.

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::task::unconstrained;
use tokio_util::sync::CancellationToken;

use crate::pacing::{
    self, Ceilings, Flow, Limiter, Observation, PacingConfig, PacingMode, PacingStats, Scheduler,
    TICK,
};
use crate::rpc::{Call, Class, Reply};
use crate::writeback::WriteBack;

/// With this part of the dirty bound used, quick writes no longer show that the disk keeps up.
const NEARLY_FULL: f32 = 0.9;

/// The one queue of the classic server.
const EVERYONE: Flow = Flow { address: std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), port: 0 };

const LANES: usize = 5;

type Running = Pin<Box<dyn Future<Output = Reply> + Send>>;
type Deliver = Box<dyn FnOnce(Reply) + Send>;

/// A call whose reply is not ready. Hand it to [`Gate::finish`].
pub(super) enum Unfinished {
    Waiting(Call),
    Running(Class, Running),
}

struct Job {
    call: Call,
    deliver: Deliver,
    queued_at: u64,
}

pub(super) struct Gate {
    mode: PacingMode,
    max_running: usize,
    lanes: [Lane; LANES],
    ceilings: Mutex<Ceilings>,
    /// Ends the waits that ceilings impose.
    stopping: CancellationToken,
    write_back: Arc<WriteBack>,
    runtime: Handle,
    /// Times are nanoseconds since this.
    origin: Instant,
}

#[repr(align(128))]
struct Lane {
    /// Calls that have returned `Pending`, or were started from the queue.
    running: AtomicUsize,
    waiting: AtomicUsize,
    limit: AtomicUsize,
    samples: Samples,
    state: Mutex<State>,
}

/// Sums over the calls of the next observation.
#[derive(Default)]
struct Samples {
    /// Calls that began before this ran under another limit.
    valid_from: AtomicU64,
    due: AtomicU64,
    calls: AtomicU64,
    latency: AtomicU64,
    running: AtomicU64,
}

struct State {
    scheduler: Scheduler<Job>,
    limiter: Limiter,
    /// A call has had to wait since the last observation.
    queued: bool,
    delayed_calls: u64,
    queue_time: Duration,
}

impl Gate {
    pub fn new(config: &PacingConfig, write_back: Arc<WriteBack>) -> Self {
        let lane = |_| Lane {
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
        };
        Self {
            mode: config.mode,
            max_running: config.max_running,
            lanes: std::array::from_fn(lane),
            ceilings: Mutex::default(),
            stopping: CancellationToken::new(),
            write_back,
            runtime: Handle::current(),
            origin: Instant::now(),
        }
    }

    /// Polls the call once, right here, if its lane has room.
    pub fn try_run(&self, call: Call) -> Result<Reply, Unfinished> {
        let class = call.class();
        let lane = self.lane(class);
        if call.share().has_ceiling()
            || lane.waiting.load(Relaxed) > 0
            || lane.running.load(Relaxed) >= lane.limit.load(Relaxed)
        {
            return Err(Unfinished::Waiting(call));
        }
        let mut running: Running = Box::pin(call.run());
        // The task that takes over a pending call polls it again, and so leaves its own waker.
        match unconstrained(&mut running).poll_unpin(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(reply) => Ok(reply),
            Poll::Pending => Err(Unfinished::Running(class, running)),
        }
    }

    /// Runs the call to its end on the runtime, whatever becomes of its client.
    pub fn finish(
        self: &Arc<Self>,
        call: Unfinished,
        from: SocketAddr,
        deliver: impl FnOnce(Reply) + Send + 'static,
    ) {
        let now = self.now();
        match call {
            Unfinished::Waiting(call) if call.share().has_ceiling() => {
                self.enqueue_under_ceiling(
                    from,
                    Job { call, deliver: Box::new(deliver), queued_at: now },
                );
            }
            Unfinished::Waiting(call) => {
                self.enqueue(from, Job { call, deliver: Box::new(deliver), queued_at: now });
            }
            Unfinished::Running(class, running) => {
                self.lane(class).running.fetch_add(1, SeqCst);
                let gate = self.clone();
                self.runtime.spawn(async move {
                    let reply = running.await;
                    gate.leave(class, now, None);
                    deliver(reply);
                });
            }
        }
    }

    /// Lets calls that wait for a ceiling go, so that a shutdown need not wait for them.
    pub fn lift_ceilings(&self) {
        self.stopping.cancel();
    }

    pub fn report(&self, stats: &mut PacingStats) {
        for lane in &self.lanes {
            let state = lane.state.lock();
            stats.queued_calls += state.scheduler.len();
            stats.running_calls += lane.running.load(Relaxed);
            stats.delayed_calls += state.delayed_calls;
            stats.queue_time += state.queue_time;
        }
        stats.read_limit = self.lane(Class::Read).limit.load(Relaxed);
        stats.write_limit = self.lane(Class::Write).limit.load(Relaxed);
    }

    fn lane(&self, class: Class) -> &Lane {
        &self.lanes[if self.mode == PacingMode::Off { 0 } else { class as usize }]
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// The call waits outside the lanes, where it takes no one's slot.
    fn enqueue_under_ceiling(self: &Arc<Self>, from: SocketAddr, job: Job) {
        let (share, bytes) = (job.call.share(), job.call.data_len() as u64);
        let wait =
            self.ceilings.lock().book(from.ip(), share, bytes, Duration::from_nanos(job.queued_at));
        if wait.is_zero() {
            return self.enqueue(from, job);
        }
        let gate = self.clone();
        self.runtime.spawn(async move {
            gate.stopping.run_until_cancelled(tokio::time::sleep(wait)).await;
            gate.enqueue(from, Job { queued_at: gate.now(), ..job });
        });
    }

    fn enqueue(self: &Arc<Self>, from: SocketAddr, job: Job) {
        let flow = match self.mode {
            PacingMode::Off => EVERYONE,
            _ => Flow { address: from.ip(), port: from.port() },
        };
        let (class, now) = (job.call.class(), job.queued_at);
        let cost = pacing::cost(job.call.message_len(), job.call.reply_len());
        self.update(class, Some(flow), now, |state| state.scheduler.push(flow, cost, job));
    }

    /// Frees the slot of a call that began at `began`. It has a `turn` if it came from the queue.
    fn leave(self: &Arc<Self>, class: Class, began: u64, turn: Option<(Flow, usize)>) {
        let (lane, now) = (self.lane(class), self.now());
        // Either this sees a call that is being queued, or that call's thread sees the free slot.
        let running = lane.running.fetch_sub(1, SeqCst);
        let due = self.mode == PacingMode::Adaptive && lane.samples.add(began, now, running);
        if !due && turn.is_none() && lane.waiting.load(SeqCst) == 0 {
            return;
        }
        self.update(class, turn.map(|(flow, _)| flow), now, |state| {
            if let Some((flow, cost)) = turn {
                state.scheduler.finish(flow, cost);
            }
            if due {
                self.adapt(class, state, now);
            }
        });
    }

    fn adapt(&self, class: Class, state: &mut State, now: u64) {
        let lane = self.lane(class);
        let Some((latency, running)) = lane.samples.take(now) else { return };
        let queued = std::mem::take(&mut state.queued);
        let saturated =
            matches!(class, Class::Write) && self.write_back.dirty_fraction() >= NEARLY_FULL;
        state.limiter.observe(Observation { latency, running, queued, saturated });
        if lane.limit.swap(state.limiter.limit(), Relaxed) != state.limiter.limit() {
            lane.samples.valid_from.store(now, Relaxed);
        }
    }

    /// Changes a lane's state, then starts the calls that have room, or that `flow` has reserved.
    fn update(
        self: &Arc<Self>,
        class: Class,
        flow: Option<Flow>,
        now: u64,
        change: impl FnOnce(&mut State),
    ) {
        let lane = self.lane(class);
        let flow = flow.filter(|_| self.mode != PacingMode::Off);
        let mut turns = SmallVec::<[_; 2]>::new();
        let mut state = lane.state.lock();
        change(&mut state);
        lane.waiting.store(state.scheduler.len(), SeqCst);
        let limit = state.limiter.limit();
        while let Some(turn) = match lane.running.load(SeqCst) {
            running if running < limit => state.scheduler.pop(),
            running if running >= self.max_running => None,
            _ => flow.and_then(|flow| state.scheduler.pop_reserved(flow, limit)),
        } {
            lane.running.fetch_add(1, SeqCst);
            let waited = now.saturating_sub(turn.call.queued_at);
            state.delayed_calls += u64::from(waited > 0);
            state.queue_time += Duration::from_nanos(waited);
            turns.push(turn);
        }
        lane.waiting.store(state.scheduler.len(), SeqCst);
        state.queued |= state.scheduler.len() > 0;
        drop(state);
        for turn in turns {
            let gate = self.clone();
            self.runtime.spawn(async move {
                let reply = turn.call.call.run().await;
                gate.leave(class, now, Some((turn.flow, turn.cost)));
                (turn.call.deliver)(reply);
            });
        }
    }
}

impl Samples {
    /// Counts a call that ended as one of `running`. Returns whether an observation is due.
    fn add(&self, began: u64, now: u64, running: usize) -> bool {
        if began < self.valid_from.load(Relaxed) {
            return false;
        }
        self.latency.fetch_add(now.saturating_sub(began), Relaxed);
        let running = self.running.fetch_add(running as u64, Relaxed) + running as u64;
        let calls = self.calls.fetch_add(1, Relaxed) + 1;
        now >= self.due.load(Relaxed)
            && calls as usize >= Limiter::calls_to_observe((running / calls) as usize)
    }

    /// The mean latency and the mean count of running calls, unless another thread took them.
    fn take(&self, now: u64) -> Option<(Duration, usize)> {
        if now < self.due.load(Relaxed) {
            return None;
        }
        self.due.store(now + TICK.as_nanos() as u64, Relaxed);
        let calls = self.calls.swap(0, Relaxed);
        let latency = self.latency.swap(0, Relaxed).checked_div(calls)?;
        Some((Duration::from_nanos(latency), (self.running.swap(0, Relaxed) / calls) as usize))
    }
}
