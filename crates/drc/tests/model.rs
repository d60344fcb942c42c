//! The cache against a naive model of it, on one thread.

#![cfg(not(loom))]

use std::collections::HashMap;
use std::time::Duration;

use pacenfs_drc::{Begin, Cache, Config, Fingerprint, Guard, Stats};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestCaseResult};

const BUCKETS: u8 = 2;
const SLOTS: usize = 16;
const MAX_REPLY: usize = 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Call(u8);

impl Call {
    fn bucket(self) -> u8 {
        self.0 % BUCKETS
    }

    /// Many calls share their lowest 16 bits, some of them zero, to reach the full comparison.
    fn fingerprint(self) -> Fingerprint {
        let number = u128::from(self.0);
        (u128::from(self.bucket()) << 127 | number << 32 | (number % 3)).into()
    }
}

#[derive(Clone, Debug)]
enum Step {
    Begin(Call),
    Complete(prop::sample::Index, Vec<u8>),
    Drop(prop::sample::Index),
    Wait(u64),
}

#[derive(Debug, PartialEq)]
enum Answer {
    New,
    Running,
    Done(Vec<u8>),
    TooLarge,
    Full,
}

#[derive(Default)]
struct Model {
    lifetime: Duration,
    running: Vec<Call>,
    /// In order of completion.
    done: Vec<(Call, Duration, Vec<u8>)>,
    stats: Stats,
}

impl Model {
    fn begin(&mut self, call: Call, now: Duration) -> Answer {
        self.done.retain(|(_, completed, _)| now - *completed < self.lifetime);
        if self.running.contains(&call) {
            self.stats.merges += 1;
            return Answer::Running;
        }
        if let Some((.., reply)) = self.done.iter().find(|(it, ..)| *it == call) {
            self.stats.hits += 1;
            let fits = reply.len() <= MAX_REPLY;
            return if fits { Answer::Done(reply.clone()) } else { Answer::TooLarge };
        }
        let all = self.running.iter().chain(self.done.iter().map(|(it, ..)| it));
        if all.filter(|it| it.bucket() == call.bucket()).count() == SLOTS {
            let oldest = self.done.iter().position(|(it, ..)| it.bucket() == call.bucket());
            let Some(oldest) = oldest else {
                self.stats.refusals += 1;
                return Answer::Full;
            };
            self.stats.evictions += 1;
            self.stats.eviction_age_sum += now - self.done.remove(oldest).1;
        }
        self.stats.misses += 1;
        self.running.push(call);
        Answer::New
    }

    fn take_running(&mut self, which: prop::sample::Index) -> Call {
        self.running.remove(which.index(self.running.len()))
    }
}

fn begin<'a>(
    cache: &'a Cache,
    guards: &mut HashMap<Call, Guard<&'a Cache>>,
    call: Call,
    now: Duration,
) -> Answer {
    match cache.begin(call.fingerprint(), now) {
        Begin::New(guard) => {
            guards.insert(call, guard);
            Answer::New
        }
        Begin::Running => Answer::Running,
        Begin::Done(reply) => Answer::Done(reply.to_vec()),
        Begin::TooLarge => Answer::TooLarge,
        Begin::Full => Answer::Full,
    }
}

fn compare(lifetime: Duration, mut now: Duration, steps: Vec<Step>) -> TestCaseResult {
    let config = Config::new(usize::from(BUCKETS) * SLOTS);
    let cache = Cache::new(config.with_lifetime(lifetime).with_max_reply(MAX_REPLY));
    let (mut model, mut guards) = (Model { lifetime, ..Model::default() }, HashMap::new());
    for step in steps {
        // No two completions tie, so the oldest is always one entry.
        now += Duration::from_millis(1);
        match step {
            Step::Begin(call) => {
                prop_assert_eq!(begin(&cache, &mut guards, call, now), model.begin(call, now));
            }
            Step::Complete(..) | Step::Drop(_) if model.running.is_empty() => {}
            Step::Complete(which, reply) => {
                let call = model.take_running(which);
                guards.remove(&call).expect("the call is running").complete(&reply, now);
                model.done.push((call, now, reply));
            }
            Step::Drop(which) => drop(guards.remove(&model.take_running(which))),
            Step::Wait(millis) => now += Duration::from_millis(millis),
        }
        prop_assert_eq!(cache.stats(), model.stats);
    }
    Ok(())
}

/// Some runs complete few calls, so that their buckets fill with running ones.
fn steps() -> impl Strategy<Value = Vec<Step>> {
    (1..12u32).prop_flat_map(|completions| {
        let reply = vec(any::<u8>(), 0..MAX_REPLY + 5);
        let step = prop_oneof![
            12 => (0..64u8).prop_map(|call| Step::Begin(Call(call))),
            completions => (any::<prop::sample::Index>(), reply)
                .prop_map(|(which, reply)| Step::Complete(which, reply)),
            1 => any::<prop::sample::Index>().prop_map(Step::Drop),
            1 => (0..20u64).prop_map(Step::Wait),
        ];
        vec(step, 0..500)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_cache_answers_and_counts_as_the_model_does(
        lifetime in 0..400u64,
        epoch in prop_oneof![Just(0), 0..100 * 365 * 86_400u64],
        steps in steps(),
    ) {
        compare(Duration::from_millis(lifetime), Duration::from_secs(epoch), steps)?;
    }
}
