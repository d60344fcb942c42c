//! Interleavings of the real cache, with loom's atomics and one bucket of three slots.
//!
//! ```text
//! RUSTFLAGS='--cfg loom' cargo test -p pacenfs-drc --test loom --release --target-dir target/loom
//! ```

#![cfg(loom)]

use std::sync::Arc;
use std::time::Duration;

use loom::thread::{self, JoinHandle};
use pacenfs_drc::{Begin, Cache, Config, Guard};

const SLOTS: u128 = 3;
const CALL: u128 = 1;
/// Another call that shares all the bits by which finished entries are first told apart.
const LOOKALIKE: u128 = CALL | 1 << 32;
const FIRST: [u8; 16] = [1; 16];
const SECOND: [u8; 16] = [2; 16];
const TOO_LARGE: [u8; 17] = [3; 17];

type Held = Guard<Arc<Cache>>;
type Answer = Begin<Arc<Cache>>;

fn cache() -> Arc<Cache> {
    Arc::new(Cache::new(Config::new(1).with_max_reply(FIRST.len())))
}

fn begin(cache: &Arc<Cache>, call: u128) -> Answer {
    Cache::begin_with(cache.clone(), call.into(), Duration::ZERO)
}

fn start(cache: &Arc<Cache>, call: u128) -> Held {
    match begin(cache, call) {
        Begin::New(guard) => guard,
        other => panic!("{call} should be new, but is {other:?}"),
    }
}

/// Completes `call` if it is new, and says whether it was.
fn serve(cache: &Arc<Cache>, call: u128, reply: &[u8]) -> bool {
    let Begin::New(guard) = begin(cache, call) else { return false };
    guard.complete(reply, Duration::ZERO);
    true
}

/// Fills `slots` slots with unrelated running calls.
fn occupy(cache: &Arc<Cache>, slots: u128) -> Vec<Held> {
    (0..slots).map(|index| start(cache, 100 + index)).collect()
}

fn spawn<T: 'static>(cache: &Arc<Cache>, work: fn(&Arc<Cache>) -> T) -> JoinHandle<T> {
    let cache = cache.clone();
    thread::spawn(move || work(&cache))
}

fn assert_one_runs(answers: &[Answer]) {
    let new = answers.iter().filter(|it| matches!(it, Begin::New(_))).count();
    let running = answers.iter().filter(|it| matches!(it, Begin::Running)).count();
    assert_eq!((new, running), (1, answers.len() - 1), "{answers:?}");
}

/// For models with too many interleavings to try them all. `LOOM_MAX_PREEMPTIONS` overrides it.
fn with_preemptions(bound: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(bound);
    builder.check(model);
}

#[test]
fn two_racing_first_arrivals_run_once() {
    loom::model(|| {
        let cache = cache();
        let rival = spawn(&cache, |cache| begin(cache, CALL));
        let answers = [begin(&cache, CALL), rival.join().unwrap()];
        assert_one_runs(&answers);
        // The loser has left its slot free.
        occupy(&cache, SLOTS - 1);
    });
}

#[test]
fn three_racing_first_arrivals_run_once() {
    with_preemptions(2, || {
        let cache = cache();
        let [a, b] = [(); 2].map(|()| spawn(&cache, |cache| begin(cache, CALL)));
        assert_one_runs(&[begin(&cache, CALL), a.join().unwrap(), b.join().unwrap()]);
    });
}

#[test]
fn a_later_arrival_in_a_lower_slot_does_not_run_the_call_again() {
    loom::model(|| {
        let cache = cache();
        let lowest = occupy(&cache, 1);
        let rival = spawn(&cache, |cache| begin(cache, CALL));
        drop(lowest);
        assert_one_runs(&[begin(&cache, CALL), rival.join().unwrap()]);
    });
}

#[test]
fn an_overruled_arrival_does_not_take_a_later_claim_for_its_own() {
    with_preemptions(3, || {
        let cache = cache();
        let lowest = occupy(&cache, 1);
        let rival = spawn(&cache, |cache| begin(cache, CALL));
        drop(lowest);
        let third = spawn(&cache, |cache| begin(cache, CALL));
        assert_one_runs(&[begin(&cache, CALL), rival.join().unwrap(), third.join().unwrap()]);
    });
}

#[test]
fn a_copy_that_races_a_whole_execution_does_not_run() {
    for busy in 0..SLOTS {
        loom::model(move || {
            let cache = cache();
            let _busy = occupy(&cache, busy);
            let rival = spawn(&cache, |cache| serve(cache, CALL, &FIRST));
            assert_ne!(serve(&cache, CALL, &FIRST), rival.join().unwrap());
            assert!(matches!(begin(&cache, CALL), Begin::Done(reply) if *reply == FIRST));
        });
    }
}

