//! Keeps the calls that UDP replies invite within the socket's buffer.
//!
//! A reply frees a slot in its client, which sends another call, likely of the same size. If those
//! calls always fit the buffer, it cannot overflow, however long the reader is kept from running.

use std::time::{Duration, Instant};

/// A client that stays silent this long after a reply has nothing more to send.
pub(super) const LAPSE: Duration = Duration::from_millis(15);

/// How long a client may be held on a count that has never been seen to reach zero.
const AUDIT: Duration = Duration::from_millis(200);

/// Calls that take no more buffer than this are light.
const LIGHT: usize = 4096;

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
    pub capacity: usize,
    pub used: usize,
    pub drops: u32,
}

/// One client's replies that no call has followed yet.
#[derive(Debug, Default)]
pub(super) struct Invited {
    calls: usize,
    bytes: usize,
    /// When `calls` rose from zero, and when it last rose.
    span: Option<(Instant, Instant)>,
    /// It gets no reply until `calls` is zero. A client that has cut its window leaves invitations
    /// that it will never take up, and only a pause tells those from calls on their way.
    audited: bool,
}

impl Invited {
    pub fn is_empty(&self) -> bool {
        self.calls == 0
    }
}

/// The part of the buffer that is promised.
#[derive(Debug)]
pub(super) struct Invitations {
    ceiling: usize,
    budget: usize,
    promised: usize,
    drops: u32,
}

impl Invitations {
    pub fn new(capacity: usize) -> Self {
        // The kernel frees the space of datagrams already read in batches of up to a quarter.
        let ceiling = capacity / 4 * 3;
        Self { ceiling, budget: ceiling, promised: 0, drops: 0 }
    }

    /// Promises `bytes` to `client`, if they fit. No client gets more than it leaves free, so one
    /// that falls silent does not stop the others.
    pub fn try_invite(&mut self, client: &mut Invited, bytes: usize, now: Instant) -> bool {
        let free = self.budget.saturating_sub(self.promised);
        let fits = if client.is_empty() {
            bytes <= free.max(LIGHT) || self.promised == 0
        } else {
            !client.audited && client.bytes + bytes <= free
        };
        if fits {
            self.invite(client, bytes, now);
        } else {
            client.audited |= client.span.is_some_and(|(first, _)| now - first > AUDIT);
        }
        fits
    }

    pub fn invite(&mut self, client: &mut Invited, bytes: usize, now: Instant) {
        client.calls += 1;
        client.bytes += bytes;
        client.span = Some((client.span.map_or(now, |(first, _)| first), now));
        self.promised += bytes;
    }

    /// A call has come from `client`.
    pub fn take_up(&mut self, client: &mut Invited) {
        if client.calls <= 1 {
            return self.forget(client);
        }
        let bytes = client.bytes / client.calls;
        client.calls -= 1;
        client.bytes -= bytes;
        self.promised -= bytes;
    }

    pub fn lapse(&mut self, client: &mut Invited, now: Instant) {
        if client.span.is_some_and(|(_, last)| now - last >= LAPSE) {
            self.forget(client);
        }
    }

    pub fn forget(&mut self, client: &mut Invited) {
        self.promised -= std::mem::take(client).bytes;
    }

    /// Halves the budget after drops, which mean that datagrams take more room than was thought or
    /// that many come uninvited, and otherwise lets it grow back.
    pub fn observe(&mut self, socket: SocketState) {
        if socket.drops != self.drops {
            self.budget = (self.budget / 2).max(self.ceiling / 4);
        } else if socket.used <= socket.capacity / 2 {
            self.budget = (self.budget + self.ceiling / 64).min(self.ceiling);
        }
        self.drops = socket.drops;
    }
}
