//! Credit-based flow control, which keeps the calls on their way within the socket's buffer.
//!
//! A reply frees a slot in its client, which sends another call, likely of the same size. So each
//! reply is a credit for that much of the buffer, and the next call consumes it. While the credits
//! fit the buffer it cannot overflow, however long the reader is kept from running.
//!
//! A client's credit drifts when its window changes: a wider one puts more calls on their way than
//! were counted, and a narrower one leaves credit unused. A resync corrects both. The client gets
//! no reply until it falls quiet, when its credit is zero.
//!
//! The pool's `granted` is always the sum of all clients' credit. It exceeds the budget only for a
//! light client, a lone reply, or a reply that has been held too long, or after the budget is cut.

use std::time::{Duration, Instant};

use pacenfs_xdr::rpc::Xid;

/// A client that stays silent this long after a reply has nothing more to send.
const LAPSE: Duration = Duration::from_millis(15);

/// A client that has used its credit and is silent this long has no call on its way.
const QUIET: Duration = Duration::from_millis(2);

/// A client that never falls quiet is not waited for longer.
const MAX_RESYNC: Duration = Duration::from_millis(30);

/// The least time between a client's resyncs after an overflow, and while its replies are held.
const AFTER_OVERFLOW: Duration = Duration::from_millis(100);
const WHILE_HELD: Duration = Duration::from_millis(500);

/// A client that has been silent this long begins again with a burst.
const IDLE: Duration = Duration::from_secs(1);

/// A client whose credit takes no more buffer than this is light, and is never held.
const LIGHT: usize = 8 << 10;

/// The socket is first come, first served, so a larger budget would only make light clients wait.
/// The rest of a large buffer is for calls without credit.
const MAX_BUDGET: usize = 4 << 20;

/// A call whose xid is less than this behind the client's newest is a resend.
const RESEND_DISTANCE: u32 = 1 << 20;
const MAX_RESENDS: u8 = 128;

/// The ticks in which the budget would grow from nothing to its maximum.
const RECOVERY_TICKS: usize = 2048;

/// The calls that three clients send before any reply. Nothing can pace them, and a client that
/// loses all of its own is silent for a second, so enough must survive to keep a disk busy.
const FIRST_BURSTS: usize = 3 * 16;

/// The buffer that a datagram of `len` bytes may take: the kernel counts whole allocations.
pub(super) fn footprint(len: usize) -> usize {
    2 * len + 1024
}

/// The largest WRITE of which the clients' first bursts fit a buffer of `capacity`.
pub(crate) fn transfer_size(capacity: usize) -> u32 {
    let fits = |&size: &u32| FIRST_BURSTS * footprint(size as usize) <= capacity;
    [32 << 10, 16 << 10, 8 << 10].into_iter().find(fits).unwrap_or(4 << 10)
}

/// What the kernel says of the receive buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SocketState {
    pub used: usize,
    pub drops: u32,
}

/// One client's replies that no call has followed yet.
#[derive(Debug)]
pub(super) struct Credit {
    calls: usize,
    bytes: usize,
    last_reply: Instant,
    last_call: Option<Instant>,
    newest: Xid,
    /// How many calls in a row were older than that.
    resends: u8,
    /// Since its last review, it has sent a call that is not light, or had a reply held.
    is_heavy: bool,
    is_held: bool,
    /// When its last resync began, and whether that goes on.
    resync_began: Instant,
    is_resyncing: bool,
}

impl Credit {
    pub fn new(now: Instant) -> Self {
        Self {
            calls: 0,
            bytes: 0,
            last_reply: now,
            last_call: None,
            newest: Xid(0),
            resends: MAX_RESENDS,
            is_heavy: false,
            is_held: false,
            resync_began: now,
            is_resyncing: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.calls == 0
    }

    /// Whether it would still be light with `bytes` more.
    pub fn is_light(&self, bytes: usize) -> bool {
        self.bytes + bytes <= LIGHT
    }

    pub fn is_resyncing(&self) -> bool {
        self.is_resyncing
    }

    fn silence(&self, now: Instant) -> Duration {
        self.last_call.map_or(Duration::MAX, |last| now - last)
    }
}

/// The part of the buffer that is granted.
#[derive(Debug)]
pub(super) struct CreditPool {
    max_budget: usize,
    budget: usize,
    granted: usize,
    drops: u32,
    /// Since the last observation, a call has come without credit.
    saw_uncredited: bool,
    /// What the calls that were read together took of the buffer.
    batch: usize,
    /// Since the last reviews, the buffer has held more than the budget.
    overflowed: bool,
}

impl CreditPool {
    pub fn new(capacity: usize) -> Self {
        // The kernel frees the space of datagrams already read in batches of up to a quarter.
        let max_budget = (capacity / 4 * 3).min(MAX_BUDGET);
        let (granted, drops, saw_uncredited, batch, overflowed) = Default::default();
        Self { max_budget, budget: max_budget, granted, drops, saw_uncredited, batch, overflowed }
    }

