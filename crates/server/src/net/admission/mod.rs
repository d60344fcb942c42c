//! Admission control: a call reaches the store at once while there is room, else in the
//! scheduler's order.
//!
//! Each export has [`Queues`] of its own, from when one of its calls first waits until it is
//! removed. Calls that are about no export share one more.

mod queues;
mod stuck;

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use arc_swap::ArcSwap;
use foldhash::{HashMap, HashSet};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::unconstrained;

use self::queues::{Queues, Shared};
use super::tasks::Tasks;
use crate::metrics::ExportStats;
use crate::rpc::{Call, Class, Dispatcher, ExportKey, Reply, Topic};
use crate::schedule::{self, Demand, PacingConfig, PacingMode, PacingStats, Rates};

type DirtyFraction = Box<dyn Fn() -> f32 + Send + Sync>;

/// The transport's end of a call that has to wait.
pub(super) trait Recipient: Send {
    /// Stops counting the call against its client's bounds. It must not block.
    fn set_aside(&mut self);

    fn deliver(self: Box<Self>, reply: Reply);

    /// What [`AdmissionControl::withdraw`] knows it by.
    fn connection(&self) -> Option<u64> {
        None
    }
}

impl schedule::Requester for Box<dyn Recipient> {
    type Call = Box<Call>;
    type Topic = Topic;

    fn set_aside(&mut self) {
        Recipient::set_aside(&mut **self);
    }
}

/// A call whose reply is not ready. Hand it to [`AdmissionControl::finish`] or [`AdmissionControl::resume`].
pub(super) enum Unfinished {
    Waiting(Box<Call>),
    Running(Running),
}

/// A call that has begun, and waits on the store.
pub(super) struct Running {
    export: Option<ExportKey>,
    class: Class,
    demand: Demand<Topic>,
    rest: BoxFuture<'static, Reply>,
}

pub(super) struct AdmissionControl {
    shared: Arc<Shared>,
    exports: ArcSwap<HashMap<ExportKey, Arc<Queues>>>,
    /// With pacing off, its slots are those of every export.
    common: Arc<Queues>,
    /// The counts of the exports that have gone. Changes of `exports` take this lock.
    retired: Mutex<PacingStats>,
}

impl AdmissionControl {
    pub fn start(
        config: &PacingConfig,
        dispatcher: Arc<Dispatcher>,
        tasks: Tasks,
        dirty_fraction: DirtyFraction,
    ) -> Arc<Self> {
        let changes = dispatcher.exports().changes();
        let shared = Arc::new(Shared::new(config, dispatcher, tasks, dirty_fraction));
        let common = Queues::new(shared.clone(), None, None);
        let (exports, retired) = Default::default();
        let admission = Arc::new(Self { shared, exports, common, retired });
        tokio::spawn(follow_exports(Arc::downgrade(&admission), changes));
        admission
    }

    /// Polls the call once, right here, if there is room for it.
    pub fn try_run(&self, mut call: Box<Call>) -> Result<Reply, Unfinished> {
        if is_rate_limited(&call) || !self.has_room(&call) {
            call.note_waiting();
            return Err(Unfinished::Waiting(call));
        }
        let (export, class, demand) = (call.export(), call.class(), demand(&call));
        let mut rest = call.run();
        // The task that takes over a pending call polls it again, and so leaves its own waker.
        match unconstrained(&mut rest).poll_unpin(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(reply) => Ok(reply),
            Poll::Pending => Err(Unfinished::Running(Running { export, class, demand, rest })),
        }
    }

    /// Sees the call to its end in a task of its own, unless it is withdrawn before it starts.
    pub fn finish(&self, call: Unfinished, recipient: Box<dyn Recipient>) {
        match call {
            Unfinished::Waiting(call) => self.queues(call.export()).submit(call, recipient),
            Unfinished::Running(running) => {
                self.queues(running.export).take_over(running, recipient);
            }
        }
    }

    /// The rest of a call that has begun to wait, which the caller must poll to its end. If the call
    /// is set aside meanwhile, its reply goes to `recipient` instead.
    pub fn resume(
        &self,
        running: Running,
        recipient: Box<dyn Recipient>,
    ) -> impl Future<Output = Option<Reply>> + use<> {
        self.queues(running.export).resume(running, recipient)
    }

