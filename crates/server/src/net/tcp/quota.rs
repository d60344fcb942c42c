//! The bound on one address's connections, which keeps one machine from taking them all.

use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

/// A Linux client opens at most 16 for a server.
const USUAL: usize = 1024;

pub(super) struct Quota {
    on_loopback: usize,
    elsewhere: usize,
    /// Bounded by the connections.
    open: Arc<Mutex<HashMap<IpAddr, usize>>>,
}

/// One connection's part of its address's quota, given back on drop.
pub(super) struct Permit {
    address: IpAddr,
    open: Arc<Mutex<HashMap<IpAddr, usize>>>,
}

impl Quota {
    /// `total` is the bound on all connections.
    pub fn new(configured: Option<usize>, total: usize) -> Self {
        Self {
            // There one address stands for every program on the machine.
            on_loopback: configured.unwrap_or(usize::MAX),
            elsewhere: configured.unwrap_or(USUAL.min(total.div_ceil(2))),
            open: Arc::default(),
        }
    }

    pub fn take(&self, address: IpAddr) -> Option<Permit> {
        let address = address.to_canonical();
        let limit = if address.is_loopback() { self.on_loopback } else { self.elsewhere };
        let mut open = self.open.lock();
        let count = open.entry(address).or_default();
        (*count < limit).then(|| {
            *count += 1;
            Permit { address, open: Arc::clone(&self.open) }
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.open.lock().entry(self.address) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(quota: &Quota, address: &str) -> Vec<Permit> {
        std::iter::from_fn(|| quota.take(address.parse().unwrap())).take(9000).collect()
    }

    #[test]
    fn by_default_only_other_machines_are_bounded_and_never_above_half() {
        let quota = Quota::new(None, 8192);
        let addresses = ["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2", "::ffff:127.0.0.1"];
        let permits = addresses.map(|address| fill(&quota, address));
        assert_eq!(permits.each_ref().map(Vec::len), [1024, 0, 1024, 9000]);
        drop(permits);
        assert!(quota.open.lock().is_empty());
        assert_eq!(fill(&Quota::new(None, 512), "192.0.2.1").len(), 256);
    }
}
