//! Knows a resend that comes from a new port, as it does through NAT.
//!
//! Such a call may just as well be another client's that happens to have the same bytes. So it gets
//! the first call's reply only if that cannot have reached anyone, and then it alone gets it. Were
//! they two clients after all, the first runs afresh when it resends, as if it had come second.
//!
//! Each connection lists its changes and writes until TCP has acknowledged their replies. A new
//! connection copies, once, the lists of older ones from its address.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use pacenfs_drc::Fingerprint;
use pacenfs_os::delivery::{Delivery, Probe};
use parking_lot::Mutex;

use super::redirects::ConnectionId;
use crate::rpc::{Admission, Call, Dispatcher, Likeness, Reply};

/// A list asks the kernel what has been acknowledged each time that it has grown by this much.
const PRUNE_EVERY: usize = 64;
/// The most calls in a list, connections that a new one looks at, and lists of closed connections.
const MAX_CALLS: usize = 1024;
const MAX_PREDECESSORS: usize = 1024;
const MAX_CLOSED: usize = 256;
/// The cache keeps no reply for longer.
const KEEP_CLOSED: Duration = Duration::from_secs(360);
/// After this many timeouts in a row, at least 0.6 s, a peer counts as gone.
const TIMEOUTS: u8 = 2;
/// How long a connection stays, and how often it looks, to learn if its last replies are refused.
const LINGER: Duration = Duration::from_secs(2);
const LINGER_STEP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
struct Listed {
    call: Fingerprint,
    likeness: Likeness,
    xid: [u8; 4],
    /// Where its reply ends in the stream, once it has one.
    end: Option<u64>,
    /// The client had closed its end before that.
    follows_hangup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    MayHaveArrived,
    Undecided,
    Lost,
}

impl Listed {
    /// `delivery` is `None` if the kernel cannot tell.
    fn fate(&self, delivery: Option<Delivery>, is_closed: bool) -> Fate {
        let is_broken = delivery.is_some_and(|it| it.is_broken);
        let Some(end) = self.end else {
            return if is_closed || is_broken { Fate::Lost } else { Fate::Undecided };
        };
        match delivery.filter(|it| it.acknowledged < end) {
            None => Fate::MayHaveArrived,
            Some(it) if it.timeouts >= TIMEOUTS => Fate::Lost,
            Some(it) if is_broken && (it.sent < end || self.follows_hangup) => Fate::Lost,
            // A client may read its reply, and reset the connection before it acknowledges that.
            Some(_) if is_broken || is_closed => Fate::MayHaveArrived,
            Some(_) => Fate::Undecided,
        }
    }
}

/// One connection's calls. Only a newer connection contends for its lock.
struct List {
    id: ConnectionId,
    state: Mutex<ListState>,
}

struct ListState {
    calls: VecDeque<Listed>,
    /// Taken away before the socket is closed.
    probe: Option<Probe>,
    /// All calls that are still listed then have lost their replies.
    is_closed: bool,
}

impl ListState {
    fn fates(&self) -> impl Fn(&Listed) -> Fate + use<> {
        let (delivery, is_closed) = (self.probe.and_then(Probe::delivery), self.is_closed);
        move |listed| if is_closed { Fate::Lost } else { listed.fate(delivery, false) }
    }

    fn prune(&mut self) {
        if !self.calls.is_empty() {
            let fate = self.fates();
            self.calls.retain(|listed| fate(listed) != Fate::MayHaveArrived);
        }
    }

    fn close(&mut self) {
        let probe = self.probe.take().filter(|_| !self.calls.is_empty());
        if !std::mem::replace(&mut self.is_closed, true) {
            let delivery = probe.and_then(Probe::delivery);
            self.calls.retain(|listed| listed.fate(delivery, true) == Fate::Lost);
            // The kernel would go on trying to deliver it.
            if self.calls.iter().any(|listed| listed.end.is_some()) {
                probe.into_iter().for_each(Probe::abort);
            }
        }
    }
}

/// The lists of all connections that have made a change.
#[derive(Default)]
pub(super) struct Lists(Mutex<AllLists>);

#[derive(Default)]
struct AllLists {
    by_client: BTreeMap<SocketAddr, Arc<List>>,
    closed: VecDeque<(Instant, SocketAddr, ConnectionId)>,
}

