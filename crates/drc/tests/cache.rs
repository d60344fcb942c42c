//! What the model and loom leave out: limits, memory, and real threads.

#![cfg(not(loom))]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use pacenfs_drc::{Begin, Cache, Config, Fingerprint, Fingerprinter};

const NOW: Duration = Duration::from_secs(1000);

fn call(number: usize) -> Fingerprint {
    Fingerprinter::new([0; 16]).fingerprint(&[&number.to_le_bytes()], &[])
}

fn complete(cache: &Cache, call: Fingerprint, reply: &[u8], now: Duration) {
    let Begin::New(guard) = cache.begin(call, now) else { panic!("the call should be new") };
    guard.complete(reply, now);
}

#[test]
fn a_reply_is_kept_up_to_the_configured_size_exactly() {
    for max_reply in [0, 1, 40, 41, 280, Config::REPLY_LIMIT] {
        let cache = Cache::new(Config::new(0).with_max_reply(max_reply));
        let bytes: Vec<u8> = (0..=u8::MAX).cycle().take(70_000).collect();
        let lens = [max_reply, max_reply + 1, 1 << 16];
        lens.iter().for_each(|&len| complete(&cache, call(len), &bytes[..len], NOW));
        let [fits, one_over, huge] = lens.map(|len| cache.begin(call(len), NOW));
        assert!(matches!(fits, Begin::Done(reply) if *reply == bytes[..max_reply]));
        assert!(matches!((one_over, huge), (Begin::TooLarge, Begin::TooLarge)));
    }
}

#[test]
#[should_panic(expected = "max_reply is 489 bytes, above the limit of 488")]
fn a_reply_size_above_the_limit_is_refused() {
    Cache::new(Config::new(16).with_max_reply(Config::REPLY_LIMIT + 1));
}

#[test]
fn finished_calls_that_differ_in_any_one_bit_are_different_calls() {
    for bit in 0..u128::BITS {
        let cache = Cache::new(Config::new(16));
        complete(&cache, 0.into(), b"zero", NOW);
        assert!(matches!(cache.begin((1 << bit).into(), NOW), Begin::New(_)), "bit {bit}");
    }
}

#[test]
fn a_reply_lasts_360_seconds_and_survives_a_clock_that_lags() {
    let cache = Cache::new(Config::new(16));
    complete(&cache, call(0), b"reply", NOW);
    for now in [NOW - Duration::from_secs(1), NOW + Duration::from_millis(359_999)] {
        assert!(matches!(cache.begin(call(0), now), Begin::Done(_)));
    }
    assert!(matches!(cache.begin(call(0), NOW + Duration::from_secs(360)), Begin::New(_)));
}

#[test]
fn an_endless_lifetime_and_the_end_of_time_do_not_overflow() {
    let cache = Cache::new(Config::new(16).with_lifetime(Duration::MAX));
    complete(&cache, call(0), b"early", NOW);
    complete(&cache, call(1), b"late", Duration::MAX);
    assert!(matches!(cache.begin(call(0), Duration::MAX), Begin::Done(it) if *it == *b"early"));
    assert!(matches!(cache.begin(call(1), Duration::MAX), Begin::Done(it) if *it == *b"late"));
}

#[test]
fn a_guard_can_be_completed_on_another_thread() {
    let cache = Arc::new(Cache::new(Config::new(16)));
    let Begin::New(guard) = Cache::begin_with(cache.clone(), call(0), NOW) else { panic!() };
    thread::spawn(move || guard.complete(b"reply", NOW)).join().unwrap();
    assert!(matches!(cache.begin(call(0), NOW), Begin::Done(reply) if *reply == *b"reply"));
}

#[test]
fn more_threads_than_counter_stripes_run_each_call_once_and_count_every_arrival() {
    const THREADS: usize = 80;
    const CALLS: usize = 2000;
    let cache = Cache::new(Config::new(1 << 18).with_max_reply(8));
    let calls: Vec<_> = (0..CALLS).map(|number| (call(number), AtomicU32::new(0))).collect();
    let all_hold_a_stripe = Barrier::new(THREADS);
    let arrive = || {
        for (number, (call, runs)) in calls.iter().enumerate() {
            match cache.begin(*call, NOW) {
                Begin::New(guard) => {
                    runs.fetch_add(1, Relaxed);
                    guard.complete(&number.to_le_bytes(), NOW);
                }
                Begin::Done(reply) => assert_eq!(*reply, number.to_le_bytes()),
                _ => {}
            }
            if number == 0 {
                all_hold_a_stripe.wait();
            }
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(arrive))));

    assert!(calls.iter().all(|(_, runs)| runs.load(Relaxed) == 1));
    let stats = cache.stats();
    assert_eq!(stats.misses, CALLS as u64);
    assert_eq!(stats.hits + stats.merges + stats.refusals, (CALLS * (THREADS - 1)) as u64);
}

#[test]
fn readers_get_whole_replies_while_one_bucket_churns() {
    let cache = Cache::new(Config::new(16));
    let churn = |thread: u64| {
        for round in 0..30_000 {
            let (number, now) =
                ((round * (2 * thread + 1) % 23) as u8, Duration::from_millis(round));
            let reply = &[number; 280][usize::from(number)..];
            match cache.begin(u128::from(number).into(), now) {
                Begin::New(guard) => guard.complete(reply, now),
                Begin::Done(cached) => assert_eq!(&*cached, reply),
                other => assert!(matches!(other, Begin::Running | Begin::Full), "{other:?}"),
            }
        }
    };
    thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || churn(thread)))));
    assert!(cache.stats().evictions > 0);
}

#[test]
#[cfg(target_os = "linux")]
fn an_unused_cache_takes_no_resident_memory() {
    let status = || std::fs::read_to_string("/proc/self/status").unwrap();
    let resident_mib = || {
        let kib = status().split_whitespace().skip_while(|&it| it != "VmRSS:").nth(1)?.parse();
        kib.ok().map(|kib: u64| kib / 1024)
    };
    let before = resident_mib().unwrap();
    // 656 MiB, far more than the tests that run beside this one use.
    let cache = Cache::new(Config::new(1 << 21));
    complete(&cache, call(0), b"reply", NOW);
    assert!(resident_mib().unwrap() < before + 100);
}

#[test]
fn asking_whether_a_call_runs_counts_nothing() {
    let (cache, call, now) = (Cache::new(Config::new(16)), u128::MAX.into(), Duration::ZERO);
    assert!(!cache.is_running(call));
    let Begin::New(guard) = cache.begin(call, now) else { panic!("the call is new") };
    let before = cache.stats();
    assert!(cache.is_running(call) && !cache.is_running(1u128.into()));
    guard.complete(b"reply", now);
    assert!(!cache.is_running(call));
    assert_eq!(cache.stats(), before);
}

#[test]
fn a_removed_call_is_new_again_and_a_prefetched_one_is_as_it_was() {
    let (cache, now) = (Cache::new(Config::new(16)), Duration::ZERO);
    let [call, other] = [1, 2].map(pacenfs_drc::Fingerprint::from);
    let Begin::New(guard) = cache.begin(call, now) else { panic!("not new") };
    assert!(cache.remove(call, now).is_none() && cache.is_running(call));
    guard.complete(b"reply", now);
    let before = cache.stats();
    cache.prefetch(&[call, other]);
    assert_eq!(cache.stats(), before);
    assert!(cache.remove(other, now).is_none());
    assert!(cache.remove(call, Config::new(16).lifetime).is_none());
    assert_eq!(&*cache.remove(call, now).unwrap(), b"reply");
    assert!(matches!(cache.begin(call, now), Begin::New(_)));
}
