//! What the name services have said, and what to ask them next. It does no I/O.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

/// An answer of this age is asked for again, and serves meanwhile.
const REFRESH_AFTER: Duration = Duration::from_secs(60);
/// One that has gone unused for this long may be far out of date, so its next user waits.
const USABLE_FOR: Duration = Duration::from_secs(120);
/// After this long unused it is not even fallen back on: the address may be another host's by now.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const RETRY_SILENCE_AFTER: Duration = Duration::from_secs(10);
const RETRY_SHORTAGE_AFTER: Duration = Duration::from_millis(200);
const MAX_REMEMBERED: usize = 16_384;
/// Of keys that have had no name.
const MAX_QUEUED: usize = 256;

/// How a lookup ended. A `V::default()` means that the key has no name, or no groups.
pub(super) enum Outcome<V> {
    Found(V),
    /// The service is down. The last answer stands; without one there is nothing to find, or a
    /// network without a name server could not use the rules that follow a pattern.
    Silence,
    /// This process could not ask, which says nothing about the key.
    Shortage,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unknown {
    Asked,
    /// It cannot be asked for just now.
    Postponed,
}

struct Entry<V> {
    /// And when the lookup that gave or kept it ended.
    last: Option<(V, Instant)>,
    phase: Phase,
}

enum Phase {
    Resting {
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
            Phase::Resting { .. } => now < *at + USABLE_FOR,
            Phase::Asked { is_usable } => is_usable,
        }
        .then_some(value)
    }

    fn answer(&self, now: Instant) -> Result<V, Unknown> {
        let unknown = if self.is_asked() { Unknown::Asked } else { Unknown::Postponed };
        self.usable(now).cloned().ok_or(unknown)
    }

    fn is_asked(&self) -> bool {
        matches!(self.phase, Phase::Asked { .. })
    }

    fn is_due(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Resting { due } if due <= now)
    }
}

pub(super) struct Answers<K, V> {
    entries: HashMap<K, Entry<V>>,
    /// Two queues that take turns, since strangers can fill one, and seldom have names.
    named: VecDeque<K>,
    others: VecDeque<K>,
    is_turn_of_named: bool,
}

impl<K: Copy + Eq + Hash, V: Clone + Default + PartialEq> Answers<K, V> {
    pub fn new() -> Self {
        let (named, others) = Default::default();
        Self { entries: HashMap::new(), named, others, is_turn_of_named: false }
    }

