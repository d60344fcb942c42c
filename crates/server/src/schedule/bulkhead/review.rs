//! The periodic look for calls that the store does not answer.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;

use super::file::Health;
use super::state::{Entry, Stage, State, Step};
use super::{CallId, MAX_WAITING, News, Requester, Stuck, filter_bit};

/// The log names no more of one bulkhead's files at a time.
const MAX_ANNOUNCED: usize = 8;

/// What a review found among the running calls.
#[derive(Default)]
struct Findings {
    /// Calls that have only just become overdue.
    newly_overdue: usize,
    /// Some call is not stuck yet.
    is_unsettled: bool,
    /// The reserve had no room for some call.
    lacks_memory: bool,
}

impl<R: Requester> Step<'_, R> {
    pub fn review(&mut self, alarm: Duration) {
        if self.state.alarm.take_if(|set| *set == alarm).is_none() {
            return;
        }
        let findings = self.review_running();
        self.release_overflow();
        let topics: Vec<_> = self.state.files.keys().copied().collect();
        topics.iter().for_each(|topic| self.review_file(topic));
        self.review_whole(findings.newly_overdue);

        let full = self.state.files.iter().filter(|(_, file)| file.room() == 0);
        let blocked = full.fold(0, |bits, (topic, _)| bits | filter_bit(topic));
        self.bulkhead.blocked.store(if self.is_closed() { u64::MAX } else { blocked }, Relaxed);

        let state = &mut *self.state;
        if state.calls.is_empty() {
            state.calls.shrink_to_fit();
            state.files.shrink_to_fit();
        } else if findings.is_unsettled || !self.actions.start.is_empty() {
            self.review_within(self.state.timeout.get() / 2);
        } else if findings.lacks_memory || state.calls.len() > state.running {
            self.review_within(self.bulkhead.limits.stuck_after / 2);
        }
    }

    fn review_running(&mut self) -> Findings {
        let (now, timeout) = (self.now, self.state.timeout.get());
        let (mut findings, mut overdue) = (Findings::default(), Vec::new());
        let State { calls, files, oldest_ended, .. } = &mut *self.state;
        let oldest_ended = oldest_ended.take();
        for Entry { demand, requester, is_set_aside, stage } in calls.values_mut() {
            let (Stage::Running(run), Some(file)) = (stage, files.get_mut(&demand.topic)) else {
                continue;
            };
            if let Some((_, end)) = oldest_ended.filter(|&(serial, _)| serial < run.serial) {
                run.since = run.since.max(end);
            }
            if !run.is_probe {
                file.quiet_since = file.quiet_since.max(run.since);
            }
            let age = now.saturating_sub(run.since);
            overdue.extend(run.slot.take_if(|_| age >= timeout).map(|slot| (slot, *demand)));
            findings.is_unsettled |= age < self.bulkhead.limits.stuck_after;
            if run.slot.is_some() {
                continue;
            }
            findings.newly_overdue += usize::from(age < 3 * timeout);
            if !*is_set_aside && self.bulkhead.reserve.take_for_running(demand.cost) {
                *is_set_aside = true;
                requester.set_aside();
            }
            findings.lacks_memory |= !*is_set_aside;
            if !run.is_stuck && age >= self.bulkhead.limits.stuck_after {
                run.is_stuck = true;
                file.stuck += 1;
            }
        }
        // Every window is narrowed before any slot passes on.
        overdue.iter().for_each(|&(_, demand)| self.state.count_overdue(demand));
        for (slot, _) in overdue {
            self.dispatch(self.bulkhead.lane.vacate(slot, now));
        }
        findings
    }

    fn review_file(&mut self, topic: &R::Topic) {
        // The calls that were last released may have been withdrawn.
        self.release_file(topic);
        let (now, stuck_after) = (self.now, self.bulkhead.limits.stuck_after);
        let may_probe = !self.is_closed() && !self.is_crowded();
        let timeout = self.state.timeout.get();
        let State { files, announced_files, .. } = &mut *self.state;
        let Some(file) = files.get_mut(topic) else { return };
        if file.is_idle() {
            files.remove(topic);
            return;
        }
        if file.stuck > 0 && !file.is_announced && *announced_files < MAX_ANNOUNCED {
            (file.is_announced, *announced_files) = (true, *announced_files + 1);
            self.actions.news.push(News::Stuck(Some(*topic)));
        }
        if file.room() > 0 || file.overdue < file.running {
            return;
        }
        let quiet = now.saturating_sub(file.quiet_since);
        file.health = if quiet >= stuck_after { Health::Stuck } else { Health::Stalled };
        // The calls in the store may be lost for good, while it would answer new ones. The pause
        // doubles, since each probe may hang too.
        let is_probe_due = quiet >= timeout.saturating_mul(2u32.saturating_pow(file.probes + 1));
        let probe = if is_probe_due && may_probe { file.waiting.pop_last() } else { None };
        file.probes += u32::from(probe.is_some());
        let (waiting, health) = (file.waiting.iter().copied().collect(), file.health);
        self.hold_all(waiting, health);
        if let Some(probe) = probe {
            self.start(probe, None);
        }
    }

    fn review_whole(&mut self, newly_overdue: usize) {
        let (limits, is_closed) = (self.bulkhead.limits, self.is_closed());
        let is_quiet = self.now.saturating_sub(self.state.quiet_since) >= limits.stuck_after;
        // A few overdue calls are a disk's outliers, and no reason to let queues grow.
        let are_many = 4 * newly_overdue >= limits.min_running.min(MAX_WAITING);
        let health = match is_closed {
            true if is_quiet => Health::Stuck,
            false if !are_many => Health::Moving,
            _ => Health::Stalled,
        };
        match (std::mem::replace(&mut self.state.health, health), health) {
            (Health::Stuck, Health::Stuck) => {}
            (_, Health::Stuck) => self.actions.news.push(News::Stuck(None)),
            (Health::Stuck, _) => self.actions.news.push(News::Recovered(None)),
            _ => {}
        }
        if health > Health::Moving {
            self.hold_all(self.state.overflow.iter().copied().collect(), health);
            let mut ids: Vec<_> = self.state.calls.keys().copied().collect();
            ids.sort_unstable();
            self.hold_all(ids, Health::Stalled);
        }
    }

    fn hold_all(&mut self, queue: Vec<CallId>, health: Health) {
        queue.into_iter().fold(0, |ahead, id| ahead + usize::from(self.hold(id, ahead, health)));
    }
}

impl<R: Requester> State<R> {
    pub fn stuck(&self) -> Vec<Stuck<R::Topic>> {
        let mut found = HashMap::default();
        for Entry { demand, stage, .. } in self.calls.values() {
            if let Stage::Running(run) = stage
                && run.is_stuck
            {
                let none = Stuck { topic: demand.topic, calls: 0, since: run.began };
                let stuck = found.entry(demand.topic).or_insert(none);
                (stuck.calls, stuck.since) = (stuck.calls + 1, stuck.since.min(run.began));
            }
        }
        found.into_values().collect()
    }
}
