use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::store::LockKind::{Exclusive, Shared};

const FILE: HandleBytes = [1; 32];
const OTHER_FILE: HandleBytes = [2; 32];
const ROOMY: Limits = Limits { per_client: 10_000, total: 10_000 };
/// The model's last byte stands for all from there on.
const BYTES: usize = 12;
const OWNERS: usize = 4;

/// Two owners to each address.
fn owner(number: usize) -> Arc<Owner> {
    let address = [192, 0, 2, number as u8 / 2].into();
    let host_name = format!("host{number}").into_bytes().into();
    Arc::new(Owner { address, svid: number as u32, host_name, handle: [].into() })
}

fn claim(number: usize, range: Range<u64>, kind: LockKind) -> Claim {
    Claim { owner: owner(number), range, kind }
}

#[derive(Clone, Debug, PartialEq)]
struct Wish {
    owner: usize,
    bytes: Range<usize>,
    kind: LockKind,
}

impl Wish {
    fn claim(&self) -> Claim {
        let end = if self.bytes.end == BYTES { u64::MAX } else { self.bytes.end as u64 };
        claim(self.owner, self.bytes.start as u64..end, self.kind)
    }
}

#[derive(Clone, Debug)]
enum Step {
    Lock(Wish),
    Unlock(Wish),
    Wait(Wish),
    Accept(Wish),
    Cancel(usize),
    Restart(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let wish = || {
        (0..OWNERS, 0..BYTES, 1..6usize, any::<bool>()).prop_map(|(owner, start, length, alone)| {
            let kind = if alone { Exclusive } else { Shared };
            Wish { owner, bytes: start..BYTES.min(start + length), kind }
        })
    };
    prop_oneof![
        6 => wish().prop_map(Step::Lock),
        5 => wish().prop_map(Step::Unlock),
        3 => wish().prop_map(Step::Wait),
        3 => wish().prop_map(Step::Accept),
        1 => (0..4usize).prop_map(Step::Cancel),
        1 => (0..OWNERS).prop_map(Step::Restart),
    ]
}

/// What each owner has of each byte, and the waiters, each with whether it has an offer.
#[derive(Clone, Default)]
struct Model {
    held: [[Option<LockKind>; BYTES]; OWNERS],
    waiters: Vec<(Wish, bool)>,
}

impl Model {
    fn strongest(&self, owner: usize, byte: usize) -> Option<LockKind> {
        let offers = self.waiters.iter().filter(|(wish, is_offered)| {
            *is_offered && wish.owner == owner && wish.bytes.contains(&byte)
        });
        offers.map(|(wish, _)| wish.kind).chain(self.held[owner][byte]).max()
    }

    fn is_blocked(&self, wish: &Wish) -> bool {
        (0..OWNERS).filter(|&other| other != wish.owner).any(|other| {
            let mut theirs = wish.bytes.clone().filter_map(|byte| self.strongest(other, byte));
            theirs.any(|kind| kind == Exclusive || wish.kind == Exclusive)
        })
    }

    fn runs(&self, owner: usize) -> Vec<Wish> {
        let (mut runs, mut start) = (Vec::new(), 0);
        for run in self.held[owner].chunk_by(|one, next| one == next) {
            runs.extend(run[0].map(|kind| Wish { owner, bytes: start..start + run.len(), kind }));
            start += run.len();
        }
        runs
    }

    fn entries(&self, owners: Range<usize>) -> usize {
        let waiting = self.waiters.iter().filter(|(wish, _)| owners.contains(&wish.owner)).count();
        waiting + owners.map(|owner| self.runs(owner).len()).sum::<usize>()
    }

