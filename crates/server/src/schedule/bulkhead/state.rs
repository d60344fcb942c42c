//! A bulkhead's calls, and what happens when one comes, starts or ends.
//!
//! A call that has not started is in one place: the lane's queue, its file's, or `overflow`.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::MutexGuard;

use super::file::{File, Health};
use super::timeout::Timeout;
use super::{Actions, Bulkhead, CallId, Demand, Ended, MAX_WAITING, News, Requester, filter_bit};
use crate::schedule::lane::{Slot, Starts};

/// The overdue calls of this many files never close a bulkhead by their size.
const FEW_FILES: usize = 4;

/// How many calls may run beside a file's hung ones, once the store has answered a probe.
const AFTER_PROBE: usize = 4;

pub(super) struct State<R: Requester> {
    pub calls: HashMap<CallId, Entry<R>>,
    /// Those with calls running or waiting for them, and some that had since the last review.
    pub files: HashMap<R::Topic, File>,
    /// Calls whose turn came while the bulkhead was closed.
    pub overflow: BTreeSet<CallId>,
    /// Numbers the calls as they come, and again as they start.
    serial: u64,
    pub running: usize,
    pub overdue: usize,
    pub overdue_bytes: usize,
    pub overdue_files: usize,
    /// What the calls that have not started hold of the reserve.
    waiting_bytes: usize,
    /// `Stalled` also while calls are becoming overdue in numbers.
    pub health: Health,
    /// When a call last started or ended.
    pub quiet_since: Duration,
    /// Of the calls that have ended since the last review, the one that started first, and its end.
    pub oldest_ended: Option<(u64, Duration)>,
    pub timeout: Timeout,
    pub alarm: Option<Duration>,
    pub announced_files: usize,
    pub put_off: u64,
}

pub(super) struct Entry<R: Requester> {
    pub demand: Demand<R::Topic>,
    pub requester: R,
    pub is_set_aside: bool,
    pub stage: Stage<R::Call>,
}

pub(super) enum Stage<C> {
    Waiting(C),
    Running(Run),
}

pub(super) struct Run {
    pub serial: u64,
    pub began: Duration,
    /// When it began, or when an older call last ended.
    pub since: Duration,
    /// `None` once it is overdue, which a probe is from the start.
    pub slot: Option<Slot>,
    pub is_probe: bool,
    pub is_stuck: bool,
}

impl<R: Requester> State<R> {
    pub fn new(timeout: Timeout) -> Self {
        Self {
            calls: HashMap::default(),
            files: HashMap::default(),
            overflow: BTreeSet::new(),
            serial: 0,
            running: 0,
            overdue: 0,
            overdue_bytes: 0,
            overdue_files: 0,
            waiting_bytes: 0,
            health: Health::Moving,
            quiet_since: Duration::ZERO,
            oldest_ended: None,
            timeout,
            alarm: None,
            announced_files: 0,
            put_off: 0,
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn count_overdue(&mut self, Demand { topic, cost, .. }: Demand<R::Topic>) {
        self.overdue += 1;
        self.overdue_bytes += cost;
        if let Some(file) = self.files.get_mut(&topic) {
            self.overdue_files += usize::from(file.overdue == 0);
            file.note_overdue();
        }
    }
}

/// One change of a bulkhead, under its lock.
pub(super) struct Step<'a, R: Requester> {
    pub bulkhead: &'a Bulkhead<R>,
    pub state: MutexGuard<'a, State<R>>,
    pub now: Duration,
    pub actions: Actions<R>,
}

impl<R: Requester> Step<'_, R> {
    pub fn admits(&self, topic: &R::Topic) -> bool {
        !self.is_full(topic) && !self.is_closed()
    }

    pub fn enter(&mut self, demand: Demand<R::Topic>, requester: R) -> CallId {
        let run = self.begin(demand, Some(self.bulkhead.lane.enter(self.now)));
        self.add(demand, requester, Stage::Running(run))
    }

