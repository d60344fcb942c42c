//! Knows a resend that comes from a new port, as it does through NAT.
//!
//! Such a call may just as well be another client's that happens to have the same bytes. So it gets
//! the first call's reply only if that cannot have reached anyone, and then it alone gets it. Were
//! they two clients after all, the first runs afresh when it resends, as if it had come second.
//!
//! Each connection lists its changes and writes until their replies have left the machine. One index
//! says which connection last listed a call, whatever its port. The server may read the resend
//! before the original, so the two meet there in either order. Only calls from one address can be
//! alike, so a connection stays out of the index until there is another from its address.

mod fate;
mod list;
mod parked;

use std::collections::{VecDeque, hash_map};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::{DashMap, Entry};
use foldhash::HashMap;
use pacenfs_os::delivery::Probe;
use parking_lot::Mutex;

use self::fate::{Fate, Progress};
use self::list::{List, Listed};
pub(super) use self::parked::Parked;
use super::redirects::ConnectionId;
use crate::rpc::{Call, Dispatcher, Likeness, Reply};

/// A list asks the kernel what has been sent each time that it has grown by this much.
const PRUNE_EVERY: u64 = 64;
/// The most calls in a list, and lists of closed connections.
const MAX_CALLS: usize = 1024;
const MAX_CLOSED: usize = 256;
/// The cache keeps no reply for longer.
const KEEP_CLOSED: Duration = Duration::from_secs(360);
/// How long a connection stays, and how often it looks, to learn if its last replies are refused.
const LINGER: Duration = Duration::from_secs(2);
const LINGER_STEP: Duration = Duration::from_millis(20);

/// What a call that the cache does not know turns out to be.
pub(super) enum Screened {
    New,
    /// A resend, with the reply that the original lost.
    Resend(Reply),
    /// Park it.
    Undecided,
    /// An original whose client has gone on to a newer connection. Close this one.
    Outdated,
}

impl Screened {
    fn is_to_be_answered(&self) -> bool {
        matches!(self, Self::New | Self::Resend(_))
    }
}

/// A connection, as others see it.
struct Sender {
    id: ConnectionId,
    client: SocketAddr,
    opened: Instant,
    /// Never taken together with another list. Once it is indexed, taken after a lock of the index.
    list: Mutex<List>,
}

/// The lists of all connections.
#[derive(Default)]
pub(super) struct Lists {
    /// Who last listed a call, and under which number.
    index: DashMap<Likeness, (Arc<Sender>, u64), foldhash::fast::RandomState>,
    senders: Mutex<Senders>,
}

#[derive(Default)]
struct Senders {
    by_client: HashMap<SocketAddr, Arc<Sender>>,
    by_address: HashMap<IpAddr, Neighbours>,
    /// Those that have lost replies, oldest first.
    closed: VecDeque<(Instant, Arc<Sender>)>,
}

/// The senders of one address.
#[derive(Default)]
struct Neighbours {
    count: usize,
    /// The first, until there is a second.
    unindexed: Option<Arc<Sender>>,
}

impl Lists {
    fn open(&self, sender: &Arc<Sender>) {
        let mut senders = self.senders.lock();
        if let Some(former) = senders.by_client.insert(sender.client, Arc::clone(sender)) {
            former.list.lock().is_superseded = true;
        }
        let neighbours = senders.by_address.entry(sender.client.ip().to_canonical()).or_default();
        neighbours.count += 1;
        if neighbours.count == 1 {
            neighbours.unindexed = Some(Arc::clone(sender));
        } else {
            neighbours.unindexed.take().iter().chain([sender]).for_each(|it| self.start_index(it));
        }
        self.expire(&mut senders);
    }

    fn start_index(&self, sender: &Arc<Sender>) {
        let mut list = sender.list.lock();
        list.is_indexed = true;
        let listed = list.calls.iter().map(|it| (it.likeness, it.number));
        for (likeness, number) in list.first.iter().copied().chain(listed) {
            self.index.insert(likeness, (Arc::clone(sender), number));
        }
    }

    fn close(&self, sender: &Arc<Sender>) {
        let mut senders = self.senders.lock();
        if sender.list.lock().calls.is_empty() {
            self.remove(&mut senders, sender);
        } else {
            senders.closed.push_back((Instant::now(), Arc::clone(sender)));
            self.expire(&mut senders);
        }
    }

