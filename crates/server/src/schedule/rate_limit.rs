//! Rate limits on a client's bytes and calls per second, by virtual scheduling (GCRA).
//!
//! Each call is booked into the client's future: it may start once the calls before it would have
//! ended at the permitted rate. So calls are delayed in order, and none is refused.

use std::net::IpAddr;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use foldhash::HashMap;

/// A client that has been idle may run this far ahead of its rate.
const BURST: Duration = Duration::from_millis(100);
/// Past this many, the accounts of idle clients go; and if that is not enough, all do.
const MAX_ACCOUNTS: usize = 16_384;

/// Bytes and calls per second.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rates {
    pub bytes: Option<NonZeroU64>,
    pub calls: Option<NonZeroU32>,
}

impl Rates {
    pub fn is_limited(self) -> bool {
        self.bytes.is_some() || self.calls.is_some()
    }
}

/// A client has an account for each pair of rates, so a rule does not slow it down under another.
#[derive(Default)]
pub(crate) struct RateLimits(HashMap<(IpAddr, Rates), Account>);

#[derive(Default)]
struct Account {
    bytes: Rate,
    calls: Rate,
}

impl RateLimits {
    /// Books a call that reads or writes `bytes`, and returns how long it must wait.
    pub fn book(&mut self, client: IpAddr, rates: Rates, bytes: u64, now: Duration) -> Duration {
        if !rates.is_limited() {
            return Duration::ZERO;
        }
        if self.0.len() >= MAX_ACCOUNTS {
            self.0.retain(|_, account| account.bytes.0.max(account.calls.0) > now);
            if self.0.len() > MAX_ACCOUNTS / 2 {
                self.0.clear();
            }
        }
        let account = self.0.entry((client, rates)).or_default();
        // A call without data does not wait for the data before it.
        let for_bytes = account.bytes.spend(bytes, rates.bytes.filter(|_| bytes > 0), now);
        for_bytes.max(account.calls.spend(1, rates.calls.map(NonZeroU64::from), now))
    }

    /// Takes back the booking of a call that will not run.
    pub fn refund(&mut self, client: IpAddr, rates: Rates, bytes: u64) {
        if let Some(account) = self.0.get_mut(&(client, rates)) {
            account.bytes.refund(bytes, rates.bytes);
            account.calls.refund(1, rates.calls.map(NonZeroU64::from));
        }
    }
}

/// The time up to which one limit is spent.
#[derive(Default)]
pub(super) struct Rate(Duration);

impl Rate {
    /// When the next call may start.
    pub fn free_at(&self) -> Duration {
        self.0.saturating_sub(BURST)
    }

    /// Books `amount`, and returns how long it must wait.
    pub fn spend(
        &mut self,
        amount: u64,
        per_second: Option<NonZeroU64>,
        now: Duration,
    ) -> Duration {
        let Some(per_second) = per_second else { return Duration::ZERO };
        let wait = self.free_at().saturating_sub(now);
        self.0 = now.max(self.0) + time_for(amount, per_second);
        wait
    }

    fn refund(&mut self, amount: u64, per_second: Option<NonZeroU64>) {
        self.0 =
            self.0.saturating_sub(per_second.map_or(Duration::ZERO, |it| time_for(amount, it)));
    }
}

fn time_for(amount: u64, per_second: NonZeroU64) -> Duration {
    Duration::from_nanos(amount.saturating_mul(1_000_000_000) / per_second)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
    const OTHER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
    const ZERO: Duration = Duration::ZERO;

    fn rates(bytes: u64, calls: u32) -> Rates {
        Rates { bytes: NonZeroU64::new(bytes), calls: NonZeroU32::new(calls) }
    }

    /// When the last of `calls` starts, if each is sent as soon as the one before it may start.
    fn last_start(rates: Rates, bytes: u64, calls: usize) -> Duration {
        let mut limits = RateLimits::default();
        (0..calls).fold(ZERO, |now, _| now + limits.book(CLIENT, rates, bytes, now))
    }

    #[test]
    fn the_tighter_limit_sets_the_rate() {
        assert_eq!(last_start(rates(1000, 0), 100, 101), Duration::from_secs(10) - BURST);
        assert_eq!(last_start(rates(1000, 5), 100, 101), Duration::from_secs(20) - BURST);
        assert_eq!(last_start(rates(1000, 50), 100, 101), Duration::from_secs(10) - BURST);
        assert_eq!(last_start(rates(0, 0), 100, 101), ZERO);
    }

    #[test]
    fn a_debt_delays_only_that_clients_data() {
        let (mut limits, limited) = (RateLimits::default(), rates(1000, 0));
        assert_eq!(limits.book(CLIENT, limited, 5000, ZERO), ZERO);
        assert_eq!(limits.book(CLIENT, limited, 0, ZERO), ZERO);
        assert_eq!(limits.book(OTHER, limited, 1, ZERO), ZERO);
        assert_eq!(limits.book(CLIENT, limited, 1, ZERO), Duration::from_secs(5) - BURST);
    }

    #[test]
    fn idle_time_is_not_saved_up() {
        let (mut limits, later) = (RateLimits::default(), Duration::from_secs(3600));
        limits.book(CLIENT, rates(0, 1), 0, ZERO);
        assert_eq!(limits.book(CLIENT, rates(0, 1), 0, later), ZERO);
        assert_eq!(limits.book(CLIENT, rates(0, 1), 0, later), Duration::from_secs(1) - BURST);
    }

    #[test]
    fn many_clients_cannot_grow_the_table() {
        let mut limits = RateLimits::default();
        for number in 0..3 * MAX_ACCOUNTS as u32 {
            limits.book(Ipv4Addr::from_bits(number).into(), rates(0, 1), 0, ZERO);
            assert!(limits.0.len() <= MAX_ACCOUNTS);
        }
    }
}
