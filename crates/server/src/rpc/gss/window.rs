//! The sequence numbers that a context has seen (RFC 2203, section 5.3.3.1).

/// How far calls may overtake each other. Those of one context can come on several connections.
pub(super) const SIZE: u32 = 4096;

pub(super) struct Window {
    highest: u32,
    /// A bit for each number, at its remainder.
    seen: [u64; (SIZE / u64::BITS) as usize],
}

impl Window {
    pub fn new() -> Self {
        Self { highest: 0, seen: [0; _] }
    }

    /// Fails for a number that was taken before, or is too old to tell.
    pub fn take(&mut self, number: u32) -> bool {
        if number > self.highest {
            let first = (self.highest + 1).max(number.saturating_sub(SIZE - 1));
            (first..=number).for_each(|skipped| _ = self.set(skipped, false));
            self.highest = number;
        }
        self.holds(number) && !self.set(number, true)
    }

    /// For a call that had no effect, and will be offered again.
    pub fn give_back(&mut self, number: u32) {
        if self.holds(number) {
            self.set(number, false);
        }
    }

    fn holds(&self, number: u32) -> bool {
        self.highest.checked_sub(number).is_some_and(|age| age < SIZE)
    }

    /// Returns what the bit was.
    fn set(&mut self, number: u32, is_seen: bool) -> bool {
        let word = &mut self.seen[(number % SIZE / u64::BITS) as usize];
        let bit = 1 << (number % u64::BITS);
        let was_seen = *word & bit != 0;
        *word = if is_seen { *word | bit } else { *word & !bit };
        was_seen
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_set_of_all_numbers(
            steps in prop::collection::vec((0..6u32, 0..4u32, any::<bool>()), 0..60),
        ) {
            let (mut window, mut taken, mut highest) = (Window::new(), BTreeSet::new(), 0);
            for (halves, offset, is_given_back) in steps {
                let number = halves * SIZE / 2 + offset;
                highest = number.max(highest);
                let is_new = highest - number < SIZE && taken.insert(number);
                prop_assert_eq!(window.take(number), is_new);
                if is_new && is_given_back {
                    window.give_back(number);
                    taken.remove(&number);
                }
            }
        }
    }
}
