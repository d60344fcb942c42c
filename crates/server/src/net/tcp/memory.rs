//! The bound on the memory of all connections.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// What each connection may hold without asking. Small calls thus never wait for memory, and
/// touch no shared counter.
const ALLOWANCE: usize = 16 << 10;

/// Memory is taken from the pool in multiples of this.
const GRAIN: usize = 32 << 10;

pub(super) struct Pool {
    total: usize,
    per_connection: usize,
    used: AtomicUsize,
    refusals: AtomicU64,
}

impl Pool {
    pub fn new(total: usize, per_connection: usize) -> Self {
        Self { total, per_connection, used: AtomicUsize::new(0), refusals: AtomicU64::new(0) }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether all that is left is kept for connections with no call in flight.
    pub fn is_scarce(&self) -> bool {
        self.used() >= self.total / 2
    }
}

/// What one connection has taken from the pool.
pub(super) struct Account {
    pool: Arc<Pool>,
    taken: usize,
    own_refusals: u64,
}

impl Account {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { pool, taken: 0, own_refusals: 0 }
    }

    /// Asks to hold `bytes` in all.
    ///
    /// A connection's `only` call may use the whole pool. Further calls share half of it, and no
    /// connection gets more of that half than it leaves free. So clients that stop reading slow
    /// down their own growth, and leave room for everyone's next call.
    pub fn try_hold(&mut self, bytes: usize, only: bool) -> bool {
        self.try_hold_within(bytes, only, self.pool.total)
    }

    /// The same for a record that is still arriving. A few bytes can announce a large one, so such
    /// records leave a quarter of the pool to calls that are whole.
    pub fn try_hold_incomplete(&mut self, bytes: usize, only: bool) -> bool {
        self.try_hold_within(bytes, only, self.pool.total / 4 * 3)
    }

    fn try_hold_within(&mut self, bytes: usize, only: bool, most: usize) -> bool {
        let (pool, wanted) = (&*self.pool, share_of(bytes));
        if !only && bytes > pool.per_connection {
            return false;
        }
        if wanted <= self.taken {
            return true;
        }
        let bound = if only { most } else { (pool.total / 2).saturating_sub(wanted) };
        let grow = |used: usize| Some(used + wanted - self.taken).filter(|&used| used <= bound);
        let granted = pool.used.fetch_update(Relaxed, Relaxed, grow).is_ok();
        if granted {
            self.taken = wanted;
        } else if only {
            // A connection that has calls in flight is only slowed, which is no reason to close others.
            self.own_refusals += 1;
            pool.refusals.fetch_add(1, Relaxed);
        }
        granted
    }

    /// Records that the connection now holds `bytes`.
    pub fn settle(&mut self, bytes: usize) {
        let (before, after) = (self.taken, share_of(bytes));
        if after != before {
            self.pool.used.fetch_add(after.wrapping_sub(before), Relaxed);
            self.taken = after;
        }
    }

    /// If this one holds some of the pool, how often others have been refused their only call so far.
    pub fn rivals(&self) -> Option<u64> {
        (self.taken > 0).then(|| self.pool.refusals.load(Relaxed) - self.own_refusals)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.settle(0);
    }
}

fn share_of(bytes: usize) -> usize {
    bytes.saturating_sub(ALLOWANCE).next_multiple_of(GRAIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn announced_records_leave_room_for_whole_calls() {
        let pool = Arc::new(Pool::new(64 * MIB, 16 * MIB));
        let mut accounts: Vec<_> = (0..64).map(|_| Account::new(pool.clone())).collect();
        let granted = accounts.iter_mut().map(|account| account.try_hold_incomplete(MIB, true));
        assert_eq!(granted.filter(|&granted| granted).count(), 48);
        assert!(Account::new(pool).try_hold(MIB, true));
    }

    #[test]
    fn only_a_connection_that_gets_nothing_is_a_rival() {
        let pool = Arc::new(Pool::new(8 * MIB, 16 * MIB));
        let [mut holder, mut other] = [(); 2].map(|()| Account::new(pool.clone()));
        assert!(holder.try_hold(6 * MIB, true));
        assert!(!other.try_hold(MIB, false));
        assert_eq!(holder.rivals(), Some(0));
        assert!(!other.try_hold(4 * MIB, true));
        assert_eq!(holder.rivals(), Some(1));
    }
}
