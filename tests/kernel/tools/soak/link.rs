//! A client's end of a bad network. Like a hard mount, it sends a call until it has the reply.

use std::fmt;
use std::iter::Sum;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use pacenfs_xdr::rpc::Arguments;
use support::{Call, DEADLINE, Reply, Transport, User, Wire, fragment};

/// Of a hundred calls on UDP, how many are lost. As many replies are, and as many calls doubled.
const UDP_FAULTS: u8 = 5;
/// Of a hundred calls on TCP, how many are cut short by a reset. As many lose their reply to one.
const TCP_FAULTS: u8 = 1;
const UDP_TIMEOUT: Duration = Duration::from_millis(100);
const BEFORE_RESENDING: Duration = Duration::from_millis(10);

/// A count that is odd while the server restarts.
#[derive(Default)]
pub struct Restarts(AtomicU64);

impl Restarts {
    pub fn during<T>(&self, restart: impl FnOnce() -> T) -> T {
        self.0.fetch_add(1, SeqCst);
        let restarted = restart();
        self.0.fetch_add(1, SeqCst);
        restarted
    }
}

/// What happened to a client.
#[derive(Default)]
pub struct Tally {
    pub calls: u64,
    pub resent: u64,
    pub met_restart: u64,
    pub ran_twice: u64,
    pub rewrites: u64,
    pub bytes_written: u64,
    pub bytes_compared: u64,
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, one| Self {
            calls: sum.calls + one.calls,
            resent: sum.resent + one.resent,
            met_restart: sum.met_restart + one.met_restart,
            ran_twice: sum.ran_twice + one.ran_twice,
            rewrites: sum.rewrites + one.rewrites,
            bytes_written: sum.bytes_written + one.bytes_written,
            bytes_compared: sum.bytes_compared + one.bytes_compared,
        })
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls, resent, met_restart, ran_twice, rewrites, .. } = self;
        let (written, compared) = (self.bytes_written >> 20, self.bytes_compared >> 20);
        write!(
            formatter,
            "{calls} calls, {resent} resent, {met_restart} of them across a kill, where {ran_twice} \
             found their change made; {written} MiB written, {compared} MiB compared; \
             {rewrites} writes repeated for a new verifier"
        )
    }
}

pub struct Link {
    server: SocketAddr,
    transport: Transport,
    /// Kept from one connection to the next, as Linux does, so that the server knows a resend.
    source: SocketAddr,
    wire: Option<Wire>,
    user: User,
    rng: Rng,
    restarts: Arc<Restarts>,
    /// Whether the last call was sent both before and after a restart.
    pub met_restart: bool,
    pub tally: Tally,
}

impl Link {
    pub fn new(
        server: SocketAddr,
        transport: Transport,
        number: u8,
        restarts: Arc<Restarts>,
    ) -> Self {
        let id = 2000 + u32::from(number);
        Self {
            server,
            transport,
            source: ([127, 0, 0, number], 0).into(),
            wire: None,
            user: User::new(id, id),
            rng: Rng::with_seed(number.into()),
            restarts,
            met_restart: false,
            tally: Tally::default(),
        }
    }

    pub fn call(&mut self, args: &impl Arguments) -> Reply {
        let (call, start) = (Call::new(&self.user, args), Instant::now());
        let restarts = self.restarts.0.load(SeqCst);
        let mut is_resent = false;
        let reply = loop {
            let (reply, was_doubled) = self.try_once(&call);
            if let Some(reply) = reply {
                let is_same_server = self.restarts.0.load(SeqCst) == restarts & !1;
                self.met_restart = (is_resent || was_doubled) && !is_same_server;
                break reply;
            }
            assert!(start.elapsed() < 4 * DEADLINE, "a call was never answered");
            if self.transport == Transport::Tcp {
                self.wire.take().map(Wire::abort);
            }
            std::thread::sleep(BEFORE_RESENDING);
            is_resent = true;
        };
        self.tally.calls += 1;
        self.tally.resent += u64::from(is_resent);
        self.tally.met_restart += u64::from(self.met_restart && is_resent);
        reply
    }

    /// The reply if it got through, and whether the call was sent twice.
    fn try_once(&mut self, call: &Call) -> (Option<Reply>, bool) {
        if self.wire.is_none() {
            self.wire = Wire::connect(self.server, self.transport, Some(self.source)).ok();
        }
        let Some(wire) = &self.wire else { return (None, false) };
        self.source = wire.source();
        let is_udp = self.transport == Transport::Udp;
        let faults = if is_udp { UDP_FAULTS } else { TCP_FAULTS };
        let [loses_call, loses_reply, doubles] = [(); 3].map(|()| self.rng.u8(..100) < faults);

        if loses_call {
            if !is_udp {
                let record = fragment(&call.bytes, true);
                wire.send_raw(&record[..self.rng.usize(..record.len())]).ok();
            }
            return (None, false);
        }
        let doubles = doubles && is_udp;
        let is_sent = (0..=u8::from(doubles)).all(|_| wire.send(&call.bytes).is_ok());
        // A reset at once meets the call while it runs, or before it is read.
        if !is_sent || (loses_reply && !is_udp && self.rng.bool()) {
            return (None, doubles);
        }
        let patience = if is_udp { UDP_TIMEOUT } else { DEADLINE };
        let mut replies = std::iter::from_fn(|| wire.receive(patience).ok().map(Reply));
        (replies.find(|reply| reply.xid() == call.xid).filter(|_| !loses_reply), doubles)
    }
}