    fn expire(&self, senders: &mut Senders) {
        while let is_full = senders.closed.len() > MAX_CLOSED
            && let Some((_, sender)) =
                senders.closed.pop_front_if(|(when, _)| is_full || when.elapsed() > KEEP_CLOSED)
        {
            self.remove(senders, &sender);
        }
    }

    fn remove(&self, senders: &mut Senders, sender: &Arc<Sender>) {
        if senders.by_client.get(&sender.client).is_some_and(|it| it.id == sender.id) {
            senders.by_client.remove(&sender.client);
        }
        let address = sender.client.ip().to_canonical();
        if let hash_map::Entry::Occupied(mut neighbours) = senders.by_address.entry(address) {
            neighbours.get_mut().count -= 1;
            if neighbours.get().count == 0 {
                neighbours.remove();
            }
        }
        let calls = std::mem::take(&mut sender.list.lock().calls);
        calls.iter().for_each(|listed| self.unindex(sender, listed.likeness, listed.number));
    }

    fn unindex(&self, sender: &Arc<Sender>, likeness: Likeness, number: u64) {
        self.index.remove_if(&likeness, |_, last| Arc::ptr_eq(&last.0, sender) && last.1 == number);
    }
}

/// One connection's part. It must be dropped or closed before the socket is.
pub(super) struct Unconfirmed {
    lists: Arc<Lists>,
    own: Arc<Sender>,
    /// The xids of the listed calls that have no reply. Other replies then need not look at the list.
    unanswered: Vec<[u8; 4]>,
    stream_len: u64,
    listed: u64,
    is_closed: bool,
}

impl Unconfirmed {
    pub fn new(
        lists: Arc<Lists>,
        client: SocketAddr,
        id: ConnectionId,
        probe: Option<Probe>,
    ) -> Self {
        let list = List::new(probe).into();
        let own = Arc::new(Sender { id, client, opened: Instant::now(), list });
        lists.open(&own);
        let (unanswered, stream_len, listed, is_closed) = Default::default();
        Self { lists, own, unanswered, stream_len, listed, is_closed }
    }

    #[inline]
    pub fn screen(&mut self, call: &mut Call, dispatcher: &Dispatcher) -> Screened {
        if call.keeps_reply() { self.screen_change(call, dispatcher) } else { Screened::New }
    }

    /// To be told of every reply that goes into the stream.
    #[inline]
    pub fn note_reply(&mut self, reply: &Reply, follows_hangup: bool) {
        let payload = reply.payload.len().next_multiple_of(size_of::<u32>());
        self.stream_len += (size_of::<u32>() + reply.head.len() + payload) as u64;
        let Some(xid) = self.note_end(reply) else { return };
        let is_its_call = |it: &&mut Listed| it.progress.end.is_none() && it.xid == xid;
        let mut own = self.own.list.lock();
        let follows_hangup = follows_hangup || own.has_hung_up;
        if let Some(listed) = own.calls.iter_mut().rev().find(is_its_call) {
            listed.progress = Progress { end: Some(self.stream_len), follows_hangup };
        }
    }

    /// To be told instead of a reply that is not sent. Returns its xid, if its call is listed.
    #[inline]
    pub fn note_end(&mut self, reply: &Reply) -> Option<[u8; 4]> {
        let at = self.unanswered.iter().position(|xid| reply.head.starts_with(xid))?;
        Some(self.unanswered.swap_remove(at))
    }

