//! Ceilings on a client's bytes and calls per second.
//!
//! Each call is booked into the client's future: it may start once the calls before it would have
//! ended at the permitted rate. So calls are delayed in order, and none is refused.

use std::net::IpAddr;
use std::num::NonZeroU64;
use std::time::Duration;

use foldhash::HashMap;

use crate::export::Share;

/// A client that has been idle may run this far ahead of its rate.
const BURST: Duration = Duration::from_millis(100);
/// Past this many, the accounts of idle clients go; and if that is not enough, all do.
const MAX_ACCOUNTS: usize = 16_384;

/// Bytes and calls per second.
type Rates = (Option<NonZeroU64>, Option<NonZeroU64>);

/// A client has an account for each pair of rates, so a rule does not slow it down under another.
#[derive(Default)]
pub(crate) struct Ceilings(HashMap<(IpAddr, Rates), Account>);

/// The times up to which each rate is spent.
#[derive(Default)]
struct Account {
    bytes: Duration,
    calls: Duration,
}

impl Ceilings {
    /// Books a call that reads or writes `bytes`, and returns how long it must wait.
    pub fn book(&mut self, client: IpAddr, share: Share, bytes: u64, now: Duration) -> Duration {
        if self.0.len() >= MAX_ACCOUNTS {
            self.0.retain(|_, account| account.bytes.max(account.calls) > now);
            if self.0.len() > MAX_ACCOUNTS / 2 {
                self.0.clear();
            }
        }
        let (byte_rate, call_rate) =
            (share.bytes_per_second, share.calls_per_second.map(NonZeroU64::from));
        let account = self.0.entry((client, (byte_rate, call_rate))).or_default();
        // A call without data does not wait for the data before it.
        let for_bytes = spend(&mut account.bytes, bytes, byte_rate.filter(|_| bytes > 0), now);
        for_bytes.max(spend(&mut account.calls, 1, call_rate, now))
    }
}

fn spend(
    spent_until: &mut Duration,
    amount: u64,
    per_second: Option<NonZeroU64>,
    now: Duration,
) -> Duration {
    let Some(per_second) = per_second else { return Duration::ZERO };
    let start = now.max(*spent_until);
    *spent_until = start + Duration::from_nanos(amount.saturating_mul(1_000_000_000) / per_second);
    start.saturating_sub(now + BURST)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::num::NonZeroU32;

    use super::*;

    const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
    const OTHER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
    const ZERO: Duration = Duration::ZERO;

    fn share(bytes: u64, calls: u32) -> Share {
        Share {
            bytes_per_second: NonZeroU64::new(bytes),
            calls_per_second: NonZeroU32::new(calls),
            ..Share::default()
        }
    }

    /// When the last of `calls` starts, if each is sent as soon as the one before it may start.
    fn last_start(share: Share, bytes: u64, calls: usize) -> Duration {
        let mut ceilings = Ceilings::default();
        (0..calls).fold(ZERO, |now, _| now + ceilings.book(CLIENT, share, bytes, now))
    }

    #[test]
    fn the_tighter_ceiling_sets_the_rate() {
        assert_eq!(last_start(share(1000, 0), 100, 101), Duration::from_secs(10) - BURST);
        assert_eq!(last_start(share(1000, 5), 100, 101), Duration::from_secs(20) - BURST);
        assert_eq!(last_start(share(1000, 50), 100, 101), Duration::from_secs(10) - BURST);
        assert_eq!(last_start(share(0, 0), 100, 101), ZERO);
    }

    #[test]
    fn a_debt_delays_only_that_clients_data() {
        let (mut ceilings, limited) = (Ceilings::default(), share(1000, 0));
        assert_eq!(ceilings.book(CLIENT, limited, 5000, ZERO), ZERO);
        assert_eq!(ceilings.book(CLIENT, limited, 0, ZERO), ZERO);
        assert_eq!(ceilings.book(OTHER, limited, 1, ZERO), ZERO);
        assert_eq!(ceilings.book(CLIENT, limited, 1, ZERO), Duration::from_secs(5) - BURST);
    }

    #[test]
    fn idle_time_is_not_saved_up() {
        let (mut ceilings, later) = (Ceilings::default(), Duration::from_secs(3600));
        ceilings.book(CLIENT, share(0, 1), 0, ZERO);
        assert_eq!(ceilings.book(CLIENT, share(0, 1), 0, later), ZERO);
        assert_eq!(ceilings.book(CLIENT, share(0, 1), 0, later), Duration::from_secs(1) - BURST);
    }

    #[test]
    fn many_clients_cannot_grow_the_table() {
        let mut ceilings = Ceilings::default();
        for number in 0..3 * MAX_ACCOUNTS as u32 {
            ceilings.book(Ipv4Addr::from_bits(number).into(), share(0, 1), 0, ZERO);
            assert!(ceilings.0.len() <= MAX_ACCOUNTS);
        }
    }
}
