//! The busiest clients, by the Space-Saving algorithm with exponential decay.
//!
//! The table never has more than `MAX_CLIENTS` entries. A new client replaces the least busy one and
//! inherits its work, so a client's work is never underestimated. Its reported counts start at zero.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::Duration;

const MAX_CLIENTS: usize = 64;
/// Work counts half as much towards a place in the table after this long.
const HALF_LIFE: Duration = Duration::from_secs(10);
/// A call weighs as much as this many bytes of data, as it does in the scheduler.
const CALL_BYTES: u64 = 4096;

/// What one address has asked for since it entered the table of the busiest. The figures come from
/// the calls that were timed, so under load they are estimates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientStats {
    /// Its address.
    pub address: IpAddr,
    /// Its finished calls.
    pub calls: u64,
    /// The file data that it has read.
    pub bytes_read: u64,
    /// The file data that it has written.
    pub bytes_written: u64,
}

impl ClientStats {
    pub(super) fn add(&mut self, more: &Self) {
        self.calls += more.calls;
        self.bytes_read += more.bytes_read;
        self.bytes_written += more.bytes_written;
    }

    fn work(&self) -> u64 {
        self.calls * CALL_BYTES + self.bytes_read + self.bytes_written
    }
}

#[derive(Default)]
pub(super) struct Busiest {
    /// Each with its recent work.
    clients: Vec<(ClientStats, u64)>,
    half_lives: u64,
}

impl Busiest {
    /// A client that is not in a full table takes the place of the least busy.
    pub fn add(&mut self, more: ClientStats, now: Duration) {
        self.decay(now);
        let known = self.clients.iter_mut().find(|(client, _)| client.address == more.address);
        if let Some((client, work)) = known {
            client.add(&more);
            *work += more.work();
        } else if self.clients.len() < MAX_CLIENTS {
            self.clients.push((more, more.work()));
        } else if let Some(least) = self.clients.iter_mut().min_by_key(|(_, work)| *work) {
            // It inherits the work, as in the Space-Saving algorithm, or the next would evict it.
            *least = (more, least.1 + more.work());
        }
    }

    pub fn list(&mut self) -> Vec<ClientStats> {
        self.clients.sort_by_key(|&(_, work)| Reverse(work));
        self.clients.iter().map(|&(client, _)| client).collect()
    }

    fn decay(&mut self, now: Duration) {
        let half_lives = now.as_secs() / HALF_LIFE.as_secs();
        if half_lives > self.half_lives {
            let halvings = (half_lives - self.half_lives).min(63);
            self.clients.iter_mut().for_each(|(_, work)| *work >>= halvings);
            self.half_lives = half_lives;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn client(number: u32, calls: u64) -> ClientStats {
        let address = Ipv4Addr::from_bits(number).into();
        ClientStats { address, calls, bytes_read: 0, bytes_written: 0 }
    }

    #[test]
    fn a_busy_client_keeps_its_count_in_a_crowd_of_passers_by() {
        let mut busiest = Busiest::default();
        for passer_by in 1..=10_000 {
            busiest.add(client(passer_by, 1), Duration::ZERO);
            if passer_by % 10 == 0 {
                busiest.add(client(0, 1), Duration::ZERO);
            }
        }
        let list = busiest.list();
        assert_eq!((list.len(), list[0]), (MAX_CLIENTS, client(0, 1000)));
    }

    #[test]
    fn a_client_that_has_gone_quiet_gives_way() {
        let mut busiest = Busiest::default();
        busiest.add(client(1, 1_000_000), Duration::ZERO);
        busiest.add(client(2, 10), Duration::from_secs(300));
        assert_eq!(busiest.list(), [client(2, 10), client(1, 1_000_000)]);
    }
}
