//! How UDP calls share their memory: dynamic thresholds, with a floor for each export.
//!
//! What an address and its port hold must together fit in the memory that is free. So the longest
//! queues are shed first, and a newcomer finds room. Where there are several exports, the last
//! eighth is split among them, so that calls which never end take no other export's part.

use std::hash::Hash;
use std::net::IpAddr;

use foldhash::HashMap;

use crate::rpc::ExportKey;

pub(super) struct Memory {
    total: usize,
    /// How many are served.
    pub exports: usize,
    used: usize,
    by_address: HashMap<IpAddr, usize>,
    by_export: HashMap<Option<ExportKey>, usize>,
}

impl Memory {
    pub fn new(total: usize) -> Self {
        let (by_address, by_export) = Default::default();
        Self { total, exports: 1, used: 0, by_address, by_export }
    }

    /// Takes `cost` if it fits. `of_port` is what the sender already holds.
    pub fn take(
        &mut self,
        export: Option<ExportKey>,
        address: IpAddr,
        of_port: usize,
        cost: usize,
    ) -> bool {
        let floors = if self.exports > 1 { self.total / 8 } else { 0 };
        let of_address = self.by_address.get(&address).copied().unwrap_or(0);
        let is_under_floor = || {
            let of_export = self.by_export.get(&export).copied().unwrap_or(0);
            // Calls that are about no export have a floor too. However low, it admits one call.
            floors > 0 && of_export <= (floors / (self.exports + 1)).saturating_sub(cost)
        };
        let fits = self.used + of_address + of_port + cost <= self.total - floors
            || self.used + cost <= self.total && is_under_floor();
        if fits {
            self.used += cost;
            *self.by_address.entry(address).or_default() += cost;
            *self.by_export.entry(export).or_default() += cost;
        }
        fits
    }

    pub fn give_back(&mut self, export: Option<ExportKey>, address: IpAddr, cost: usize) {
        self.used -= cost;
        subtract(&mut self.by_address, address, cost);
        subtract(&mut self.by_export, export, cost);
    }
}

fn subtract<K: Eq + Hash>(holders: &mut HashMap<K, usize>, key: K, cost: usize) {
    if let Some(bytes) = holders.get_mut(&key) {
        *bytes -= cost;
        if *bytes == 0 {
            holders.remove(&key);
        }
    }
}