    /// Waits until a client that hung up before its replies has taken them or refused them.
    pub async fn linger(&self) {
        let is_undecided = || {
            let own = self.own.list.lock();
            let mut late = own.calls.iter().filter(|it| it.progress.follows_hangup).peekable();
            late.peek().is_some() && late.map(own.fates()).any(|fate| fate == Fate::Undecided)
        };
        let deadline = tokio::time::Instant::now() + LINGER;
        while is_undecided() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(LINGER_STEP).await;
        }
    }

    /// Nothing more will be written to the socket, and the kernel is to deliver what it has.
    pub fn close(&mut self) {
        self.end(false);
    }

    /// The same, but replies that have not left yet need not.
    pub fn abandon(&mut self) {
        self.end(true);
    }

    fn end(&mut self, is_abandoned: bool) {
        if std::mem::replace(&mut self.is_closed, true) {
            return;
        }
        self.own.list.lock().close(is_abandoned);
        self.prune();
        self.own.list.lock().calls.shrink_to_fit();
        let first = std::mem::take(&mut self.own.list.lock().first);
        for (likeness, number) in first {
            self.lists.unindex(&self.own, likeness, number);
        }
        self.lists.close(&self.own);
    }

    fn prune(&self) {
        let removed = self.own.list.lock().prune(MAX_CALLS - PRUNE_EVERY as usize);
        for (likeness, number) in removed {
            self.lists.unindex(&self.own, likeness, number);
        }
    }

    fn screen_change(&mut self, call: &mut Call, dispatcher: &Dispatcher) -> Screened {
        let (xid, (progress, settled)) = (call.xid().0.to_be_bytes(), Default::default());
        let (likeness, number) = (call.likeness(), self.listed);
        let listed = Listed { call: call.fingerprint(), likeness, number, xid, progress, settled };
        let mut own = self.own.list.lock();
        let screened = if own.is_indexed {
            drop(own);
            self.screen_by_index(listed, call, dispatcher)
        } else {
            let is_listed = own.push(listed);
            drop(own);
            if is_listed { Screened::New } else { Screened::Outdated }
        };
        if screened.is_to_be_answered() {
            self.unanswered.push(xid);
            self.listed += 1;
            if self.listed.is_multiple_of(PRUNE_EVERY) {
                self.prune();
            }
        }
        screened
    }

    fn screen_by_index(
        &self,
        listed: Listed,
        call: &mut Call,
        dispatcher: &Dispatcher,
    ) -> Screened {
        // Its lock is held until the call is listed, so that of two copies one finds the other.
        let entry = self.lists.index.entry(listed.likeness);
        let screened = match &entry {
            Entry::Occupied(last) => self.meet(&last.get().0, last.get().1, call, dispatcher),
            Entry::Vacant(_) => Screened::New,
        };
        if screened.is_to_be_answered() {
            if !self.own.list.lock().push(listed) {
                return Screened::Outdated;
            }
            drop(entry.insert((Arc::clone(&self.own), listed.number)));
        }
        screened
    }

    /// Decides between `call` and its like, which `other` listed under `number`.
    #[cold]
    fn meet(
        &self,
        other: &Sender,
        number: u64,
        call: &mut Call,
        dispatcher: &Dispatcher,
    ) -> Screened {
        let mut own = self.own.list.lock();
        if own.is_closed() {
            return Screened::Outdated;
        } else if other.client == self.own.client {
            return Screened::New;
        } else if other.id < self.own.id {
            drop(own);
            return inherit(other, number, call, dispatcher);
        }
        match own.delivery().map_or(Some(false), |it| fate::has_moved(it, other.opened.elapsed())) {
            Some(true) => Screened::Outdated,
            Some(false) => Screened::New,
            None => {
                own.ask_peer();
                Screened::Undecided
            }
        }
    }
}

impl Drop for Unconfirmed {
    fn drop(&mut self) {
        self.close();
    }
}

/// Gives `call` the reply to its like on an `older` connection, if that reply is lost.
fn inherit(older: &Sender, number: u64, call: &mut Call, dispatcher: &Dispatcher) -> Screened {
    let mut list = older.list.lock();
    let Some(&first) = list.calls.iter().find(|listed| listed.number == number) else {
        return Screened::New;
    };
    // With a proof the two have one place in the cache, which was empty: the first never took effect.
    if first.call == call.fingerprint() {
        return Screened::New;
    }
    match list.fates()(&first) {
        Fate::MayHaveArrived => Screened::New,
        Fate::Undecided => {
            list.ask_peer();
            Screened::Undecided
        }
        Fate::Lost if !list.is_closed() => {
            list.cut_off();
            drop(list);
            // The reply may have left at the last moment.
            inherit(older, number, call, dispatcher)
        }
        Fate::Lost if dispatcher.is_running(first.call) => Screened::Undecided,
        Fate::Lost => {
            call.inherit(first.call, older.client.port()).map_or(Screened::New, Screened::Resend)
        }
    }
}
