//! The UDP clients: what each may keep in the server, and when its replies may leave.
//!
//! A call is charged to its sender from [`Senders::admit`] until its reply leaves. Each sender has
//! a window of calls that may run, set by AIMD: a prompt reply adds one, and a long hold takes an
//! eighth. Held replies leave round robin as credit and spacing allow, and always by [`MAX_HOLD`].

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use pacenfs_xdr::rpc::Xid;

use super::credits::{Credit, CreditPool, SocketState, footprint};
use super::memory::Memory;
use super::spacing::{History, LARGE_REPLY, Spacing};
use crate::rpc::ExportKey;
use crate::schedule::{CALL_OVERHEAD, PacingConfig, PacingMode, cost};

/// No reply is held longer. Clients time out at 40 ms or more.
pub(super) const MAX_HOLD: Duration = Duration::from_millis(19);

/// A longer hold makes the client's later calls wait before they run, rather than after.
const LONG_HOLD: Duration = Duration::from_millis(6);

/// How often credit is checked for having lapsed, while calls flow or replies are held.
const SWEEP: Duration = Duration::from_millis(2);

/// The least window, and that after a resync or a loss, when many calls would start at once.
const MIN_WINDOW: usize = 2;
const RESTART_WINDOW: usize = 8;

/// What a call asks of the server.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub from: SocketAddr,
    pub export: Option<ExportKey>,
    pub xid: Xid,
    pub message_len: usize,
    pub reply_len: usize,
}

/// Proof that a call counts against its sender's bounds, until its reply leaves.
#[derive(Debug)]
pub(crate) struct Ticket(Demand);

impl Ticket {
    pub fn from(&self) -> SocketAddr {
        self.0.from
    }

    fn cost(&self) -> usize {
        cost(self.0.message_len, self.0.reply_len)
    }
}

struct Held<R> {
    ticket: Ticket,
    len: usize,
    since: Instant,
    reply: R,
}

struct Sender<C, R> {
    /// Calls that are parked, running or held, and their cost.
    calls: usize,
    bytes: usize,
    /// How many of them may be running or held.
    window: usize,
    parked: VecDeque<(Ticket, C)>,
    held: VecDeque<Held<R>>,
    credit: Credit,
    /// It is in `Ledger::credited`.
    listed: bool,
    spacing: Spacing,
}

impl<C, R> Sender<C, R> {
    fn started(&self) -> usize {
        self.calls - self.parked.len()
    }
}

/// Takes calls `C` and replies `R`, and hands each back when its time has come.
pub(crate) struct Senders<C, R> {
    table: HashMap<SocketAddr, Sender<C, R>>,
    /// Those with replies held, the longest unserved first.
    holding: VecDeque<SocketAddr>,
    /// At the last sweep, some sender was in a resync.
    resyncing: bool,
    next_sweep: Instant,
    next_purge: Instant,
    ledger: Ledger<C, R>,
}

/// Everything that a sender's calls and replies touch besides its own entry.
struct Ledger<C, R> {
    config: PacingConfig,
    memory: Memory,
    credits: CreditPool,
    credited: Vec<SocketAddr>,
    history: History,
    to_start: VecDeque<(Ticket, C)>,
    to_send: Vec<R>,
    counts: Counts,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub bytes: usize,
    pub shed: u64,
    pub held: u64,
    pub lost: u64,
}

impl<C, R> Senders<C, R> {
    /// `capacity` is that of the socket's receive buffer.
    pub fn new(config: &PacingConfig, capacity: usize, now: Instant) -> Self {
        let ledger = Ledger {
            config: config.clone(),
            memory: Memory::new(config.udp_total_bytes),
            credits: CreditPool::new(capacity),
            credited: Vec::new(),
            history: History::default(),
            to_start: VecDeque::new(),
            to_send: Vec::new(),
            counts: Counts::default(),
        };
        let (table, holding) = Default::default();
        Self { table, holding, resyncing: false, next_sweep: now, next_purge: now, ledger }
    }

    /// The cost of all calls whose replies have not left.
    pub fn bytes(&self) -> usize {
        self.ledger.counts.bytes
    }

    /// How many senders the table holds.
    pub fn known(&self) -> usize {
        self.table.len()
    }

    pub fn counts(&self) -> Counts {
        self.ledger.counts
    }

    pub fn set_export_count(&mut self, count: usize) {
        self.ledger.memory.exports = count;
    }

    pub fn observe(&mut self, socket: SocketState) {
        self.ledger.credits.observe(socket);
    }

    /// Counts a call that found no room elsewhere.
    pub fn note_shed(&mut self) {
        self.ledger.counts.shed += 1;
    }

    /// Notes a datagram that is no new call, such as a resend of one that is still running.
    pub fn note_uncredited(&mut self) {
        self.ledger.credits.note_uncredited();
    }

