//! A closed-loop load generator: one thread and one readiness loop for all clients.
//!
//! Each client keeps at most its depth of calls in flight. A call's latency runs from its first
//! sending to its reply. A run ends only when every client has its replies or has given them up.

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant, SystemTime};

use pacenfs_client::{self as rpc, Interest, Link, Poller, Route};
use pacenfs_os::datagram::Inbox;

use crate::client::{Client, Context};
use crate::error::Error;
use crate::pattern;
use crate::plan::{Group, Plan, Reading};
use crate::request::Folder;
use crate::tally::{Measurement, Tally};

const TICK: Duration = Duration::from_millis(100);
const BYSTANDER_WAIT: Duration = Duration::from_micros(500);

/// How a run is going.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Every client has sent its first calls, and no reply has been read.
    Opened,
    /// Comes ten times a second.
    Tick { elapsed: Duration, load: &'a Tally },
}

/// Connects the plan's clients and runs their scripts. An error from `watch` abandons the run.
pub(crate) fn run(
    route: &Route,
    folder: &mut Folder,
    plan: Plan,
    keeps_timeline: bool,
    mut watch: impl FnMut(Event<'_>) -> Result<(), Error>,
) -> Result<Measurement, Error> {
    let time_limit = plan.time_limit.unwrap_or(Duration::MAX);
    let mut engine = Engine::connect(route, folder, plan.groups, keeps_timeline)?;
    engine.serve_all()?;
    let opening_ended = engine.start.elapsed();
    engine.context.tallies.iter_mut().for_each(|tally| tally.opening_ended = opening_ended);
    watch(Event::Opened)?;

    let (mut next_tick, mut cut_at, mut ready) = (TICK, time_limit, Vec::new());
    while engine.unfinished > 0 || engine.unfinished_bystanders > 0 {
        let wake_at = engine.next_deadline.min(next_tick).min(cut_at);
        engine.poller.wait(engine.start + wake_at, &mut ready).map_err(rpc::Error::from)?;
        for &index in &ready {
            engine.serve(index, true)?;
            engine.serve_bystanders_if_kept_waiting()?;
        }
        let now = engine.start.elapsed();
        if now >= cut_at {
            cut_at = Duration::MAX;
            engine.record_shares();
            // A flood that went on would crowd out the last calls of the others, resends and all.
            engine.wind_down(|entry| !entry.is_bystander || entry.client.reading == Reading::Never);
        }
        if now >= engine.next_deadline {
            engine.serve_all()?;
        }
        if now >= next_tick {
            next_tick = now + TICK;
            watch(Event::Tick { elapsed: now, load: &engine.context.tallies[0] })?;
            engine.entries.iter().try_for_each(|entry| entry.client.check_silence(now))?;
        }
    }
    let started = SystemTime::now() - engine.start.elapsed();
    let links = engine.entries.into_iter().map(|entry| entry.client.link);
    let tls_records = links.filter_map(Link::into_tls_records).min();
    Ok(Measurement { started, elapsed: engine.ended, groups: engine.context.tallies, tls_records })
}

/// A client, and what the loop knows of it.
struct Entry {
    client: Client,
    is_bystander: bool,
    interest: Interest,
    deadline: Duration,
}

struct Engine<'a> {
    start: Instant,
    poller: Poller,
    entries: Vec<Entry>,
    context: Context<'a>,
    unfinished: usize,
    unfinished_bystanders: usize,
    bystanders: Vec<usize>,
    bystanders_served: Duration,
    /// When the last client that is no bystander finished.
    ended: Duration,
    /// No entry's deadline is sooner.
    next_deadline: Duration,
}

impl<'a> Engine<'a> {
    fn connect(
        route: &Route,
        folder: &'a mut Folder,
        groups: Vec<Group>,
        keeps_timeline: bool,
    ) -> Result<Self, rpc::Error> {
        let (poller, mut entries, mut tallies) = (Poller::new()?, Vec::new(), Vec::new());
        for Group { name, is_bystander, clients } in groups {
            for (profile, script) in clients {
                let source = own_address(route, entries.len()).filter(|_| profile.has_own_address);
                let route = Route { source, ..route.clone() };
                let client = Client::connect(route, profile, script, tallies.len())?;
                let interest = client.interest(Duration::ZERO);
                poller.watch(&client.link, entries.len(), interest)?;
                entries.push(Entry { client, is_bystander, interest, deadline: Duration::ZERO });
            }
            tallies.push(Tally::new(name, keeps_timeline));
        }
        pattern::prepare();
        let bystanders: Vec<_> =
            (0..entries.len()).filter(|&index| entries[index].is_bystander).collect();
        let context = Context { folder, inbox: Inbox::default(), tallies };
        Ok(Self {
            start: Instant::now(),
            unfinished: entries.len() - bystanders.len(),
            unfinished_bystanders: bystanders.len(),
            bystanders,
            bystanders_served: Duration::ZERO,
            ended: Duration::ZERO,
            next_deadline: Duration::ZERO,
            poller,
            entries,
            context,
        })
    }

