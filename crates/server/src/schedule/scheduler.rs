//! Deficit round robin (Shreedhar and Varghese), at two levels: over client addresses, then over
//! each one's connections and ports.
//!
//! Each visit adds a quantum to a member's deficit, and a call starts when the deficit covers its
//! cost. Two things differ from the textbook, since a client with few calls in flight often has
//! none waiting. A member keeps earning deficit, up to a bound, while its calls run. And it may
//! start a call out of turn, within its share of the slots.
//!
//! A member exists exactly while it has calls waiting or running, and is in its ring exactly while
//! it has calls waiting. A flow's calls start in the order that they came.

use std::collections::VecDeque;
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use foldhash::HashMap;

/// The cost that a turn adds to a deficit: one transfer of 32 KiB. A light client waits for that
/// much of each other client.
pub(super) const QUANTUM: usize = 37 << 10;

/// The most deficit that a member may bring back to the ring, after it had calls only in the store.
const MAX_DEFICIT: usize = 8 * QUANTUM;

/// What a call costs besides its bytes, here and against the UDP bounds.
pub(crate) const CALL_OVERHEAD: usize = 4096;

/// The cost of a call of `message_len` bytes whose reply may have `reply_len`.
pub(crate) fn cost(message_len: usize, reply_len: usize) -> usize {
    CALL_OVERHEAD + message_len + reply_len
}

/// One connection or UDP port of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Flow {
    address: IpAddr,
    port: u16,
}

impl Flow {
    /// The one queue of the classic server.
    pub const EVERYONE: Self = Self { address: IpAddr::V4(Ipv4Addr::UNSPECIFIED), port: 0 };

    pub fn address(self) -> IpAddr {
        self.address
    }
}

impl From<SocketAddr> for Flow {
    fn from(from: SocketAddr) -> Self {
        Self { address: from.ip(), port: from.port() }
    }
}

/// Queues of calls, served so that each address gets an equal share of the cost.
///
/// It has no bound of its own: the transports bound what they push.
pub(crate) struct Scheduler<T> {
    clients: Round<IpAddr, Round<u16, Queue<T>>>,
    len: usize,
    /// How many calls have started in their turn.
    turns: usize,
    /// The cost of the last of them.
    last_cost: usize,
    /// Slots kept for the next calls of flows that were just answered, oldest first.
    kept: VecDeque<Dequeued>,
}

/// Says when and for whom a call started. Give it to [`Scheduler::finish`] when the call ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dequeued {
    pub flow: Flow,
    number: usize,
}

impl<T> Default for Scheduler<T> {
    fn default() -> Self {
        Self { clients: Round::default(), len: 0, turns: 0, last_cost: 0, kept: VecDeque::new() }
    }
}

impl<T> Scheduler<T> {
    /// How many calls wait.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, flow: Flow, cost: usize, call: T) {
        self.clients.enter(flow.address).enter(flow.port).calls.push_back((cost, call));
        self.len += 1;
    }

    /// The call whose turn it is.
    pub fn pop(&mut self) -> Option<(Dequeued, T)> {
        let cost = self.clients.next_cost()?;
        let address = self.clients.take_turn(cost)?;
        let port = self.clients.get(address)?.take_turn(cost)?;
        (self.turns, self.last_cost) = (self.turns.wrapping_add(1), cost);
        self.start(Flow { address, port })
    }

    /// The next call of `flow`, out of turn, in two cases where turns are unfair to it.
    ///
    /// A flow with few calls in flight has none waiting when they end, so others take its slots. It
    /// gets them back, up to its share of `limit`, for calls no dearer than theirs. And a flow whose
    /// calls overtake those in the slots gets half its share, so that calls that the store holds
    /// up for one client cannot keep the others out.
    pub fn pop_reserved(&mut self, flow: Flow, limit: usize) -> Option<(Dequeued, T)> {
        let client = &self.clients.members.get(&flow.address)?.backlog;
        let queue = &client.members.get(&flow.port)?.backlog;
        let share = limit / (self.clients.members.len() * client.members.len());
        let is_back = queue.calls.len() == 1 && queue.calls[0].0 <= self.last_cost;
        let is_due =
            is_back && queue.running < share || !queue.keeps_pace && queue.running < share / 2;
        if is_due { self.start(flow) } else { None }
    }

    /// How many of `limit` slots are kept for flows that are about to send again.
    ///
    /// A flow with few calls in flight has none waiting when they end. If deeper queues took its
    /// slots meanwhile, its next calls would wait behind theirs in the store. A slot is given up
    /// once `limit` other calls have started, and half of them are never kept.
    pub fn kept_slots(&mut self, limit: usize) -> usize {
        let turns = self.turns;
        while self.kept.pop_front_if(|kept| turns.wrapping_sub(kept.number) > limit).is_some() {}
        self.kept.len().min(limit / 2)
    }

    /// The next call of `flow`, if a slot is kept for it and it is no dearer than the others' calls.
    pub fn pop_kept(&mut self, flow: Flow) -> Option<(Dequeued, T)> {
        let place = self.kept.iter().position(|kept| kept.flow == flow)?;
        let &(cost, _) = self.clients.get(flow.address)?.get(flow.port)?.calls.front()?;
        self.kept.remove(place);
        if cost <= self.last_cost { self.start(flow) } else { None }
    }

    pub fn finish(&mut self, Dequeued { flow, number }: Dequeued, limit: usize) {
        let clients = self.clients.members.len();
        let Some(client) = self.clients.get(flow.address) else { return };
        let share = limit / (clients * client.members.len());
        let Some(queue) = client.get(flow.port) else { return };
        queue.running -= 1;
        queue.keeps_pace = self.turns.wrapping_sub(number) >= limit / 4;
        if self.len > 0 && queue.calls.is_empty() && self.kept.len() < limit / 2 {
            let kept = self.kept.iter().filter(|kept| kept.flow == flow).count();
            if queue.running + kept < share {
                self.kept.push_back(Dequeued { flow, number: self.turns });
            }
        }
        self.forget_if_idle(flow);
    }

    /// Drops the waiting calls of `flow` that are not wanted.
    pub fn retain(&mut self, flow: Flow, is_wanted: impl Fn(&T) -> bool) {
        let Some(client) = self.clients.get(flow.address) else { return };
        let Some(queue) = client.get(flow.port) else { return };
        self.len -= queue.calls.len();
        queue.calls.retain(|(_, call)| is_wanted(call));
        self.len += queue.calls.len();
        client.charge(flow.port, 0);
        self.clients.charge(flow.address, 0);
        self.forget_if_idle(flow);
    }

    fn forget_if_idle(&mut self, flow: Flow) {
        let Some(client) = self.clients.get(flow.address) else { return };
        if client.get(flow.port).is_some_and(|queue| queue.running == 0 && !queue.is_waiting()) {
            client.members.remove(&flow.port);
            if client.members.is_empty() {
                self.clients.members.remove(&flow.address);
            }
        }
    }

    fn start(&mut self, flow: Flow) -> Option<(Dequeued, T)> {
        let client = self.clients.get(flow.address)?;
        let queue = client.get(flow.port)?;
        let (cost, call) = queue.calls.pop_front()?;
        queue.running += 1;
        self.len -= 1;
        client.charge(flow.port, cost);
        self.clients.charge(flow.address, cost);
        Some((Dequeued { flow, number: self.turns }, call))
    }
}

