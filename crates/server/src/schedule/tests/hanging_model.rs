//! One connection of 64 calls, a bulkhead for each export, and stores that may never answer.

use std::cell::Cell;
use std::collections::{HashSet, VecDeque};
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::store_model::Store;
use super::{Agenda, KIB, MICROSECOND, MILLISECOND, address};
use crate::schedule::{
    Actions, Bulkhead, CallId, Demand, News, PacingConfig, PacingStats, Requester, Reserve, cost,
};

const CONNECTION_CALLS: usize = 64;

#[derive(Clone, Copy)]
pub struct Call {
    pub host: usize,
    pub export: usize,
    pub file: u32,
    pub size: usize,
    /// Its client sends another when it is answered.
    pub repeats: bool,
}

impl Call {
    pub fn stream(export: usize, file: u32) -> Self {
        Self { host: 1, export, file, size: 32 * KIB, repeats: true }
    }

    pub fn once(export: usize, file: u32) -> Self {
        Self { repeats: false, ..Self::stream(export, file) }
    }
}

/// A call's place on the connection.
pub struct Place(Option<Rc<Cell<usize>>>);

impl Requester for Place {
    type Call = (Call, Duration);
    type Topic = u32;

    fn set_aside(&mut self) {
        let counted = self.0.take().expect("a call is set aside once");
        counted.set(counted.get() - 1);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.set_aside();
        }
    }
}

enum Event {
    Send(Call),
    End(CallId, Call, Duration),
    Review(usize, Duration),
}

/// What happened during one [`World::run`].
#[derive(Default)]
pub struct Period {
    pub answered: usize,
    /// Whose calls those were, in order.
    pub hosts: Vec<usize>,
    pub put_off: usize,
    /// Of the calls that were answered.
    pub longest_wait: Duration,
    pub reviews: usize,
    pub news: Vec<News<u32>>,
}

pub struct World {
    pub stores: Vec<Store>,
    pub bulkheads: Vec<Bulkhead<Place>>,
    pub reserve: Arc<Reserve>,
    /// The files, by export, whose calls hang from now on.
    pub hanging: HashSet<(usize, u32)>,
    pub hung: Vec<(CallId, Call, Duration)>,
    /// Calls that the server has not read.
    pub socket: VecDeque<(Call, Duration)>,
    counted: Rc<Cell<usize>>,
    agenda: Agenda<Event>,
    random: fastrand::Rng,
    period: Period,
}

impl World {
    /// Each store serves 64 calls at once, in a millisecond.
    pub fn new(exports: usize) -> Self {
        Self::with(exports, &PacingConfig::default())
    }

    pub fn with(exports: usize, config: &PacingConfig) -> Self {
        let reserve = Arc::new(Reserve::new(config.stuck_bytes));
        Self {
            stores: vec![Store::new(64, MILLISECOND); exports],
            bulkheads: (0..exports)
                .map(|_| Bulkhead::new(config, false, reserve.clone()))
                .collect(),
            reserve,
            hanging: HashSet::new(),
            hung: Vec::new(),
            socket: VecDeque::new(),
            counted: Rc::default(),
            agenda: Agenda::new(),
            random: fastrand::Rng::with_seed(1),
            period: Period::default(),
        }
    }

    pub fn send(&mut self, count: usize, call: Call) {
        (0..count).for_each(|_| self.agenda.after(Duration::ZERO, Event::Send(call)));
    }

    pub fn hang(&mut self, count: usize, call: Call) {
        self.hanging.insert((call.export, call.file));
        self.send(count, call);
    }

    pub fn recover(&mut self) {
        self.hanging.clear();
        for (id, call, sent) in std::mem::take(&mut self.hung) {
            self.agenda.after(MILLISECOND, Event::End(id, call, sent));
        }
    }

    pub fn stats(&self) -> PacingStats {
        let mut stats = PacingStats::default();
        self.bulkheads.iter().for_each(|bulkhead| bulkhead.report(&mut stats));
        stats
    }

    pub fn run(&mut self, time: Duration) -> Period {
        let end = self.agenda.now + time;
        while let Some(event) = self.agenda.next_before(end) {
            let now = self.agenda.now;
            match event {
                Event::Send(call) => self.socket.push_back((call, now)),
                Event::End(id, call, sent) => {
                    self.period.answered += 1;
                    self.period.hosts.push(call.host);
                    self.period.longest_wait = self.period.longest_wait.max(now - sent);
                    if call.repeats {
                        self.agenda.after(100 * MICROSECOND, Event::Send(call));
                    }
                    let (_, actions) = self.bulkheads[call.export].end(id, now, || false);
                    self.act(call.export, actions);
                }
                Event::Review(export, alarm) => {
                    self.period.reviews += 1;
                    self.act(export, self.bulkheads[export].review(alarm, now));
                }
            }
            while self.counted.get() < CONNECTION_CALLS
                && let Some((call, sent)) = self.socket.pop_front()
            {
                self.admit(call, sent);
            }
        }
        std::mem::take(&mut self.period)
    }

    fn admit(&mut self, call: Call, sent: Duration) {
        self.counted.set(self.counted.get() + 1);
        let (place, now) = (Place(Some(self.counted.clone())), self.agenda.now);
        let (flow, weight) = (address(call.host, 1).into(), NonZeroU32::MIN);
        let demand = Demand { flow, weight, cost: cost(call.size, 0), topic: call.file };
        let bulkhead = &self.bulkheads[call.export];
        let actions = if bulkhead.has_room(|| call.file) {
            let (id, mut actions) = bulkhead.enter(demand, place, now);
            actions.start.push((id, (call, sent)));
            actions
        } else {
            bulkhead.enqueue(demand, (call, sent), place, now)
        };
        self.act(call.export, actions);
    }

    fn act(&mut self, export: usize, actions: Actions<Place>) {
        for (id, (call, sent)) in actions.start {
            if self.hanging.contains(&(export, call.file)) {
                self.hung.push((id, call, sent));
            } else {
                let end = self.stores[export].end_of(call.size, self.agenda.now, &mut self.random);
                self.agenda.at(end, Event::End(id, call, sent));
            }
        }
        self.period.put_off += actions.put_off.len();
        self.period.news.extend(actions.news);
        if let Some(alarm) = actions.alarm {
            self.agenda.at(alarm, Event::Review(export, alarm));
        }
    }
}
