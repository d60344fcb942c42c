//! UDP clients, the server's socket, and a server whose thread is now and then kept from running.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use pacenfs_xdr::rpc::Xid;

use crate::net::udp::pacing::{Demand, Senders, SocketState, Ticket};
use crate::schedule::tests::{Agenda, KIB, MICROSECOND, MILLISECOND, address};
use crate::schedule::{PacingConfig, PacingMode, TICK};

/// What the kernel grants under its default `rmem_max`.
pub const SMALL_BUFFER: usize = 2 * 212_992;

const ONE_WAY: Duration = MICROSECOND.saturating_mul(50);
const SMALL_MESSAGE: usize = 128;

#[derive(Clone, Copy)]
pub struct Profile {
    pub depth: usize,
    pub call_len: usize,
    pub reply_len: usize,
    pub timeout: Duration,
    /// It sends `depth` calls, and no more until all are answered.
    pub in_batches: bool,
    /// The time that a reply takes on its link, and how many can wait for the link.
    pub link: (Duration, u32),
    /// The part of its replies that is lost at random.
    pub loss: f64,
}

impl Profile {
    pub fn writer(depth: usize, size: usize) -> Self {
        Self {
            depth,
            call_len: SMALL_MESSAGE + size,
            reply_len: SMALL_MESSAGE,
            timeout: 720 * MILLISECOND,
            in_batches: false,
            link: (Duration::ZERO, 0),
            loss: 0.0,
        }
    }

    pub fn reader(depth: usize) -> Self {
        let reply_len = SMALL_MESSAGE + 8 * KIB;
        Self { reply_len, timeout: 40 * MILLISECOND, ..Self::writer(depth, 0) }
    }
}

pub struct Client {
    pub profile: Profile,
    pub answered: usize,
    pub resends: usize,
    in_flight: HashSet<u32>,
    next_xid: u32,
    link_free: Duration,
}

/// A client's number and an xid.
type CallId = (usize, u32);

enum Event {
    Begin(usize),
    Arrive(CallId),
    Hear(CallId),
    Timeout(CallId),
    Stored(Ticket, CallId),
    Wake,
}

pub struct World {
    pub clients: Vec<Client>,
    pub senders: Senders<CallId, (CallId, Duration)>,
    /// The store takes this long for each call, one at a time.
    pub service: Duration,
    /// The server's thread does not run for this long in every 50 ms.
    pub absence: Duration,
    /// The buffer that each fragment from a 1500-byte link takes.
    pub frame_size: usize,
    pub drops: usize,
    pub longest_hold: Duration,
    pub most_bytes: usize,
    socket: SocketState,
    capacity: usize,
    datagrams: VecDeque<CallId>,
    running: HashSet<CallId>,
    stored: Vec<(Ticket, CallId)>,
    store_free: Duration,
    wake: Option<Duration>,
    next_tick: Duration,
    agenda: Agenda<Event>,
    origin: Instant,
    random: fastrand::Rng,
}