/// Whatever takes turns: a queue, or a round of queues.
trait Backlog: Default {
    /// The cost of the call that it would serve next.
    fn next_cost(&mut self) -> Option<usize>;
    fn is_waiting(&self) -> bool;
}

struct Queue<T> {
    calls: VecDeque<(usize, T)>,
    running: usize,
    /// Its last call took about as long as the others, so it shares their bottleneck.
    keeps_pace: bool,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { calls: VecDeque::new(), running: 0, keeps_pace: false }
    }
}

impl<T> Backlog for Queue<T> {
    fn next_cost(&mut self) -> Option<usize> {
        self.calls.front().map(|&(cost, _)| cost)
    }

    fn is_waiting(&self) -> bool {
        !self.calls.is_empty()
    }
}

/// One level of the round robin.
struct Round<K, B> {
    /// Those with calls waiting or running.
    members: HashMap<K, Member<B>>,
    /// Those with calls waiting, in order of turn.
    ring: VecDeque<K>,
    /// The cost served so far for a member that was always waiting. It wraps.
    served: usize,
}

#[derive(Default)]
struct Member<B> {
    backlog: B,
    deficit: usize,
    /// What `served` was when it last left the ring.
    left_at: Option<usize>,
}

impl<K, B> Default for Round<K, B> {
    fn default() -> Self {
        Self { members: HashMap::default(), ring: VecDeque::new(), served: 0 }
    }
}

impl<K: Copy + Eq + Hash, B: Backlog> Round<K, B> {
    fn get(&mut self, key: K) -> Option<&mut B> {
        self.members.get_mut(&key).map(|member| &mut member.backlog)
    }

    /// The member for a call that is about to wait.
    fn enter(&mut self, key: K) -> &mut B {
        let member = self.members.entry(key).or_default();
        if !member.backlog.is_waiting() {
            let missed = member.left_at.map_or(QUANTUM, |then| self.served.wrapping_sub(then));
            member.deficit = member.deficit.saturating_add(missed).min(MAX_DEFICIT);
            self.ring.push_back(key);
        }
        &mut member.backlog
    }

    /// The member whose turn it is, for a call of `cost`.
    fn take_turn(&mut self, cost: usize) -> Option<K> {
        self.served = self.served.wrapping_add(cost.checked_div(self.ring.len())?);
        self.ring.front().copied()
    }

    /// Charges a member for a call that has left its backlog.
    fn charge(&mut self, key: K, cost: usize) {
        let Some(member) = self.members.get_mut(&key) else { return };
        member.deficit = member.deficit.saturating_sub(cost);
        // The search is short: it ends at the front, or the round is small enough for reserves.
        if !member.backlog.is_waiting()
            && let Some(place) = self.ring.iter().position(|&other| other == key)
        {
            member.left_at = Some(self.served);
            self.ring.remove(place);
        }
    }
}

impl<K: Copy + Eq + Hash, B: Backlog> Backlog for Round<K, B> {
    /// Turns the ring until the member in front can pay for its next call.
    fn next_cost(&mut self) -> Option<usize> {
        loop {
            let member = self.members.get_mut(self.ring.front()?)?;
            let cost = member.backlog.next_cost()?;
            if cost <= member.deficit {
                return Some(cost);
            }
            member.deficit += QUANTUM;
            self.ring.rotate_left(1);
        }
    }

    fn is_waiting(&self) -> bool {
        !self.ring.is_empty()
    }
}
