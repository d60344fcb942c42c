//! Clients that keep calls in flight, a lane, and a store behind it.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use super::{Agenda, KIB, MICROSECOND, address};
use crate::schedule::lane::{Lane, Slot, Starts};
use crate::schedule::{PacingConfig, PacingMode, cost};

const ROUND_TRIP: Duration = MICROSECOND.saturating_mul(100);

#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub from: SocketAddr,
    pub depth: usize,
    pub size: usize,
    pub weight: u32,
    /// The store never answers its calls.
    pub is_stuck: bool,
}

impl Client {
    pub fn new(host: usize, depth: usize) -> Self {
        Self { from: address(host, 1), depth, size: 32 * KIB, weight: 1, is_stuck: false }
    }
}

/// First come, first served.
#[derive(Clone, Default)]
pub struct Store {
    /// When each of the calls that it can serve at once will end.
    pub busy_until: Vec<Duration>,
    /// For a call of 32 KiB. Each takes up to a fifth more or less.
    pub service: Duration,
    /// Calls that arrive while it is busy are all served together next, as by one sync.
    pub groups: bool,
    /// It reports the calls that have ended only this often, if not zero.
    pub reports_every: Duration,
    pub stall: Range<Duration>,
}

impl Store {
    pub fn new(parallelism: usize, service: Duration) -> Self {
        Self { busy_until: vec![Duration::ZERO; parallelism], service, ..Self::default() }
    }

    pub fn end_of(&mut self, size: usize, now: Duration, random: &mut fastrand::Rng) -> Duration {
        let busy_until = self.busy_until.iter_mut().min().unwrap();
        if self.groups {
            // A group that has not begun can still be joined.
            if *busy_until < now + self.service {
                *busy_until = now.max(*busy_until) + self.service;
            }
            return *busy_until;
        }
        let start = now.max(*busy_until);
        let start = if self.stall.contains(&start) { self.stall.end } else { start };
        let scale = cost(size, 0) as f64 / cost(32 * KIB, 0) as f64 * (0.8 + 0.4 * random.f64());
        *busy_until = start + self.service.mul_f64(scale);
        let report = busy_until.as_nanos().next_multiple_of(self.reports_every.as_nanos().max(1));
        Duration::from_nanos_u128(report)
    }
}

enum Event {
    Call(usize),
    Done(Slot, (usize, Duration)),
}

/// What happened during one [`World::run`].
pub struct Period {
    /// Calls answered, by client.
    pub calls: Vec<usize>,
    pub longest_wait: Vec<Duration>,
    pub most_in_store: usize,
    pub per_second: f64,
}

pub struct World {
    pub store: Store,
    pub lane: Lane<(usize, Duration)>,
    clients: Vec<Client>,
    agenda: Agenda<Event>,
    random: fastrand::Rng,
    in_store: usize,
}

impl World {
    pub fn new(mode: PacingMode, store: Store, clients: impl IntoIterator<Item = Client>) -> Self {
        let mut world = Self {
            store,
            lane: Lane::new(&PacingConfig { mode, ..PacingConfig::default() }),
            clients: Vec::new(),
            agenda: Agenda::new(),
            random: fastrand::Rng::with_seed(1),
            in_store: 0,
        };
        clients.into_iter().for_each(|client| world.add(client));
        world
    }

    pub fn add(&mut self, client: Client) {
        (0..client.depth)
            .for_each(|_| self.agenda.after(ROUND_TRIP, Event::Call(self.clients.len())));
        self.clients.push(client);
    }

    pub fn run(&mut self, time: Duration) -> Period {
        let (end, count) = (self.agenda.now + time, self.clients.len());
        let (mut calls, mut longest_wait) = (vec![0; count], vec![Duration::ZERO; count]);
        let mut most_in_store = 0;
        while let Some(event) = self.agenda.next_before(end) {
            let now = self.agenda.now;
            let starts = match event {
                Event::Call(client) => self.call(client, now),
                Event::Done(slot, (client, sent)) => {
                    self.in_store -= 1;
                    calls[client] += 1;
                    longest_wait[client] = longest_wait[client].max(now - sent);
                    let jitter = MICROSECOND * self.random.u32(..20);
                    self.agenda.after(ROUND_TRIP + jitter, Event::Call(client));
                    self.lane.leave(slot, now, || false)
                }
            };
            starts.into_iter().for_each(|(slot, call)| self.start(slot, call, now));
            most_in_store = most_in_store.max(self.in_store);
        }
        let per_second = calls.iter().sum::<usize>() as f64 / time.as_secs_f64();
        Period { calls, longest_wait, most_in_store, per_second }
    }

    fn call(&mut self, client: usize, now: Duration) -> Starts<(usize, Duration)> {
        if self.lane.has_room() {
            return [(self.lane.enter(now), (client, now))].into_iter().collect();
        }
        let Client { from, size, weight, .. } = self.clients[client];
        let weight = NonZeroU32::new(weight).unwrap();
        self.lane.enqueue(from.into(), weight, cost(size, 0), (client, now), now)
    }

    fn start(&mut self, slot: Slot, call: (usize, Duration), now: Duration) {
        self.in_store += 1;
        let Client { size, is_stuck, .. } = self.clients[call.0];
        if !is_stuck {
            self.agenda.at(self.store.end_of(size, now, &mut self.random), Event::Done(slot, call));
        }
    }
}
