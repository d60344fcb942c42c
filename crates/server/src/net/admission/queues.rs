//! One export's queues, and the tasks and timers that carry out what they decide.
//!
//! Each class of call has a bulkhead of its own, so a GETATTR never waits behind slow WRITEs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::{DirtyFraction, Recipient, Running, demand, is_rate_limited, rates, stuck};
use crate::net::tasks::Tasks;
use crate::rpc::{Call, Class, Dispatcher, ExportKey, Reply, Topic};
use crate::schedule::{
    Actions, Bulkhead, CallId, Ended, PacingConfig, PacingMode, PacingStats, Reserve, Stuck,
    Throttle, Usage,
};

/// With this part of the dirty bound used, quick writes no longer show that the disk keeps up.
const NEARLY_FULL: f32 = 0.9;

const CLASSES: [Class; 6] =
    [Class::Query, Class::Read, Class::Write, Class::StableWrite, Class::Change, Class::Commit];

type Waiter = Box<dyn Recipient>;
type Job = (Box<Call>, Waiter);

/// What the queues of all exports use.
pub(super) struct Shared {
    pub config: PacingConfig,
    pub dispatcher: Arc<Dispatcher>,
    pub reserve: Arc<Reserve>,
    is_throttling: AtomicBool,
    dirty_fraction: DirtyFraction,
    tasks: Tasks,
    /// For timers.
    runtime: Handle,
    origin: Instant,
}

impl Shared {
    pub fn new(
        config: &PacingConfig,
        dispatcher: Arc<Dispatcher>,
        tasks: Tasks,
        dirty_fraction: DirtyFraction,
    ) -> Self {
        Self {
            config: config.clone(),
            dispatcher,
            reserve: Arc::new(Reserve::new(config.stuck_bytes)),
            is_throttling: AtomicBool::new(true),
            dirty_fraction,
            tasks,
            runtime: Handle::current(),
            origin: Instant::now(),
        }
    }

    pub fn stop_throttling(&self) {
        self.is_throttling.store(false, SeqCst);
    }

    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    fn new_bulkhead(&self, class: Class, batch_len: usize) -> Bulkhead<Waiter> {
        let mut config = self.config.clone();
        if config.mode == PacingMode::Adaptive && matches!(class, Class::Change | Class::Commit) {
            // A call waits for one batch or for two, whatever their size. The limiter would take
            // the second for overload, and keep the batches small.
            config.min_running = config.min_running.max(batch_len.min(config.max_running));
        }
        if class == Class::StableWrite {
            // Stable writes to a file share one sync at a time. Holding some back gains no
            // fairness, and makes the disk sync more often.
            config.min_running = config.min_running.max(config.max_running / 2);
        }
        Bulkhead::new(&config, !matches!(class, Class::Query | Class::Read), self.reserve.clone())
    }
}

pub(super) struct Queues {
    pub shared: Arc<Shared>,
    export: Option<ExportKey>,
    throttle: Mutex<Throttle<Job>>,
    bulkheads: [Bulkhead<Waiter>; CLASSES.len()],
    /// Whose bulkheads to use in place of these.
    slots: Option<Arc<Self>>,
    is_retired: AtomicBool,
}

impl Queues {
    pub fn new(
        shared: Arc<Shared>,
        export: Option<ExportKey>,
        slots: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let table = shared.dispatcher.exports().table();
        let served = export.and_then(|key| table.by_key(key));
        let batch_len = served.map_or(1, |it| it.capabilities.batch_len as usize);
        let bulkhead = |class| shared.new_bulkhead(class, batch_len);
        let (bulkheads, (throttle, is_retired)) = (CLASSES.map(bulkhead), Default::default());
        Arc::new(Self { shared, export, throttle, bulkheads, slots, is_retired })
    }

    /// The path of the export, while it is served.
    pub fn path(&self) -> Option<String> {
        self.shared.dispatcher.exports().table().path_of(self.export?)
    }

    pub fn has_room(&self, call: &Call) -> bool {
        self.bulkhead(call.class()).has_room(|| call.topic())
    }

    pub fn submit(self: &Arc<Self>, call: Box<Call>, waiter: Waiter) {
        if !is_rate_limited(&call) {
            return self.enqueue((call, waiter));
        }
        let ([client_rates, export_rates], demand) = (rates(&call), demand(&call));
        let (flow, weight, bytes) = (demand.flow, demand.weight, call.data_len() as u64);
        let usage = Usage { flow, weight, bytes, client_rates, export_rates };
        self.throttle.lock().push(usage, (call, waiter), self.shared.now());
        // Asked after the push, so that either this or whoever changes the answer sees the call.
        if self.shared.is_throttling.load(SeqCst) && !self.is_retired.load(SeqCst) {
            self.release_throttled();
        } else {
            self.empty_throttle();
        }
    }

