//! The open connections by address, for an administrator to count and to close.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::newcomers::Control;

#[derive(Default)]
pub(crate) struct Roster(Mutex<Vec<(IpAddr, Weak<Control>)>>);

impl Roster {
    /// Keeps at most twice as many entries as connections are `open`, and one.
    pub(super) fn add(&self, address: IpAddr, control: &Arc<Control>, open: usize) {
        let mut all = self.0.lock();
        if all.len() > 2 * open {
            all.retain(|(_, control)| control.strong_count() > 0);
        }
        all.push((address.to_canonical(), Arc::downgrade(control)));
    }

    pub fn counts(&self) -> BTreeMap<IpAddr, usize> {
        let mut counts = BTreeMap::new();
        self.open().into_iter().for_each(|(address, _)| *counts.entry(address).or_default() += 1);
        counts
    }

    /// The calls that have started still run.
    pub fn close(&self, address: IpAddr) {
        self.open().iter().filter(|(from, _)| *from == address).for_each(|(_, it)| it.displace());
    }

    fn open(&self) -> Vec<(IpAddr, Arc<Control>)> {
        let all = self.0.lock();
        let alive =
            all.iter().filter_map(|(address, control)| Some((*address, control.upgrade()?)));
        alive.filter(|(_, control)| !control.is_displaced()).collect()
    }
}
