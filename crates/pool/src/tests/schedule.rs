//! The schedule in virtual time, with threads that do exactly what it says.

use std::time::{Duration, Instant};

use crate::jobs::Length::{self, Brief, Long};
use crate::jobs::QueueId;
use crate::schedule::{
    GROWTH_PAUSE, KEEP_ALIVE, STAND_BY, Schedule, Signals, Step, WATCHDOG, Worker,
};

const TICK: Duration = Duration::from_micros(10);
const FOR_EVER: Duration = Duration::from_secs(3600);

/// How long a job takes, and whether its end wakes a task.
#[derive(Clone, Copy)]
struct Job(Duration, bool);
/// The jobs that a poll asks for.
type Task = Vec<(QueueId, Length, Job)>;

struct Thread {
    worker: Worker,
    step: Step<Task, Job>,
    until: Instant,
}

struct Model {
    schedule: Schedule<Task, Job>,
    now: Instant,
    /// The last to have taken a step is last.
    threads: Vec<Thread>,
    max_threads: usize,
    is_ringing: bool,
    alarm: Option<Instant>,
    /// Times that a waiting thread was woken.
    wakes: usize,
    signals: usize,
    jobs_done: usize,
    polls: usize,
}

impl Model {
    /// With an executor, and two threads that wait.
    fn new() -> Self {
        let now = Instant::now();
        let mut model = Self {
            schedule: Schedule::new(2, now),
            now,
            threads: Vec::new(),
            max_threads: usize::MAX,
            is_ringing: false,
            alarm: None,
            wakes: 0,
            signals: 0,
            jobs_done: 0,
            polls: 0,
        };
        model.schedule.executors = 1;
        for _ in 0..2 {
            model.schedule.note_first_thread();
            model.ask(Worker::default());
        }
        model
    }

    fn signal(&mut self, Signals { ring_bell, recall, set_alarm }: Signals) {
        let is_standing_by = |thread: &&mut Thread| matches!(thread.step, Step::StandBy(_));
        if let Some(thread) = self.threads.iter_mut().find(is_standing_by).filter(|_| recall) {
            thread.until = self.now;
        }
        self.signals += usize::from(ring_bell) + usize::from(set_alarm.is_some());
        self.is_ringing |= ring_bell;
        self.alarm = set_alarm.or(self.alarm);
    }

    fn ask(&mut self, mut worker: Worker) {
        let (step, signals) = self.schedule.next(&mut worker, self.now);
        self.signal(signals);
        let takes = match &step {
            Step::Poll(_) | Step::Grow => TICK,
            Step::Run(job) => job.0,
            Step::Listen(timeout) => timeout.unwrap_or(FOR_EVER),
            Step::StandBy(timeout) => *timeout,
            Step::Exit => return,
        };
        self.threads.push(Thread { worker, step, until: self.now + takes });
    }

    fn listener(&self) -> Option<usize> {
        self.threads.iter().rposition(|thread| matches!(thread.step, Step::Listen(_)))
    }

    fn end_step(&mut self, at: usize) {
        let Thread { worker, step, .. } = self.threads.remove(at);
        match step {
            Step::Poll(jobs) => {
                self.polls += 1;
                for (queue, length, job) in jobs {
                    self.schedule.jobs.push(queue, job, length, self.now);
                }
            }
            Step::Run(Job(_, wakes_task)) => {
                self.jobs_done += 1;
                if wakes_task && self.schedule.tasks.is_empty() {
                    self.schedule.tasks.push_back(Task::new());
                }
            }
            Step::Grow if self.threads.len() + 1 < self.max_threads => self.ask(Worker::default()),
            Step::Grow => self.schedule.note_failed_growth(self.now),
            Step::Listen(_) | Step::StandBy(_) | Step::Exit => self.wakes += 1,
        }
        self.ask(worker);
    }

    /// A socket wakes a thread.
    fn call(&mut self, task: Task) {
        self.schedule.tasks.push_back(task);
        self.end_step(self.listener().expect("a thread listens"));
    }

