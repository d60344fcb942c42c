//! The bound on the memory of all connections, and each connection's account of its part.
//!
//! An eighth is common: first come first served, for the price of one atomic operation. The
//! [`Ledger`] shares out the rest, and holds all that slow clients have.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::ledger::{Charge, Export, Ledger, Refusal, Request, Ticket};
use super::pace::Pace;
use crate::schedule::PacingConfig;

/// What each connection may hold without asking. Small calls thus never wait for memory, and
/// touch no shared counter.
pub(super) const ALLOWANCE: usize = 16 << 10;

/// Memory is taken from the pool in multiples of this.
const GRAIN: usize = 32 << 10;

type CountExports = Box<dyn Fn() -> usize + Send + Sync>;

pub(super) struct Pool {
    total: usize,
    common: AtomicUsize,
    ledger: Mutex<Ledger>,
    /// What the ledger held when it was last unlocked.
    in_ledger: AtomicUsize,
    /// Whether any but slow clients were then starving.
    has_queue: AtomicBool,
    count_exports: CountExports,
}

impl Pool {
    pub fn new(config: &PacingConfig, count_exports: CountExports) -> Self {
        // As long as writes may take before their file counts as stuck.
        let (total, stuck_after) = (config.tcp_total_bytes, config.stuck_timeout.saturating_mul(3));
        let (common, in_ledger, has_queue) = Default::default();
        let ledger = Mutex::new(Ledger::new(total - total / 8, stuck_after));
        Self { total, common, ledger, in_ledger, has_queue, count_exports }
    }

    pub fn used(&self) -> usize {
        self.common.load(Relaxed) + self.in_ledger.load(Relaxed)
    }

    /// Whether a client of this pace should be read in steps that its allowance covers.
    pub fn is_scarce_for(&self, pace: Pace) -> bool {
        self.used() >= self.total / if pace == Pace::Quick { 2 } else { 8 }
    }

    fn take_common(&self, bytes: usize) -> bool {
        let grow = |used: usize| Some(used + bytes).filter(|&used| used <= self.total / 8);
        self.common.fetch_update(Relaxed, Relaxed, grow).is_ok()
    }

    fn in_ledger<T>(&self, change: impl FnOnce(&mut Ledger, Instant) -> T) -> T {
        let (exports, now) = ((self.count_exports)(), Instant::now());
        let mut ledger = self.ledger.lock();
        ledger.exports = exports;
        let result = change(&mut ledger, now);
        self.in_ledger.store(ledger.used(), Relaxed);
        self.has_queue.store(ledger.starving_from(Pace::Untried) > 0, Relaxed);
        result
    }
}

/// The memory of a connection's running calls, by export.
#[derive(Default)]
pub(super) struct Running(SmallVec<[(Export, usize); 2]>);

impl Running {
    pub fn add(&mut self, export: Export, bytes: usize) {
        match self.0.iter_mut().find(|(other, _)| *other == export) {
            Some((_, held)) => *held += bytes,
            None => self.0.push((export, bytes)),
        }
    }

    pub fn remove(&mut self, export: Export, bytes: usize) {
        self.0.retain(|(other, held)| {
            *held -= if *other == export { bytes } else { 0 };
            *held > 0
        });
    }

    pub fn sum(&self) -> usize {
        self.0.iter().map(|(_, held)| held).sum()
    }

    pub fn of(&self, export: Export) -> usize {
        self.0.iter().find(|(other, _)| *other == export).map_or(0, |&(_, held)| held)
    }
}

/// What a connection wants to add to the `held` bytes that it has.
pub(super) struct Need {
    pub export: Export,
    pub bytes: usize,
    pub held: usize,
    /// The part of `held` that is replies, and calls to the same export.
    pub own: usize,
    pub pace: Pace,
}

/// Who waits for memory with none of their own, while a connection holds some.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rivals {
    None,
    Some,
    /// Some are not slow, and what this connection holds is outside the slow tier.
    Entitled,
}

/// What one connection has taken from the pool.
pub(super) struct Account {
    pool: Arc<Pool>,
    address: IpAddr,
    /// That of the last large call. All but the running calls of other exports is charged to it.
    export: Export,
    tier: Pace,
    common: usize,
    charges: SmallVec<[Charge; 2]>,
    ticket: Option<Ticket>,
    /// The ticket has been used since the last settlement.
    still_waits: bool,
    /// The ledger counts that ticket among the starving.
    is_starving: bool,
    /// It has come to hold more than it was granted, as by a long read.
    is_in_debt: bool,
}

impl Account {
    pub fn new(pool: Arc<Pool>, address: IpAddr) -> Self {
        let (export, tier, common, charges, ticket) = Default::default();
        let (still_waits, is_starving, is_in_debt) = (false, false, false);
        let address = address.to_canonical();
        Self {
            pool,
            address,
            export,
            tier,
            common,
            charges,
            ticket,
            still_waits,
            is_starving,
            is_in_debt,
        }
    }

    pub fn export(&self) -> Export {
        self.export
    }

    /// Whether others may be waiting for its memory, or it for theirs.
    pub fn is_in_ledger(&self) -> bool {
        !self.charges.is_empty() || self.ticket.is_some()
    }

