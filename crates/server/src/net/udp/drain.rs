//! The UDP thread's loop: empty the socket, start calls, send the replies whose time has come.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use pacenfs_os::datagram::{self, BATCH, Inbox, Route};
use pacenfs_xdr::Decode;
use pacenfs_xdr::rpc::Xid;
use rustix::event::PollFlags;

use super::completions::{Completions, Courier, Finished, Order};
use super::endpoint::{Endpoint, MAX_TRANSFER};
use super::pacing::{Demand, Senders, Ticket};
use crate::net::admission::{AdmissionControl, Unfinished};
use crate::rpc::{Admission, Call, Dispatcher, Protocol, Reply};
use crate::schedule::{PacingConfig, PacingMode, TICK};

/// With more than this unread, or half the buffer, the thread runs no call itself. It only sorts
/// them into the fair queues, which is quick enough to keep up with a flood.
const BACKLOG: usize = 1 << 20;

/// Messages that may wait for a slot in the duplicate request cache, or for their sender's name.
const MAX_RETRIES: usize = 64;
const MAX_RETRIES_OF_A_HOST: usize = 16;

pub(super) struct Drain {
    endpoint: Arc<Endpoint>,
    completions: Arc<Completions>,
    dispatcher: Arc<Dispatcher>,
    admission: Arc<AdmissionControl>,
    inbox: Inbox,
    senders: Senders<(Route, Box<Call>), (Route, Reply)>,
    /// With pacing off, the socket is read only while fewer calls than this are running.
    workers: usize,
    running: usize,
    backlogged: bool,
    retries: Vec<(Route, Bytes)>,
    finished: Vec<Finished>,
    /// Replies that the socket has not taken yet. No more are released until it has.
    unsent: VecDeque<(Route, Reply)>,
    next_tick: Instant,
}

impl Drain {
    pub fn new(
        endpoint: Arc<Endpoint>,
        completions: Arc<Completions>,
        dispatcher: Arc<Dispatcher>,
        admission: Arc<AdmissionControl>,
        config: &PacingConfig,
    ) -> io::Result<Self> {
        let now = Instant::now();
        Ok(Self {
            inbox: Inbox::new(endpoint.socket.local_addr()?),
            senders: Senders::new(config, endpoint.capacity, now),
            endpoint,
            completions,
            dispatcher,
            admission,
            workers: if config.mode == PacingMode::Off { config.min_running } else { usize::MAX },
            running: 0,
            backlogged: false,
            retries: Vec::new(),
            finished: Vec::new(),
            unsent: VecDeque::new(),
            next_tick: now,
        })
    }

    pub fn run(mut self) {
        loop {
            let order = self.completions.collect(&mut self.finished);
            let reading = order == Order::Serve;
            let more = reading && self.receive();
            let now = Instant::now();
            self.tick(now);
            let wake = self.advance(now);
            *self.endpoint.counts.lock() = self.senders.counts();
            self.flush();
            if order == Order::Quit || !reading && self.is_done() {
                return;
            }
            if !more {
                self.sleep(reading, wake);
            }
        }
    }

    fn is_done(&self) -> bool {
        self.running == 0 && self.senders.bytes() == 0
    }

    /// Reads one batch. Returns whether more may be waiting.
    fn receive(&mut self) -> bool {
        let max = self.workers.saturating_sub(self.running).min(BATCH);
        if max == 0 {
            return false;
        }
        // Besides an empty socket, errors concern one datagram, and its sender will try again.
        let count = self.inbox.receive(&self.endpoint.socket, max).unwrap_or(0);
        self.backlogged = count == BATCH
            && self.endpoint.socket_state().used > BACKLOG.min(self.endpoint.capacity / 2);
        let now = Instant::now();
        for index in 0..count {
            let (message, route) = self.inbox.get(index);
            // A copy of its own size, since a slice would pin the whole batch.
            self.admit(route, Bytes::copy_from_slice(message), now);
        }
        count == max
    }

    fn admit(&mut self, route: Route, message: Bytes, now: Instant) {
        let Route { remote, local } = route;
        let Some(Ok(xid)) = message.get(..4).map(Xid::from_bytes) else { return };
        let demand = |export, reply_len| Demand {
            from: remote,
            export,
            xid,
            message_len: message.len(),
            reply_len,
        };
        let mut peer = self.dispatcher.peer(remote, local, Protocol::Udp, MAX_TRANSFER);
        peer.max_write = self.endpoint.transfer_size;
        match self.dispatcher.admit(peer, &message) {
            Admission::Run(mut call) => {
                call.note_waiting();
                if let Some(ticket) =
                    self.senders.admit(demand(call.export(), call.reply_len()), now)
                {
                    self.senders.start(ticket, (route, call));
                }
            }
            Admission::Answer(reply) | Admission::Replay(reply) => {
                if let Some(ticket) = self.senders.admit(demand(None, reply.head.len()), now) {
                    self.running += 1;
                    self.finished.push(Finished::Answered(ticket, route, reply));
                }
            }
            Admission::Later if self.may_retry(remote.ip()) => self.retries.push((route, message)),
            Admission::Later => self.senders.note_shed(),
            Admission::Merged(_) | Admission::Ignore => self.senders.note_uncredited(),
        }
    }

