//! Who gets the store, and how many calls it is given at once.

use std::collections::VecDeque;
use std::num::NonZeroU32;

use proptest::prelude::*;

use super::store_model::{Client, Store, World};
use super::{KIB, MICROSECOND, MILLISECOND, SECOND, address, fairness, seeded};
use crate::schedule::PacingMode::{Adaptive, Fixed, Off};
use crate::schedule::lane::Lane;
use crate::schedule::{PacingConfig, PacingStats, cost};

/// 1,000 calls a second, one at a time.
fn disk() -> Store {
    Store::new(1, MILLISECOND)
}

/// 2,000 calls a second, but only with 100 at once.
fn bucket() -> Store {
    Store::new(100, 50 * MILLISECOND)
}

fn equals(count: usize, depth: usize) -> impl Iterator<Item = Client> {
    (0..count).map(move |host| Client::new(host, depth))
}

#[track_caller]
fn assert_near(measured: f64, expected: f64, tolerance: f64) {
    assert!((measured / expected - 1.0).abs() <= tolerance, "{measured} is not near {expected}");
}

#[test]
fn a_client_with_8_calls_in_flight_gets_as_much_as_one_with_128() {
    for reports_every in [0, 3].map(|millis| millis * MILLISECOND) {
        let shares = |mode| {
            let clients = [Client::new(1, 128), Client::new(2, 8)];
            let store = Store { reports_every, ..disk() };
            fairness(World::new(mode, store, clients).run(10 * SECOND).calls)
        };
        assert!(shares(Adaptive) > 0.97, "{reports_every:?}: {}", shares(Adaptive));
        assert!(shares(Off) < 0.6, "{reports_every:?}: {}", shares(Off));
    }
}

#[test]
fn slots_wait_a_while_for_a_client_whose_calls_all_ended_together() {
    let lane = Lane::new(&PacingConfig { mode: Fixed, ..PacingConfig::default() });
    let send = |host, calls| -> VecDeque<_> {
        let one = |_| lane.enqueue(address(host, 1).into(), NonZeroU32::MIN, 4 * KIB, (), SECOND);
        (0..calls).flat_map(one).collect()
    };
    let end = |(slot, ())| lane.leave(slot, SECOND, || false);
    let (light, mut heavy) = (send(1, 8), send(2, 100));
    assert_eq!((light.len(), heavy.len()), (8, 8));

    assert_eq!(light.into_iter().flat_map(end).count(), 0, "the deep queue took its slots");
    let light = send(1, 8);
    assert_eq!(light.len(), 8, "it got them back at once");
    assert_eq!(light.into_iter().flat_map(end).count(), 0);

    for _ in 0..20 {
        let oldest = heavy.pop_front().unwrap();
        heavy.extend(end(oldest));
    }
    assert_eq!(heavy.len(), 16, "they are not kept for ever");
}

#[test]
fn shares_become_fair_when_a_fast_store_turns_slow() {
    let clients = [Client::new(1, 128), Client::new(2, 8)];
    let mut world = World::new(Adaptive, Store::new(1, 10 * MICROSECOND), clients);
    world.run(200 * MILLISECOND);
    assert!(world.lane.limit() >= 128, "a fast store needs no queue");
    world.store.service = MILLISECOND;
    world.run(2 * SECOND);
    assert!(fairness(world.run(2 * SECOND).calls) > 0.98);
}

#[test]
fn an_address_gains_nothing_by_using_many_ports() {
    let ports = (0..10).map(|port| Client { from: address(2, port), ..Client::new(2, 16) });
    let mut world = World::new(Adaptive, disk(), ports.chain([Client::new(1, 32)]));
    let calls = world.run(10 * SECOND).calls;
    assert_near(calls[..10].iter().sum::<usize>() as f64, calls[10] as f64, 0.03);
    assert!(fairness(calls[..10].iter().copied()) > 0.99);
}

#[test]
fn large_and_small_calls_share_the_store_by_cost() {
    let sizes = [4 * KIB, 64 * KIB];
    let clients = [0, 1].map(|host| Client { size: sizes[host], ..Client::new(host, 64) });
    let calls = World::new(Adaptive, disk(), clients).run(10 * SECOND).calls;
    let [small, large] = [0, 1].map(|host| (calls[host] * cost(sizes[host], 0)) as f64);
    assert_near(small, large, 0.1);
}

