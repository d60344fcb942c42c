//! The calls that await replies. It does no I/O, and is handed the time.

use std::collections::VecDeque;
use std::time::Duration;

use pacenfs_xdr::rpc::Xid;

use super::retry::{Retry, RetryPolicy, Timer};

/// A call that has no reply yet, with whatever its maker needs to send it again.
#[derive(Clone, Copy, Debug)]
pub struct Pending<T> {
    pub xid: Xid,
    pub request: T,
    /// When it was first sent.
    pub started: Duration,
    timer: Timer,
    resends: u32,
    /// `None` once it has timed out, until the window lets it go again.
    timeout_at: Option<Duration>,
}

pub struct Calls<T> {
    /// Indexed by the low bits of the xid, and never more than half full.
    table: Vec<Option<Pending<T>>>,
    slots: usize,
    in_flight: usize,
    last_xid: Xid,
    retry: Option<Retry>,
    timed_out: VecDeque<Xid>,
    /// No call times out sooner.
    next_timeout: Duration,
}

impl<T: Copy> Calls<T> {
    /// Without a policy nothing is resent, as suits TCP.
    pub fn new(slots: usize, policy: Option<RetryPolicy>) -> Self {
        Self {
            table: vec![None; (2 * slots).next_power_of_two()],
            slots,
            in_flight: 0,
            // A server may remember the xids of an earlier client that had the same port.
            last_xid: Xid(fastrand::u32(..)),
            retry: policy.map(|policy| Retry::new(policy, slots)),
            timed_out: VecDeque::new(),
            next_timeout: Duration::MAX,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Whether a new call may start. Those that wait to be resent go first.
    pub fn has_room(&self) -> bool {
        self.in_flight < self.slots && self.timed_out.is_empty() && self.window_has_room()
    }

    /// When to ask [`next_resend`](Self::next_resend) again, if no reply comes first.
    pub fn next_timeout(&self) -> Duration {
        self.next_timeout
    }

    /// An xid that no pending call has.
    pub fn fresh_xid(&mut self) -> Xid {
        loop {
            self.last_xid.0 = self.last_xid.0.wrapping_add(1);
            if self.place(self.last_xid).is_none() {
                return self.last_xid;
            }
        }
    }

    /// Records a call that is sent `now`. There must be room.
    pub fn start(&mut self, request: T, timer: Timer, now: Duration) -> Xid {
        let xid = self.fresh_xid();
        let timeout_at = Some(self.arm(timer, now, now));
        *self.place(xid) =
            Some(Pending { xid, request, started: now, timer, resends: 0, timeout_at });
        self.in_flight += 1;
        xid
    }

    /// Takes the call that a reply answers. A second reply, or a stranger's, finds none.
    pub fn finish(&mut self, xid: Xid, now: Duration) -> Option<Pending<T>> {
        let call = self.place(xid).take_if(|call| call.xid == xid)?;
        let out = self.out();
        if let Some(retry) = &mut self.retry {
            retry.note_reply(call.timer, now.saturating_sub(call.started), call.resends, out);
        }
        if call.timeout_at.is_none() {
            self.timed_out.retain(|&waiting| waiting != xid);
        }
        self.in_flight -= 1;
        Some(call)
    }

    /// Forgets every call.
    pub fn abandon(&mut self) {
        self.table.fill(None);
        self.timed_out.clear();
        self.in_flight = 0;
    }

    /// A call to send again `now`.
    pub fn next_resend(&mut self, now: Duration) -> Option<Pending<T>> {
        if now >= self.next_timeout {
            self.expire(now);
        }
        if !self.window_has_room() {
            return None;
        }
        let xid = self.timed_out.pop_front()?;
        let mut call = (*self.place(xid))?;
        call.resends += 1;
        call.timeout_at = Some(self.arm(call.timer, call.started, now));
        Some(*self.place(xid).insert(call))
    }

    fn expire(&mut self, now: Duration) {
        let Some(retry) = &mut self.retry else { return };
        self.next_timeout = Duration::MAX;
        for call in self.table.iter_mut().flatten() {
            if call.timeout_at.take_if(|at| *at <= now).is_some() {
                self.timed_out.push_back(call.xid);
                retry.note_timeout();
            }
            self.next_timeout = self.next_timeout.min(call.timeout_at.unwrap_or(Duration::MAX));
        }
        let last = self.last_xid.0;
        self.timed_out
            .make_contiguous()
            .sort_by_key(|xid| std::cmp::Reverse(last.wrapping_sub(xid.0)));
    }

    fn arm(&mut self, timer: Timer, started: Duration, now: Duration) -> Duration {
        let Some(retry) = &self.retry else { return Duration::MAX };
        let at = now.saturating_add(retry.timeout(timer, now.saturating_sub(started)));
        self.next_timeout = self.next_timeout.min(at);
        at
    }

    fn out(&self) -> usize {
        self.in_flight - self.timed_out.len()
    }

    fn window_has_room(&self) -> bool {
        self.retry.as_ref().is_none_or(|retry| retry.has_room(self.out()))
    }

    fn place(&mut self, xid: Xid) -> &mut Option<Pending<T>> {
        let mask = self.table.len() - 1;
        &mut self.table[xid.0 as usize & mask]
    }
}

#[cfg(test)]
#[path = "calls_tests.rs"]
mod tests;