    fn may_retry(&self, host: IpAddr) -> bool {
        may_join(self.retries.iter().map(|(route, _)| route.remote.ip()), host)
    }

    fn tick(&mut self, now: Instant) {
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.senders.set_export_count(self.dispatcher.export_count());
            self.senders.observe(self.endpoint.socket_state());
            for (route, message) in std::mem::take(&mut self.retries) {
                self.admit(route, message, now);
            }
        }
    }

    /// Starts the calls and releases the replies that may go. Returns when to do so again.
    fn advance(&mut self, now: Instant) -> Option<Instant> {
        self.flush();
        if !self.unsent.is_empty() {
            // The socket will say when it has room. This is in case it has by the next flush.
            return Some(self.next_tick);
        }
        for finished in self.finished.drain(..) {
            self.running -= usize::from(!matches!(finished, Finished::SetAside(_)));
            match finished {
                Finished::Answered(ticket, route, reply) => {
                    answer(&mut self.senders, (ticket, route, reply), now);
                }
                Finished::SetAside(ticket) => self.senders.forget(&ticket),
                Finished::Late(route, reply) => self.unsent.push_back((route, reply)),
            }
        }
        loop {
            let wake = self.senders.release(now);
            let mut started = false;
            while let Some((ticket, (route, call))) = self.senders.next_to_start() {
                self.start(ticket, route, call, now);
                started = true;
            }
            if !started {
                self.unsent.extend(self.senders.replies_to_send());
                return wake;
            }
        }
    }

    fn start(&mut self, ticket: Ticket, route: Route, call: Box<Call>, now: Instant) {
        let outcome = if self.backlogged {
            Err(Unfinished::Waiting(call))
        } else {
            self.admission.try_run(call)
        };
        match outcome {
            Ok(reply) => answer(&mut self.senders, (ticket, route, reply), now),
            Err(unfinished) => {
                let completions = self.completions.clone();
                self.running += 1;
                let courier = Courier { completions, ticket: Some(ticket), route };
                self.admission.finish(unfinished, Box::new(courier));
            }
        }
    }

    fn flush(&mut self) {
        self.unsent.retain(|(_, reply)| !reply.is_silent());
        while !self.unsent.is_empty() {
            let datagrams = self.unsent.iter().map(|(route, reply)| {
                let padding = pacenfs_xdr::padding(reply.payload.len());
                (*route, [&reply.head[..], &reply.payload, padding].map(IoSlice::new))
            });
            let done = match datagram::send(&self.endpoint.socket, datagrams) {
                Ok(sent) => sent,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => {
                    tracing::debug!(client = %self.unsent[0].0.remote, %error, "cannot reply");
                    1
                }
            };
            self.unsent.drain(..done);
        }
    }

    fn sleep(&self, reading: bool, wake: Option<Instant>) {
        let mut events = PollFlags::empty();
        events.set(PollFlags::IN, reading && self.running < self.workers);
        events.set(PollFlags::OUT, !self.unsent.is_empty());
        let retry = (!self.retries.is_empty()).then_some(self.next_tick);
        let wake = wake.into_iter().chain(retry).min();
        let timeout = wake.map(|wake| wake.saturating_duration_since(Instant::now()));
        self.completions.wait(&self.endpoint.socket, events, timeout);
    }
}

fn answer<C>(
    senders: &mut Senders<C, (Route, Reply)>,
    finished: (Ticket, Route, Reply),
    now: Instant,
) {
    let (ticket, route, reply) = finished;
    senders.answer(ticket, reply.head.len() + reply.payload.len(), (route, reply), now);
}

/// Whether `host` may add a message to those of the hosts that are `waiting`.
fn may_join(waiting: impl ExactSizeIterator<Item = IpAddr>, host: IpAddr) -> bool {
    waiting.len() < MAX_RETRIES
        && waiting.filter(|&other| other == host).count() < MAX_RETRIES_OF_A_HOST
}

#[test]
fn a_host_that_waits_leaves_room_for_others_to_wait() {
    let mut waiting = Vec::new();
    let places = [1, 2, 3, 4, 5].map(|host| {
        let (host, before) = (IpAddr::from([192, 0, 2, host]), waiting.len());
        while may_join(waiting.iter().copied(), host) {
            waiting.push(host);
        }
        waiting.len() - before
    });
    assert_eq!(places, [16, 16, 16, 16, 0]);
}
