//! Admission control: a call reaches the store at once while there is room, else in the
//! scheduler's order.
//!
//! Each class of call has a lane of its own, so a GETATTR never waits behind slow WRITEs.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::unconstrained;
use tokio_util::sync::CancellationToken;

use crate::rpc::{Call, Class, Reply};
use crate::schedule::{
    self, Lane, PacingConfig, PacingMode, PacingStats, RateLimits, Rates, Slot, Starts,
};

/// With this part of the dirty bound used, quick writes no longer show that the disk keeps up.
const NEARLY_FULL: f32 = 0.9;

const LANES: usize = Class::Commit as usize + 1;

type DirtyFraction = Box<dyn Fn() -> f32 + Send + Sync>;
type Running = Pin<Box<dyn Future<Output = Reply> + Send>>;

/// A call whose reply is not ready. Hand it to [`AdmissionControl::finish`] or [`AdmissionControl::resume`].
pub(super) enum Unfinished {
    Waiting(Box<Call>),
    Running(Class, Running),
}

struct Job {
    call: Box<Call>,
    deliver: Box<dyn FnOnce(Reply) + Send>,
}

pub(super) struct AdmissionControl {
    mode: PacingMode,
    lanes: [Lane<Job>; LANES],
    rate_limits: Mutex<RateLimits>,
    /// Ends the waits that rate limits impose.
    stopping: CancellationToken,
    dirty_fraction: DirtyFraction,
    runtime: Handle,
    origin: Instant,
}

impl AdmissionControl {
    pub fn new(config: &PacingConfig, dirty_fraction: DirtyFraction) -> Self {
        // Stable writes to a file share one sync at a time. Holding some back gains no fairness,
        // and makes the disk sync more often.
        let min_running = config.min_running.max(config.max_running / 2);
        let wide = PacingConfig { min_running, ..config.clone() };
        let is_wide = |lane| lane == Class::StableWrite as usize;
        Self {
            mode: config.mode,
            lanes: std::array::from_fn(|lane| {
                Lane::new(if is_wide(lane) { &wide } else { config })
            }),
            rate_limits: Mutex::default(),
            stopping: CancellationToken::new(),
            dirty_fraction,
            runtime: Handle::current(),
            origin: Instant::now(),
        }
    }

    /// Polls the call once, right here, if its lane has room.
    pub fn try_run(&self, call: Call) -> Result<Reply, Unfinished> {
        let class = call.class();
        if rates(&call).is_limited() || !self.lane(class).has_room() {
            return Err(Unfinished::Waiting(Box::new(call)));
        }
        let mut running = call.run();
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
        match call {
            Unfinished::Waiting(call) if rates(&call).is_limited() => {
                self.enqueue_rate_limited(from, Job { call, deliver: Box::new(deliver) });
            }
            Unfinished::Waiting(call) => {
                self.enqueue(from, Job { call, deliver: Box::new(deliver) });
            }
            Unfinished::Running(class, running) => {
                self.spawn(class, self.lane(class).enter(self.origin.elapsed()), running, deliver);
            }
        }
    }

    /// Lets calls that wait for a rate limit go, so that a shutdown need not wait for them.
    pub fn lift_rate_limits(&self) {
        self.stopping.cancel();
    }

    pub fn report(&self, stats: &mut PacingStats) {
        self.lanes.iter().for_each(|lane| lane.report(stats));
        stats.read_limit = self.lane(Class::Read).limit();
        stats.write_limit = self.lane(Class::Write).limit();
    }

    fn lane(&self, class: Class) -> &Lane<Job> {
        &self.lanes[if self.mode == PacingMode::Off { 0 } else { class as usize }]
    }

    /// The call waits outside the lanes, where it takes no one's slot.
    fn enqueue_rate_limited(self: &Arc<Self>, from: SocketAddr, job: Job) {
        let (rates, bytes) = (rates(&job.call), job.call.data_len() as u64);
        let wait = self.rate_limits.lock().book(from.ip(), rates, bytes, self.origin.elapsed());
        if wait.is_zero() {
            return self.enqueue(from, job);
        }
        let admission = self.clone();
        self.runtime.spawn(async move {
            admission.stopping.run_until_cancelled(tokio::time::sleep(wait)).await;
            admission.enqueue(from, job);
        });
    }

    fn enqueue(self: &Arc<Self>, from: SocketAddr, job: Job) {
        let (lane, weight) = (self.lane(job.call.class()), job.call.share().weight);
        let cost = schedule::cost(job.call.message_len(), job.call.reply_len());
        self.start(lane.enqueue(from.into(), weight, cost, job, self.origin.elapsed()));
    }

    fn start(self: &Arc<Self>, starts: Starts<Job>) {
        for (slot, Job { call, deliver }) in starts {
            self.spawn(call.class(), slot, call.run(), deliver);
        }
    }

    fn spawn(
        self: &Arc<Self>,
        class: Class,
        slot: Slot,
        running: Running,
        deliver: impl FnOnce(Reply) + Send + 'static,
    ) {
        let running = self.clone().in_slot(class, slot, running);
        self.runtime.spawn(async move {
            let reply = running.await;
            deliver(reply);
        });
    }

    /// The rest of a call that has begun to wait, which the caller must poll to its end.
    pub fn resume(
        self: &Arc<Self>,
        class: Class,
        running: Running,
    ) -> impl Future<Output = Reply> + use<> {
        let slot = self.lane(class).enter(self.origin.elapsed());
        self.clone().in_slot(class, slot, running)
    }

    async fn in_slot(self: Arc<Self>, class: Class, slot: Slot, running: Running) -> Reply {
        let reply = running.await;
        let is_saturated = || class == Class::Write && (self.dirty_fraction)() >= NEARLY_FULL;
        // The slot is free before the reply can bring the client's next call.
        self.start(self.lane(class).leave(slot, self.origin.elapsed(), is_saturated));
        reply
    }
}

fn rates(call: &Call) -> Rates {
    let share = call.share();
    Rates { bytes: share.bytes_per_second, calls: share.calls_per_second }
}
