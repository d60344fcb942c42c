//! Stores that never answer, and stores that are merely slow.

use proptest::prelude::*;

use super::hanging_model::{Call, World};
use super::store_model::Store;
use super::{KIB, MILLISECOND, SECOND, seeded};
use crate::schedule::bulkhead::MAX_WAITING;
use crate::schedule::{News, PacingConfig};

const MIB: usize = 1 << 20;

/// Two exports with a stream each, and how many calls they make in a second.
fn busy_world() -> (World, usize) {
    let mut world = World::new(6);
    world.stores.fill(Store::new(64, 15 * MILLISECOND));
    world.send(8, Call::stream(0, 0));
    world.send(8, Call::stream(1, 0));
    let rate = world.run(SECOND).answered;
    (world, rate)
}

#[track_caller]
fn assert_undisturbed(world: &mut World, rate: usize) {
    let period = world.run(10 * SECOND);
    assert!(period.answered >= rate * 10 * 98 / 100, "{} for {rate} a second", period.answered);
    assert!(period.longest_wait < 20 * MILLISECOND, "{:?}", period.longest_wait);
}

#[track_caller]
fn assert_empty(world: &World) {
    let stats = world.stats();
    assert_eq!((stats.queued_calls, stats.running_calls, world.reserve.used()), (0, 0, 0));
    assert!(world.socket.is_empty());
}

#[test]
fn a_thousand_calls_for_a_hung_file_delay_the_connection_once_and_briefly() {
    let (mut world, rate) = busy_world();
    world.hang(1000, Call::once(0, 1));
    let first = world.run(SECOND);
    assert!(first.longest_wait < 400 * MILLISECOND, "{:?}", first.longest_wait);
    assert_eq!((first.put_off, world.socket.len()), (0, 0));
    assert_undisturbed(&mut world, rate);
    assert!(world.hung.len() <= 24, "{}", world.hung.len());
    assert!(world.stats().queued_calls <= MAX_WAITING);

    world.send(1000, Call::once(0, 1));
    assert_undisturbed(&mut world, rate);
}

#[test]
fn calls_too_large_to_keep_are_put_off_once_their_file_is_stuck() {
    let (mut world, rate) = busy_world();
    world.hang(1000, Call { size: MIB, ..Call::once(0, 1) });
    assert_eq!(world.run(2 * SECOND).put_off, 0);
    assert!(world.run(SECOND).put_off > 900);
    assert_undisturbed(&mut world, rate);
}

#[test]
fn a_stream_that_hangs_midway_takes_no_more_than_it_had_in_flight() {
    let mut world = World::new(1);
    world.send(64, Call::stream(0, 1));
    world.run(SECOND);
    world.hang(1000, Call::once(0, 1));
    world.run(3600 * SECOND);
    assert!(world.hung.len() <= 64 + 16, "{}", world.hung.len());
}

#[test]
fn many_hung_files_leave_their_export_to_the_others() {
    let (mut world, rate) = busy_world();
    (1..=200).for_each(|file| world.hang(5, Call::once(0, file)));
    world.run(8 * SECOND);
    assert_undisturbed(&mut world, rate);
}

#[test]
fn several_exports_that_hang_wholly_leave_the_connection_to_the_others() {
    for size in [KIB, 32 * KIB, MIB] {
        let (mut world, rate) = busy_world();
        for export in 2..6 {
            (0..1000).for_each(|file| world.hang(1, Call { size, ..Call::once(export, file) }));
        }
        let news = world.run(20 * SECOND).news;
        assert_eq!(news.iter().filter(|&&news| news == News::Stuck(None)).count(), 4, "{size}");
        assert_undisturbed(&mut world, rate);
        assert!(world.hung.len() <= 4 * PacingConfig::default().max_running);
    }
}

#[test]
fn small_calls_for_a_hung_export_are_read_at_once() {
    let mut world = World::new(2);
    world.send(1, Call::stream(1, 0));
    (0..1000).for_each(|file| world.hang(1, Call::once(0, file)));
    let wait = world.run(SECOND).longest_wait;
    assert!(wait < 200 * MILLISECOND && world.socket.is_empty(), "{wait:?}");
}

#[test]
fn when_the_store_answers_again_every_call_ends_and_no_timer_is_left() {
    let mut world = World::new(1);
    world.hang(1000, Call::once(0, 7));
    let stuck = world.run(10 * SECOND);
    assert_eq!(stuck.news, [News::Stuck(Some(7))]);
    assert_eq!(world.bulkheads[0].stuck().iter().map(|it| it.topic).collect::<Vec<_>>(), [7]);
    world.recover();
    let recovered = world.run(SECOND);
    assert_eq!(recovered.news, [News::Recovered(Some(7))]);
    assert_eq!(recovered.answered + stuck.put_off, 1000);
    assert_empty(&world);
    assert_eq!(world.run(60 * SECOND).reviews, 0);
}