    /// Takes in a call, unless its reply is about to leave or its sender is past a bound.
    pub fn admit(&mut self, demand: Demand, now: Instant) -> Option<Ticket> {
        let Demand { from, xid, message_len, reply_len, .. } = demand;
        if !self.has_entry_for(from, now) {
            self.note_shed();
            return None;
        }
        let ledger = &mut self.ledger;
        let sender = self.table.entry(from).or_insert_with(|| ledger.new_sender(now));
        if sender.held.iter().any(|held| held.ticket.0.xid == xid) {
            ledger.credits.note_uncredited();
            return None;
        }
        if ledger.config.mode == PacingMode::Adaptive
            && ledger.credits.await_burst(&mut sender.credit, footprint(message_len), now)
        {
            ledger.list(sender, from);
            self.resyncing = true;
        }
        ledger.credits.consume(&mut sender.credit, xid, footprint(message_len), now);
        if reply_len >= LARGE_REPLY
            && let Some(reply) = ledger.history.take_lost(from, xid, now)
        {
            ledger.counts.lost += 1;
            sender.spacing.lose(reply, now);
            if sender.spacing.is_on() {
                sender.window = sender.window.min(RESTART_WINDOW);
            }
        }
        let ticket = Ticket(demand);
        ledger.charge(sender, &ticket).then_some(ticket)
    }

    /// Hands the call to [`Self::next_to_start`]: at once, unless its sender's replies pile up.
    pub fn start(&mut self, ticket: Ticket, call: C) {
        let Some(sender) = self.table.get_mut(&ticket.from()) else { return };
        sender.parked.push_back((ticket, call));
        self.ledger.unpark(sender);
    }

    pub fn next_to_start(&mut self) -> Option<(Ticket, C)> {
        self.ledger.to_start.pop_front()
    }

    /// Hands a reply of `len` bytes to [`Self::replies_to_send`], now or within [`MAX_HOLD`].
    pub fn answer(&mut self, ticket: Ticket, len: usize, reply: R, now: Instant) {
        let from = ticket.from();
        let Some(sender) = self.table.get_mut(&from) else { return };
        let held = Held { ticket, len, since: now, reply };
        // Those who already wait for room in the socket come first, unless this one asks little.
        let is_light = sender.credit.is_light(footprint(held.ticket.0.message_len));
        let in_turn = self.holding.is_empty() || is_light && sender.held.is_empty();
        if in_turn && self.ledger.may_send(sender, &held.ticket, len, now) {
            return self.ledger.send(sender, held, now);
        }
        if sender.held.is_empty() {
            self.holding.push_back(from);
        }
        sender.held.push_back(held);
    }

    /// Stops counting a call whose reply will not come through [`Self::answer`].
    pub fn forget(&mut self, ticket: &Ticket) {
        let Some(sender) = self.table.get_mut(&ticket.from()) else { return };
        self.ledger.refund(sender, ticket);
        self.ledger.unpark(sender);
    }

    pub fn replies_to_send(&mut self) -> impl Iterator<Item = R> {
        self.ledger.to_send.drain(..)
    }

    /// Lets go the replies whose time has come, one for each sender in turn. Returns when to call
    /// it again, if nothing else happens first.
    pub fn release(&mut self, now: Instant) -> Option<Instant> {
        self.ledger.credits.end_batch();
        self.sweep(now);
        let mut wake = self.next_sweep;
        let mut waiting = Vec::new();
        while let Some(from) = self.holding.pop_front() {
            let Some(sender) = self.table.get_mut(&from) else { continue };
            let Some(held) = sender.held.pop_front() else { continue };
            let deadline = held.since + MAX_HOLD;
            if now >= deadline {
                let next_call = footprint(held.ticket.0.message_len);
                self.ledger.credits.grant(&mut sender.credit, next_call, now);
            } else if !self.ledger.may_send(sender, &held.ticket, held.len, now) {
                wake = wake.min(deadline).min(sender.spacing.wait(now).unwrap_or(deadline));
                sender.held.push_front(held);
                waiting.push(from);
                continue;
            }
            self.ledger.send(sender, held, now);
            if !sender.held.is_empty() {
                self.holding.push_back(from);
            }
        }
        self.holding.extend(waiting);
        (self.resyncing || !self.holding.is_empty()).then_some(wake)
    }

    fn sweep(&mut self, now: Instant) {
        if now < self.next_sweep {
            return;
        }
        (self.next_sweep, self.resyncing) = (now + SWEEP, false);
        let mut credited = std::mem::take(&mut self.ledger.credited);
        credited.retain(|from| {
            let Some(sender) = self.table.get_mut(from) else { return false };
            self.ledger.review(sender, now);
            self.resyncing |= sender.credit.is_resyncing();
            sender.listed = sender.credit.is_resyncing() || !sender.credit.is_empty();
            sender.listed
        });
        self.ledger.credited = credited;
        self.ledger.credits.end_reviews();
    }