    /// Becomes `after`, unless that takes more entries than `limits` allow.
    fn grow_to(&mut self, after: Self, owner: usize, limits: Limits) -> Result<(), Refusal> {
        let client = owner / 2 * 2..owner / 2 * 2 + 2;
        let is_over =
            after.entries(client) > limits.per_client || after.entries(0..OWNERS) > limits.total;
        if is_over && after.entries(0..OWNERS) > self.entries(0..OWNERS) {
            return Err(Refusal::Full);
        }
        *self = after;
        Ok(())
    }
}

fn apply(step: Step, id: WaiterId, table: &mut Table<()>, model: &mut Model) {
    let (mut after, limits) = (model.clone(), table.limits);
    match step {
        Step::Lock(wish) | Step::Wait(wish) if !model.is_blocked(&wish) => {
            assert_eq!(table.blocker(&FILE, &wish.claim()), None);
            after.held[wish.owner][wish.bytes.clone()].fill(Some(wish.kind));
            after.waiters.retain(|(waiting, _)| *waiting != wish);
            let had_place = after.waiters.len() < model.waiters.len();
            let expected = model.grow_to(after, wish.owner, if had_place { ROOMY } else { limits });
            assert_eq!(table.lock(&FILE, &wish.claim(), Some(1)), expected);
        }
        Step::Lock(wish) => {
            let (asked, found) = (wish.claim(), table.blocker(&FILE, &wish.claim()).unwrap());
            assert!(asked.excludes(&found.owner, &found.range, found.kind));
            let offers = model.waiters.iter().filter(|(_, is_offered)| *is_offered);
            let mut real = (0..OWNERS)
                .flat_map(|owner| model.runs(owner))
                .chain(offers.map(|(wish, _)| wish.clone()));
            assert!(real.any(|real| real.claim() == found));
        }
        Step::Wait(wish) => {
            if after.waiters.iter().all(|(waiting, _)| *waiting != wish) {
                after.waiters.push((wish.clone(), false));
            }
            match table.wait(&FILE, id, &wish.claim(), Some(1), ()) {
                Err(Refusal::Deadlock) => assert!(!model.waiters.is_empty()),
                result => assert_eq!(result, model.grow_to(after, wish.owner, limits)),
            }
        }
        Step::Unlock(wish) => {
            let Claim { owner, range, .. } = wish.claim();
            after.held[wish.owner][wish.bytes].fill(None);
            assert_eq!(
                table.unlock(&FILE, &owner, &range),
                model.grow_to(after, wish.owner, limits)
            );
        }
        Step::Accept(Wish { owner: number, bytes, kind }) => {
            let Claim { owner, range, .. } =
                Wish { owner: number, bytes: bytes.clone(), kind }.claim();
            table.accept(&FILE, &owner, &range);
            let accepted = model.waiters.extract_if(.., |(wish, is_offered)| {
                *is_offered
                    && wish.owner == number
                    && wish.bytes.clone().any(|byte| bytes.contains(&byte))
            });
            accepted.for_each(|(wish, _)| model.held[number][wish.bytes].fill(Some(wish.kind)));
        }
        Step::Cancel(at) if at < model.waiters.len() => {
            assert!(table.cancel(&FILE, &model.waiters.remove(at).0.claim()).is_some());
        }
        Step::Cancel(_) => {}
        Step::Restart(number) => {
            let Owner { address, host_name, .. } = &*owner(number);
            table.free_host(
                &FILE,
                &Restart { address: *address, host_name: Some(host_name), state: Some(3) },
            );
            model.held[number].fill(None);
            model.waiters.retain(|(wish, _)| wish.owner != number);
        }
    }
}

fn wake(table: &mut Table<()>, model: &mut Model) {
    let mut skip = 0;
    for at in 0..model.waiters.len() {
        let (wish, is_offered) = model.waiters[at].clone();
        if !is_offered && !model.is_blocked(&wish) {
            let (waiter, next) = table.next_ready(&FILE, skip).unwrap();
            assert_eq!(waiter.claim, wish.claim());
            table.offer(&FILE, waiter.id);
            (skip, model.waiters[at].1) = (next, true);
        }
    }
    assert!(table.next_ready(&FILE, 0).is_none());
}

fn compare(table: &Table<()>, model: &Model) {
    for number in 0..OWNERS {
        let ranges = table.files.get(&FILE).and_then(|file| file.ranges_of(&owner(number)));
        let ranges = ranges.into_iter().flat_map(Ranges::iter);
        let held: Vec<_> =
            ranges.map(|(range, &kind)| claim(number, range.clone(), kind)).collect();
        assert_eq!(held, model.runs(number).iter().map(Wish::claim).collect::<Vec<_>>());
        assert!(held.iter().all(|claim| table.holds(&FILE, claim)));
    }
    let coverage = table.coverage(&FILE, &(0..u64::MAX));
    for byte in 0..BYTES {
        let kinds: Vec<_> = (0..OWNERS).filter_map(|owner| model.strongest(owner, byte)).collect();
        assert!(kinds.len() <= 1 || !kinds.contains(&Exclusive), "two owners have byte {byte}");
        assert_eq!(coverage.get(&(byte as u64)), kinds.iter().max());
    }
    assert_eq!(table.usage().waiting, model.waiters.len());
    assert_eq!(table.usage().entries(), model.entries(0..OWNERS));
    assert_eq!(table.has_file(&FILE), model.entries(0..OWNERS) > 0);
}

#[test]
fn ranges_split_merge_and_pass_to_waiters_as_in_a_model_of_single_bytes() {
    let rng_seed = RngSeed::Fixed(1813);
    let config = Config { cases: 300, rng_seed, failure_persistence: None, ..Config::default() };
    let outcome =
        TestRunner::new(config).run(&(any::<bool>(), vec(step(), 1..60)), |(is_tight, steps)| {
            let limits = if is_tight { Limits { per_client: 4, total: 6 } } else { ROOMY };
            let (mut table, mut model) = (Table::new(limits), Model::default());
            for (step, id) in steps.into_iter().zip(0..) {
                apply(step, WaiterId(id), &mut table, &mut model);
                wake(&mut table, &mut model);
                compare(&table, &model);
            }
            table.free_file(&FILE);
            assert!(
                table.files.is_empty() && table.ledger.waits.is_empty() && table.clients() == 0
            );
            Ok(())
        });
    outcome.unwrap_or_else(|error| panic!("{error}"));
}

#[test]
fn a_wait_that_closes_a_circle_is_refused_even_across_files() {
    let mut table = Table::new(ROOMY);
    let wants = [(FILE, 0..1), (FILE, 1..2), (OTHER_FILE, 0..1)];
    for (number, (file, range)) in wants.iter().enumerate() {
        table.lock(file, &claim(number, range.clone(), Exclusive), None).unwrap();
    }
    let mut wait = |number: usize, (file, range): &(HandleBytes, Range<u64>)| {
        table.wait(file, WaiterId(number as u64), &claim(number, range.clone(), Shared), None, ())
    };
    assert_eq!(wait(0, &wants[1]), Ok(()));
    assert_eq!(wait(1, &wants[2]), Ok(()));
    assert_eq!(wait(3, &wants[0]), Ok(()));
    assert_eq!(wait(2, &wants[0]), Err(Refusal::Deadlock));
}

#[test]
fn waiters_have_a_bound_of_their_own() {
    let mut table = Table::new(ROOMY);
    table.lock(&FILE, &claim(2, 0..u64::MAX, Exclusive), None).unwrap();
    let mut wait = |at| table.wait(&FILE, WaiterId(at), &claim(0, at..at + 1, Shared), None, ());
    (0..MAX_CLIENT_WAITERS as u64).try_for_each(&mut wait).unwrap();
    assert_eq!(wait(5000), Err(Refusal::Full));
    assert_eq!(wait(7), Ok(()), "one that waits already takes no more room");
}

#[test]
fn hosts_at_one_address_are_told_apart_by_their_names_and_state_numbers() {
    let (mut table, address) = (Table::<()>::new(ROOMY), owner(0).address);
    let mut after = |number, file, state| {
        table.lock(file, &claim(number, 0..1, Shared), state).unwrap();
        table.other_boots(address, 9)
    };
    assert_eq!([after(0, &FILE, Some(3)), after(0, &OTHER_FILE, Some(3))], [1, 1]);
    assert_eq!([after(2, &FILE, Some(5)), after(1, &FILE, None), after(1, &FILE, Some(9))], [1; 3]);
    assert_eq!([after(1, &FILE, Some(3)), after(0, &FILE, Some(5))], [2, 3]);
}
