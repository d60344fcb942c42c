//! The UDP client's behaviour, in virtual time.

use super::*;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn windowless(slots: usize, floor: Duration) -> Calls<()> {
    Calls::new(slots, Some(RetryPolicy { floor, has_window: false, has_jitter: false }))
}

fn fill(calls: &mut Calls<()>, now: Duration) -> Vec<Xid> {
    std::iter::from_fn(|| calls.has_room().then(|| calls.start((), Timer::Read, now))).collect()
}

fn measure(calls: &mut Calls<()>, round_trip: Duration) {
    for _ in 0..50 {
        let xid = calls.start((), Timer::Read, ms(0));
        calls.finish(xid, round_trip).unwrap();
    }
}

/// The milliseconds up to `until` at which a call sent at zero, and never answered, is resent.
fn resend_times(calls: &mut Calls<()>, timer: Timer, until: u64) -> Vec<u64> {
    calls.start((), timer, ms(0));
    (0..=until).filter(|&now| calls.next_resend(ms(now)).is_some()).collect()
}

/// A client with Linux's defaults, after enough replies to open its window.
fn warmed_up() -> Calls<()> {
    let mut calls =
        Calls::new(16, Some(RetryPolicy { has_jitter: false, ..RetryPolicy::default() }));
    let mut out = VecDeque::new();
    for _ in 0..200 {
        out.extend(fill(&mut calls, ms(0)));
        calls.finish(out.pop_front().unwrap(), ms(0));
    }
    out.into_iter().for_each(|xid| _ = calls.finish(xid, ms(0)));
    calls
}

#[test]
fn before_any_reply_the_timeout_is_the_mounts() {
    assert_eq!(resend_times(&mut windowless(1, ms(40)), Timer::Read, 4000), [1100, 3300]);
}

#[test]
fn the_timeout_is_the_round_trip_plus_the_floor() {
    let mut calls = windowless(1, ms(40));
    measure(&mut calls, ms(10));
    assert_eq!(resend_times(&mut calls, Timer::Read, 100), [50, 100]);
}

#[test]
fn reads_say_nothing_about_the_timeout_of_other_procedures() {
    for timer in [Timer::Commit, Timer::Fixed] {
        let mut calls = windowless(1, ms(40));
        measure(&mut calls, ms(1));
        assert_eq!(resend_times(&mut calls, timer, 1200), [1100]);
    }
}

#[test]
fn a_stalled_call_is_resent_eleven_times_before_it_backs_off() {
    let times = resend_times(&mut warmed_up(), Timer::Read, 1500);
    assert_eq!(times[9..], [1000, 1100, 1300, 1500]);
}

#[test]
fn a_resent_call_gives_no_sample_and_doubles_the_next_timeout() {
    let mut calls = windowless(1, ms(40));
    measure(&mut calls, ms(10));
    let xid = calls.start((), Timer::Read, ms(0));
    assert_eq!(calls.next_resend(ms(50)).unwrap().xid, xid);
    assert_eq!(calls.finish(xid, ms(90)).unwrap().started, ms(0));
    assert_eq!(resend_times(&mut calls, Timer::Read, 150), [100]);
}

#[test]
fn the_window_opens_from_one_call_to_all_the_slots() {
    assert_eq!(fill(&mut Calls::new(16, Some(RetryPolicy::default())), ms(0)).len(), 1);
    assert_eq!(fill(&mut warmed_up(), ms(0)).len(), 16);
}

#[test]
fn a_timeout_halves_the_window() {
    let mut calls = warmed_up();
    let lost = calls.start((), Timer::Read, ms(0));
    calls.next_resend(ms(100)).unwrap();
    calls.finish(lost, ms(100));
    assert_eq!(fill(&mut calls, ms(100)).len(), 8);
}

#[test]
fn lost_calls_wait_for_the_window_oldest_first_and_ahead_of_new_ones() {
    let mut calls = warmed_up();
    let lost = fill(&mut calls, ms(0));
    assert_eq!(calls.next_resend(ms(100)).unwrap().xid, lost[0]);
    assert!(calls.next_resend(ms(100)).is_none());
    calls.finish(lost[0], ms(101));
    calls.finish(lost[1], ms(101)).expect("a late reply still counts");
    assert!(!calls.has_room());
    assert_eq!(calls.next_resend(ms(101)).unwrap().xid, lost[2]);
}

#[test]
fn without_a_window_every_lost_call_is_resent_at_once() {
    let mut calls = windowless(16, ms(700));
    assert_eq!(fill(&mut calls, ms(0)).len(), 16);
    assert_eq!(std::iter::from_fn(|| calls.next_resend(ms(1100))).count(), 16);
}

#[test]
fn jitter_spreads_a_lost_burst_over_an_eighth_of_its_timeout() {
    fastrand::seed(1);
    let mut calls =
        Calls::new(64, Some(RetryPolicy { has_window: false, ..RetryPolicy::default() }));
    fill(&mut calls, ms(0));
    let due_by =
        [1099, 1169, 1238].map(|now| std::iter::from_fn(|| calls.next_resend(ms(now))).count());
    assert!(due_by[0] == 0 && (20..44).contains(&due_by[1]) && due_by[1] + due_by[2] == 64);
}

#[test]
fn abandoned_calls_free_their_slots_and_are_not_resent() {
    let mut calls = windowless(4, ms(40));
    let lost = fill(&mut calls, ms(0));
    calls.abandon();
    assert!(calls.next_resend(ms(9000)).is_none() && calls.finish(lost[0], ms(9000)).is_none());
    assert_eq!(fill(&mut calls, ms(9000)).len(), 4);
}

#[test]
fn only_the_first_reply_with_the_right_xid_finishes_a_call() {
    let mut calls = Calls::new(2, None);
    let slow = calls.start((), Timer::Read, ms(0));
    for _ in 0..100 {
        let xid = calls.start((), Timer::Read, ms(0));
        assert!(calls.finish(Xid(xid.0 ^ 1 << 20), ms(1)).is_none());
        assert!(calls.finish(xid, ms(1)).is_some());
        assert!(calls.finish(xid, ms(1)).is_none());
    }
    assert!(calls.next_resend(ms(1_000_000)).is_none(), "TCP does not resend");
    assert!(calls.finish(slow, ms(1_000_000)).is_some());
}