    /// Serves each client whose deadline has passed.
    fn serve_all(&mut self) -> Result<(), rpc::Error> {
        let now = self.start.elapsed();
        self.next_deadline = Duration::MAX;
        for index in 0..self.entries.len() {
            if self.entries[index].deadline <= now {
                self.serve(index, false)?;
            }
            self.next_deadline = self.next_deadline.min(self.entries[index].deadline);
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
        let (entry, start) = (&mut self.entries[index], self.start);
        let was_done = entry.client.is_done();
        if is_ready {
            entry.client.receive(&mut self.context, || start.elapsed())?;
        }
        let now = start.elapsed();
        entry.client.send(&mut self.context, now)?;
        let interest = entry.client.interest(now);
        if std::mem::replace(&mut entry.interest, interest) != interest
            || entry.client.link.may_have_more()
        {
            self.poller.watch(&entry.client.link, index, interest)?;
        }
        entry.deadline = entry.client.next_deadline(now);
        self.next_deadline = self.next_deadline.min(entry.deadline);
        if entry.client.is_done() && !was_done {
            self.note_done(index, now);
        }
        Ok(())
    }

    fn note_done(&mut self, index: usize, now: Duration) {
        if self.entries[index].is_bystander {
            self.unfinished_bystanders -= 1;
            return;
        }
        self.record_shares();
        self.unfinished -= 1;
        if self.unfinished == 0 {
            self.ended = now;
            // Their last calls are awaited too, or the slowest of all would go uncounted.
            self.wind_down(|entry| entry.is_bystander);
        }
    }

    fn wind_down(&mut self, is_chosen: fn(&Entry) -> bool) {
        for entry in self.entries.iter_mut().filter(|entry| is_chosen(entry)) {
            entry.client.cut_short();
            entry.deadline = Duration::ZERO;
        }
        self.next_deadline = Duration::ZERO;
    }

    /// Only the first time counts: after that, not all clients are competing.
    fn record_shares(&mut self) {
        if self.context.tallies[0].shares.is_empty() {
            for Entry { client, .. } in &self.entries {
                self.context.tallies[client.group].shares.push(client.share);
            }
        }
    }
}

fn own_address(route: &Route, index: usize) -> Option<IpAddr> {
    let is_loopback = route.server.is_ipv4() && route.server.ip().is_loopback();
    is_loopback.then(|| Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + index as u32).into())
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::rc::Rc;

    use pacenfs_client::{Credential, Transport};

    use super::*;
    use crate::plan::{Profile, Script, Step};
    use crate::request::Request;

    /// Endless calls. It holds a clone of `token` until it is dropped.
    fn script(token: &Rc<()>) -> Script {
        let steps = [Step::Call(Request::Null), Step::Pace(TICK)].into_iter().cycle();
        Box::new(steps.zip(std::iter::repeat(token.clone())).map(|(step, _)| step))
    }

    #[test]
    fn when_time_is_up_a_flood_stops_and_a_light_client_goes_on() {
        let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (server, transport) = (silent.local_addr().unwrap(), Transport::Udp);
        let timeout = Duration::from_secs(60);
        let route = Route { server, transport, source: None, timeout, tls: None };
        let mut folder = Folder {
            credential: Credential::new(0, 0),
            handle: Vec::new(),
            files: Vec::new(),
            names_used: 0,
            page_size: 0,
        };
        let (polite, tokens) = (Profile::new(transport, 1), [(); 3].map(Rc::new));
        let groups = vec![
            Group::load(polite, [script(&tokens[0])]),
            Group::bystander(
                "flood",
                Profile { reading: Reading::Never, ..polite },
                script(&tokens[1]),
            ),
            Group::bystander("light", polite, script(&tokens[2])),
        ];
        let (plan, mut are_running) = (Plan { groups, time_limit: Some(Duration::ZERO) }, None);
        let _ = run(&route, &mut folder, plan, false, |event| {
            let Event::Tick { .. } = event else { return Ok(()) };
            are_running = Some(tokens.each_ref().map(|token| Rc::strong_count(token) > 1));
            Err(Error::Interrupted)
        });
        assert_eq!(are_running, Some([false, false, true]));
    }
}
