//! What UDP senders may keep in the server, whatever they send.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use pacenfs_xdr::rpc::Xid;
use proptest::prelude::*;

use super::socket_model::SMALL_BUFFER;
use crate::net::udp::pacing::{Demand, Senders};
use crate::rpc::ExportKey;
use crate::schedule::tests::{KIB, MICROSECOND, MILLISECOND, address, seeded};
use crate::schedule::{PacingConfig, cost};

fn demand(from: SocketAddr, xid: usize, message_len: usize) -> Demand {
    Demand { from, export: None, xid: Xid(xid as u32), message_len, reply_len: 128 }
}

#[test]
fn a_flood_from_many_ports_leaves_room_for_others() {
    let (config, now) = (PacingConfig::default(), Instant::now());
    let mut senders = Senders::<(), ()>::new(&config, SMALL_BUFFER, now);
    for xid in 0..60_000 {
        senders.admit(demand(address(1, xid), xid, 64), now);
    }
    assert!(senders.bytes() <= config.udp_total_bytes / 2 && senders.counts().shed > 50_000);
    for xid in 0..config.udp_client_calls {
        assert!(senders.admit(demand(address(2, 1), xid, 32 * KIB + 200), now).is_some());
    }
}

#[test]
fn on_a_small_socket_a_writers_first_call_waits_for_the_rest_of_its_burst() {
    for (capacity, len, waits) in
        [(SMALL_BUFFER, 4 * KIB, true), (SMALL_BUFFER, 200, false), (32 << 20, 32 * KIB, false)]
    {
        let now = Instant::now();
        let mut senders = Senders::<(), ()>::new(&PacingConfig::default(), capacity, now);
        let ticket = senders.admit(demand(address(1, 1), 1, len), now).unwrap();
        senders.start(ticket, ());
        let wake = senders.release(now);
        assert_eq!(senders.next_to_start().is_none(), waits);
        assert_eq!(wake, waits.then_some(now + 2 * MILLISECOND));
        senders.release(now + 2 * MILLISECOND);
        assert_eq!(senders.next_to_start().is_some(), waits);
    }
}

#[test]
fn the_longest_queues_of_an_address_are_shed_and_not_its_newcomer() {
    let now = Instant::now();
    let mut senders = Senders::<(), ()>::new(&PacingConfig::default(), SMALL_BUFFER, now);
    for xid in 0..12 * 128 {
        senders.admit(demand(address(1, xid % 12), xid, 32 * KIB), now);
    }
    assert!(senders.counts().shed > 0);
    for xid in 0..16 {
        assert!(senders.admit(demand(address(1, 12), xid, 32 * KIB), now).is_some());
    }
}

#[test]
fn exports_that_never_answer_leave_room_for_another() {
    let (config, now) = (PacingConfig::default(), Instant::now());
    let mut senders = Senders::<(), ()>::new(&config, SMALL_BUFFER, now);
    senders.set_export_count(4);
    let mut xids = 0..;
    let mut admitted = |export, hosts: usize, ports: usize| {
        let calls = xids.by_ref().take(20 * hosts * ports).map(|xid| {
            let from = address(1 + xid % hosts, xid / hosts % ports);
            Demand { export: Some(export), ..demand(from, xid, 32 * KIB) }
        });
        calls.filter_map(|call| senders.admit(call, now)).count()
    };
    for _ in 0..3 {
        admitted(ExportKey::unique(), 100, 2);
    }
    assert_eq!(admitted(ExportKey::unique(), 1, 1), 20, "its sender also waits for the others");
    assert!(senders.bytes() <= config.udp_total_bytes);
}

#[test]
fn a_sender_that_is_shed_more_than_answered_keeps_few_calls_in_the_store() {
    let (config, now) = (PacingConfig::default(), Instant::now());
    let mut senders = Senders::<(), ()>::new(&config, 64 << 20, now);
    let (mut running, mut xids) = (VecDeque::new(), 0..);
    let mut exchange = |calls_per_reply, replies| {
        for _ in 0..replies {
            for xid in xids.by_ref().take(calls_per_reply) {
                let ticket = senders.admit(demand(address(1, 1), xid, KIB), now);
                ticket.into_iter().for_each(|ticket| senders.start(ticket, ()));
            }
            running.extend(std::iter::from_fn(|| senders.next_to_start()));
            senders.answer(running.pop_front().unwrap().0, 128, (), now);
        }
        running.len()
    };
    assert!(exchange(6, 1000) <= 3);
    // Once it sends a call for each reply, all of its calls run again.
    assert!(exchange(1, 1000) >= config.udp_client_calls - 2);
}