    /// Whether the table holds `from` or has room for it, if need be by forgetting idle senders.
    fn has_entry_for(&mut self, from: SocketAddr, now: Instant) -> bool {
        let max = self.ledger.config.udp_total_bytes / CALL_OVERHEAD;
        if self.known() < max || self.table.contains_key(&from) {
            return true;
        }
        // A purge visits every entry, so a table full of busy senders must not repeat it at once.
        if now >= self.next_purge {
            self.table.retain(|_, sender| {
                if sender.calls == 0 {
                    self.ledger.credits.forget(&mut sender.credit);
                }
                sender.calls > 0
            });
            self.ledger.credited.retain(|from| self.table.contains_key(from));
            self.next_purge = if self.known() > max / 8 * 7 { now + SWEEP } else { now };
        }
        self.known() < max
    }
}

impl<C, R> Ledger<C, R> {
    fn new_sender(&self, now: Instant) -> Sender<C, R> {
        Sender {
            calls: 0,
            bytes: 0,
            window: self.config.udp_client_calls,
            parked: VecDeque::new(),
            held: VecDeque::new(),
            credit: Credit::new(now),
            listed: false,
            spacing: Spacing::default(),
        }
    }

    /// Counts a call against the bounds, if it fits.
    fn charge(&mut self, sender: &mut Sender<C, R>, ticket: &Ticket) -> bool {
        let (cost, address) = (ticket.cost(), ticket.from().ip());
        let is_within_own = sender.calls < self.config.udp_client_calls
            && sender.bytes + cost <= self.config.udp_client_bytes;
        let fits = is_within_own && self.memory.take(ticket.0.export, address, sender.bytes, cost);
        if fits {
            sender.calls += 1;
            sender.bytes += cost;
            self.counts.bytes += cost;
        } else {
            self.counts.shed += 1;
        }
        if !is_within_own {
            // A flood's queue is never empty, so it would take every slot that others leave for a
            // moment. Each reply widens the window again: only a sender that ignores them stays low.
            sender.window = sender.window.min(sender.started()).saturating_sub(1).max(MIN_WINDOW);
        }
        fits
    }

    fn refund(&mut self, sender: &mut Sender<C, R>, ticket: &Ticket) {
        let (cost, address) = (ticket.cost(), ticket.from().ip());
        sender.calls -= 1;
        sender.bytes -= cost;
        self.counts.bytes -= cost;
        self.memory.give_back(ticket.0.export, address, cost);
        if sender.calls == 0 {
            // An idle entry must stay small, whatever it once held.
            sender.parked.shrink_to(4);
            sender.held.shrink_to(4);
        }
    }

    fn list(&mut self, sender: &mut Sender<C, R>, from: SocketAddr) {
        if !std::mem::replace(&mut sender.listed, true) {
            self.credited.push(from);
        }
    }

    fn review(&mut self, sender: &mut Sender<C, R>, now: Instant) {
        let was_resyncing = sender.credit.is_resyncing();
        self.credits.review(&mut sender.credit, now);
        if was_resyncing && !sender.credit.is_resyncing() {
            sender.window = sender.window.min(sender.started().max(RESTART_WINDOW));
            self.unpark(sender);
        }
    }

    fn unpark(&mut self, sender: &mut Sender<C, R>) {
        while sender.started() < sender.window
            && !sender.credit.is_resyncing()
            && let Some(call) = sender.parked.pop_front()
        {
            self.to_start.push_back(call);
        }
    }

    /// If so, the sender has been granted credit for its next call.
    fn may_send(
        &mut self,
        sender: &mut Sender<C, R>,
        ticket: &Ticket,
        len: usize,
        now: Instant,
    ) -> bool {
        let next_call = footprint(ticket.0.message_len);
        self.config.mode != PacingMode::Adaptive
            || (len < LARGE_REPLY || sender.spacing.wait(now).is_none())
                && self.credits.try_grant(&mut sender.credit, next_call, now)
    }

    fn send(&mut self, sender: &mut Sender<C, R>, held: Held<R>, now: Instant) {
        let Held { ticket, len, since, reply } = held;
        let Demand { from, xid, .. } = ticket.0;
        if len >= LARGE_REPLY && self.config.mode == PacingMode::Adaptive {
            // The loss of a reply that had to leave early says nothing about the rate.
            let is_early = sender.spacing.wait(now).is_some();
            let sent = sender.spacing.send(len, since, now);
            if !is_early {
                self.history.remember(from, xid, sent);
            }
        }
        if !sender.credit.is_empty() {
            self.list(sender, from);
        }
        self.counts.held += u64::from(now > since);
        sender.window = if now - since > LONG_HOLD {
            (sender.window.min(sender.started()) * 7 / 8).max(MIN_WINDOW)
        } else {
            // Only a window that leaves no reply waiting is too small.
            (sender.window + usize::from(sender.held.is_empty())).min(self.config.udp_client_calls)
        };
        self.refund(sender, &ticket);
        self.unpark(sender);
        self.to_send.push(reply);
    }
}