impl AllLists {
    fn remove(&mut self, client: SocketAddr, id: ConnectionId) {
        if self.by_client.get(&client).is_some_and(|list| list.id == id) {
            self.by_client.remove(&client);
        }
    }

    fn expire(&mut self) {
        while let Some(&(when, client, id)) = self.closed.front()
            && (self.closed.len() > MAX_CLOSED || when.elapsed() > KEEP_CLOSED)
        {
            self.closed.pop_front();
            self.remove(client, id);
        }
    }
}

/// One connection's part. It must be dropped or closed before the socket is.
pub(super) struct Unconfirmed {
    lists: Arc<Lists>,
    client: SocketAddr,
    id: ConnectionId,
    probe: Option<Probe>,
    /// Made for the first change or write.
    own: Option<Arc<List>>,
    /// The older connection on which each call was unconfirmed then.
    inherited: HashMap<Likeness, Arc<List>>,
    unanswered: usize,
    stream_len: u64,
    listed: usize,
    is_closed: bool,
}

impl Unconfirmed {
    pub fn new(
        lists: Arc<Lists>,
        client: SocketAddr,
        id: ConnectionId,
        probe: Option<Probe>,
    ) -> Self {
        // This client has kept its port, so the cache will answer it, and no other may be answered.
        let former = lists.0.lock().by_client.remove(&client);
        former.iter().for_each(|list| list.state.lock().calls.clear());
        let (own, inherited, unanswered, stream_len, listed, is_closed) = Default::default();
        Self { lists, client, id, probe, own, inherited, unanswered, stream_len, listed, is_closed }
    }

    /// Turns a new call into a replay if it is a resend, or has it wait until that is known.
    #[inline]
    pub fn screen(&mut self, admission: Admission, dispatcher: &Dispatcher) -> Admission {
        match admission {
            Admission::Run(call) if call.keeps_reply() => self.screen_change(call, dispatcher),
            other => other,
        }
    }

    /// To be told of every reply that goes into the stream.
    #[inline]
    pub fn note_reply(&mut self, reply: &Reply, follows_hangup: bool) {
        let payload = reply.payload.len().next_multiple_of(size_of::<u32>());
        self.stream_len += (size_of::<u32>() + reply.head.len() + payload) as u64;
        let Some(own) = self.own.as_ref().filter(|_| self.unanswered > 0) else { return };
        let mut own = own.state.lock();
        let is_its_call = |it: &&mut Listed| it.end.is_none() && reply.head.starts_with(&it.xid);
        if let Some(listed) = own.calls.iter_mut().rev().find(is_its_call) {
            (listed.end, listed.follows_hangup) = (Some(self.stream_len), follows_hangup);
            self.unanswered -= 1;
        }
    }

