//! A stale-while-revalidate cache of what the name services have said, with the queue of what to
//! ask them next. It does no I/O and reads no clock.
//!
//! Invariants: a key is queued or being looked up at most once; such a key is never evicted; a
//! failed lookup never counts as "no name"; and strangers cannot crowd known hosts out of the queue.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

/// An answer of this age is asked for again, and serves meanwhile.
const REFRESH_AFTER: Duration = Duration::from_secs(60);
/// One that has gone unused for this long may be far out of date, so its next user waits.
const USABLE_FOR: Duration = Duration::from_secs(120);
/// After this long unused it is not even fallen back on: the address may be another host's by now.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const RETRY_REFRESH_AFTER: Duration = Duration::from_secs(10);
/// Sooner, since calls are waiting.
const RETRY_UNANSWERED_AFTER: Duration = Duration::from_millis(500);
/// For this long after a failure, the next lookup is not expected to do better.
const FAILING_FOR: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 16_384;
/// Of keys that have had no name.
const MAX_QUEUED: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unknown {
    Asked,
    /// It cannot be asked for just now.
    Postponed,
    /// The last lookup failed, which says nothing about the key.
    Failing,
}

struct Entry<V> {
    /// And when the lookup that gave or kept it ended.
    last: Option<(V, Instant)>,
    failed_at: Option<Instant>,
    phase: Phase,
}

enum Phase {
    Idle {
        due: Instant,
    },
    /// An answer that was usable when its refresh was queued stays so, however long that takes.
    Asked {
        is_usable: bool,
    },
}

impl<V: Clone> Entry<V> {
    fn usable(&self, now: Instant) -> Option<&V> {
        let (value, at) = self.last.as_ref()?;
        match self.phase {
            Phase::Idle { .. } => now < *at + USABLE_FOR,
            Phase::Asked { is_usable } => is_usable,
        }
        .then_some(value)
    }

    fn answer(&self, now: Instant) -> Result<V, Unknown> {
        let unknown = match self.failed_at {
            Some(at) if now < at + FAILING_FOR => Unknown::Failing,
            _ if self.is_asked() => Unknown::Asked,
            _ => Unknown::Postponed,
        };
        self.usable(now).cloned().ok_or(unknown)
    }

    fn is_asked(&self) -> bool {
        matches!(self.phase, Phase::Asked { .. })
    }

    fn is_due(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Idle { due } if due <= now)
    }
}

/// A `V::default()` means that the key has no name, no address or no groups.
pub(super) struct Answers<K, V> {
    entries: HashMap<K, Entry<V>>,
    /// Two queues that alternate, since strangers can fill one, and seldom have names.
    named: VecDeque<K>,
    others: VecDeque<K>,
    is_named_next: bool,
}

impl<K: Clone + Eq + Hash, V: Clone + Default + PartialEq> Answers<K, V> {
    pub fn new() -> Self {
        let (named, others) = Default::default();
        Self { entries: HashMap::new(), named, others, is_named_next: false }
    }

    /// What [`Self::ask`] would give, if it would change nothing.
    pub fn settled(&self, key: &K, now: Instant) -> Option<Result<V, Unknown>> {
        Some(self.entries.get(key).filter(|entry| !entry.is_due(now))?.answer(now))
    }

    /// Queues a lookup if one is due.
    pub fn ask(&mut self, key: K, now: Instant) -> Result<V, Unknown> {
        let has_room = self.others.len() < MAX_QUEUED;
        if !self.entries.contains_key(&key) {
            if !has_room {
                return Err(Unknown::Postponed);
            }
            self.make_room(now);
        }
        let unasked = Entry { last: None, failed_at: None, phase: Phase::Idle { due: now } };
        let entry = self.entries.entry(key.clone()).or_insert(unasked);
        if entry.is_due(now) {
            entry.last.take_if(|(_, at)| *at + KEPT_FOR <= now);
            let is_named = entry.last.as_ref().is_some_and(|(value, _)| *value != V::default());
            let is_usable = entry.usable(now).is_some();
            match is_named {
                true if is_usable => self.named.push_back(key),
                true => self.named.push_front(key),
                false if has_room => self.others.push_back(key),
                false => return entry.answer(now),
            }
            entry.phase = Phase::Asked { is_usable };
        }
        entry.answer(now)
    }

    /// How many keys have no answer because their lookups are failing.
    pub fn failing(&self, now: Instant) -> usize {
        self.entries.values().filter(|entry| entry.answer(now) == Err(Unknown::Failing)).count()
    }

    pub fn has_queue(&self) -> bool {
        !self.named.is_empty() || !self.others.is_empty()
    }

    /// The key to look up. Its outcome must be recorded.
    pub fn next(&mut self) -> Option<K> {
        self.is_named_next ^= true;
        let named = if self.is_named_next { self.named.pop_front() } else { None };
        named.or_else(|| self.others.pop_front()).or_else(|| self.named.pop_front())
    }