    /// Calls that need no job, and then one more that comes while its task is being polled.
    fn stream(&mut self, last: Task) {
        for _ in 0..20 {
            self.call(Task::new());
            self.pass(2 * TICK);
        }
        self.call(last);
        while let Some(listener) = self.listener() {
            self.end_step(listener);
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        loop {
            let alarm = self.alarm.filter(|_| self.listener().is_some());
            let first = (0..self.threads.len()).min_by_key(|&at| self.threads[at].until);
            let step_ends = first.map_or(end + TICK, |at| self.threads[at].until);
            if let Some(listener) = self.listener().filter(|_| self.is_ringing) {
                self.is_ringing = false;
                self.schedule.note_bell_heard();
                self.end_step(listener);
            } else if let Some(alarm) = alarm.filter(|&alarm| alarm <= end.min(step_ends)) {
                (self.now, self.alarm) = (self.now.max(alarm), None);
                self.end_step(self.listener().unwrap());
            } else if step_ends <= end {
                self.now = step_ends;
                self.end_step(first.unwrap());
            } else {
                return self.now = end;
            }
        }
    }
}

#[test]
fn a_lone_call_wakes_one_thread_and_signals_nothing() {
    for length in [Brief, Long] {
        let mut model = Model::new();
        let queue = model.schedule.jobs.add_queue(8);
        model.call(vec![(queue, length, Job(100 * WATCHDOG, true))]);
        model.pass(100 * KEEP_ALIVE);
        assert_eq!((model.jobs_done, model.polls), (1, 2));
        assert_eq!((model.wakes, model.signals, model.threads.len()), (1, 0, 2));
    }
}

#[test]
fn brief_jobs_share_a_thread_and_their_replies_and_the_watchdog_sleeps() {
    let mut model = Model::new();
    let queue = model.schedule.jobs.add_queue(8);
    for _ in 0..100 {
        model.call(vec![(queue, Brief, Job(TICK, true)); 16]);
        model.pass(30 * TICK);
    }
    assert_eq!((model.jobs_done, model.wakes, model.threads.len()), (1600, 100, 2));
    assert!(model.polls <= 600, "{}", model.polls);
}

#[test]
fn long_jobs_run_side_by_side_within_their_budget_and_the_threads_then_end() {
    let mut model = Model::new();
    let queue = model.schedule.jobs.add_queue(8);
    model.call(vec![(queue, Long, Job(KEEP_ALIVE, false)); 20]);
    model.pass(WATCHDOG / 2);
    assert_eq!((model.schedule.jobs.running(), model.threads.len()), (8, 9));
    model.pass(5 * KEEP_ALIVE);
    assert_eq!((model.jobs_done, model.threads.len()), (20, 2));

    model.schedule.executors = 0;
    let signals = model.schedule.announce(model.now);
    model.signal(signals);
    model.pass(3 * KEEP_ALIVE);
    assert_eq!((model.threads.len(), model.schedule.threads()), (0, 0));
}

#[test]
fn a_brief_job_that_hangs_delays_the_next_job_and_the_last_reply_by_a_watchdog() {
    let mut model = Model::new();
    let queue = model.schedule.jobs.add_queue(8);
    let [quick, hung] = [TICK, FOR_EVER].map(|takes| (queue, Brief, Job(takes, true)));
    model.call(vec![quick, hung, quick, quick]);
    model.pass(WATCHDOG / 2);
    assert_eq!((model.jobs_done, model.polls), (1, 1));
    model.pass(WATCHDOG);
    assert_eq!((model.jobs_done, model.schedule.tasks.len()), (3, 0));
}

#[test]
fn a_budget_that_is_used_up_wakes_nobody_and_holds_up_no_other() {
    let mut model = Model::new();
    let [stuck, healthy] = [8, 8].map(|limit| model.schedule.jobs.add_queue(limit));
    model.call(vec![(stuck, Brief, Job(FOR_EVER, true)); 1000]);
    model.pass(2 * KEEP_ALIVE);
    let wakes = model.wakes;
    model.pass(100 * KEEP_ALIVE);
    assert_eq!((model.wakes, model.schedule.jobs.running()), (wakes, 8));
    model.call(vec![(healthy, Brief, Job(TICK, true))]);
    model.pass(5 * TICK);
    assert_eq!(model.jobs_done, 1);
}

#[test]
fn where_threads_run_out_the_last_is_kept_for_tasks_until_more_can_start() {
    let mut model = Model::new();
    model.max_threads = 4;
    let queue = model.schedule.jobs.add_queue(8);
    model.call(vec![(queue, Long, Job(FOR_EVER, true)); 8]);
    model.pass(GROWTH_PAUSE / 2);
    model.call(Task::new());
    model.pass(5 * TICK);
    assert_eq!((model.schedule.jobs.running(), model.polls), (3, 2));
    model.max_threads = usize::MAX;
    model.pass(GROWTH_PAUSE);
    assert_eq!(model.schedule.jobs.running(), 8);
}

#[test]
fn a_thread_that_is_woken_in_vain_stands_by_until_a_job_starts() {
    let mut model = Model::new();
    let queue = model.schedule.jobs.add_queue(8);
    model.stream(vec![(queue, Brief, Job(FOR_EVER, true))]);
    assert_eq!((model.listener(), model.threads.len()), (None, 2));
    model.pass(2 * TICK);
    assert!(model.schedule.jobs.running() == 1 && model.listener().is_some());
}

/// Nine threads, of which two poll, and four tasks that wait. Returns the polls so far too.
fn crowded() -> (Model, usize) {
    let mut model = Model::new();
    let queue = model.schedule.jobs.add_queue(8);
    model.call(vec![(queue, Long, Job(WATCHDOG, false)); 8]);
    model.pass(3 * WATCHDOG);
    for _ in 0..20 {
        model.call(Task::new());
        model.pass(2 * TICK);
    }
    let polls = model.polls;
    (0..6).for_each(|_| model.call(Task::new()));
    (model, polls)
}

#[test]
fn tasks_that_block_on_every_core_hold_up_others_only_briefly() {
    let (mut model, polls) = crowded();
    let polling = model.threads.iter_mut().filter(|thread| matches!(thread.step, Step::Poll(_)));
    polling.for_each(|thread| thread.until += FOR_EVER);
    model.pass(3 * STAND_BY);
    assert_eq!(model.polls, polls + 4);
}

#[test]
fn no_more_threads_poll_than_there_are_cores() {
    let (mut model, polls) = crowded();
    let polling = model.threads.iter().filter(|thread| matches!(thread.step, Step::Poll(_)));
    assert_eq!(polling.count(), 2);
    model.pass(4 * TICK);
    assert_eq!(model.polls, polls + 6);
}

#[test]
fn a_task_that_blocks_gets_the_poller_a_thread_again_and_the_spare_ones_end() {
    let mut model = Model::new();
    let queue = model.schedule.jobs.add_queue(8);
    model.call(vec![(queue, Long, Job(WATCHDOG, false)); 8]);
    model.pass(3 * WATCHDOG);
    model.stream(Task::new());
    let polling = model.threads.iter_mut().find(|thread| matches!(thread.step, Step::Poll(_)));
    polling.unwrap().until += FOR_EVER;
    model.pass(STAND_BY);
    assert!(model.listener().is_some() && model.threads.len() == 9);
    model.pass(3 * KEEP_ALIVE);
    assert!(model.listener().is_some() && model.threads.len() == 2);
}

#[test]
fn a_delayed_job_runs_when_it_is_due_unless_its_queue_is_closed() {
    let mut model = Model::new();
    let [kept, closed] = [1, 1].map(|limit| model.schedule.jobs.add_queue(limit));
    for (queue, after) in [(kept, 2 * KEEP_ALIVE), (closed, KEEP_ALIVE)] {
        model.schedule.jobs.delay(queue, Job(TICK, false), model.now + after);
        let signals = model.schedule.announce(model.now);
        model.signal(signals);
    }
    assert_eq!(model.schedule.jobs.close(closed).len(), 1);
    model.pass(2 * KEEP_ALIVE - TICK);
    assert_eq!(model.jobs_done, 0);
    model.pass(5 * TICK);
    assert_eq!(model.jobs_done, 1);
}

#[test]
fn whatever_hangs_all_other_work_gets_done() {
    for seed in 0..200 {
        let (mut model, mut random) = (Model::new(), fastrand::Rng::with_seed(seed));
        let queues = [64; 3].map(|limit| model.schedule.jobs.add_queue(limit));
        let mut expected = 0;
        for _ in 0..20 {
            let mut task = Task::new();
            for _ in 0..random.usize(..4) {
                let takes = random.choice([TICK, TICK, 30 * TICK, 3 * WATCHDOG, FOR_EVER]).unwrap();
                let length = if random.bool() { Brief } else { Long };
                expected += usize::from(takes != FOR_EVER);
                task.push((random.choice(queues).unwrap(), length, Job(takes, random.bool())));
            }
            if random.bool() && model.listener().is_some() {
                model.call(task);
            } else {
                for (queue, length, job) in task {
                    model.schedule.jobs.push(queue, job, length, model.now);
                }
                let signals = model.schedule.announce(model.now);
                model.signal(signals);
            }
            model.pass(random.u32(..50) * TICK);
        }
        model.pass(100 * WATCHDOG);
        assert_eq!((model.jobs_done, model.schedule.tasks.len()), (expected, 0), "seed {seed}");
        assert!(model.listener().is_some(), "seed {seed}");
    }
}
