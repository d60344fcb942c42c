//! The keys that the writer has used last, with their values or their absence.
//!
//! One call reads the same few keys many times, and SlateDB visits every table for each read. What
//! is known here is always what the index has at that moment.

use std::num::NonZero;

use bytes::Bytes;
use lru::LruCache;

const KEYS: NonZero<usize> = NonZero::new(8192).unwrap();
const LONGEST_VALUE: usize = 512;

/// The keys that one batch sets or deletes, in order.
pub(super) type Batch = Vec<(Bytes, Option<Bytes>)>;

/// Entitles a reader to say what it has found, unless the key is written first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ticket(u64);

#[derive(Debug, PartialEq, Eq)]
enum State {
    Known(Option<Bytes>),
    Reading(Ticket),
}

pub(super) struct Recent {
    keys: LruCache<Bytes, State>,
    last: Ticket,
    is_writing: bool,
}

impl Recent {
    pub fn new() -> Self {
        Self { keys: LruCache::sparse(KEYS), last: Ticket::default(), is_writing: false }
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>, Ticket> {
        if let Some(State::Known(value)) = self.keys.get(key) {
            return Ok(value.clone());
        }
        self.last.0 += 1;
        if !self.is_writing {
            self.keys.put(Bytes::copy_from_slice(key), State::Reading(self.last));
        }
        Err(self.last)
    }

    pub fn fill(&mut self, key: &[u8], ticket: Ticket, value: Option<&[u8]>) {
        if let Some(state) = self.keys.peek_mut(key)
            && *state == State::Reading(ticket)
            && is_short(value)
        {
            // A slice would keep its block alive.
            *state = State::Known(value.map(Bytes::copy_from_slice));
        }
    }

    /// One batch is written at a time.
    pub fn begin_write(&mut self, batch: &Batch) {
        self.is_writing = true;
        batch.iter().for_each(|(key, _)| drop(self.keys.pop(key)));
    }

    pub fn end_write(&mut self, batch: Batch) {
        self.is_writing = false;
        for (key, value) in batch {
            if is_short(value.as_deref()) {
                self.keys.put(key, State::Known(value));
            } else {
                self.keys.pop(&key);
            }
        }
    }
}

fn is_short(value: Option<&[u8]>) -> bool {
    value.is_none_or(|value| value.len() <= LONGEST_VALUE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_overlaps_a_write_never_brings_the_old_value_back() {
        // How many of the write's two steps come before the read's start, and before its end.
        for (start, end) in [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2)] {
            for new in [None, Some(Bytes::from("new")), Some(vec![0; 2 * LONGEST_VALUE].into())] {
                let (mut recent, mut ticket) = (Recent::new(), None);
                let batch = vec![("key".into(), new.clone())];
                for step in 0..=2 {
                    match step {
                        1 => recent.begin_write(&batch),
                        2 => recent.end_write(batch.clone()),
                        _ => {}
                    }
                    if step == start {
                        ticket = recent.get(b"key").err();
                    }
                    if step == end {
                        recent.fill(b"key", ticket.unwrap(), Some(b"old"));
                    }
                    let expected = match step {
                        0 if end == 0 => Some(Some("old".into())),
                        2 if is_short(new.as_deref()) => Some(new.clone()),
                        _ => None,
                    };
                    let known = match recent.keys.peek(&b"key"[..]) {
                        Some(State::Known(value)) => Some(value.clone()),
                        _ => None,
                    };
                    assert_eq!(known, expected, "step {step} of a read from {start} to {end}");
                }
            }
        }
    }
}
