//! dashmap, bounded by queues of finished calls in order of completion.

use std::collections::VecDeque;
use std::hash::{BuildHasherDefault, Hasher};
use std::time::Duration;

use dashmap::{DashMap, Entry};
use parking_lot::Mutex;

use super::table::{MAX_REPLY, Outcome, Padded, Stored, Table, is_live, millis, replay, shard_of};

/// dashmap's default would be 8 on two cores.
const SHARDS: usize = 64;

pub struct Dash {
    map: DashMap<u128, Value, BuildHasherDefault<LowBits>>,
    finished: [Padded<Mutex<VecDeque<u128>>>; SHARDS],
    queue_len: usize,
}

#[repr(C)]
struct Value {
    completed: Option<u32>,
    reply: Stored,
}

impl Dash {
    pub fn new(entries: usize) -> Self {
        let queue_len = entries.div_ceil(SHARDS);
        Self {
            map: DashMap::with_capacity_and_hasher_and_shard_amount(
                entries,
                <_>::default(),
                SHARDS,
            ),
            finished: std::array::from_fn(|_| Padded(VecDeque::with_capacity(queue_len).into())),
            queue_len,
        }
    }

    fn complete(&self, call: u128, reply: &[u8], now: u32) {
        if let Some(mut value) = self.map.get_mut(&call) {
            value.completed = Some(now);
            value.reply.set(reply);
        }
        let mut queue = self.finished[shard_of(call, SHARDS)].0.lock();
        let oldest = if queue.len() == self.queue_len { queue.pop_front() } else { None };
        queue.push_back(call);
        drop(queue);
        if let Some(oldest) = oldest {
            self.map.remove_if(&oldest, |_, value| value.completed.is_some());
        }
    }
}

impl Table for Dash {
    fn serve(&self, call: u128, now: Duration, reply: &[u8]) -> Outcome {
        let now = millis(now);
        let mut buffer = [0; MAX_REPLY];
        match self.map.entry(call) {
            Entry::Occupied(mut entry) => match entry.get().completed {
                None => return Outcome::Deferred,
                Some(completed) if is_live(completed, now) => {
                    let cached = entry.get().reply.copy_to(&mut buffer);
                    drop(entry);
                    return replay(cached, reply);
                }
                Some(_) => entry.get_mut().completed = None,
            },
            Entry::Vacant(entry) => {
                entry.insert(Value { completed: None, reply: Stored::EMPTY });
            }
        }
        self.complete(call, reply, now);
        Outcome::Ran
    }
}

/// A fingerprint is a hash already.
#[derive(Default)]
struct LowBits(u64);

impl Hasher for LowBits {
    fn write(&mut self, _: &[u8]) {
        unreachable!("the only keys are u128");
    }

    fn write_u128(&mut self, call: u128) {
        self.0 = call as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
