//! The busiest clients and users, by the Space-Saving algorithm with exponential decay.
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
    /// The time since its last call.
    pub idle: Duration,
}

/// The same for the calls that claim one user id, from whichever address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserStats {
    /// The id, before squashing.
    pub uid: u32,
    /// Its finished calls.
    pub calls: u64,
    /// The file data that it has read.
    pub bytes_read: u64,
    /// The file data that it has written.
    pub bytes_written: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub calls: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub last_call: Duration,
}

impl Load {
    pub(super) fn add(&mut self, more: &Self) {
        self.calls += more.calls;
        self.bytes_read += more.bytes_read;
        self.bytes_written += more.bytes_written;
        self.last_call = self.last_call.max(more.last_call);
    }

    fn work(&self) -> u64 {
        self.calls * CALL_BYTES + self.bytes_read + self.bytes_written
    }
}

pub(super) struct Busiest<K> {
    /// Each with its recent work.
    clients: Vec<(K, Load, u64)>,
    half_lives: u64,
}

impl<K: Copy + PartialEq> Busiest<K> {
    pub fn new() -> Self {
        Self { clients: Vec::new(), half_lives: 0 }
    }

    /// A client that is not in a full table takes the place of the least busy.
    pub fn add(&mut self, client: K, more: Load, now: Duration) {
        self.decay(now);
        if let Some((_, load, work)) = self.clients.iter_mut().find(|(known, ..)| *known == client)
        {
            load.add(&more);
            *work += more.work();
        } else if self.clients.len() < MAX_CLIENTS {
            self.clients.push((client, more, more.work()));
        } else if let Some(least) = self.clients.iter_mut().min_by_key(|(.., work)| *work) {
            // It inherits the work, as in the Space-Saving algorithm, or the next would evict it.
            *least = (client, more, least.2 + more.work());
        }
    }

    pub fn list(&mut self) -> Vec<(K, Load)> {
        self.clients.sort_by_key(|&(.., work)| Reverse(work));
        self.clients.iter().map(|&(client, load, _)| (client, load)).collect()
    }

    fn decay(&mut self, now: Duration) {
        let half_lives = now.as_secs() / HALF_LIFE.as_secs();
        if half_lives > self.half_lives {
            let halvings = (half_lives - self.half_lives).min(63);
            self.clients.iter_mut().for_each(|(.., work)| *work >>= halvings);
            self.half_lives = half_lives;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(calls: u64) -> Load {
        Load { calls, ..Load::default() }
    }

    #[test]
    fn a_busy_client_keeps_its_count_in_a_crowd_of_passers_by() {
        let mut busiest = Busiest::new();
        for passer_by in 1..=10_000 {
            busiest.add(passer_by, load(1), Duration::ZERO);
            if passer_by % 10 == 0 {
                busiest.add(0, load(1), Duration::ZERO);
            }
        }
        let list = busiest.list();
        assert_eq!((list.len(), list[0]), (MAX_CLIENTS, (0, load(1000))));
    }

    #[test]
    fn a_client_that_has_gone_quiet_gives_way() {
        let mut busiest = Busiest::new();
        busiest.add(1, load(1_000_000), Duration::ZERO);
        busiest.add(2, load(10), Duration::from_secs(300));
        assert_eq!(busiest.list(), [(2, load(10)), (1, load(1_000_000))]);
    }
}