    /// Grants `bytes` to `client`, if they fit. No client gets more than it leaves free, so one
    /// that falls silent does not stop the others.
    pub fn try_grant(&mut self, client: &mut Credit, bytes: usize, now: Instant) -> bool {
        let free = self.budget.saturating_sub(self.granted);
        let fits = !client.is_resyncing
            && (client.is_light(bytes) || client.bytes + bytes <= free || self.granted == 0);
        if fits {
            self.grant(client, bytes, now);
        } else {
            client.is_held = true;
        }
        fits
    }

    pub fn grant(&mut self, client: &mut Credit, bytes: usize, now: Instant) {
        client.calls += 1;
        client.bytes += bytes;
        client.last_reply = now;
        self.granted += bytes;
    }

    /// Begins a resync if a call of `bytes` may be the first of a burst that fills a small buffer.
    /// A reply would then bring one more call, for which there is no room.
    pub fn await_burst(&self, client: &mut Credit, bytes: usize, now: Instant) -> bool {
        let is_first = self.max_budget < MAX_BUDGET && bytes > LIGHT && client.silence(now) >= IDLE;
        if is_first {
            (client.resync_began, client.is_resyncing) = (now, true);
        }
        is_first
    }

    /// A call that takes `bytes` of the buffer has come from `client`.
    pub fn consume(&mut self, client: &mut Credit, xid: Xid, bytes: usize, now: Instant) {
        client.last_call = Some(now);
        client.is_heavy |= bytes > LIGHT;
        self.batch += bytes;
        let is_resend = client.newest.0.wrapping_sub(xid.0) < RESEND_DISTANCE;
        // A client that restarts its xids seems to resend everything, but not for long.
        client.resends = if is_resend { client.resends + 1 } else { 0 };
        if (1..=MAX_RESENDS).contains(&client.resends) {
            return self.note_uncredited();
        }
        (client.newest, client.resends) = (xid, 0);
        let Some(granted) = client.bytes.checked_div(client.calls) else {
            return self.note_uncredited();
        };
        client.calls -= 1;
        client.bytes -= granted;
        self.granted -= granted;
    }

    pub fn note_uncredited(&mut self) {
        self.saw_uncredited = true;
    }

    pub fn end_batch(&mut self) {
        self.overflowed |= std::mem::take(&mut self.batch) > self.max_budget;
    }

    /// Lets a client's credit lapse, and begins or ends its resync.
    pub fn review(&mut self, client: &mut Credit, now: Instant) {
        if now - client.last_reply >= LAPSE {
            self.forget(client);
        }
        let (since_resync, is_heavy, is_held) = (
            now - client.resync_began,
            std::mem::take(&mut client.is_heavy),
            std::mem::take(&mut client.is_held),
        );
        if client.is_resyncing {
            let is_quiet = client.is_empty() && since_resync.min(client.silence(now)) >= QUIET;
            client.is_resyncing = !is_quiet && since_resync < MAX_RESYNC;
        } else if is_heavy && self.overflowed && since_resync >= AFTER_OVERFLOW
            || is_held && since_resync >= WHILE_HELD
        {
            (client.resync_began, client.is_resyncing) = (now, true);
        }
    }

    pub fn end_reviews(&mut self) {
        self.overflowed = false;
    }

    pub fn forget(&mut self, client: &mut Credit) {
        self.granted -= client.bytes;
        (client.calls, client.bytes) = (0, 0);
    }

    /// Halves the budget if calls with credit alone overflowed the buffer, as with a network card that
    /// takes more room than [`footprint`] says. Less credit would not stop the calls without any.
    pub fn observe(&mut self, socket: SocketState) {
        let dropped = socket.drops != self.drops;
        self.overflowed |= dropped || socket.used > self.max_budget;
        self.budget = if dropped && !self.saw_uncredited {
            (self.budget / 2).max(self.max_budget / 4)
        } else {
            (self.budget + self.max_budget / RECOVERY_TICKS).min(self.max_budget)
        };
        (self.drops, self.saw_uncredited) = (socket.drops, false);
    }
}