    pub fn take_over(self: Arc<Self>, running: Running, waiter: Waiter) {
        let id = self.enter(&running, waiter);
        self.spawn(running.class, id, running.rest);
    }

    pub fn resume(
        self: Arc<Self>,
        running: Running,
        waiter: Waiter,
    ) -> impl Future<Output = Option<Reply>> + use<> {
        let (id, Running { class, rest, .. }) = (self.enter(&running, waiter), running);
        async move {
            let reply = rest.await;
            let Ended { requester, was_set_aside } = self.end(class, id);
            if !was_set_aside {
                return Some(reply);
            }
            requester.deliver(reply);
            None
        }
    }

    pub fn withdraw(&self, is_unwanted: impl Fn(&Call, &dyn Recipient) -> bool) -> Vec<Job> {
        let mut jobs = self.throttle.lock().withdraw(|(call, waiter)| is_unwanted(call, &**waiter));
        for bulkhead in &self.bulkheads {
            jobs.extend(bulkhead.withdraw(|call, waiter| is_unwanted(call, &**waiter)));
        }
        jobs
    }

    pub fn empty_throttle(self: &Arc<Self>) {
        let jobs = self.throttle.lock().withdraw(|_| true);
        jobs.into_iter().for_each(|job| self.enqueue(job));
    }

    /// Runs every waiting call at once. With their export gone, they need no slot to fail.
    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        for (call, waiter) in self.withdraw(|_, _| true) {
            self.shared.tasks.spawn(async move { waiter.deliver(call.run().await) });
        }
    }

    pub fn report(&self, stats: &mut PacingStats) {
        self.bulkheads.iter().for_each(|bulkhead| bulkhead.report(stats));
    }

    pub fn load_and_limit(&self, class: Class) -> (usize, usize) {
        (self.bulkhead(class).len(), self.bulkhead(class).limit())
    }

    pub fn stuck(&self) -> impl Iterator<Item = Stuck<Topic>> {
        self.bulkheads.iter().flat_map(Bulkhead::stuck)
    }

    fn bulkhead(&self, class: Class) -> &Bulkhead<Waiter> {
        let lane = if self.shared.config.mode == PacingMode::Off { 0 } else { class as usize };
        &self.slots.as_deref().unwrap_or(self).bulkheads[lane]
    }

    fn release_throttled(self: &Arc<Self>) {
        let (ready, alarm) = self.throttle.lock().release(self.shared.now());
        ready.into_iter().for_each(|job| self.enqueue(job));
        if let Some(time) = alarm {
            self.at(time, Self::release_throttled);
        }
    }

    fn enqueue(self: &Arc<Self>, (call, waiter): Job) {
        let (class, now) = (call.class(), self.shared.now());
        self.act(class, self.bulkhead(class).enqueue(demand(&call), call, waiter, now));
        if self.is_retired.load(SeqCst) {
            self.retire();
        }
    }

    fn enter(self: &Arc<Self>, running: &Running, waiter: Waiter) -> CallId {
        let Running { class, demand, .. } = *running;
        let (id, actions) = self.bulkhead(class).enter(demand, waiter, self.shared.now());
        self.act(class, actions);
        id
    }

    fn spawn(self: &Arc<Self>, class: Class, id: CallId, rest: BoxFuture<'static, Reply>) {
        let queues = self.clone();
        self.shared.tasks.spawn(async move {
            let reply = rest.await;
            // The slot is free before the reply can bring the client's next call.
            let requester = queues.end(class, id).requester;
            // A shutdown waits for the reply, and must then find that nothing holds the stores.
            drop(queues);
            requester.deliver(reply);
        });
    }

    fn end(self: &Arc<Self>, class: Class, id: CallId) -> Ended<Waiter> {
        let is_saturated =
            || class == Class::Write && (self.shared.dirty_fraction)() >= NEARLY_FULL;
        let (ended, actions) = self.bulkhead(class).end(id, self.shared.now(), is_saturated);
        self.act(class, actions);
        ended
    }

    fn act(self: &Arc<Self>, class: Class, actions: Actions<Waiter>) {
        let Actions { start, put_off, alarm, news } = actions;
        start.into_iter().for_each(|(id, call)| self.spawn(class, id, call.run()));
        news.into_iter().for_each(|news| stuck::log(self.path(), class, news));
        put_off.into_iter().for_each(|(call, waiter)| waiter.deliver(call.put_off()));
        if let Some(time) = alarm {
            self.at(time, move |queues| {
                queues.act(class, queues.bulkhead(class).review(time, queues.shared.now()));
            });
        }
    }

    fn at(self: &Arc<Self>, time: Duration, then: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let (queues, time) = (Arc::downgrade(self), self.shared.origin + time);
        self.shared.runtime.spawn(async move {
            tokio::time::sleep_until(time).await;
            queues.upgrade().inspect(then);
        });
    }
}
