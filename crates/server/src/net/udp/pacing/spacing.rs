//! Loss-based rate control, which spaces large UDP replies for a client that loses them in bursts.
//!
//! A resend of a call that was already answered says that the reply was lost. A loss cuts the rate
//! by a factor, and the rate grows the faster the longer none occurs. Spacing starts only after a
//! burst of losses, and ends above [`MAX_RATE`] or when slowing down does not help.

use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use pacenfs_xdr::rpc::Xid;

/// Smaller replies are neither spaced nor remembered.
pub(super) const LARGE_REPLY: usize = 1024;

/// Rates are in bytes per second. Spacing starts at the first, and each further loss in the same
/// burst cuts that, down to the second. Too low is better than too high: the client doubles its
/// timeout each time that a reply is lost again, while the search upwards loses one or two.
const FIRST_RATE: f32 = 128e6;
const LOWEST_FIRST_RATE: f32 = 8e6;
const BURST_CUT: f32 = 0.8;
const SEARCH_GROWTH: f32 = 1.06;

const MIN_RATE: f32 = 1e6;
const MAX_RATE: f32 = 2e9;

/// Losses are weighed against this many replies.
const ROUND: u32 = 32;

/// Spacing starts when a round loses this many. Fewer are noise on the link.
const BURST_LOSS: u32 = 4;

/// The rate falls to this part of that at which a reply was lost, and by `EACH_LOSS` for each more.
const FIRST_LOSS: f32 = 0.92;
const EACH_LOSS: f32 = 0.96;

/// The n-th period without loss raises the rate by n times this. Each loss costs the client a
/// timeout, so the rate stays near the last one for a second or so, and only then climbs fast.
const GROWTH: f32 = 7e-5;
const GROWTH_PERIOD: Duration = Duration::from_millis(20);

/// Replies per loss above which a halving of the rate should have ended the losses.
const SPARSE: u32 = 6;

/// How much of a late wake-up the next reply may make up for.
const CATCH_UP: Duration = Duration::from_micros(500);

/// A resend sooner than this after the reply crossed it on the way, or is a duplicate packet.
const CROSSING: Duration = Duration::from_millis(5);

/// When spacing starts, replies wait this long for the burst's other resends to set the rate.
const GATHER: Duration = Duration::from_millis(3);

const HISTORY_SLOTS: usize = 1 << 15;

/// How a large reply was sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sent {
    at: Instant,
    number: u32,
    /// If it was spaced.
    rate: Option<f32>,
}

/// The recent large replies of all clients, in a table where a newer one may replace any other.
#[derive(Default)]
pub(super) struct History {
    hasher: RandomState,
    slots: Vec<Option<(u64, Sent)>>,
}

impl History {
    pub fn remember(&mut self, to: SocketAddr, xid: Xid, sent: Sent) {
        self.slots.resize(HISTORY_SLOTS, None);
        let key = self.hasher.hash_one((to, xid));
        self.slots[key as usize % HISTORY_SLOTS] = Some((key, sent));
    }

    /// The reply that this call shows to have been lost, if any.
    pub fn take_lost(&mut self, from: SocketAddr, xid: Xid, now: Instant) -> Option<Sent> {
        let key = self.hasher.hash_one((from, xid));
        let slot = self.slots.get_mut(key as usize % HISTORY_SLOTS)?;
        let (_, sent) = slot.take_if(|(other, _)| *other == key)?;
        (now - sent.at >= CROSSING).then_some(sent)
    }
}

/// The pace of one client's large replies.
#[derive(Debug, Default)]
pub(super) struct Spacing {
    sent: u32,
    /// The number of a lost reply, and how many within a round of it were lost.
    burst: (u32, u32),
    pace: Option<Pace>,
}

#[derive(Debug)]
struct Pace {
    rate: f32,
    next: Instant,
    /// Since the last loss of a spaced reply, if there was one.
    clean_periods: Option<f32>,
    period_ends: Instant,
    /// The highest rate since the last halving, and the replies sent and lost since then.
    peak: f32,
    sent: u32,
    lost: u32,
}

impl Spacing {
    pub fn is_on(&self) -> bool {
        self.pace.is_some()
    }

    /// When the next large reply may leave, if that is not yet.
    pub fn wait(&self, now: Instant) -> Option<Instant> {
        self.pace.as_ref().map(|pace| pace.next).filter(|&next| next > now)
    }

    /// A reply of `len` bytes that has been `ready` since then leaves `now`.
    pub fn send(&mut self, len: usize, ready: Instant, now: Instant) -> Sent {
        self.sent = self.sent.wrapping_add(1);
        self.pace.take_if(|pace| pace.rate > MAX_RATE);
        let rate = self.pace.as_mut().map(|pace| pace.send(len, ready, now));
        Sent { at: now, number: self.sent, rate }
    }

    pub fn lose(&mut self, reply: Sent, now: Instant) {
        let (first, lost) = self.burst;
        let near = reply.number.abs_diff(first) < ROUND;
        self.burst = if near { (first, lost + 1) } else { (reply.number, 1) };
        if let Some(rate) = reply.rate {
            self.pace.take_if(|pace| !pace.slow_down(rate));
        } else if self.burst.1 >= BURST_LOSS {
            let cut = |pace: &Pace| (pace.rate * BURST_CUT).max(LOWEST_FIRST_RATE).min(pace.rate);
            self.pace = Some(Pace::new(self.pace.as_ref().map_or(FIRST_RATE, cut), now));
        }
    }
}

impl Pace {
    fn new(rate: f32, now: Instant) -> Self {
        Self {
            rate,
            next: now + GATHER,
            clean_periods: None,
            period_ends: now,
            peak: rate,
            sent: 0,
            lost: 0,
        }
    }

    fn send(&mut self, len: usize, ready: Instant, now: Instant) -> f32 {
        // A reply that was forced out early leaves no debt for the next one.
        let start = self.next.max(ready).clamp(now.checked_sub(CATCH_UP).unwrap_or(now), now);
        self.next = start + Duration::from_secs_f32(len as f32 / self.rate);
        self.sent = self.sent.saturating_add(1);
        if now >= self.period_ends {
            self.period_ends = now + GROWTH_PERIOD;
            self.clean_periods = self.clean_periods.map(|periods| periods + 1.0);
            self.rate *= self.clean_periods.map_or(SEARCH_GROWTH, |periods| 1.0 + GROWTH * periods);
        }
        if self.rate > self.peak {
            (self.peak, self.sent, self.lost) = (self.rate, 0, 0);
        }
        self.rate
    }

    /// Returns false if slowing down does not help: the link loses packets at any rate.
    fn slow_down(&mut self, lost_at: f32) -> bool {
        let lower = (self.rate * EACH_LOSS).min(lost_at * FIRST_LOSS);
        self.rate = lower.max(lost_at / 2.0).max(MIN_RATE).min(self.rate);
        self.clean_periods = Some(0.0);
        self.lost = self.lost.saturating_add(1);
        if self.rate > self.peak / 2.0 {
            return true;
        }
        let dense = self.sent / SPARSE < self.lost;
        (self.peak, self.sent, self.lost) = (self.rate, 0, 0);
        dense
    }
}