    pub fn try_hold(&mut self, need: Need, waker: &Waker) -> Result<(), Refusal> {
        let more = share_of(need.held + need.bytes).saturating_sub(self.taken());
        // A debtor must ask again, unless only going on can free what it has.
        let more = if self.is_in_debt && need.own > 0 { more.max(GRAIN) } else { more };
        if more > 0 {
            let may_take_common = match need.pace {
                Pace::Slow => false,
                Pace::Untried => self.ticket.is_some() || !self.pool.has_queue.load(Relaxed),
                Pace::Quick => true,
            };
            if may_take_common && self.pool.take_common(more) {
                self.common += more;
            } else {
                self.ask_ledger(&need, more, waker)?;
            }
            self.is_in_debt = false;
        }
        if need.bytes >= ALLOWANCE {
            self.export = need.export;
        }
        Ok(())
    }

    fn ask_ledger(&mut self, need: &Need, bytes: usize, waker: &Waker) -> Result<(), Refusal> {
        let charge = Charge { export: need.export, address: self.address, tier: need.pace, bytes };
        let request = Request { charge, own: share_of(need.own) };
        let ticket = &mut self.ticket;
        let granted = self.pool.in_ledger(|ledger, now| ledger.ask(ticket, request, waker, now));
        (self.still_waits, self.is_starving) = (self.ticket.is_some(), request.own == 0);
        let granted = granted?;
        let is_alike = |it: &&mut Charge| (it.export, it.tier) == (granted.export, granted.tier);
        match self.charges.iter_mut().find(is_alike) {
            Some(charge) => charge.bytes += granted.bytes,
            None => self.charges.push(granted),
        }
        self.tier = need.pace;
        Ok(())
    }

    /// Records that the connection now holds `held` bytes, of which some are `running`. A request
    /// that was not repeated since the last time loses its place in the queue.
    pub fn settle(&mut self, held: usize, running: &Running, pace: Pace) {
        if !std::mem::take(&mut self.still_waits)
            && let Some(ticket) = self.ticket.take()
        {
            self.pool.in_ledger(|ledger, now| ledger.withdraw(ticket, now));
        }
        self.change_pace(held, running, pace);
    }

    /// The same, but a request keeps its place.
    pub fn change_pace(&mut self, held: usize, running: &Running, pace: Pace) {
        let (share, taken) = (share_of(held), self.taken());
        if pace > Pace::Slow || taken == 0 {
            self.tier = pace;
        } else if share > 0 && !self.is_in_slow_tier() {
            return self.move_to_slow_tier(share, running);
        }
        if share <= taken {
            self.is_in_debt &= share > 0;
        } else if self.tier > Pace::Slow && self.pool.take_common(share - taken) {
            self.common += share - taken;
        } else {
            self.is_in_debt = true;
        }
        self.record(share, running);
    }

    fn move_to_slow_tier(&mut self, share: usize, running: &Running) {
        let (export, address) = (self.export, self.address);
        let charge = Charge { export, address, tier: Pace::Slow, bytes: share };
        let mut ledger = self.pool.ledger.lock();
        let has_room =
            ledger.demote(charge) && (self.common == 0 || ledger.has_room_to_adopt(charge));
        drop(ledger);
        if has_room {
            self.tier = Pace::Slow;
            self.pool.common.fetch_sub(std::mem::take(&mut self.common), Relaxed);
        }
        self.record(share, running);
    }

    fn record(&mut self, share: usize, running: &Running) {
        if share < self.common {
            self.pool.common.fetch_sub(self.common - share, Relaxed);
            self.common = share;
        }
        let mut rest = share - self.common;
        if rest == 0 && self.charges.is_empty() {
            return;
        }
        let others = running.0.iter().copied().filter(|&(export, _)| export != self.export);
        let parts = others.map(|(export, bytes)| (export, share_of(bytes)));
        let charges = parts.chain([(self.export, usize::MAX)]).map(|(export, bytes)| {
            let bytes = bytes.min(rest);
            rest -= bytes;
            Charge { export, address: self.address, tier: self.tier, bytes }
        });
        let charges: SmallVec<[Charge; 2]> = charges.filter(|charge| charge.bytes > 0).collect();
        if charges != self.charges {
            self.pool.in_ledger(|ledger, now| ledger.replace(&self.charges, &charges, now));
            self.charges = charges;
        }
    }

    pub fn rivals(&self) -> Rivals {
        if self.taken() == 0 {
            return Rivals::None;
        }
        let ledger = self.pool.ledger.lock();
        let itself = usize::from(self.ticket.is_some() && self.is_starving);
        if ledger.starving_from(Pace::Slow) <= itself {
            Rivals::None
        } else if self.is_in_slow_tier() || ledger.starving_from(Pace::Untried) == 0 {
            Rivals::Some
        } else {
            Rivals::Entitled
        }
    }

    fn is_in_slow_tier(&self) -> bool {
        self.tier == Pace::Slow && self.common == 0
    }

    fn taken(&self) -> usize {
        self.common + self.charges.iter().map(|charge| charge.bytes).sum::<usize>()
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.still_waits = false;
        self.settle(0, &Running::default(), self.tier);
    }
}

fn share_of(bytes: usize) -> usize {
    bytes.saturating_sub(ALLOWANCE).next_multiple_of(GRAIN)
}