    pub fn enqueue(&mut self, demand: Demand<R::Topic>, call: R::Call, requester: R) {
        let id = self.add(demand, requester, Stage::Waiting(call));
        // A file's own queue is not fair among clients, so it is for calls whose turn has come.
        let file = self.state.files.get(&demand.topic);
        let is_moving = file.is_none_or(|file| file.health == Health::Moving);
        if is_moving || !self.is_held_back(id, &demand.topic) {
            self.queue_for_slot(id);
        }
        if self.state.health > Health::Moving {
            self.set_waiting_aside(id);
        }
    }

    pub fn end(&mut self, id: CallId, is_saturated: impl Fn() -> bool) -> Ended<R> {
        let Some(Entry { demand, requester, is_set_aside, stage: Stage::Running(run) }) =
            self.state.calls.remove(&id)
        else {
            unreachable!("only a running call ends, and only once")
        };
        if is_set_aside {
            self.bulkhead.reserve.give_back(demand.cost);
        }
        // Where the file has stood still, its queue may be long, and so takes fair turns again.
        let file = self.state.files.get_mut(&demand.topic);
        let stalled = file.filter(|file| file.health > Health::Moving);
        let backlog = stalled.map(|file| std::mem::take(&mut file.waiting)).unwrap_or_default();
        self.count_end(demand, &run);
        backlog.into_iter().for_each(|id| self.queue_for_slot(id));
        self.release_file(&demand.topic);
        self.release_overflow();
        if let Some(slot) = run.slot {
            self.dispatch(self.bulkhead.lane.leave(slot, self.now, is_saturated));
        }
        Ended { requester, was_set_aside: is_set_aside }
    }

    pub fn withdraw(&mut self, is_unwanted: impl Fn(&R::Call, &R) -> bool) -> Vec<(R::Call, R)> {
        let (mut ids, mut flows) = (Vec::new(), HashSet::default());
        for (&id, Entry { demand, requester, stage, .. }) in &self.state.calls {
            if matches!(stage, Stage::Waiting(call) if is_unwanted(call, requester)) {
                ids.push(id);
                flows.insert(demand.flow);
            }
        }
        ids.sort();
        let withdrawn = ids.into_iter().filter_map(|id| self.remove_waiting(id)).collect();
        for flow in flows {
            self.bulkhead.lane.retain(flow, |id| self.state.calls.contains_key(id));
        }
        withdrawn
    }

    pub fn finish(mut self) -> Actions<R> {
        self.review_within(self.state.timeout.get() / 2);
        self.actions
    }

    pub fn review_within(&mut self, time: Duration) {
        let due = self.now + time;
        // One that is a little late will do, or a falling timeout would set one for each call.
        if self.bulkhead.limits.isolates && self.state.alarm.is_none_or(|set| set > due + time) {
            (self.state.alarm, self.actions.alarm) = (Some(due), Some(due));
        }
    }

    pub fn is_closed(&self) -> bool {
        let State { running, overdue, overdue_bytes, overdue_files, .. } = *self.state;
        overdue > 0 && running >= self.bulkhead.limits.max_running
            || overdue_files > FEW_FILES && overdue_bytes > self.bulkhead.reserve.free() / 2
    }

    /// Gives the calls that waited for a file as many turns as its window has room.
    pub fn release_file(&mut self, topic: &R::Topic) {
        let Some(file) = self.state.files.get_mut(topic) else { return };
        if file.is_idle() && !file.has_grown() {
            self.state.files.remove(topic);
            return;
        }
        let ids: Vec<_> = (0..file.room()).map_while(|_| file.waiting.pop_first()).collect();
        ids.into_iter().for_each(|id| self.queue_for_slot(id));
    }

    pub fn release_overflow(&mut self) {
        while !self.state.overflow.is_empty()
            && !self.is_closed()
            && let Some(id) = self.state.overflow.pop_first()
        {
            self.queue_for_slot(id);
        }
    }