#[test]
fn a_file_works_again_though_its_hung_calls_never_end() {
    let mut world = World::new(1);
    world.hang(40, Call::once(0, 1));
    world.run(10 * SECOND);
    world.hanging.clear();
    world.run(10 * SECOND);
    world.send(500, Call::once(0, 1));
    let period = world.run(SECOND);
    assert_eq!((period.answered, period.put_off), (500, 0));
    assert_eq!(world.run(60 * SECOND).reviews, 0, "nothing waits, so nothing is watched");
}

#[test]
fn a_slow_store_is_kept_busy_and_puts_nothing_off() {
    for (parallelism, millis) in [(1, 15), (1, 400), (4, 900), (64, 200), (64, 1500), (64, 3000)] {
        for (files, depth) in [(1, 64), (8, 8)] {
            let mut world = World::new(1);
            world.stores[0] = Store::new(parallelism, millis * MILLISECOND);
            (0..files).for_each(|file| world.send(depth, Call::stream(0, file)));
            assert_eq!(world.run(40 * millis * MILLISECOND).put_off, 0);
            let period = world.run(200 * millis * MILLISECOND);
            let case = format!("{parallelism} at {millis} ms, {files} files: {}", period.answered);
            assert!(period.answered >= 180 * parallelism && period.put_off == 0, "{case}");
        }
    }
}

#[test]
fn a_deep_queue_at_a_slow_disk_is_neither_stuck_nor_let_in() {
    let mut world = World::new(1);
    world.stores[0] = Store::new(1, 300 * MILLISECOND);
    world.send(1000, Call::stream(0, 1));
    let period = world.run(600 * SECOND);
    assert_eq!((period.put_off, period.news, world.reserve.used()), (0, vec![], 0));
    assert!(world.stats().running_calls <= 32);
}

#[test]
fn one_stream_sits_out_any_pause() {
    for size in [4 * KIB, MIB] {
        let mut world = World::new(1);
        world.stores[0] = Store { stall: SECOND..60 * SECOND, ..Store::new(1, MILLISECOND) };
        world.send(64, Call { size, ..Call::stream(0, 1) });
        assert_eq!(world.run(61 * SECOND).put_off, 0);
    }
}

#[test]
fn after_a_pause_a_latecomer_does_not_wait_for_the_files_whole_queue() {
    let config = PacingConfig { min_running: 1, max_running: 1, ..PacingConfig::default() };
    let mut world = World::with(1, &config);
    world.hang(40, Call::once(0, 1));
    world.run(SECOND / 2);
    world.send(1, Call { host: 2, ..Call::once(0, 1) });
    world.run(SECOND / 2);
    world.recover();
    let hosts = world.run(SECOND).hosts;
    assert!(hosts.len() == 41 && hosts[..5].contains(&2), "{hosts:?}");
}

#[test]
fn withdrawn_calls_leave_nothing_behind() {
    let mut world = World::new(1);
    for _ in 0..100 {
        (0..3).for_each(|file| world.hang(20, Call::once(0, file)));
        world.run(60 * MILLISECOND);
        world.bulkheads[0].withdraw(|_, _| true);
        assert_eq!(world.stats().queued_calls, 0);
    }
    let hung = world.hung.len();
    world.recover();
    assert_eq!(world.run(SECOND).answered, hung);
    assert_empty(&world);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    #[test]
    fn every_call_is_handed_back_once_and_the_bounds_hold(
        steps in prop::collection::vec((0..8u8, 1..300usize, 0..12u32, 0..MIB, 0..3000u32), 1..20),
    ) {
        let (mut world, config) = (World::new(2), PacingConfig::default());
        let (mut sent, mut ended) = (0, 0);
        for (kind, count, file, size, pause) in steps {
            let call = Call { size, ..Call::once(count % 2, file) };
            match kind {
                0 => world.recover(),
                1 => ended += world.bulkheads[0].withdraw(|(call, _), _| call.file <= file).len(),
                2..5 => world.send(count, call),
                _ => world.hang(count, call),
            }
            sent += if kind >= 2 { count } else { 0 };
            let period = world.run(pause * MILLISECOND);
            ended += period.answered + period.put_off;
            prop_assert!(world.reserve.used() <= config.stuck_bytes);
            prop_assert!(world.stats().running_calls <= 2 * config.max_running);
        }
        world.recover();
        world.send(1, Call::once(0, 0));
        let period = world.run(60 * SECOND);
        prop_assert_eq!(ended + period.answered + period.put_off, sent + 1);
        assert_empty(&world);
    }
}
