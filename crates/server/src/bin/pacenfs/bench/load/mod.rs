//! The load generator: one thread and one readiness loop for all clients.

mod checker;
mod client;
mod pattern;
mod plan;
mod request;
mod tally;
pub(super) mod timeline;

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant, SystemTime};

pub(super) use checker::Fault;
use client::{Client, Shared};
use pacenfs_client::{self as rpc, Route};
use pacenfs_os::connected_udp::DatagramBatch;
use pacenfs_os::readiness::{Interest, Poller};
pub(super) use pattern::MAX_TRANSFER;
pub(super) use plan::{Group, Hearing, Plan, Profile, Script, Step};
pub(super) use request::{Block, FileIndex, Folder, Page, Request};
pub(super) use tally::{Measurement, Series, Tally};

use super::error::Error;

const TICK: Duration = Duration::from_millis(100);
const BYSTANDER_WAIT: Duration = Duration::from_micros(500);

/// Told how a run is going.
pub(super) trait Watcher {
    /// Whether to record what a plot needs.
    fn wants_timeline(&self) -> bool {
        false
    }

    /// Every client has sent its opening volley, and no reply has been read.
    fn opened(&mut self) {}

    /// Called ten times a second. An error abandons the run.
    fn tick(&mut self, elapsed: Duration, load: &Tally) -> Result<(), Error>;
}

/// Connects the plan's clients and runs their scripts.
pub(super) fn run(
    route: Route,
    folder: &mut Folder,
    plan: Plan,
    watcher: &mut dyn Watcher,
) -> Result<Measurement, Error> {
    let time_limit = plan.time_limit.unwrap_or(Duration::MAX);
    let mut engine = Engine::connect(route, folder, plan.groups, watcher.wants_timeline())?;
    engine.serve_all()?;
    let opening_ended = engine.start.elapsed();
    engine.shared.tallies.iter_mut().for_each(|tally| tally.opening_ended = opening_ended);
    watcher.opened();

    let (mut next_tick, mut cut_at, mut ready) = (TICK, time_limit, Vec::new());
    while engine.unfinished > 0 || engine.unfinished_bystanders > 0 {
        let wake_at = engine.next_alarm.min(next_tick).min(cut_at);
        engine.poller.wait(engine.start + wake_at, &mut ready).map_err(rpc::Error::from)?;
        for &index in &ready {
            engine.serve(index, true)?;
            engine.serve_bystanders_if_kept_waiting()?;
        }
        let now = engine.start.elapsed();
        if now >= cut_at {
            cut_at = Duration::MAX;
            engine.record_shares();
            engine.wind_down(|seat| !seat.is_bystander);
        }
        if now >= engine.next_alarm {
            engine.serve_all()?;
        }
        if now >= next_tick {
            next_tick = now + TICK;
            watcher.tick(now, &engine.shared.tallies[0])?;
            if engine.seats.iter().any(|seat| seat.client.silence(now) > route.patience) {
                return Err(rpc::Error::Silent(route.patience).into());
            }
        }
    }
    let started = SystemTime::now() - engine.start.elapsed();
    Ok(Measurement { started, elapsed: engine.ended, groups: engine.shared.tallies })
}

/// A client, and what the loop knows of it.
struct Seat {
    client: Client,
    is_bystander: bool,
    interest: Interest,
    alarm: Duration,
}

struct Engine<'a> {
    start: Instant,
    poller: Poller,
    seats: Vec<Seat>,
    shared: Shared<'a>,
    unfinished: usize,
    unfinished_bystanders: usize,
    bystanders: Vec<usize>,
    bystanders_served: Duration,
    /// When the last client that is no bystander finished.
    ended: Duration,
    /// No seat's alarm is sooner.
    next_alarm: Duration,
}