    /// `found` is `None` if the lookup failed. The last answer then stands. Without one the key
    /// stays unknown, since a guess could give a host a looser rule or cost a user its groups.
    pub fn record(&mut self, key: K, found: Option<V>, now: Instant) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        let failed_at = found.is_none().then_some(now);
        let (value, pause) = match (found, entry.last.take()) {
            (Some(value), _) => (Some(value), REFRESH_AFTER),
            (None, Some((last, _))) => (Some(last), RETRY_REFRESH_AFTER),
            (None, None) => (None, RETRY_UNANSWERED_AFTER),
        };
        let phase = Phase::Idle { due: now + pause };
        *entry = Entry { last: value.map(|value| (value, now)), failed_at, phase };
    }

    /// Forgets the keys that are nameless or out of use, and if that is too few, all.
    fn make_room(&mut self, now: Instant) {
        if self.entries.len() >= MAX_REMEMBERED {
            let is_valued =
                |entry: &Entry<V>| entry.usable(now).is_some_and(|it| *it != V::default());
            self.entries.retain(|_, entry| entry.is_asked() || is_valued(entry));
            if self.entries.len() > MAX_REMEMBERED / 4 * 3 {
                self.entries.retain(|_, entry| entry.is_asked());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for `key`, and ends the lookup that this queues.
    fn look_up(answers: &mut Answers<usize, u8>, key: usize, outcome: Option<u8>, now: Instant) {
        answers.ask(key, now).ok();
        assert_eq!(answers.next(), Some(key));
        answers.record(key, outcome, now);
    }

    #[test]
    fn one_lookup_serves_all_and_goes_on_serving_while_it_is_refreshed() {
        let (mut answers, start) = (Answers::new(), Instant::now());
        assert_eq!(answers.ask(1, start), Err(Unknown::Asked));
        look_up(&mut answers, 1, Some(7), start);
        assert_eq!((answers.settled(&1, start), answers.next()), (Some(Ok(7)), None));

        let later = start + REFRESH_AFTER;
        assert_eq!((answers.settled(&1, later), answers.ask(1, later)), (None, Ok(7)));
        look_up(&mut answers, 1, Some(8), later);
        assert_eq!(answers.ask(1, later), Ok(8));
        assert_eq!(answers.ask(1, later + USABLE_FOR), Err(Unknown::Asked));
    }

    #[test]
    fn a_failed_lookup_keeps_the_last_answer_and_is_soon_made_again() {
        let (mut answers, mut now) = (Answers::new(), Instant::now());
        look_up(&mut answers, 1, Some(7), now);
        now += USABLE_FOR;
        look_up(&mut answers, 1, None, now);
        assert_eq!((answers.ask(1, now), answers.next(), answers.failing(now)), (Ok(7), None, 0));
        now += RETRY_REFRESH_AFTER;
        look_up(&mut answers, 1, Some(0), now);
        assert_eq!(answers.ask(1, now), Ok(0));
    }

    #[test]
    fn without_a_last_answer_a_key_stays_unknown_until_a_lookup_succeeds() {
        let (mut answers, mut now) = (Answers::new(), Instant::now());
        for _ in 0..100 {
            look_up(&mut answers, 1, None, now);
            assert_eq!((answers.ask(1, now), answers.next()), (Err(Unknown::Failing), None));
            now += RETRY_UNANSWERED_AFTER;
        }
        assert_eq!((answers.ask(1, now), answers.failing(now)), (Err(Unknown::Failing), 1));
        assert_eq!(answers.ask(1, now + FAILING_FOR), Err(Unknown::Asked));
        look_up(&mut answers, 1, Some(7), now);
        assert_eq!((answers.ask(1, now), answers.failing(now)), (Ok(7), 0));
    }

    #[test]
    fn strangers_neither_grow_it_nor_push_out_or_delay_a_name() {
        let (mut answers, now) = (Answers::new(), Instant::now());
        look_up(&mut answers, 0, Some(7), now);
        (1..3 * MAX_REMEMBERED).for_each(|key| look_up(&mut answers, key, Some(0), now));
        assert!(answers.entries.len() <= MAX_REMEMBERED);

        let is_asked = |key: &usize| answers.ask(*key, now) == Err(Unknown::Asked);
        assert_eq!((3 * MAX_REMEMBERED..).take(1000).filter(is_asked).count(), MAX_QUEUED);
        assert_eq!(answers.ask(0, now + REFRESH_AFTER), Ok(7));
        assert!([answers.next(), answers.next()].contains(&Some(0)));
    }

    #[test]
    fn an_outage_stops_no_busy_host_and_leaves_turns_for_a_new_one() {
        const HOSTS: usize = 100;
        let (mut answers, mut now) = (Answers::new(), Instant::now());
        (0..HOSTS).for_each(|key| look_up(&mut answers, key, Some(7), now));
        now += REFRESH_AFTER;
        let mut looked_up = Vec::new();
        while looked_up.len() <= HOSTS {
            assert!((0..HOSTS).all(|key| answers.ask(key, now) == Ok(7)));
            if looked_up.len() == 50 {
                assert_eq!(answers.ask(HOSTS, now), Err(Unknown::Asked));
            }
            looked_up.extend(answers.next());
            now += Duration::from_secs(10);
            answers.record(looked_up[looked_up.len() - 1], None, now);
        }
        assert!(looked_up[50..52].contains(&HOSTS));
        assert!((0..HOSTS).all(|key| looked_up.contains(&key)));
    }

    #[test]
    fn a_failure_does_not_bring_back_a_name_from_long_ago() {
        let (mut answers, start) = (Answers::new(), Instant::now());
        look_up(&mut answers, 1, Some(7), start);
        look_up(&mut answers, 1, None, start + KEPT_FOR);
        assert_eq!(answers.ask(1, start + KEPT_FOR), Err(Unknown::Failing));
    }

    #[test]
    fn names_alone_do_not_grow_it_either() {
        let (mut answers, now) = (Answers::new(), Instant::now());
        (0..2 * MAX_REMEMBERED).for_each(|key| look_up(&mut answers, key, Some(7), now));
        assert!(answers.entries.len() <= MAX_REMEMBERED);
    }
}
