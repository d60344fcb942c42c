//! Counting calls. Each thread has counters of its own, which are added up when someone asks.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::clients::{Busiest, ClientStats, Load, UserStats};
use super::histogram::Recorder;
use super::sampler::Sampler;
use super::stats::{CallStats, ProcedureStats};
use super::tally::Tally;

/// How many clients a thread counts for by itself before it visits the shared table.
const CLIENTS_PER_THREAD: usize = 16;

/// A procedure's place in the list that the meter was made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProcedureIndex(pub usize);

/// What a procedure and its errors are called.
pub(crate) struct Labels {
    pub program: &'static str,
    pub name: &'static str,
    pub errors: Vec<(u32, &'static str)>,
}

impl Labels {
    pub fn status(&self, ended: &Ended) -> &'static str {
        ended.error.map_or("OK", |error| self.errors[error].1)
    }
}

/// Why a call never ran.
#[derive(Clone, Copy)]
pub(crate) enum Rejection {
    Denied,
    Unsupported,
}

/// The clock readings of a call that is timed, from the meter's start.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// How many calls it stands for. None, if it is timed only for the trace.
    weight: u64,
    arrived: Duration,
    started: Duration,
    ended: Duration,
}

impl Timing {
    pub fn queue_time(&self) -> Duration {
        self.started.saturating_sub(self.arrived)
    }

    pub fn service_time(&self) -> Duration {
        self.ended.saturating_sub(self.started)
    }
}

/// What a finished call did.
pub(crate) struct Ended {
    /// An index into [`Labels::errors`].
    pub error: Option<usize>,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

pub(crate) struct Meter {
    labels: Vec<Labels>,
    origin: Instant,
    threads: ThreadLocal<Counters>,
    busiest: Mutex<(Busiest<IpAddr>, Busiest<u32>)>,
}

/// A client's address, and the user that it claims.
type Sender = (IpAddr, Option<u32>);

#[derive(Default)]
#[repr(align(128))]
struct Counters {
    procedures: Box<[ProcedureCounters]>,
    bytes_read: Tally,
    bytes_written: Tally,
    rejected: [Tally; 2],
    clients: Mutex<Vec<(Sender, Load)>>,
}

/// What every call touches comes first, in one cache line.
#[derive(Default)]
#[repr(C, align(128))]
struct ProcedureCounters {
    started: Tally,
    ended: Tally,
    sampler: Sampler,
    errors: Box<[Tally]>,
    queue_time: Recorder,
    service_time: Recorder,
}

impl Meter {
    pub fn new(labels: impl IntoIterator<Item = Labels>) -> Self {
        Self {
            labels: labels.into_iter().collect(),
            origin: Instant::now(),
            threads: ThreadLocal::new(),
            busiest: Mutex::new((Busiest::new(), Busiest::new())),
        }
    }

    pub fn labels(&self, procedure: ProcedureIndex) -> &Labels {
        &self.labels[procedure.0]
    }

    pub fn reject(&self, why: Rejection) {
        self.mine().rejected[why as usize].add(1);
    }

    /// Decides whether to time a call that has just been read. One that `is_traced` always is.
    #[inline]
    pub fn arrive(&self, procedure: ProcedureIndex, is_traced: bool) -> Option<Box<Timing>> {
        let sampler = &self.mine().procedures[procedure.0].sampler;
        let is_skipped = sampler.skips();
        (!is_skipped || is_traced).then(|| {
            let now = self.origin.elapsed();
            let weight = if is_skipped { 0 } else { sampler.pick(now) };
            Box::new(Timing { weight, arrived: now, started: now, ended: now })
        })
    }

    #[inline]
    pub fn start(&self, procedure: ProcedureIndex, timing: Option<&mut Timing>) {
        self.mine().procedures[procedure.0].started.add(1);
        if let Some(timing) = timing {
            timing.started = self.origin.elapsed();
        }
    }

    #[inline]
    pub fn end(&self, procedure: ProcedureIndex, ended: &Ended) {
        let mine = self.mine();
        let counters = &mine.procedures[procedure.0];
        counters.ended.add(1);
        if let Some(error) = ended.error {
            counters.errors[error].add(1);
        }
        mine.bytes_read.add(ended.bytes_read);
        mine.bytes_written.add(ended.bytes_written);
    }

    /// What follows [`end`](Self::end) for a call that is timed.
    pub fn time(
        &self,
        procedure: ProcedureIndex,
        from: Sender,
        ended: &Ended,
        timing: &mut Timing,
    ) {
        timing.ended = self.origin.elapsed();
        let (mine, weight) = (self.mine(), timing.weight);
        let counters = &mine.procedures[procedure.0];
        counters.queue_time.record(timing.queue_time(), weight);
        counters.service_time.record(timing.service_time(), weight);

        let more = Load {
            last_call: timing.ended,
            calls: weight,
            bytes_read: ended.bytes_read * weight,
            bytes_written: ended.bytes_written * weight,
        };
        let mut clients = mine.clients.lock();
        match clients.iter_mut().find(|(sender, _)| *sender == from) {
            Some((_, load)) => load.add(&more),
            None => clients.push((from, more)),
        }
        if clients.len() > CLIENTS_PER_THREAD {
            self.hand_in(&mut clients, timing.ended);
        }
    }

