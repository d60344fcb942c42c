//! Where the calls of one export wait for its rate limits, without a slot.
//!
//! A call first waits out its client's own limits. It then takes its turn, by deficit round robin,
//! at the export's limit on bytes, and at that on calls.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use foldhash::HashMap;

use super::rate_limit::{Rate, RateLimits, Rates};
use super::scheduler::{Flow, QUANTUM, Scheduler};

/// What a call asks of the limits.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub flow: Flow,
    pub weight: NonZeroU32,
    /// The file data that it reads or writes.
    pub bytes: u64,
    pub client_rates: Rates,
    pub export_rates: Rates,
}

/// Times are counted from any fixed moment.
pub(crate) struct Throttle<T> {
    calls: HashMap<u64, (Usage, T)>,
    serial: u64,
    clients: RateLimits,
    /// Calls that wait for their clients' limits, by when they may go on.
    delayed: BTreeSet<(Duration, u64)>,
    bytes: Gate,
    count: Gate,
    /// As the latest call gave them, so that a change applies to those that wait.
    export_rates: Rates,
    alarm: Option<Duration>,
}

/// One limit of the export, and the calls that wait for it.
#[derive(Default)]
struct Gate {
    rate: Rate,
    queue: Scheduler<u64>,
}

impl<T> Default for Throttle<T> {
    fn default() -> Self {
        let (calls, clients, delayed, bytes, count, export_rates) = Default::default();
        Self { calls, serial: 0, clients, delayed, bytes, count, export_rates, alarm: None }
    }
}

impl<T> Throttle<T> {
    pub fn push(&mut self, usage: Usage, call: T, now: Duration) {
        let wait = self.clients.book(usage.flow.address(), usage.client_rates, usage.bytes, now);
        self.serial += 1;
        self.export_rates = usage.export_rates;
        self.calls.insert(self.serial, (usage, call));
        self.delayed.insert((now + wait, self.serial));
    }

    /// The calls that may go on, and when to ask again unless an earlier answer covers that.
    pub fn release(&mut self, now: Duration) -> (Vec<T>, Option<Duration>) {
        let Rates { bytes: byte_rate, calls: call_rate } = self.export_rates;
        while let Some(&(_, id)) = self.delayed.first().filter(|&&(due, _)| due <= now) {
            self.delayed.pop_first();
            match self.calls[&id].0 {
                // A call without data does not wait for the data before it.
                usage @ Usage { bytes: 0, .. } => self.count.push(usage, QUANTUM, id),
                usage => self.bytes.push(usage, usage.bytes as usize, id),
            }
        }
        while let Some(id) = self.bytes.pop(byte_rate, now) {
            let usage = self.calls[&id].0;
            self.bytes.rate.spend(usage.bytes, byte_rate, now);
            self.count.push(usage, QUANTUM, id);
        }
        let (mut ready, call_rate) = (Vec::new(), call_rate.map(NonZeroU64::from));
        while let Some(id) = self.count.pop(call_rate, now) {
            self.count.rate.spend(1, call_rate, now);
            ready.extend(self.calls.remove(&id).map(|(_, call)| call));
        }

        let due = [self.delayed.first().map(|&(due, _)| due), self.bytes.due(), self.count.due()];
        let set = self.alarm.filter(|&set| set > now);
        let alarm = due.into_iter().flatten().min().filter(|&due| set.is_none_or(|set| due < set));
        self.alarm = alarm.or(set);
        (ready, alarm)
    }

    /// Takes out the calls for which `is_unwanted` holds. Their clients do not pay for them.
    pub fn withdraw(&mut self, is_unwanted: impl Fn(&T) -> bool) -> Vec<T> {
        let mut unwanted: Vec<_> =
            self.calls.extract_if(|_, (_, call)| is_unwanted(call)).collect();
        unwanted.sort_by_key(|&(id, _)| id);
        let is_wanted = |id: &u64| self.calls.contains_key(id);
        self.delayed.retain(|(_, id)| is_wanted(id));
        for &(_, (Usage { flow, client_rates, bytes, .. }, _)) in &unwanted {
            self.clients.refund(flow.address(), client_rates, bytes);
            self.bytes.queue.retain(flow, is_wanted);
            self.count.queue.retain(flow, is_wanted);
        }
        unwanted.into_iter().map(|(_, (_, call))| call).collect()
    }
}

impl Gate {
    fn push(&mut self, usage: Usage, cost: usize, id: u64) {
        self.queue.push(usage.flow, cost.div_ceil(usage.weight.get() as usize), id);
    }

    fn pop(&mut self, per_second: Option<NonZeroU64>, now: Duration) -> Option<u64> {
        if per_second.is_some() && self.rate.free_at() > now {
            return None;
        }
        let (turn, id) = self.queue.pop()?;
        self.queue.finish(turn, 0);
        Some(id)
    }

    fn due(&self) -> Option<Duration> {
        (self.queue.len() > 0).then(|| self.rate.free_at())
    }
}