impl World {
    pub fn new(mode: PacingMode, capacity: usize) -> Self {
        let (config, origin) = (PacingConfig { mode, ..PacingConfig::default() }, Instant::now());
        Self {
            clients: Vec::new(),
            senders: Senders::new(&config, capacity, origin),
            service: 20 * MICROSECOND,
            absence: Duration::ZERO,
            frame_size: 2304,
            socket: SocketState::default(),
            capacity,
            drops: 0,
            longest_hold: Duration::ZERO,
            most_bytes: 0,
            datagrams: VecDeque::new(),
            running: HashSet::new(),
            stored: Vec::new(),
            store_free: Duration::ZERO,
            wake: None,
            next_tick: Duration::ZERO,
            agenda: Agenda::new(),
            origin,
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// The clients begin one after another, 50 µs apart.
    pub fn with(mut self, count: usize, profile: Profile) -> Self {
        for _ in 0..count {
            self.agenda
                .after(ONE_WAY * self.clients.len() as u32, Event::Begin(self.clients.len()));
            let (answered, resends, in_flight, next_xid, link_free) = Default::default();
            self.clients.push(Client {
                profile,
                answered,
                resends,
                in_flight,
                next_xid,
                link_free,
            });
        }
        self
    }

    /// Counts afresh for this period. Returns the calls answered in it.
    pub fn run(&mut self, time: Duration) -> usize {
        self.clients.iter_mut().for_each(|client| (client.answered, client.resends) = (0, 0));
        (self.drops, self.longest_hold) = Default::default();
        let end = self.agenda.now + time;
        while let Some(event) = self.agenda.next_before(end) {
            match event {
                Event::Begin(client) => self.fill_window(client),
                Event::Arrive(call) => self.arrive(call),
                Event::Hear((client, xid)) => {
                    let was_awaited = self.clients[client].in_flight.remove(&xid);
                    self.clients[client].answered += usize::from(was_awaited);
                    self.fill_window(client);
                }
                Event::Timeout(call) if self.clients[call.0].in_flight.contains(&call.1) => {
                    self.clients[call.0].resends += 1;
                    self.send(call);
                }
                Event::Stored(ticket, call) => {
                    self.stored.push((ticket, call));
                    self.wake_at(self.agenda.now);
                }
                Event::Wake if self.wake == Some(self.agenda.now) => self.serve(),
                Event::Timeout(_) | Event::Wake => {}
            }
        }
        self.clients.iter().map(|client| client.answered).sum()
    }

    fn fill_window(&mut self, number: usize) {
        let Client { profile, ref in_flight, .. } = self.clients[number];
        if profile.in_batches && !in_flight.is_empty() {
            return;
        }
        for _ in in_flight.len()..profile.depth {
            let client = &mut self.clients[number];
            client.next_xid += 1;
            client.in_flight.insert(client.next_xid);
            self.send((number, self.clients[number].next_xid));
        }
    }

    fn send(&mut self, call: CallId) {
        self.agenda.after(ONE_WAY, Event::Arrive(call));
        self.agenda.after(self.clients[call.0].profile.timeout, Event::Timeout(call));
    }

    fn arrive(&mut self, call: CallId) {
        let size = self.clients[call.0].profile.call_len.div_ceil(1480) * self.frame_size;
        if self.socket.used + size > self.capacity {
            self.socket.drops += 1;
            self.drops += 1;
            return;
        }
        self.socket.used += size;
        self.datagrams.push_back(call);
        self.wake_at(self.agenda.now + 10 * MICROSECOND);
    }

    fn wake_at(&mut self, time: Duration) {
        let period = 50 * MILLISECOND;
        let phase = Duration::from_nanos((time.as_nanos() % period.as_nanos()) as u64);
        let time = if phase >= period - self.absence { time + period - phase } else { time };
        if self.wake.is_none_or(|wake| time < wake) {
            self.wake = Some(time);
            self.agenda.at(time, Event::Wake);
        }
    }

    fn serve(&mut self) {
        let (now, instant) = (self.agenda.now, self.origin + self.agenda.now);
        (self.wake, self.socket.used) = (None, 0);
        while let Some(call) = self.datagrams.pop_front() {
            self.admit(call, instant);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.senders.observe(self.socket);
        }
        self.most_bytes = self.most_bytes.max(self.senders.bytes());
        for (ticket, call) in self.stored.drain(..) {
            self.running.remove(&call);
            self.senders.answer(
                ticket,
                self.clients[call.0].profile.reply_len,
                (call, now),
                instant,
            );
        }
        if let Some(wake) = self.senders.release(instant) {
            self.wake_at(wake - self.origin);
        }
        while let Some((ticket, call)) = self.senders.next_to_start() {
            self.store_free = self.store_free.max(now) + self.service;
            self.agenda.at(self.store_free, Event::Stored(ticket, call));
        }
        for (call, ready) in self.senders.replies_to_send().collect::<Vec<_>>() {
            self.longest_hold = self.longest_hold.max(now - ready);
            self.reply(call, now);
        }
    }

    /// A resend of a running call is merged with it, as by the duplicate request cache.
    fn admit(&mut self, call: CallId, now: Instant) {
        let Profile { call_len, reply_len, .. } = self.clients[call.0].profile;
        let demand = Demand {
            from: address(call.0, 1),
            export: None,
            xid: Xid(call.1),
            message_len: call_len,
            reply_len,
        };
        if self.running.contains(&call) {
            self.senders.note_uncredited();
        } else if let Some(ticket) = self.senders.admit(demand, now) {
            self.running.insert(call);
            self.senders.start(ticket, call);
        }
    }

    fn reply(&mut self, call: CallId, now: Duration) {
        let client = &mut self.clients[call.0];
        let Profile { link: (each, buffered), loss, .. } = client.profile;
        if client.link_free <= now + each * buffered && self.random.f64() >= loss {
            client.link_free = client.link_free.max(now) + each;
            self.agenda.at(client.link_free + ONE_WAY, Event::Hear(call));
        }
    }
}
