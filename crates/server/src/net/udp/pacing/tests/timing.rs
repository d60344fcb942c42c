//! When UDP replies leave, and what that does to the sockets at both ends.

use std::time::Duration;

use super::socket_model::{Profile, SMALL_BUFFER, World};
use crate::net::udp::pacing::transfer_size;
use crate::schedule::PacingMode::{Adaptive, Fixed};
use crate::schedule::tests::{KIB, MICROSECOND, MILLISECOND, SECOND, fairness};
use crate::schedule::{PacingConfig, PacingMode};

const LARGE_BUFFER: usize = 32 << 20;
const HOLD_LIMIT: Duration = Duration::from_millis(20);

/// Eight writers who are themselves the bottleneck, so that replies pile up on the way to them.
/// They have opened their windows one call at a time, and now the server's thread comes and goes.
fn busy_writers(mode: PacingMode, size: usize) -> World {
    let profile = Profile { link: (500 * MICROSECOND, u32::MAX), ..Profile::writer(1, size) };
    let mut world = World::new(mode, SMALL_BUFFER).with(8, profile);
    for depth in 1..=64 {
        world.clients.iter_mut().for_each(|client| client.profile.depth = depth);
        world.run(10 * MILLISECOND);
    }
    world.absence = 8 * MILLISECOND;
    // Only its first absence shows how wide the windows have become.
    world.run(2 * SECOND);
    world
}

#[test]
fn a_small_socket_never_overflows_while_its_reader_is_kept_from_running() {
    for size in [8 * KIB, 32 * KIB] {
        let mut world = busy_writers(Adaptive, size);
        let calls = world.run(SECOND);
        assert_eq!(world.drops, 0);
        assert!(calls > 5000, "{calls} calls");
        assert!(fairness(world.clients.iter().map(|client| client.answered)) > 0.98);
        assert!(world.longest_hold < HOLD_LIMIT);

        let mut world = busy_writers(Fixed, size);
        world.run(SECOND);
        assert!(world.drops > 100);
    }
}

#[test]
fn fewer_calls_get_credit_when_they_take_more_room_than_was_thought() {
    let mut world = busy_writers(Adaptive, 8 * KIB);
    world.frame_size = 8192;
    world.run(SECOND);
    let (first_drops, calls) = (world.drops, world.run(SECOND));
    // As the budget grows back, it finds the buffer's edge again now and then.
    assert!(first_drops > 0 && world.drops <= 2, "{first_drops}, then {}", world.drops);
    assert!(calls > 4000, "{calls} calls");
}

#[test]
fn no_reply_is_held_without_pressure() {
    let mut world = World::new(Adaptive, LARGE_BUFFER)
        .with(4, Profile::writer(16, 32 * KIB))
        .with(4, Profile::reader(16));
    assert!(world.run(SECOND / 2) > 20_000);
    assert_eq!((world.longest_hold, world.senders.counts().held), (Duration::ZERO, 0));
}

#[test]
fn a_client_that_falls_silent_or_cuts_its_window_does_not_slow_the_others() {
    for depth in [0, 1] {
        let mut world = World::new(Adaptive, SMALL_BUFFER).with(3, Profile::writer(16, 8 * KIB));
        world.run(SECOND / 10);
        let before = world.run(SECOND / 10);
        world.clients[..2].iter_mut().for_each(|client| client.profile.depth = depth);
        world.run(SECOND / 2);
        let after = world.run(SECOND / 10);
        assert!(after * 100 >= before * 95, "{after} calls, against {before}");
        assert!(world.longest_hold < HOLD_LIMIT);
    }
}

#[test]
fn replies_are_spaced_to_the_rate_of_a_slow_link() {
    // At 10, 100 and 1,000 Mbit/s.
    for each in [6656, 666, 67].map(|micros| micros * MICROSECOND) {
        let timeout = (40 * MILLISECOND).max(40 * each);
        let profile = Profile { in_batches: true, link: (each, 4), timeout, ..Profile::reader(32) };
        let run = |mode| {
            let mut world = World::new(mode, LARGE_BUFFER).with(1, profile);
            world.run(30 * timeout);
            let calls = world.run(100 * timeout);
            assert!(world.longest_hold < HOLD_LIMIT);
            let link_use = (each * calls as u32).div_duration_f64(100 * timeout);
            (link_use, world.clients[0].resends as f64 / calls as f64)
        };
        let (paced, unpaced) = (run(Adaptive), run(Fixed));
        assert!(paced.0 > 0.85 && unpaced.0 < 0.2, "{each:?}: {paced:?}, {unpaced:?}");
        assert!(paced.1 * 100.0 < unpaced.1, "{each:?}: {paced:?}, {unpaced:?}");
    }
}

#[test]
fn random_loss_does_not_slow_replies_down() {
    for loss in [0.001, 0.01, 0.1] {
        let profile = Profile { loss, ..Profile::reader(16) };
        let calls = |mode| World::new(mode, LARGE_BUFFER).with(1, profile).run(2 * SECOND);
        let (paced, unpaced) = (calls(Adaptive), calls(Fixed));
        assert!(paced * 100 >= unpaced * 85, "at {loss}: {paced} calls, against {unpaced}");
    }
}

#[test]
fn ten_thousand_clients_are_all_served_within_the_bounds() {
    let mut world = World::new(Adaptive, LARGE_BUFFER).with(10_000, Profile::writer(2, KIB));
    world.service = 50 * MICROSECOND;
    let calls = world.run(4 * SECOND);
    assert!(calls > 78_000, "{calls} calls");
    assert!(world.senders.counts().shed > 0 && world.longest_hold < HOLD_LIMIT);
    assert!(world.most_bytes <= PacingConfig::default().udp_total_bytes);
    assert_eq!(world.clients.iter().filter(|client| client.answered == 0).count(), 0);
}

#[test]
fn writes_shrink_until_three_first_bursts_fit_the_socket() {
    let sizes = [SMALL_BUFFER, 1 << 20, 2 << 20, LARGE_BUFFER].map(transfer_size);
    assert_eq!(sizes, [4096, 8192, 16_384, 32_768]);
}