    /// Starts the calls whose turn has come. One that may not start passes its slot on.
    pub fn dispatch(&mut self, mut starts: Starts<CallId>) {
        while !starts.is_empty() {
            let (slot, id) = starts.remove(0);
            let topic = self.state.calls[&id].demand.topic;
            if self.is_held_back(id, &topic) {
                starts.extend(self.bulkhead.lane.vacate(slot, self.now));
            } else {
                self.start(id, Some(slot));
            }
        }
    }

    /// Without a slot, the call is a probe.
    pub fn start(&mut self, id: CallId, slot: Option<Slot>) {
        let run = self.begin(self.state.calls[&id].demand, slot);
        let state = &mut *self.state;
        let entry = state.calls.get_mut(&id).expect("it was read just now");
        if let Stage::Waiting(call) = std::mem::replace(&mut entry.stage, Stage::Running(run)) {
            state.waiting_bytes -= if entry.is_set_aside { entry.demand.cost } else { 0 };
            self.actions.start.push((id, call));
        }
    }

    /// Treats a call that has `ahead` others before it, in a queue of the given `health`. Returns
    /// whether it stays.
    pub fn hold(&mut self, id: CallId, ahead: usize, health: Health) -> bool {
        let stays = match health {
            Health::Moving => true,
            Health::Stalled => {
                self.set_waiting_aside(id);
                true
            }
            Health::Stuck => ahead < MAX_WAITING && self.set_waiting_aside(id),
        };
        if !stays && let Some(call) = self.remove_waiting(id) {
            self.state.put_off += 1;
            self.actions.put_off.push(call);
        }
        stays
    }

    /// Returns whether the call waits, and is set aside.
    pub fn set_waiting_aside(&mut self, id: CallId) -> bool {
        let State { calls, waiting_bytes, .. } = &mut *self.state;
        let Some(entry @ Entry { stage: Stage::Waiting(_), .. }) = calls.get_mut(&id) else {
            return false;
        };
        let cost = entry.demand.cost;
        if !entry.is_set_aside && self.bulkhead.reserve.take_for_waiting(cost, *waiting_bytes) {
            *waiting_bytes += cost;
            entry.is_set_aside = true;
            entry.requester.set_aside();
        }
        entry.is_set_aside
    }

    fn add(&mut self, demand: Demand<R::Topic>, requester: R, stage: Stage<R::Call>) -> CallId {
        let id = CallId(self.state.next_serial());
        self.state.calls.insert(id, Entry { demand, requester, is_set_aside: false, stage });
        id
    }

    fn queue_for_slot(&mut self, id: CallId) {
        let Demand { flow, weight, cost, .. } = self.state.calls[&id].demand;
        self.dispatch(self.bulkhead.lane.enqueue(flow, weight, cost, id, self.now));
    }

    fn is_full(&self, topic: &R::Topic) -> bool {
        self.state.files.get(topic).is_some_and(|file| file.room() == 0)
    }

    /// If the call may not start, makes it wait for what it lacks, or puts it off.
    fn is_held_back(&mut self, id: CallId, topic: &R::Topic) -> bool {
        let is_closed = self.is_closed();
        let state = &mut *self.state;
        let (queue, health) = match state.files.get_mut(topic) {
            Some(file) if file.room() == 0 => (&mut file.waiting, file.health),
            _ if is_closed => (&mut state.overflow, state.health),
            _ => return false,
        };
        let ahead = queue.len();
        queue.insert(id);
        self.hold(id, ahead, health);
        true
    }