    /// Drops the calls of a `connection` that have not started, but for those that `is_wanted`.
    /// Returns their recipients.
    pub fn withdraw(
        &self,
        connection: u64,
        is_wanted: impl Fn(&Call) -> bool,
    ) -> Vec<Box<dyn Recipient>> {
        let is_unwanted = |call: &Call, recipient: &dyn Recipient| {
            recipient.connection() == Some(connection) && !is_wanted(call)
        };
        let withdrawn = self.all().into_iter().flat_map(|queues| queues.withdraw(is_unwanted));
        withdrawn.map(|(_, recipient)| recipient).collect()
    }

    /// Lets calls that wait for a rate limit go, so that a shutdown need not wait for them.
    pub fn lift_rate_limits(&self) {
        self.shared.stop_throttling();
        self.all().iter().for_each(Queues::empty_throttle);
    }

    pub fn report(&self, stats: &mut PacingStats) {
        let retired = self.retired.lock();
        let all = self.all();
        (stats.delayed_calls, stats.queue_time) = (retired.delayed_calls, retired.queue_time);
        stats.put_off_calls = retired.put_off_calls;
        drop(retired);
        all.iter().for_each(|queues| queues.report(stats));
        let limit = |class| all.iter().map(|queues| queues.load_and_limit(class)).max();
        stats.read_limit = limit(Class::Read).map_or(0, |(_, limit)| limit);
        stats.write_limit = limit(Class::Write).map_or(0, |(_, limit)| limit);
        stats.set_aside_bytes = self.shared.reserve.used();
        stuck::report(&all, stats);
    }

    pub fn report_export(&self, export: ExportKey, stats: &mut ExportStats) {
        if self.shared.config.mode != PacingMode::Off
            && let Some(queues) = self.exports.load().get(&export)
        {
            let mut own = PacingStats::default();
            queues.report(&mut own);
            stats.queued_calls = own.queued_calls;
            stats.stuck_calls = queues.stuck().map(|stuck| stuck.calls).sum();
        }
    }

    fn has_room(&self, call: &Call) -> bool {
        match call.export().filter(|_| self.shared.config.mode != PacingMode::Off) {
            Some(export) => self.exports.load().get(&export).is_none_or(|it| it.has_room(call)),
            None => self.common.has_room(call),
        }
    }

    fn queues(&self, export: Option<ExportKey>) -> Arc<Queues> {
        let Some(export) = export else { return self.common.clone() };
        if let Some(queues) = self.exports.load().get(&export) {
            return queues.clone();
        }
        let _alone = self.retired.lock();
        if !self.shared.dispatcher.exports().table().keys().any(|key| key == export) {
            return self.common.clone();
        }
        let slots = (self.shared.config.mode == PacingMode::Off).then(|| self.common.clone());
        let new = || Queues::new(self.shared.clone(), Some(export), slots);
        let mut exports = HashMap::clone(&self.exports.load());
        let queues = exports.entry(export).or_insert_with(new).clone();
        self.exports.store(Arc::new(exports));
        queues
    }

    fn all(&self) -> Vec<Arc<Queues>> {
        self.exports.load().values().chain([&self.common]).cloned().collect()
    }

    fn retire_removed_exports(&self) {
        let mut retired = self.retired.lock();
        let served: HashSet<_> = self.shared.dispatcher.exports().table().keys().collect();
        let mut exports = HashMap::clone(&self.exports.load());
        for (_, queues) in exports.extract_if(|key, _| !served.contains(key)) {
            queues.retire();
            queues.report(&mut retired);
        }
        self.exports.store(Arc::new(exports));
    }
}

async fn follow_exports(admission: Weak<AdmissionControl>, mut changes: watch::Receiver<()>) {
    while changes.changed().await.is_ok()
        && let Some(admission) = admission.upgrade()
    {
        admission.retire_removed_exports();
    }
}

fn demand(call: &Call) -> Demand<Topic> {
    Demand {
        flow: call.share_holder().into(),
        weight: call.share().weight,
        cost: schedule::cost(call.message_len(), call.reply_len()),
        topic: call.topic(),
    }
}

/// The limits of the call's client, and those of its export.
fn rates(call: &Call) -> [Rates; 2] {
    let share = call.share();
    [share.client, share.export].map(|it| Rates { bytes: it.bytes, calls: it.calls })
}

fn is_rate_limited(call: &Call) -> bool {
    rates(call).into_iter().any(Rates::is_limited)
}
