//! What each thread does next, and when another is woken. It does no I/O and reads no clock.
//!
//! Invariants:
//! - A thread starts a job only while another thread is in none. So whatever hangs, one is left to
//!   hear the poller, and threads are started only by threads that are in no job.
//! - Work that a thread leaves waiting is covered by the bell, or else by the alarm. The alarm is a
//!   watchdog: threads that make progress put it off, so under load it wakes nobody.
//! - A thread stands by, outside the poller, only after finding another at its task. A thread that starts a
//!   job with none in the poller recalls it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::jobs::{Jobs, Length, QueueId, STALLED_AFTER, Ticket};

/// The longest that work waits behind a brief job which hangs.
pub(crate) const WATCHDOG: Duration = Duration::from_millis(1);
/// A thread that is not needed ends after this long without work.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// How long no thread is started after the system has refused one.
pub(crate) const GROWTH_PAUSE: Duration = Duration::from_millis(100);
/// The longest that the poller goes unheard if a task blocks its thread, which none should.
pub(crate) const STAND_BY: Duration = Duration::from_millis(10);
/// After this many polls with no job between them, the next poll is not expected to bring one.
const POLLS_TO_STAND_BY: usize = 16;
/// While the pool is in use it keeps a thread for a call, and one to take over from that.
const KEPT_THREADS: usize = 2;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step<T, J> {
    Poll(T),
    Run(J),
    /// Start another thread, which is counted already.
    Grow,
    /// Wait in the poller, for at most this long.
    Listen(Option<Duration>),
    /// Wait outside the poller, for at most this long.
    StandBy(Duration),
    Exit,
}

/// How other threads must be woken.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Signals {
    pub ring_bell: bool,
    /// Wake a thread that stands by.
    pub recall: bool,
    pub set_alarm: Option<Instant>,
}

