//! One connection's calls whose replies may yet be lost.

use std::collections::VecDeque;

use pacenfs_drc::Fingerprint;
use pacenfs_os::delivery::{Delivery, Probe};

use super::fate::{Fate, Progress};
use crate::rpc::Likeness;

/// A client resends first. So this many of a connection's first calls are remembered while it is
/// open, for originals that are read late.
const FIRST_CALLS: u64 = 256;

#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub call: Fingerprint,
    pub likeness: Likeness,
    /// How many its connection had listed before it.
    pub number: u64,
    pub xid: [u8; 4],
    pub progress: Progress,
    /// Its fate, from when that can change no more.
    pub settled: Option<Fate>,
}

#[derive(Default)]
pub(super) struct List {
    pub calls: VecDeque<Listed>,
    /// Those of the first calls that have left `calls`.
    pub first: Vec<(Likeness, u64)>,
    /// Taken away before the socket is closed.
    probe: Option<Probe>,
    is_closed: bool,
    has_asked_peer: bool,
    pub has_hung_up: bool,
    pub is_indexed: bool,
    /// Its client has come back from the same port. The cache answers it, and so must no other.
    pub is_superseded: bool,
}

impl List {
    pub fn new(probe: Option<Probe>) -> Self {
        Self { probe, ..Self::default() }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Fails if it is closed.
    pub fn push(&mut self, listed: Listed) -> bool {
        if !self.is_closed {
            self.calls.push_back(listed);
        }
        !self.is_closed
    }

    pub fn delivery(&self) -> Option<Delivery> {
        self.probe?.delivery()
    }

    pub fn fates(&self) -> impl Fn(&Listed) -> Fate + use<> {
        let (delivery, is_superseded) = (self.delivery(), self.is_superseded);
        move |listed| match listed.settled {
            _ if is_superseded => Fate::MayHaveArrived,
            Some(fate) => fate,
            None => listed.progress.fate(delivery, false),
        }
    }

    /// Has the kernel find out whether the client is still there.
    pub fn ask_peer(&mut self) {
        // Its connection learns this only when it has read that far.
        self.has_hung_up |= self.delivery().is_some_and(|it| it.has_hung_up);
        if !std::mem::replace(&mut self.has_asked_peer, true) {
            self.probe.into_iter().for_each(Probe::ask_peer);
        }
    }

    /// Removes the calls whose replies may have arrived, and the oldest of the rest beyond `most`.
    /// Returns the likenesses and numbers of those that must leave the index.
    pub fn prune(&mut self, most: usize) -> Vec<(Likeness, u64)> {
        let (fate, is_indexed, mut removed) = (self.fates(), self.is_indexed, Vec::new());
        let mut note = |&Listed { likeness, number, .. }: &Listed| {
            if number < FIRST_CALLS {
                self.first.push((likeness, number));
            } else if is_indexed {
                removed.push((likeness, number));
            }
        };
        self.calls.retain(|listed| {
            let stays = fate(listed) != Fate::MayHaveArrived;
            if !stays {
                note(listed);
            }
            stays
        });
        self.calls.drain(..self.calls.len().saturating_sub(most)).for_each(|it| note(&it));
        removed
    }

    /// Settles every fate. Unless it `is_abandoned`, the kernel goes on delivering to a client that
    /// is still there.
    pub fn close(&mut self, is_abandoned: bool) {
        let probe = self.probe.take();
        if std::mem::replace(&mut self.is_closed, true) || self.calls.is_empty() {
            return;
        }
        let (delivery, mut must_reset) = (probe.and_then(Probe::delivery), false);
        for listed in &mut self.calls {
            let is_lost = listed.progress.fate(delivery, is_abandoned) == Fate::Lost;
            must_reset |= is_lost && listed.progress.end.is_some();
            let is_lost = is_lost || listed.progress.end.is_none();
            listed.settled = Some(if is_lost { Fate::Lost } else { Fate::MayHaveArrived });
        }
        probe.filter(|_| must_reset).into_iter().for_each(Probe::abort);
    }

    /// The same for another connection, whose task would go on sending replies.
    pub fn cut_off(&mut self) {
        let probe = self.probe;
        self.close(true);
        probe.into_iter().for_each(Probe::abort);
    }
}