    pub fn stats(&self) -> CallStats {
        for thread in &self.threads {
            self.hand_in(&mut thread.clients.lock(), self.origin.elapsed());
        }
        let (now, mut busiest) = (self.origin.elapsed(), self.busiest.lock());
        let (clients, users) = (busiest.0.list(), busiest.1.list());
        drop(busiest);
        let client = |(address, Load { calls, bytes_read, bytes_written, last_call })| {
            let idle = now.saturating_sub(last_call);
            ClientStats { address, calls, bytes_read, bytes_written, idle }
        };
        let user = |(uid, Load { calls, bytes_read, bytes_written, .. })| UserStats {
            uid,
            calls,
            bytes_read,
            bytes_written,
        };
        CallStats {
            procedures: (0..self.labels.len()).map(|index| self.procedure_stats(index)).collect(),
            bytes_read: self.total(|thread| &thread.bytes_read),
            bytes_written: self.total(|thread| &thread.bytes_written),
            denied_calls: self.total(|thread| &thread.rejected[Rejection::Denied as usize]),
            unsupported_calls: self
                .total(|thread| &thread.rejected[Rejection::Unsupported as usize]),
            clients: clients.into_iter().map(client).collect(),
            users: users.into_iter().map(user).collect(),
        }
    }

    fn procedure_stats(&self, index: usize) -> ProcedureStats {
        let Labels { program, name, ref errors } = self.labels[index];
        let mut stats = ProcedureStats { program, name, ..ProcedureStats::default() };
        // In this order, calls that come and go meanwhile are not taken to be running.
        let started = self.total(|thread| &thread.procedures[index].started);
        stats.calls = self.total(|thread| &thread.procedures[index].ended);
        stats.running = started.saturating_sub(stats.calls);
        for (error, &(_, name)) in errors.iter().enumerate() {
            let count = self.total(|thread| &thread.procedures[index].errors[error]);
            stats.errors.extend((count > 0).then_some((name, count)));
        }
        for thread in &self.threads {
            thread.procedures[index].queue_time.add_to(&mut stats.queue_time);
            thread.procedures[index].service_time.add_to(&mut stats.service_time);
        }
        stats
    }

    fn total(&self, tally: impl Fn(&Counters) -> &Tally) -> u64 {
        self.threads.iter().fold(0, |sum, thread| sum.wrapping_add(tally(thread).get()))
    }

    fn hand_in(&self, clients: &mut Vec<(Sender, Load)>, now: Duration) {
        let (addresses, users) = &mut *self.busiest.lock();
        for ((address, uid), load) in clients.drain(..) {
            addresses.add(address, load, now);
            uid.into_iter().for_each(|uid| users.add(uid, load, now));
        }
    }

    /// A thread that ends leaves its counters to the next one that starts.
    #[inline]
    fn mine(&self) -> &Counters {
        let counters = |labels: &Labels| ProcedureCounters {
            errors: labels.errors.iter().map(|_| Tally::default()).collect(),
            ..ProcedureCounters::default()
        };
        self.threads.get_or(|| Counters {
            procedures: self.labels.iter().map(counters).collect(),
            ..Counters::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn no_call_is_lost_between_threads_or_when_they_end() {
        let labels = |name| Labels { program: "nfs", name, errors: vec![(5, "IO"), (70, "STALE")] };
        let (meter, read) = (Meter::new(["NULL", "READ"].map(labels)), ProcedureIndex(1));
        let call = |number: u32| {
            let error = number.is_multiple_of(10).then_some(1);
            let ended = Ended { error, bytes_read: 3, bytes_written: 0 };
            let mut timing = meter.arrive(read, false);
            meter.start(read, timing.as_deref_mut());
            meter.end(read, &ended);
            if let Some(timing) = &mut timing {
                meter.time(
                    read,
                    (Ipv4Addr::from_bits(number % 40).into(), Some(number % 3)),
                    &ended,
                    timing,
                );
            }
        };
        for _round in 0..2 {
            std::thread::scope(|scope| {
                (0..4).for_each(|_| drop(scope.spawn(|| (0..10_000).for_each(call))));
            });
        }
        meter.start(read, None);

        let stats = meter.stats();
        let [null, read] = &stats.procedures[..] else { panic!("two procedures") };
        assert_eq!((null.calls, read.calls, read.running), (0, 80_000, 1));
        assert_eq!((stats.bytes_read, &read.errors[..]), (240_000, &[("STALE", 8_000)][..]));
        let timed = read.service_time.count();
        assert!((80_000..80_000 + 8 * 63).contains(&timed), "{timed}");
        assert_eq!(stats.clients.iter().map(|client| client.calls).sum::<u64>(), timed);
        assert_eq!(stats.users.iter().map(|user| user.calls).sum::<u64>(), timed);
    }
}