/// What the schedule remembers of one thread.
#[derive(Default)]
pub(crate) struct Worker {
    doing: Doing,
    /// The jobs that it has run since it last polled a task or waited.
    batch: usize,
    batch_began: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
enum Doing {
    #[default]
    Nothing,
    Polling,
    /// The sentry has no time to exit at.
    StandingBy {
        exits_at: Option<Instant>,
    },
    Running(Ticket),
    Listening {
        exits_at: Option<Instant>,
    },
}

pub(crate) struct Schedule<T, J> {
    pub jobs: Jobs<J>,
    pub tasks: VecDeque<T>,
    /// Each keeps the pool from ending its last threads.
    pub executors: usize,
    cores: usize,
    threads: usize,
    listening: usize,
    polling: usize,
    last_poll_began: Instant,
    standing_by: usize,
    polls_since_job: usize,
    /// One of those that stand by returns to the poller after [`STAND_BY`].
    has_sentry: bool,
    /// No thread has heard the bell since it was last rung.
    is_ringing: bool,
    alarm: Option<Instant>,
    listened: Instant,
    may_grow_from: Instant,
}

impl<T, J> Schedule<T, J> {
    pub fn new(cores: usize, now: Instant) -> Self {
        Self {
            jobs: Jobs::new(cores),
            tasks: VecDeque::new(),
            executors: 0,
            cores,
            threads: 0,
            listening: 0,
            polling: 0,
            last_poll_began: now,
            standing_by: 0,
            polls_since_job: 0,
            has_sentry: false,
            is_ringing: false,
            alarm: None,
            listened: now,
            may_grow_from: now,
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn note_first_thread(&mut self) {
        self.threads += 1;
    }

    pub fn note_failed_growth(&mut self, now: Instant) {
        self.threads -= 1;
        self.may_grow_from = now + GROWTH_PAUSE;
    }

    pub fn note_bell_heard(&mut self) {
        self.is_ringing = false;
    }

    /// For a change by a thread that is not about to ask for its [`next`](Self::next) step.
    pub fn announce(&mut self, now: Instant) -> Signals {
        self.jobs.advance(now);
        // Threads that wait without a limit must learn that they may end.
        let wants_thread = !self.tasks.is_empty()
            || self.jobs.startable(now).next().is_some()
            || !self.is_in_use() && self.threads > 0;
        self.signals(wants_thread, now)
    }

    /// Ends the last step of `worker`, and gives it another.
    pub fn next(&mut self, worker: &mut Worker, now: Instant) -> (Step<T, J>, Signals) {
        let was_woken = matches!(worker.doing, Doing::Listening { .. });
        let has_timed_out = self.end_step(worker, now);
        self.jobs.advance(now);
        let step = if was_woken && !has_timed_out && self.is_in_the_way(now) {
            self.stand_by(worker, now)
        } else {
            self.choose(worker, has_timed_out, now)
        };
        let wants_thread = match (worker.doing, &step) {
            (_, Step::Exit) => !self.is_in_use() && self.threads > 0,
            (Doing::Polling, _) => {
                !self.tasks.is_empty() && self.polling + self.jobs.running_briefly() < self.cores
                    || self.jobs.startable(now).any(|(_, length)| length == Length::Long)
            }
            (Doing::Running(ticket), _) => {
                !self.tasks.is_empty() && ticket.length == Length::Long
                    || self.jobs.startable(now).next().is_some()
            }
            _ => false,
        };
        let recall = self.listening == 0
            && self.standing_by > 0
            && (wants_thread || matches!(step, Step::Run(_)));
        (step, Signals { recall, ..self.signals(wants_thread && self.listening > 0, now) })
    }

    /// Returns whether the thread has waited for as long as it was to be kept.
    fn end_step(&mut self, worker: &mut Worker, now: Instant) -> bool {
        match std::mem::take(&mut worker.doing) {
            Doing::Nothing => {}
            Doing::Polling => self.polling -= 1,
            Doing::StandingBy { exits_at } => {
                self.standing_by -= 1;
                self.has_sentry &= exits_at.is_some();
                return exits_at.is_some_and(|exits_at| now >= exits_at);
            }
            Doing::Running(ticket) => self.jobs.end(ticket),
            Doing::Listening { exits_at } => {
                self.listening -= 1;
                self.listened = now;
                return exits_at.is_some_and(|exits_at| now >= exits_at);
            }
        }
        false
    }

    fn choose(&mut self, worker: &mut Worker, has_timed_out: bool, now: Instant) -> Step<T, J> {
        let (free, may_grow) = (self.threads - self.jobs.running(), now >= self.may_grow_from);
        // A thread that is alone and can start no other has to take the risk.
        let may_block = free > 1 || may_grow || self.threads == 1;
        let queue = self.jobs.startable(now).next().map(|(queue, _)| queue).filter(|_| may_block);
        if queue.is_none() && self.tasks.is_empty() {
            return self.idle(worker, has_timed_out, now);
        }
        if self.listening == 0 && self.executors > 0 && now > self.listened + STALLED_AFTER {
            return self.listen(worker, Some(Duration::ZERO), None);
        }
        let queue =
            queue.filter(|&queue| self.tasks.is_empty() || self.goes_on(worker, queue, now));
        let wanted = if queue.is_some() || self.listening > 0 { 0 } else { self.cores };
        if free < wanted.max(KEPT_THREADS) && may_grow {
            self.threads += 1;
            return Step::Grow;
        }
        if let Some((job, ticket)) = queue.and_then(|queue| self.jobs.start(queue, now)) {
            worker.doing = Doing::Running(ticket);
            self.polls_since_job = 0;
            worker.batch += 1;
            worker.batch_began.get_or_insert(now);
            return Step::Run(job);
        }
        let Some(task) = self.tasks.pop_front() else { return self.idle(worker, false, now) };
        *worker = Worker { doing: Doing::Polling, ..Worker::default() };
        (self.polling, self.last_poll_began) = (self.polling + 1, now);
        self.polls_since_job = self.polls_since_job.saturating_add(1);
        Step::Poll(task)
    }

    /// Whether to run another job before the tasks that wait, so that replies go out together. With
    /// as many jobs left as done, the calls that follow those replies still come in time.
    fn goes_on(&self, worker: &Worker, queue: QueueId, now: Instant) -> bool {
        self.jobs.waiting(queue).is_some_and(|waiting| worker.batch < waiting)
            && worker.batch_began.is_none_or(|began| now < began + STALLED_AFTER)
    }

    fn idle(&mut self, worker: &mut Worker, has_timed_out: bool, now: Instant) -> Step<T, J> {
        *worker = Worker::default();
        let idle = self.listening + usize::from(self.has_sentry);
        if self.is_in_use() && (idle == 0 || idle + self.polling < KEPT_THREADS) {
            self.listen(worker, None, None)
        } else if has_timed_out {
            self.threads -= 1;
            Step::Exit
        } else {
            self.listen(worker, Some(KEEP_ALIVE), Some(now + KEEP_ALIVE))
        }
    }

    /// Whether it would only get in the way in the poller: it would be woken for tasks that are being
    /// polled or that have no core, and no job is in sight for which it would have to take over.
    fn is_in_the_way(&self, now: Instant) -> bool {
        // A task that blocks its thread uses no core.
        let are_cores_taken = self.polling >= self.cores && now < self.last_poll_began + STAND_BY;
        self.polling > 0
            && self.polls_since_job >= POLLS_TO_STAND_BY
            && (self.tasks.is_empty() || are_cores_taken)
            && !self.jobs.has_ready()
    }

    fn stand_by(&mut self, worker: &mut Worker, now: Instant) -> Step<T, J> {
        let is_sentry = !std::mem::replace(&mut self.has_sentry, true);
        let exits_at = (!is_sentry).then(|| now + KEEP_ALIVE);
        worker.doing = Doing::StandingBy { exits_at };
        self.standing_by += 1;
        Step::StandBy(if is_sentry { STAND_BY } else { KEEP_ALIVE })
    }

    fn listen(
        &mut self,
        worker: &mut Worker,
        timeout: Option<Duration>,
        exits_at: Option<Instant>,
    ) -> Step<T, J> {
        worker.doing = Doing::Listening { exits_at };
        self.listening += 1;
        Step::Listen(timeout)
    }

    fn is_in_use(&self) -> bool {
        self.executors > 0 || !self.jobs.is_empty()
    }

    fn signals(&mut self, wants_thread: bool, now: Instant) -> Signals {
        let ring_bell = wants_thread && !std::mem::replace(&mut self.is_ringing, true);
        let retry = self.jobs.has_ready().then_some(self.may_grow_from.max(now + WATCHDOG));
        let watchdog = if self.tasks.is_empty() { retry } else { Some(now + WATCHDOG) };
        let watchdog = watchdog.filter(|_| !self.is_ringing);
        let set_alarm = watchdog.into_iter().chain(self.jobs.next_due()).min().filter(|&wanted| {
            let Some(alarm) = self.alarm.filter(|&alarm| alarm > now) else { return true };
            wanted < alarm || Some(wanted) == watchdog && alarm < now + WATCHDOG / 2
        });
        self.alarm = set_alarm.or(self.alarm);
        Signals { ring_bell, set_alarm, recall: false }
    }
}
