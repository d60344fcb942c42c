//! Deficit round robin over client addresses, then over each one's connections and ports.

use std::collections::VecDeque;
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use foldhash::HashMap;

/// The cost that a turn adds to a deficit: one transfer of 32 KiB. A light client waits for that
/// much of each other client.
const QUANTUM: usize = 37 << 10;

/// One connection or UDP port of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Flow {
    address: IpAddr,
    port: u16,
}

impl Flow {
    /// The one queue of the classic server.
    pub const EVERYONE: Self = Self { address: IpAddr::V4(Ipv4Addr::UNSPECIFIED), port: 0 };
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
}

/// Says when and for whom a call started. Give it to [`Scheduler::finish`] when the call ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    pub flow: Flow,
    number: usize,
}

impl<T> Default for Scheduler<T> {
    fn default() -> Self {
        Self { clients: Round::default(), len: 0, turns: 0 }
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
    pub fn pop(&mut self) -> Option<(Turn, T)> {
        let cost = self.clients.next_cost()?;
        let (address, client) = self.clients.charge_front(cost)?;
        let (port, _) = client.charge_front(cost)?;
        self.turns = self.turns.wrapping_add(1);
        self.start(Flow { address, port })
    }

    /// The next call of `flow`, out of turn, if its calls overtake those that hold the slots and
    /// it has less than half its share of `limit` running. So calls that the store holds up for one
    /// client cannot keep the others out.
    pub fn pop_reserved(&mut self, flow: Flow, limit: usize) -> Option<(Turn, T)> {
        let client = self.clients.members.get(&flow.address)?;
        let queue = client.members.get(&flow.port)?;
        let reserve = limit / (2 * self.clients.members.len() * client.members.len());
        if queue.keeps_pace || queue.running >= reserve {
            return None;
        }
        self.start(flow)
    }

    pub fn finish(&mut self, Turn { flow, number }: Turn, limit: usize) {
        let Some(client) = self.clients.members.get_mut(&flow.address) else { return };
        let Some(queue) = client.members.get_mut(&flow.port) else { return };
        queue.running -= 1;
        queue.keeps_pace = self.turns.wrapping_sub(number) >= limit / 4;
        if queue.running == 0 && queue.calls.is_empty() {
            client.members.remove(&flow.port);
            if client.members.is_empty() {
                self.clients.members.remove(&flow.address);
            }
        }
    }

    fn start(&mut self, flow: Flow) -> Option<(Turn, T)> {
        let client = self.clients.members.get_mut(&flow.address)?;
        let queue = client.members.get_mut(&flow.port)?;
        let (_, call) = queue.calls.pop_front()?;
        queue.running += 1;
        self.len -= 1;
        client.leave_if_served(flow.port);
        self.clients.leave_if_served(flow.address);
        Some((Turn { flow, number: self.turns }, call))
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
    members: HashMap<K, B>,
    /// Those with calls waiting, in order of turn, each with its deficit.
    ring: VecDeque<(K, usize)>,
}

impl<K, B> Default for Round<K, B> {
    fn default() -> Self {
        Self { members: HashMap::default(), ring: VecDeque::new() }
    }
}

impl<K: Copy + Eq + Hash, B: Backlog> Round<K, B> {
    /// The member for a call that is about to wait.
    fn enter(&mut self, key: K) -> &mut B {
        let member = self.members.entry(key).or_default();
        if !member.is_waiting() {
            self.ring.push_back((key, QUANTUM));
        }
        member
    }

    fn charge_front(&mut self, cost: usize) -> Option<(K, &mut B)> {
        let (key, deficit) = self.ring.front_mut()?;
        *deficit -= cost;
        Some((*key, self.members.get_mut(key)?))
    }

    fn leave_if_served(&mut self, key: K) {
        // The search is short: it ends at the front, or the round is small enough for reserves.
        if !self.members.get(&key).is_some_and(B::is_waiting)
            && let Some(place) = self.ring.iter().position(|&(other, _)| other == key)
        {
            self.ring.remove(place);
        }
    }
}

impl<K: Copy + Eq + Hash, B: Backlog> Backlog for Round<K, B> {
    /// Turns the ring until the member in front can pay for its next call.
    fn next_cost(&mut self) -> Option<usize> {
        loop {
            let (key, deficit) = self.ring.front_mut()?;
            let cost = self.members.get_mut(key)?.next_cost()?;
            if cost <= *deficit {
                return Some(cost);
            }
            *deficit += QUANTUM;
            self.ring.rotate_left(1);
        }
    }

    fn is_waiting(&self) -> bool {
        !self.ring.is_empty()
    }
}