    /// What [`Self::ask`] would give, if it would change nothing.
    pub fn settled(&self, key: K, now: Instant) -> Option<Result<V, Unknown>> {
        Some(self.entries.get(&key).filter(|entry| !entry.is_due(now))?.answer(now))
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
        let unasked = Entry { last: None, phase: Phase::Resting { due: now } };
        let entry = self.entries.entry(key).or_insert(unasked);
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

    pub fn has_queue(&self) -> bool {
        !self.named.is_empty() || !self.others.is_empty()
    }

    /// The key to look up. Its outcome must be recorded.
    pub fn next(&mut self) -> Option<K> {
        self.is_turn_of_named ^= true;
        let named = if self.is_turn_of_named { self.named.pop_front() } else { None };
        named.or_else(|| self.others.pop_front()).or_else(|| self.named.pop_front())
    }

    pub fn record(&mut self, key: K, outcome: Outcome<V>, now: Instant) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        let last = entry.last.take().map(|(value, _)| value);
        let (value, pause) = match outcome {
            Outcome::Found(value) => (Some(value), REFRESH_AFTER),
            Outcome::Silence => (Some(last.unwrap_or_default()), RETRY_SILENCE_AFTER),
            Outcome::Shortage => (last, RETRY_SHORTAGE_AFTER),
        };
        let phase = Phase::Resting { due: now + pause };
        *entry = Entry { last: value.map(|value| (value, now)), phase };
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
    fn look_up(answers: &mut Answers<usize, u8>, key: usize, outcome: Outcome<u8>, now: Instant) {
        answers.ask(key, now).ok();
        assert_eq!(answers.next(), Some(key));
        answers.record(key, outcome, now);
    }

    #[test]
    fn one_lookup_serves_all_and_goes_on_serving_while_it_is_refreshed() {
        let (mut answers, start) = (Answers::new(), Instant::now());
        assert_eq!(answers.ask(1, start), Err(Unknown::Asked));
        look_up(&mut answers, 1, Outcome::Found(7), start);
        assert_eq!((answers.settled(1, start), answers.next()), (Some(Ok(7)), None));

        let later = start + REFRESH_AFTER;
        assert_eq!((answers.settled(1, later), answers.ask(1, later)), (None, Ok(7)));
        look_up(&mut answers, 1, Outcome::Found(8), later);
        assert_eq!(answers.ask(1, later), Ok(8));
        assert_eq!(answers.ask(1, later + USABLE_FOR), Err(Unknown::Asked));
    }

    #[test]
    fn a_failed_lookup_keeps_the_last_answer_and_is_soon_made_again() {
        let (mut answers, mut now) = (Answers::new(), Instant::now());
        look_up(&mut answers, 1, Outcome::Found(7), now);
        now += USABLE_FOR;
        for (failure, pause) in
            [(Outcome::Silence, RETRY_SILENCE_AFTER), (Outcome::Shortage, RETRY_SHORTAGE_AFTER)]
        {
            look_up(&mut answers, 1, failure, now);
            assert_eq!((answers.ask(1, now), answers.next()), (Ok(7), None));
            now += pause;
        }
        look_up(&mut answers, 1, Outcome::Found(0), now);
        assert_eq!(answers.ask(1, now), Ok(0));
    }

    #[test]
    fn without_a_last_answer_silence_means_no_name_and_a_shortage_means_nothing() {
        let (mut answers, now) = (Answers::new(), Instant::now());
        look_up(&mut answers, 1, Outcome::Silence, now);
        look_up(&mut answers, 2, Outcome::Shortage, now);
        assert_eq!([1, 2].map(|key| answers.ask(key, now)), [Ok(0), Err(Unknown::Postponed)]);
    }

    #[test]
    fn strangers_neither_grow_it_nor_push_out_or_delay_a_name() {
        let (mut answers, now) = (Answers::new(), Instant::now());
        look_up(&mut answers, 0, Outcome::Found(7), now);
        (1..3 * MAX_REMEMBERED).for_each(|key| look_up(&mut answers, key, Outcome::Found(0), now));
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
        (0..HOSTS).for_each(|key| look_up(&mut answers, key, Outcome::Found(7), now));
        now += REFRESH_AFTER;
        let mut looked_up = Vec::new();
        while looked_up.len() <= HOSTS {
            assert!((0..HOSTS).all(|key| answers.ask(key, now) == Ok(7)));
            if looked_up.len() == 50 {
                assert_eq!(answers.ask(HOSTS, now), Err(Unknown::Asked));
            }
            looked_up.extend(answers.next());
            now += Duration::from_secs(10);
            answers.record(looked_up[looked_up.len() - 1], Outcome::Silence, now);
        }
        assert!(looked_up[50..52].contains(&HOSTS));
        assert!((0..HOSTS).all(|key| looked_up.contains(&key)));
    }

    #[test]
    fn silence_does_not_bring_back_a_name_from_long_ago() {
        let (mut answers, start) = (Answers::new(), Instant::now());
        look_up(&mut answers, 1, Outcome::Found(7), start);
        look_up(&mut answers, 1, Outcome::Silence, start + KEPT_FOR);
        assert_eq!(answers.ask(1, start + KEPT_FOR), Ok(0));
    }

    #[test]
    fn names_alone_do_not_grow_it_either() {
        let (mut answers, now) = (Answers::new(), Instant::now());
        (0..2 * MAX_REMEMBERED).for_each(|key| look_up(&mut answers, key, Outcome::Found(7), now));
        assert!(answers.entries.len() <= MAX_REMEMBERED);
    }
}
