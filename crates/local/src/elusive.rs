//! The directories that a walk has seen listed, but that were gone when it came to open them.
//!
//! Such a directory was removed, or it moved and may hold what the walk is looking for. Only
//! further passes tell which: one that moves shows up again.

use foldhash::{HashMap, HashSet};

use super::volume::Key;

/// A pass in random order misses what keeps moving about one time in three, so nothing stays out of
/// sight for this many in a row.
const PASSES: usize = 24;

#[derive(Default)]
pub(super) struct Elusive {
    /// The first and the last pass that saw each.
    sightings: HashMap<Key, (usize, usize)>,
    /// The last pass that caught a suspect, and so first saw what lies in it.
    last_catch: usize,
}

impl Elusive {
    pub(super) fn saw(&mut self, key: Key, pass: usize) {
        self.sightings.entry(key).or_insert((pass, pass)).1 = pass;
    }

    pub(super) fn caught(&mut self, key: Key, pass: usize) {
        if self.sightings.remove(&key).is_some_and(|seen| self.is_suspect(seen, pass)) {
            self.last_catch = pass;
        }
    }

    /// Whether passes up to `pass` have covered everything that was there when they began.
    pub(super) fn is_settled(&self, pass: usize) -> bool {
        pass >= self.last_catch + PASSES && self.suspects(pass).is_empty()
    }

    /// Those that may still be there.
    pub(super) fn suspects(&self, pass: usize) -> HashSet<Key> {
        let suspects = self.sightings.iter().filter(|(_, seen)| self.is_suspect(**seen, pass));
        suspects.map(|(key, _)| *key).collect()
    }

    /// Whether a suspect has shown up twice, and so was not removed.
    pub(super) fn any_moves(&self, pass: usize) -> bool {
        self.suspects(pass).iter().map(|key| self.sightings[key]).any(|(first, last)| first < last)
    }

    /// One that first showed up late is younger than the walk.
    fn is_suspect(&self, (first, last): (usize, usize), pass: usize) -> bool {
        first <= self.last_catch + PASSES && pass < last + PASSES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pass after which a walk ends, if `sighting` names what eludes each.
    fn last_pass(sighting: impl Fn(usize) -> Option<u64>) -> Option<usize> {
        let mut elusive = Elusive::default();
        (1..1000).find(|&pass| {
            sighting(pass)
                .into_iter()
                .for_each(|inode| elusive.saw(Key { volume: 0, inode }, pass));
            elusive.is_settled(pass)
        })
    }

    #[test]
    fn a_directory_that_keeps_showing_up_is_never_taken_for_removed() {
        assert_eq!(last_pass(|pass| (pass % 3 == 0).then_some(7)), None);
    }

    #[test]
    fn directories_that_come_and_go_do_not_keep_a_walk_going() {
        assert_eq!(last_pass(|_| None), Some(PASSES));
        assert_eq!(last_pass(|pass| Some(pass as u64)), Some(2 * PASSES));
    }

    #[test]
    fn a_second_sighting_shows_a_move_until_the_directory_is_read() {
        let (mut elusive, key) = (Elusive::default(), Key { volume: 0, inode: 7 });
        elusive.saw(key, 1);
        assert!(!elusive.any_moves(4));
        elusive.saw(key, 3);
        assert!(elusive.any_moves(4));
        elusive.caught(key, 4);
        assert!(!elusive.any_moves(4));
    }

    #[test]
    fn what_lies_in_a_directory_that_is_caught_late_gets_its_own_passes() {
        let [outer, inner] = [7, 8].map(|inode| Key { volume: 0, inode });
        let (mut elusive, late) = (Elusive::default(), PASSES + 2);
        elusive.saw(outer, PASSES);
        elusive.caught(outer, late);
        elusive.saw(inner, late);
        assert!(elusive.suspects(late).contains(&inner));
        assert!(!elusive.is_settled(late + PASSES - 1) && elusive.is_settled(late + PASSES));
    }
}