    /// Waits until a client that hung up before its replies has taken them or refused them.
    pub async fn linger(&self) {
        let Some(own) = &self.own else { return };
        let is_undecided = || {
            let own = own.state.lock();
            let mut late = own.calls.iter().filter(|listed| listed.follows_hangup).peekable();
            late.peek().is_some() && late.map(own.fates()).any(|fate| fate == Fate::Undecided)
        };
        let deadline = tokio::time::Instant::now() + LINGER;
        while is_undecided() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(LINGER_STEP).await;
        }
    }

    /// Nothing more will be written to the socket.
    pub fn close(&mut self) {
        (self.is_closed, self.probe) = (true, None);
        let Some(own) = self.own.take() else { return };
        let has_lost = {
            let mut state = own.state.lock();
            state.close();
            state.calls.shrink_to_fit();
            !state.calls.is_empty()
        };
        let mut all = self.lists.0.lock();
        if has_lost {
            all.closed.push_back((Instant::now(), self.client, self.id));
            all.expire();
        } else {
            all.remove(self.client, self.id);
        }
    }

    fn screen_change(&mut self, call: Call, dispatcher: &Dispatcher) -> Admission {
        if self.own.is_none() && !self.is_closed {
            self.join();
        }
        let (likeness, xid) = (call.likeness(), call.xid().0.to_be_bytes());
        let listed =
            Listed { call: call.fingerprint(), likeness, xid, end: None, follows_hangup: false };
        let admission = match self.inherited.get(&likeness) {
            None => Admission::Run(call),
            Some(older) => match inherit(&mut older.state.lock(), call, dispatcher) {
                Admission::Later => return Admission::Later,
                decided => decided,
            },
        };
        if !self.inherited.is_empty() {
            self.inherited.remove(&likeness);
        }
        if let Some(own) = &self.own {
            let mut own = own.state.lock();
            self.listed += 1;
            if self.listed.is_multiple_of(PRUNE_EVERY) {
                own.prune();
            }
            if own.calls.len() == MAX_CALLS {
                own.calls.pop_front();
            }
            own.calls.push_back(listed);
            self.unanswered += 1;
        }
        admission
    }

    #[cold]
    fn join(&mut self) {
        let state = ListState { calls: VecDeque::new(), probe: self.probe, is_closed: false };
        let own = self.own.insert(Arc::new(List { id: self.id, state: state.into() }));
        let [first, last] = [0, u16::MAX].map(|port| {
            let mut client = self.client;
            client.set_port(port);
            client
        });
        let older: Vec<_> = {
            let mut all = self.lists.0.lock();
            all.expire();
            all.by_client.insert(self.client, Arc::clone(own));
            let neighbours = all.by_client.range(first..=last).map(|(_, list)| list);
            neighbours.take(MAX_PREDECESSORS).filter(|list| list.id < self.id).cloned().collect()
        };
        for list in older {
            let mut state = list.state.lock();
            state.prune();
            let room = MAX_CALLS.saturating_sub(self.inherited.len());
            let calls = state.calls.iter().take(room);
            self.inherited.extend(calls.map(|listed| (listed.likeness, Arc::clone(&list))));
        }
    }
}

impl Drop for Unconfirmed {
    fn drop(&mut self) {
        self.close();
    }
}

/// Gives `call` the reply to its like on an `older` connection, if that reply is lost.
#[cold]
fn inherit(older: &mut ListState, call: Call, dispatcher: &Dispatcher) -> Admission {
    let Some(&first) = older.calls.iter().rfind(|listed| listed.likeness == call.likeness()) else {
        return Admission::Run(call);
    };
    match older.fates()(&first) {
        Fate::MayHaveArrived => Admission::Run(call),
        Fate::Undecided => Admission::Later,
        Fate::Lost if dispatcher.is_running(first.call) => Admission::Later,
        Fate::Lost => {
            older.close();
            older.calls.retain(|listed| listed.call != first.call);
            call.inherit(first.call).map_or_else(|call| Admission::Run(*call), Admission::Replay)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_lost_only_if_no_client_can_have_it() {
        use Fate::{Lost, MayHaveArrived, Undecided};
        let call = Fingerprint::from(1);
        let running =
            Listed { call, likeness: Likeness(1), xid: [0; 4], end: None, follows_hangup: false };
        let answered = Listed { end: Some(100), ..running };
        let late = Listed { follows_hangup: true, ..answered };
        let sent = Delivery { sent: 100, acknowledged: 99, timeouts: 1, is_broken: false };
        let reset = Delivery { is_broken: true, ..sent };
        // Each with its fate while the server keeps the connection, and when it closes it.
        let cases = [
            (running, Some(sent), [Undecided, Lost]),
            (running, Some(reset), [Lost, Lost]),
            (running, None, [Undecided, Lost]),
            (answered, None, [MayHaveArrived; 2]),
            (answered, Some(sent), [Undecided, MayHaveArrived]),
            (answered, Some(Delivery { timeouts: 2, ..sent }), [Lost; 2]),
            (
                answered,
                Some(Delivery { timeouts: 2, acknowledged: 100, ..sent }),
                [MayHaveArrived; 2],
            ),
            (answered, Some(reset), [MayHaveArrived; 2]),
            (answered, Some(Delivery { sent: 99, ..reset }), [Lost; 2]),
            (late, Some(sent), [Undecided, MayHaveArrived]),
            (late, Some(reset), [Lost; 2]),
            (late, Some(Delivery { acknowledged: 100, ..reset }), [MayHaveArrived; 2]),
        ];
        for (case, (listed, delivery, fates)) in cases.into_iter().enumerate() {
            assert_eq!(
                [false, true].map(|is_closed| listed.fate(delivery, is_closed)),
                fates,
                "{case}"
            );
        }
    }
}
