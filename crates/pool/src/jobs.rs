//! The jobs that wait: a queue for each budget, served round robin.
//!
//! Waking a thread costs more than a brief job. So one thread works through a queue's brief jobs
//! while it makes progress, and another joins only when that one has stalled or is far behind.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use slab::Slab;

/// Longer than a brief job takes when it does not wait for the disk.
pub(crate) const STALLED_AFTER: Duration = Duration::from_micros(200);
/// A brief job that has waited this long may have another core.
const BEHIND_AFTER: Duration = Duration::from_millis(1);

/// How long a job is expected to take. Either kind may hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// Less than waking a thread is worth, so other work waits behind it for a moment.
    Brief,
    /// It waits for a disk, so other work goes to another thread at once.
    Long,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueId(usize);

/// Stands for a job that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    queue: QueueId,
    started: Instant,
    pub length: Length,
}

struct Waiting<J> {
    job: J,
    length: Length,
    since: Instant,
}

struct Queue<J> {
    waiting: VecDeque<Waiting<J>>,
    running: usize,
    limit: usize,
    is_closed: bool,
    /// It is removed when its last job ends.
    is_abandoned: bool,
}

impl<J> Queue<J> {
    fn is_ready(&self) -> bool {
        !self.waiting.is_empty() && self.running < self.limit
    }
}

pub(crate) struct Jobs<J> {
    cores: usize,
    queues: Slab<Queue<J>>,
    /// The queues that have a job, and room to run it.
    ready: VecDeque<QueueId>,
    /// The brief jobs that are running and have not stalled.
    brief: Vec<Ticket>,
    running: usize,
    /// By their time, and then by a serial number.
    delayed: BTreeMap<(Instant, u64), (QueueId, J)>,
    serial: u64,
}

impl<J> Jobs<J> {
    pub fn new(cores: usize) -> Self {
        Self {
            cores,
            queues: Slab::new(),
            ready: VecDeque::new(),
            brief: Vec::new(),
            running: 0,
            delayed: BTreeMap::new(),
            serial: 0,
        }
    }

    /// A queue of which at most `limit` jobs run at a time.
    pub fn add_queue(&mut self, limit: usize) -> QueueId {
        let waiting = VecDeque::new();
        let queue = Queue { waiting, running: 0, limit, is_closed: false, is_abandoned: false };
        QueueId(self.queues.insert(queue))
    }

    /// Takes no more jobs for `id`, and returns those that have not started.
    pub fn close(&mut self, id: QueueId) -> Vec<J> {
        let queue = &mut self.queues[id.0];
        queue.is_closed = true;
        self.ready.retain(|ready| *ready != id);
        let delayed = self.delayed.extract_if(.., |_, (queue, _)| *queue == id);
        let waiting = queue.waiting.drain(..).map(|waiting| waiting.job);
        waiting.chain(delayed.map(|(_, (_, job))| job)).collect()
    }

    /// `id` must be closed, and is not to be used again.
    pub fn abandon(&mut self, id: QueueId) {
        self.queues[id.0].is_abandoned = true;
        if self.queues[id.0].running == 0 {
            self.queues.remove(id.0);
        }
    }

    /// How many jobs wait in `id`. `None` if it is closed.
    pub fn waiting(&self, id: QueueId) -> Option<usize> {
        Some(&self.queues[id.0]).filter(|queue| !queue.is_closed).map(|queue| queue.waiting.len())
    }

    pub fn push(&mut self, id: QueueId, job: J, length: Length, now: Instant) {
        let queue = &mut self.queues[id.0];
        queue.waiting.push_back(Waiting { job, length, since: now });
        if queue.waiting.len() == 1 && queue.is_ready() {
            self.ready.push_back(id);
        }
    }

    /// It is queued as a brief job when it is `due`.
    pub fn delay(&mut self, id: QueueId, job: J, due: Instant) {
        self.serial += 1;
        self.delayed.insert((due, self.serial), (id, job));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.delayed.first_key_value().map(|((due, _), _)| *due)
    }

    /// Queues the jobs that are due, and stops counting on those that have stalled.
    pub fn advance(&mut self, now: Instant) {
        self.brief.retain(|ticket| now < ticket.started + STALLED_AFTER);
        while let Some(due) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            let (id, job) = due.remove();
            self.push(id, job, Length::Brief, now);
        }
    }

    /// The queues whose first job a free thread should take, in turn, with that job's length.
    pub fn startable(&self, now: Instant) -> impl Iterator<Item = (QueueId, Length)> {
        self.ready.iter().filter_map(move |&id| {
            let first = self.queues[id.0].waiting.front()?;
            let has_thread = self.brief.iter().any(|ticket| ticket.queue == id);
            let wants_thread = !has_thread || now > first.since + BEHIND_AFTER;
            let may_start =
                first.length == Length::Long || wants_thread && self.brief.len() < self.cores;
            may_start.then_some((id, first.length))
        })
    }

    pub fn start(&mut self, id: QueueId, now: Instant) -> Option<(J, Ticket)> {
        let queue = &mut self.queues[id.0];
        let Waiting { job, length, .. } = queue.waiting.pop_front()?;
        queue.running += 1;
        self.running += 1;
        self.ready.remove(self.ready.iter().position(|ready| *ready == id)?);
        if queue.is_ready() {
            self.ready.push_back(id);
        }
        let ticket = Ticket { queue: id, started: now, length };
        if length == Length::Brief {
            self.brief.push(ticket);
        }
        Some((job, ticket))
    }

    pub fn end(&mut self, ticket: Ticket) {
        if let Some(at) = self.brief.iter().position(|brief| *brief == ticket) {
            self.brief.swap_remove(at);
        }
        let queue = &mut self.queues[ticket.queue.0];
        queue.running -= 1;
        self.running -= 1;
        if queue.is_abandoned {
            self.abandon(ticket.queue);
        } else if queue.running + 1 == queue.limit && queue.is_ready() {
            self.ready.push_back(ticket.queue);
        }
    }

    /// Whether any job waits for a thread, rather than for its budget or its time.
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn running(&self) -> usize {
        self.running
    }

    /// How many of the running jobs are taken to be using a core.
    pub fn running_briefly(&self) -> usize {
        self.brief.len()
    }

    pub fn is_empty(&self) -> bool {
        self.running == 0 && self.ready.is_empty() && self.delayed.is_empty()
    }
}