#[test]
fn different_calls_that_race_for_a_slot_both_run() {
    loom::model(|| {
        let cache = cache();
        let rival = spawn(&cache, |cache| start(cache, LOOKALIKE));
        let _both = (start(&cache, CALL), rival.join().unwrap());
        assert!(matches!(begin(&cache, CALL), Begin::Running));
        assert!(matches!(begin(&cache, LOOKALIKE), Begin::Running));
    });
}

#[test]
fn a_reply_is_seen_whole_or_not_at_all() {
    loom::model(|| {
        let cache = cache();
        let guard = start(&cache, CALL);
        let reader = spawn(&cache, |cache| begin(cache, CALL));
        guard.complete(&FIRST, Duration::ZERO);
        match reader.join().unwrap() {
            Begin::Done(reply) => assert_eq!(*reply, FIRST),
            other => assert!(matches!(other, Begin::Running), "{other:?}"),
        }
    });
}

#[test]
fn a_reader_never_gets_the_outcome_of_the_call_that_evicts_it() {
    for evicting_reply in [&SECOND[..], &TOO_LARGE] {
        with_preemptions(4, move || {
            let cache = cache();
            let _busy = occupy(&cache, SLOTS - 1);
            assert!(serve(&cache, CALL, &FIRST));
            let reader = spawn(&cache, |cache| begin(cache, CALL));
            assert!(serve(&cache, LOOKALIKE, evicting_reply));
            match reader.join().unwrap() {
                Begin::Done(reply) => assert_eq!(*reply, FIRST),
                other => assert!(matches!(other, Begin::New(_) | Begin::Full), "{other:?}"),
            }
        });
    }
}

#[test]
fn two_replies_to_one_call_in_one_slot_are_never_mixed() {
    with_preemptions(3, || {
        let cache = cache();
        let _busy = occupy(&cache, SLOTS - 1);
        assert!(serve(&cache, CALL, &FIRST));
        let reader = spawn(&cache, |cache| begin(cache, CALL));
        drop(start(&cache, 2));
        serve(&cache, CALL, &SECOND);
        if let Begin::Done(reply) = reader.join().unwrap() {
            assert!(*reply == FIRST || *reply == SECOND, "{reply:?}");
        }
    });
}

#[test]
fn a_dropped_guard_lets_exactly_one_copy_run() {
    loom::model(|| {
        let cache = cache();
        let guard = start(&cache, CALL);
        let rival = spawn(&cache, |cache| begin(cache, CALL));
        drop(guard);
        assert_one_runs(&[begin(&cache, CALL), rival.join().unwrap()]);
    });
}

#[test]
fn a_dropped_guard_does_not_bring_back_the_entry_that_it_evicted() {
    loom::model(|| {
        let cache = cache();
        let _busy = occupy(&cache, SLOTS - 1);
        assert!(serve(&cache, LOOKALIKE, &SECOND));
        let guard = start(&cache, CALL);
        let rival = spawn(&cache, |cache| begin(cache, CALL));
        drop(guard);
        let answer = rival.join().unwrap();
        assert!(matches!(answer, Begin::New(_) | Begin::Running), "{answer:?}");
        drop(answer);
        drop(start(&cache, LOOKALIKE));
    });
}

fn remove(cache: &Arc<Cache>) -> Option<Vec<u8>> {
    cache.remove(CALL.into(), Duration::ZERO).map(|reply| reply.to_vec())
}

#[test]
fn of_two_that_remove_a_reply_one_gets_it() {
    loom::model(|| {
        let cache = cache();
        serve(&cache, CALL, &FIRST);
        let rival = spawn(&cache, remove);
        let replies = [remove(&cache), rival.join().unwrap()];
        assert_eq!(Vec::from_iter(replies.into_iter().flatten()), [FIRST]);
        occupy(&cache, SLOTS);
    });
}

#[test]
fn a_removal_that_races_an_eviction_frees_no_running_call_and_gives_no_other_reply() {
    loom::model(|| {
        let cache = cache();
        let _held = occupy(&cache, SLOTS - 1);
        serve(&cache, CALL, &FIRST);
        let remover = spawn(&cache, remove);
        let evictor = start(&cache, LOOKALIKE);
        assert!(matches!(begin(&cache, LOOKALIKE), Begin::Running));
        evictor.complete(&SECOND, Duration::from_millis(1));
        assert!(remover.join().unwrap().is_none_or(|reply| reply == FIRST));
        assert!(matches!(begin(&cache, LOOKALIKE), Begin::Done(reply) if *reply == SECOND));
    });
}

#[test]
fn a_copy_that_races_a_removal_gets_the_whole_reply_or_runs() {
    loom::model(|| {
        let cache = cache();
        serve(&cache, CALL, &FIRST);
        let remover = spawn(&cache, remove);
        match begin(&cache, CALL) {
            Begin::Done(reply) => assert_eq!(*reply, FIRST),
            Begin::New(guard) => guard.complete(&SECOND, Duration::ZERO),
            other => panic!("{other:?}"),
        }
        assert_eq!(remover.join().unwrap().unwrap(), FIRST);
    });
}