#[test]
fn weights_set_the_shares() {
    let clients = [1, 2, 5].map(|weight| Client { weight, ..Client::new(weight as usize, 64) });
    let calls = World::new(Adaptive, disk(), clients).run(10 * SECOND).calls;
    for (calls, share) in calls.into_iter().zip([1250.0, 2500.0, 6250.0]) {
        assert_near(calls as f64, share, 0.05);
    }
}

#[test]
fn none_of_ten_thousand_clients_starves() {
    let clients = (0..10_000).map(|host| Client::new(host, if host % 100 == 0 { 64 } else { 2 }));
    let mut world = World::new(Adaptive, Store::new(1, 200 * MICROSECOND), clients);
    world.run(SECOND);
    let period = world.run(10 * SECOND);
    assert!(period.calls.iter().all(|calls| (4..=6).contains(calls)));
    assert_near(period.per_second, 5000.0, 0.02);
}

#[test]
fn a_light_client_waits_for_one_round_and_not_for_the_backlog() {
    let light = Client { size: 0, ..Client::new(99, 1) };
    let wait = |mode| {
        let mut world = World::new(mode, disk(), equals(8, 64).chain([light]));
        world.run(SECOND);
        world.run(5 * SECOND).longest_wait[8]
    };
    assert!(wait(Adaptive) < 40 * MILLISECOND, "{:?}", wait(Adaptive));
    assert!(wait(Off) > 500 * MILLISECOND);
}

#[test]
fn calls_that_are_stuck_in_the_store_keep_no_other_client_out() {
    let stuck = Client { is_stuck: true, ..Client::new(1, 64) };
    let mut world = World::new(Adaptive, disk(), [stuck, Client::new(2, 16)]);
    assert_near(world.run(SECOND).per_second, 1000.0, 0.05);
}

#[test]
fn the_limit_rises_to_fill_a_store_of_high_latency() {
    let rate = |mode| {
        let mut world = World::new(mode, bucket(), equals(8, 64));
        world.run(3 * SECOND);
        let period = world.run(30 * SECOND);
        assert!(period.most_in_store <= 300, "{}", period.most_in_store);
        period.per_second
    };
    assert_near(rate(Adaptive), 2000.0, 0.05);
    assert_near(rate(Fixed), 320.0, 0.05);
}

#[test]
fn writes_that_can_share_a_sync_are_not_split_up() {
    for depth in [16, 64] {
        let store = Store { groups: true, ..Store::new(1, 8 * MILLISECOND) };
        let mut world = World::new(Adaptive, store, equals(1, depth));
        world.run(2 * SECOND);
        // With no limit at all, half of the writes gather while the other half are synced.
        let per_sync = world.run(4 * SECOND).per_second * 0.008;
        assert!(per_sync >= 0.9 * depth as f64 / 2.0, "{per_sync} of {depth}");
    }
}

#[test]
fn the_rate_settles_and_recovers_within_a_second_of_a_stall() {
    for (mut store, rate) in [(disk(), 1000.0), (Store::new(64, 10 * MILLISECOND), 6400.0)] {
        store.stall = 5 * SECOND..7 * SECOND;
        let mut world = World::new(Adaptive, store, equals(100, 16));
        for _ in ["before the stall", "after it"] {
            world.run(SECOND);
            for _ in 0..8 {
                assert_near(world.run(SECOND / 2).per_second, rate, 0.1);
            }
            world.run(2 * SECOND);
        }
    }
}

fn any_client() -> impl Strategy<Value = Client> {
    (0..4usize, 0..3usize, 1..64usize, 0..128 * KIB, 1..4u32).prop_map(
        |(host, port, depth, size, weight)| Client {
            from: address(host, port),
            depth,
            size,
            weight,
            is_stuck: false,
        },
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn whoever_arrives_is_served_and_the_store_stays_busy_and_bounded(
        arrivals in prop::collection::vec((any_client(), 0..200u32), 1..12),
        parallelism in 1..8usize,
    ) {
        let mut world = World::new(Adaptive, Store::new(parallelism, 4 * MILLISECOND), []);
        for &(client, pause) in &arrivals {
            world.add(client);
            let period = world.run(pause * MILLISECOND);
            prop_assert!(period.most_in_store <= PacingConfig::default().max_running);
        }
        // One port's queue is first come, first served, so its clients may wait for each other.
        let period = world.run(15 * SECOND / parallelism as u32);
        prop_assert!(period.calls.iter().all(|&calls| calls > 0), "{:?}", period.calls);
        let mut stats = PacingStats::default();
        world.lane.report(&mut stats);
        prop_assert!(stats.queued_calls == 0 || stats.running_calls >= world.lane.limit());
    }
}