#[test]
fn senders_that_come_and_go_do_not_grow_the_table() {
    let config = PacingConfig { udp_total_bytes: 256 * KIB, ..PacingConfig::default() };
    let now = Instant::now();
    let mut senders = Senders::<(), ()>::new(&config, SMALL_BUFFER, now);
    for host in 0..10_000 {
        let ticket = senders.admit(demand(address(host, 1), 1, 64), now).unwrap();
        senders.answer(ticket, 128, (), now);
        assert_eq!(senders.replies_to_send().count(), 1);
        assert!(senders.known() <= 64);
    }
}

#[derive(Clone, Debug)]
enum Step {
    Send { from: SocketAddr, len: usize, count: usize },
    Finish(usize),
    Wait(Duration),
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (0..6usize, 0..3usize, 64..33 * KIB, 1..40usize).prop_map(|(host, port, len, count)| {
            Step::Send { from: address(host, port), len, count }
        }),
        (1..60usize).prop_map(Step::Finish),
        (0..30_000u32).prop_map(|micros| Step::Wait(micros * MICROSECOND)),
    ]
}

/// Keeps its own account of the calls that have not been answered.
struct Ledger {
    senders: Senders<Demand, (Demand, Instant)>,
    open: HashMap<Xid, Demand>,
    now: Instant,
    xids: usize,
}

impl Ledger {
    fn take(&mut self, step: Step) {
        match step {
            Step::Send { from, len, count } => (0..count).for_each(|_| self.send(from, len)),
            Step::Finish(count) => (0..count).for_each(|_| self.finish()),
            Step::Wait(time) => {
                let end = self.now + time;
                while self.now < end {
                    self.now = self.release().unwrap_or(end).min(end);
                }
            }
        }
        self.release();
    }

    fn send(&mut self, from: SocketAddr, len: usize) {
        self.xids += 1;
        let demand = demand(from, self.xids, len);
        if let Some(ticket) = self.senders.admit(demand, self.now) {
            self.open.insert(demand.xid, demand);
            self.senders.start(ticket, demand);
        }
    }

    fn finish(&mut self) {
        if let Some((ticket, demand)) = self.senders.next_to_start() {
            self.senders.answer(ticket, demand.reply_len, (demand, self.now), self.now);
        }
    }

    fn release(&mut self) -> Option<Instant> {
        let wake = self.senders.release(self.now);
        for (demand, ready) in self.senders.replies_to_send() {
            assert!(self.open.remove(&demand.xid).is_some(), "a reply left twice");
            assert!(self.now - ready < 20 * MILLISECOND, "a reply was held too long");
        }
        assert!(wake.is_none_or(|wake| wake > self.now), "the thread would spin");
        wake
    }

    fn check(&self, config: &PacingConfig) {
        let mut by_sender = HashMap::<_, (usize, usize)>::new();
        for demand in self.open.values() {
            let (calls, bytes) = by_sender.entry(demand.from).or_default();
            *calls += 1;
            *bytes += cost(demand.message_len, demand.reply_len);
            assert!(*calls <= config.udp_client_calls && *bytes <= config.udp_client_bytes);
        }
        assert_eq!(
            self.senders.bytes(),
            by_sender.values().map(|&(_, bytes)| bytes).sum::<usize>()
        );
        assert!(self.senders.bytes() <= config.udp_total_bytes);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_bounds_hold_and_every_admitted_call_is_answered_once(
        steps in prop::collection::vec(any_step(), 1..120),
    ) {
        let config = PacingConfig {
            udp_client_calls: 24,
            udp_client_bytes: 512 * KIB,
            udp_total_bytes: 2048 * KIB,
            ..PacingConfig::default()
        };
        let now = Instant::now();
        let senders = Senders::new(&config, SMALL_BUFFER, now);
        let mut ledger = Ledger { senders, open: HashMap::new(), now, xids: 0 };
        for step in steps {
            ledger.take(step);
            ledger.check(&config);
        }
        for _ in 0..config.udp_client_calls {
            ledger.take(Step::Finish(ledger.open.len()));
            ledger.take(Step::Wait(20 * MILLISECOND));
        }
        prop_assert!(ledger.open.is_empty());
        prop_assert_eq!(ledger.release(), None, "an idle server has no timer");
    }
}