    fn remove_waiting(&mut self, id: CallId) -> Option<(R::Call, R)> {
        let state = &mut *self.state;
        let Entry { demand, requester, is_set_aside, stage } = state.calls.remove(&id)?;
        let Stage::Waiting(call) = stage else { unreachable!("a running call is in no queue") };
        state.overflow.remove(&id);
        if let Some(file) = state.files.get_mut(&demand.topic) {
            file.waiting.remove(&id);
        }
        if is_set_aside {
            state.waiting_bytes -= demand.cost;
            self.bulkhead.reserve.give_back(demand.cost);
        }
        Some((call, requester))
    }

    fn begin(&mut self, demand: Demand<R::Topic>, slot: Option<Slot>) -> Run {
        let (now, is_probe) = (self.now, slot.is_none());
        self.state.running += 1;
        self.state.quiet_since = now;
        if self.bulkhead.limits.isolates {
            let window = self.first_window();
            let file = self.state.files.entry(demand.topic).or_insert(File::new(window, now));
            file.running += 1;
            if !is_probe {
                file.note_progress(now);
            }
            if file.room() == 0 {
                self.bulkhead.blocked.fetch_or(filter_bit(&demand.topic), Relaxed);
            }
        }
        if is_probe {
            self.state.count_overdue(demand);
        }
        if self.is_closed() {
            self.bulkhead.blocked.store(u64::MAX, Relaxed);
        }
        let serial = self.state.next_serial();
        Run { serial, began: now, since: now, slot, is_probe, is_stuck: false }
    }

    fn count_end(&mut self, Demand { topic, cost, .. }: Demand<R::Topic>, run: &Run) {
        let (now, is_overdue, widest) = (self.now, run.slot.is_none(), self.widest_window(cost));
        let state = &mut *self.state;
        state.running -= 1;
        state.overdue -= usize::from(is_overdue);
        state.overdue_bytes -= if is_overdue { cost } else { 0 };
        state.quiet_since = now;
        state.timeout.observe(now.saturating_sub(run.began));
        if state.oldest_ended.is_none_or(|(serial, _)| run.serial < serial) {
            state.oldest_ended = Some((run.serial, now));
        }
        if state.health == Health::Stuck {
            state.health = Health::Stalled;
            self.actions.news.push(News::Recovered(None));
        }

        let Some(file) = state.files.get_mut(&topic) else { return };
        // Neither a call that a timeout may have ended, nor one that overtakes hung ones, shows
        // that the file could do with many more.
        if run.is_probe {
            file.open_window(widest.min(file.running + AFTER_PROBE - 1));
        } else if run.is_stuck {
            file.open_window(widest.min(MAX_WAITING).min(2 * file.running));
        } else if is_overdue || file.overdue == 0 {
            file.open_window(widest.min(2 * file.running));
        }
        file.running -= 1;
        file.overdue -= usize::from(is_overdue);
        file.stuck -= usize::from(run.is_stuck);
        file.note_progress(now);
        state.overdue_files -= usize::from(is_overdue && file.overdue == 0);
        if file.stuck == 0 && std::mem::take(&mut file.is_announced) {
            state.announced_files -= 1;
            self.actions.news.push(News::Recovered(Some(topic)));
        }
    }

    /// Whether many files hang. Each further one is then tried with a single call, and none is probed.
    pub fn is_crowded(&self) -> bool {
        let State { overdue, overdue_bytes, overdue_files, .. } = *self.state;
        let limits = self.bulkhead.limits;
        let is_short =
            overdue >= limits.max_running / 8 || overdue_bytes > self.bulkhead.reserve.free() / 8;
        overdue_files > FEW_FILES && is_short
    }

    fn first_window(&self) -> usize {
        if self.is_crowded() {
            return 1;
        }
        let limits = self.bulkhead.limits;
        limits.min_running.min(MAX_WAITING).min(limits.max_running.div_ceil(2))
    }

    fn widest_window(&self, cost: usize) -> usize {
        let limits = self.bulkhead.limits;
        let calls = (limits.max_running / 4).max(limits.min_running);
        calls.min(limits.max_running.div_ceil(2)).min(limits.file_bytes.div_ceil(cost))
    }
}