impl<'a> Engine<'a> {
    fn connect(
        route: Route,
        folder: &'a mut Folder,
        groups: Vec<Group>,
        keeps_timeline: bool,
    ) -> Result<Self, rpc::Error> {
        let (poller, mut seats, mut tallies) = (Poller::new()?, Vec::new(), Vec::new());
        for Group { name, is_bystander, clients } in groups {
            for (profile, script) in clients {
                let route = Route { source: own_address(route, seats.len()), ..route };
                let client = Client::connect(route, profile, script, tallies.len())?;
                let interest = client.interest(Duration::ZERO);
                poller.add(&client.link, seats.len(), interest)?;
                seats.push(Seat { client, is_bystander, interest, alarm: Duration::ZERO });
            }
            tallies.push(Tally::new(name, keeps_timeline));
        }
        pattern::prepare();
        let bystanders: Vec<_> =
            (0..seats.len()).filter(|&index| seats[index].is_bystander).collect();
        let shared = Shared { folder, batch: DatagramBatch::new(), tallies };
        Ok(Self {
            start: Instant::now(),
            unfinished: seats.len() - bystanders.len(),
            unfinished_bystanders: bystanders.len(),
            bystanders,
            bystanders_served: Duration::ZERO,
            ended: Duration::ZERO,
            next_alarm: Duration::ZERO,
            poller,
            seats,
            shared,
        })
    }

    /// Serves each client whose alarm has rung.
    fn serve_all(&mut self) -> Result<(), rpc::Error> {
        let now = self.start.elapsed();
        self.next_alarm = Duration::MAX;
        for index in 0..self.seats.len() {
            if self.seats[index].alarm <= now {
                self.serve(index, false)?;
            }
            self.next_alarm = self.next_alarm.min(self.seats[index].alarm);
        }
        Ok(())
    }

    /// A round of heavy writers takes this thread milliseconds, which must not count against the
    /// server in a light client's latency.
    fn serve_bystanders_if_kept_waiting(&mut self) -> Result<(), rpc::Error> {
        if self.bystanders.is_empty()
            || self.start.elapsed() < self.bystanders_served + BYSTANDER_WAIT
        {
            return Ok(());
        }
        self.bystanders_served = self.start.elapsed();
        (0..self.bystanders.len()).try_for_each(|place| self.serve(self.bystanders[place], true))
    }

    fn serve(&mut self, index: usize, is_ready: bool) -> Result<(), rpc::Error> {
        let (seat, start) = (&mut self.seats[index], self.start);
        let was_done = seat.client.is_done();
        if is_ready {
            seat.client.receive(&mut self.shared, || start.elapsed())?;
        }
        let now = start.elapsed();
        seat.client.send(&mut self.shared, now)?;
        let interest = seat.client.interest(now);
        if std::mem::replace(&mut seat.interest, interest) != interest {
            self.poller.change(&seat.client.link, index, interest)?;
        }
        seat.alarm = seat.client.next_alarm(now);
        self.next_alarm = self.next_alarm.min(seat.alarm);
        if seat.client.is_done() && !was_done {
            self.note_done(index, now);
        }
        Ok(())
    }

    fn note_done(&mut self, index: usize, now: Duration) {
        if self.seats[index].is_bystander {
            self.unfinished_bystanders -= 1;
            return;
        }
        self.record_shares();
        self.unfinished -= 1;
        if self.unfinished == 0 {
            self.ended = now;
            // Their last calls are awaited too, or the slowest of all would go uncounted.
            self.wind_down(|seat| seat.is_bystander);
        }
    }

    fn wind_down(&mut self, is_chosen: fn(&Seat) -> bool) {
        for seat in self.seats.iter_mut().filter(|seat| is_chosen(seat)) {
            seat.client.cut_short();
            seat.alarm = Duration::ZERO;
        }
        self.next_alarm = Duration::ZERO;
    }

    /// Only the first time counts: after that, not all clients are competing.
    fn record_shares(&mut self) {
        if self.shared.tallies[0].shares.is_empty() {
            for Seat { client, .. } in &self.seats {
                self.shared.tallies[client.group].shares.push(client.share);
            }
        }
    }
}

/// On IPv4 loopback each client calls from its own address, as separate machines would.
fn own_address(route: Route, index: usize) -> Option<IpAddr> {
    let is_loopback = route.server.is_ipv4() && route.server.ip().is_loopback();
    is_loopback.then(|| Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + index as u32).into())
}
