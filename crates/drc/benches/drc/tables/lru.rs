//! A hash map and an LRU list under a mutex, in one shard or many.
//!
//! Entries live in a slab, the list links them by index, and a running call keeps its index, so
//! completing it needs no second lookup. Fingerprints are hashes already, and are not hashed again.

use std::time::Duration;

use hashbrown::HashTable;
use parking_lot::Mutex;

use super::table::{MAX_REPLY, Outcome, Padded, Stored, Table, is_live, millis, replay, shard_of};

pub struct Sharded<const SHARDS: usize>([Padded<Mutex<Lru>>; SHARDS]);

impl<const SHARDS: usize> Sharded<SHARDS> {
    pub fn new(entries: usize) -> Self {
        Self(std::array::from_fn(|_| Padded(Mutex::new(Lru::new(entries.div_ceil(SHARDS))))))
    }
}

impl<const SHARDS: usize> Table for Sharded<SHARDS> {
    fn serve(&self, call: u128, now: Duration, reply: &[u8]) -> Outcome {
        let (shard, now) = (&self.0[shard_of(call, SHARDS)].0, millis(now));
        let mut buffer = [0; MAX_REPLY];
        let mut lru = shard.lock();
        let index = match lru.find(call) {
            Some(index) if lru.nodes[index].running => return Outcome::Deferred,
            Some(index) if is_live(lru.nodes[index].completed, now) => {
                lru.unlink(index);
                lru.link_newest(index);
                let cached = lru.replies[index].copy_to(&mut buffer);
                drop(lru);
                return replay(cached, reply);
            }
            Some(expired) => expired,
            None if lru.oldest() == ENDS => return Outcome::Deferred,
            None => lru.replace_oldest(call),
        };
        lru.start(index);
        drop(lru);

        shard.lock().complete(index, reply, now);
        Outcome::Ran
    }
}

/// The node that joins the list's two ends.
const ENDS: usize = 0;

#[derive(Clone, Default)]
struct Node {
    call: u128,
    older: u32,
    newer: u32,
    completed: u32,
    running: bool,
}

struct Lru {
    map: HashTable<u32>,
    /// Running calls are off the list.
    nodes: Vec<Node>,
    replies: Vec<Stored>,
}

impl Lru {
    fn new(entries: usize) -> Self {
        let mut lru = Self {
            // The spare room keeps deletions from leaving tombstones, which force a rehash.
            map: HashTable::with_capacity(2 * entries),
            nodes: vec![Node::default(); entries + 1],
            replies: vec![Stored::EMPTY; entries + 1],
        };
        (1..=entries).for_each(|index| lru.link_newest(index));
        lru
    }

    fn find(&self, call: u128) -> Option<usize> {
        let found = self.map.find(call as u64, |&index| self.nodes[index as usize].call == call);
        found.map(|&index| index as usize)
    }

    fn oldest(&self) -> usize {
        self.nodes[ENDS].newer as usize
    }

    fn replace_oldest(&mut self, call: u128) -> usize {
        let index = self.oldest();
        let evicted = std::mem::replace(&mut self.nodes[index].call, call);
        if let Ok(entry) = self.map.find_entry(evicted as u64, |&it| it as usize == index) {
            entry.remove();
        }
        self.map
            .insert_unique(call as u64, index as u32, |&it| self.nodes[it as usize].call as u64);
        index
    }

    fn start(&mut self, index: usize) {
        self.unlink(index);
        self.nodes[index].running = true;
    }

    fn complete(&mut self, index: usize, reply: &[u8], now: u32) {
        self.replies[index].set(reply);
        self.nodes[index].completed = now;
        self.nodes[index].running = false;
        self.link_newest(index);
    }

    fn unlink(&mut self, index: usize) {
        let Node { older, newer, .. } = self.nodes[index];
        self.nodes[older as usize].newer = newer;
        self.nodes[newer as usize].older = older;
    }

    fn link_newest(&mut self, index: usize) {
        let newest = std::mem::replace(&mut self.nodes[ENDS].older, index as u32);
        self.nodes[newest as usize].newer = index as u32;
        self.nodes[index].older = newest;
        self.nodes[index].newer = ENDS as u32;
    }
}
