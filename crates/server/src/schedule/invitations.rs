//! Keeps the calls that UDP replies invite within the socket's buffer.
//!
//! A reply frees a slot in its client, which sends another call, likely of the same size. If those
//! calls always fit the buffer, it cannot overflow, however long the reader is kept from running.
//!
//! The count of a client's invitations drifts when its window changes: one that widens it has more
//! calls on their way than were counted, and one that narrows it leaves invitations unused. An
//! audit corrects both. The client gets no reply until it falls quiet, when its count is zero.

use std::time::{Duration, Instant};

use pacenfs_xdr::rpc::Xid;

/// A client that stays silent this long after a reply has nothing more to send.
const LAPSE: Duration = Duration::from_millis(15);

/// A client that has used its invitations and is silent this long has no call on its way.
const QUIET: Duration = Duration::from_millis(2);

/// A client that never falls quiet is not waited for longer.
const MAX_AUDIT: Duration = Duration::from_millis(30);

/// The least time between a client's audits after an overflow, and while its replies are held.
const AFTER_OVERFLOW: Duration = Duration::from_millis(100);
const WHILE_HELD: Duration = Duration::from_millis(500);

/// A client whose invitations take no more buffer than this is light, and is never held.
const LIGHT: usize = 8 << 10;

/// The socket is first come, first served, so a larger budget would only make light clients wait.
/// The rest of a large buffer is for calls that no reply invited.
const MAX_BUDGET: usize = 4 << 20;

/// A call whose xid is less than this behind the client's newest is a resend.
const RESEND_DISTANCE: u32 = 1 << 20;
const MAX_RESENDS: u8 = 128;

/// The ticks in which the budget would grow from nothing to its ceiling.
const RECOVERY_TICKS: usize = 2048;

/// The calls that a client sends before any reply.
const OPENING_VOLLEY: usize = 16;

/// The buffer that a datagram of `len` bytes may take: the kernel counts whole allocations.
pub(super) fn footprint(len: usize) -> usize {
    2 * len + 1024
}

/// The largest transfer size of which a client's opening volley fits a buffer of `capacity`.
pub(crate) fn transfer_size(capacity: usize) -> u32 {
    let fits = |&size: &u32| OPENING_VOLLEY * footprint(size as usize) <= capacity;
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
pub(super) struct Invited {
    calls: usize,
    bytes: usize,
    last_reply: Instant,
    last_call: Instant,
    newest: Xid,
    /// How many calls in a row were older than that.
    resends: u8,
    /// Since its last review, it has sent a call that is not light, or had a reply held.
    is_heavy: bool,
    is_held: bool,
    /// When its last audit began, and whether that goes on.
    audit_began: Instant,
    is_audited: bool,
}

impl Invited {
    pub fn new(now: Instant) -> Self {
        Self {
            calls: 0,
            bytes: 0,
            last_reply: now,
            last_call: now,
            newest: Xid(0),
            resends: MAX_RESENDS,
            is_heavy: false,
            is_held: false,
            audit_began: now,
            is_audited: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.calls == 0
    }

    /// Whether it would still be light with `bytes` more.
    pub fn is_light(&self, bytes: usize) -> bool {
        self.bytes + bytes <= LIGHT
    }

    pub fn is_audited(&self) -> bool {
        self.is_audited
    }
}

/// The part of the buffer that is promised.
#[derive(Debug)]
pub(super) struct Invitations {
    ceiling: usize,
    budget: usize,
    promised: usize,
    drops: u32,
    /// Since the last observation, a call has come that no reply invited.
    intruded: bool,
    /// What the calls that were read together took of the buffer.
    batch: usize,
    /// Since the last reviews, the buffer has held more than the budget.
    overflowed: bool,
}

impl Invitations {
    pub fn new(capacity: usize) -> Self {
        // The kernel frees the space of datagrams already read in batches of up to a quarter.
        let ceiling = (capacity / 4 * 3).min(MAX_BUDGET);
        let (promised, drops, intruded, batch, overflowed) = Default::default();
        Self { ceiling, budget: ceiling, promised, drops, intruded, batch, overflowed }
    }

    /// Promises `bytes` to `client`, if they fit. No client gets more than it leaves free, so one
    /// that falls silent does not stop the others.
    pub fn try_invite(&mut self, client: &mut Invited, bytes: usize, now: Instant) -> bool {
        let free = self.budget.saturating_sub(self.promised);
        let fits = !client.is_audited
            && (client.is_light(bytes) || client.bytes + bytes <= free || self.promised == 0);
        if fits {
            self.invite(client, bytes, now);
        } else {
            client.is_held = true;
        }
        fits
    }

    pub fn invite(&mut self, client: &mut Invited, bytes: usize, now: Instant) {
        client.calls += 1;
        client.bytes += bytes;
        client.last_reply = now;
        self.promised += bytes;
    }

    /// A call that takes `bytes` of the buffer has come from `client`.
    pub fn take_up(&mut self, client: &mut Invited, xid: Xid, bytes: usize, now: Instant) {
        client.last_call = now;
        client.is_heavy |= bytes > LIGHT;
        self.batch += bytes;
        let is_resend = client.newest.0.wrapping_sub(xid.0) < RESEND_DISTANCE;
        // A client that restarts its xids seems to resend everything, but not for long.
        client.resends = if is_resend { client.resends + 1 } else { 0 };
        if (1..=MAX_RESENDS).contains(&client.resends) {
            return self.note_uninvited();
        }
        (client.newest, client.resends) = (xid, 0);
        let Some(promised) = client.bytes.checked_div(client.calls) else {
            return self.note_uninvited();
        };
        client.calls -= 1;
        client.bytes -= promised;
        self.promised -= promised;
    }

    pub fn note_uninvited(&mut self) {
        self.intruded = true;
    }

    pub fn end_batch(&mut self) {
        self.overflowed |= std::mem::take(&mut self.batch) > self.ceiling;
    }

    /// Lets a client's invitations lapse, and begins or ends its audit.
    pub fn review(&mut self, client: &mut Invited, now: Instant) {
        if now - client.last_reply >= LAPSE {
            self.forget(client);
        }
        let (since_audit, is_heavy, is_held) = (
            now - client.audit_began,
            std::mem::take(&mut client.is_heavy),
            std::mem::take(&mut client.is_held),
        );
        if client.is_audited {
            let is_quiet = client.is_empty() && since_audit.min(now - client.last_call) >= QUIET;
            client.is_audited = !is_quiet && since_audit < MAX_AUDIT;
        } else if is_heavy && self.overflowed && since_audit >= AFTER_OVERFLOW
            || is_held && since_audit >= WHILE_HELD
        {
            (client.audit_began, client.is_audited) = (now, true);
        }
    }

    pub fn end_reviews(&mut self) {
        self.overflowed = false;
    }

    pub fn forget(&mut self, client: &mut Invited) {
        self.promised -= client.bytes;
        (client.calls, client.bytes) = (0, 0);
    }

    /// Halves the budget if invited calls alone overflowed the buffer, as with a network card that
    /// takes more room than [`footprint`] says. Slowing the invited would not stop the uninvited.
    pub fn observe(&mut self, socket: SocketState) {
        let dropped = socket.drops != self.drops;
        self.overflowed |= dropped || socket.used > self.ceiling;
        self.budget = if dropped && !self.intruded {
            (self.budget / 2).max(self.ceiling / 4)
        } else {
            (self.budget + self.ceiling / RECOVERY_TICKS).min(self.ceiling)
        };
        (self.drops, self.intruded) = (socket.drops, false);
    }
}
