//! Where each file was last seen. It is only a cache: every answer is checked against the inode.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use pacenfs_store::FileId;
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::clock::Moment;
use super::volume::Key;

const SHARDS: usize = 256;
/// What a place costs beside its name: its slot, the table's slack, and the allocator's.
const PLACE_OVERHEAD: usize = 104;
const MAX_ABSENT_PER_SHARD: usize = 512;

/// A path from the export's root.
pub(super) type Route = SmallVec<[u8; 256]>;

/// How much a place is worth keeping, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Worth {
    /// A search passed it. It is kept only while there is room.
    Passed,
    /// A client has its handle.
    File,
    /// The same, and the file has other names.
    LinkedFile,
    /// Everything below it depends on it.
    Directory,
}

struct Place {
    parent: Key,
    name: Box<[u8]>,
    worth: Worth,
    /// An earlier name of a file that has several, so that removing one costs no search.
    spare: Option<Box<Place>>,
}

impl Place {
    fn is(&self, parent: Key, name: &[u8]) -> bool {
        self.parent == parent && *self.name == *name
    }

    fn cost(&self) -> usize {
        PLACE_OVERHEAD + self.name.len() + self.spare.as_deref().map_or(0, Self::cost)
    }
}

#[derive(Default)]
struct Shard {
    places: HashMap<Key, Place>,
    cost: usize,
    /// Files that are known not to be in the export, and until when.
    absent: HashMap<FileId, Moment>,
}

impl Shard {
    fn put(&mut self, key: Key, place: Place) {
        self.cost += place.cost();
        self.places.insert(key, place);
    }

    fn take(&mut self, key: Key) -> Option<Place> {
        self.places.remove(&key).inspect(|place| self.cost -= place.cost())
    }

    /// Drops the least worthy places until the rest cost no more than `budget`.
    fn trim(&mut self, budget: usize) {
        for expendable in [Worth::Passed, Worth::LinkedFile, Worth::Directory] {
            self.places.retain(|_, place| {
                let keep = self.cost <= budget || place.worth > expendable;
                self.cost -= if keep { 0 } else { place.cost() };
                keep
            });
        }
        // A new table has no tombstones, and a new order for the next victims.
        self.places = self.places.drain().collect();
    }
}

/// Outdated places can form a loop. Brent's algorithm notices one within three times its length.
#[derive(Default)]
struct LoopCheck {
    mark: Option<Key>,
    steps: usize,
}

impl LoopCheck {
    fn is_back_at(&mut self, key: Key) -> bool {
        let is_back = self.mark == Some(key);
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.mark = Some(key);
        }
        is_back
    }
}

pub(super) struct Index {
    root: Key,
    shard_budget: usize,
    hasher: RandomState,
    shards: Box<[RwLock<Shard>]>,
}

impl Index {
    pub(super) fn new(root: Key, budget_bytes: usize) -> Self {
        let shards = (0..SHARDS).map(|_| RwLock::default()).collect();
        Self { root, shard_budget: budget_bytes / SHARDS, hasher: RandomState::default(), shards }
    }

    fn shard(&self, key: Key) -> &RwLock<Shard> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }

    /// Records that `key` has `name` in `parent`. Returns whether there was room without loss.
    pub(super) fn learn(&self, key: Key, parent: Key, name: &[u8], worth: Worth) -> bool {
        let lock = self.shard(key);
        let is_known = |place: &Place| place.is(parent, name) && place.worth >= worth;
        if key == self.root || lock.read().places.get(&key).is_some_and(is_known) {
            return true;
        }
        let mut place = Place { parent, name: name.into(), worth, spare: None };
        let mut shard = lock.write();
        let earlier = shard.take(key);
        let has_room = shard.cost + place.cost() <= self.shard_budget;
        match earlier {
            None if !has_room && worth == Worth::Passed => return false,
            Some(earlier) if earlier.is(parent, name) => place.spare = earlier.spare,
            Some(earlier) if worth == Worth::LinkedFile => {
                place.spare = Some(Box::new(Place { spare: None, ..earlier }));
            }
            _ => {}
        }
        if !has_room {
            shard.trim(self.shard_budget / 8 * 7);
        }
        shard.put(key, place);
        has_room
    }

    /// Records that `key` no longer has `name` in `parent`.
    pub(super) fn forget(&self, key: Key, parent: Key, name: &[u8]) {
        let mut shard = self.shard(key).write();
        let Some(mut place) = shard.take(key) else { return };
        place.spare.take_if(|spare| spare.is(parent, name));
        if !place.is(parent, name) {
            shard.put(key, place);
        } else if let Some(spare) = place.spare {
            shard.put(key, *spare);
        }
    }

    /// Records a rename, leaving no moment at which `key` has no place.
    pub(super) fn relocate(&self, key: Key, from: (Key, &[u8]), to: (Key, &[u8]), worth: Worth) {
        let mut shard = self.shard(key).write();
        let earlier = shard.take(key).filter(|_| worth == Worth::LinkedFile);
        let spare = earlier.and_then(|place| match place.is(from.0, from.1) {
            true => place.spare,
            false => Some(Box::new(Place { spare: None, ..place })),
        });
        shard.put(key, Place { parent: to.0, name: to.1.into(), worth, spare });
        if shard.cost > self.shard_budget {
            shard.trim(self.shard_budget / 8 * 7);
        }
    }

    /// The directory where `key` was last seen.
    pub(super) fn parent(&self, key: Key) -> Option<Key> {
        self.shard(key).read().places.get(&key).map(|place| place.parent)
    }

    /// `key`, and the directories above the place where it was last seen.
    pub(super) fn ancestry(&self, key: Key) -> impl Iterator<Item = Key> {
        let mut loops = LoopCheck::default();
        let above = std::iter::successors(Some(key), |key| self.parent(*key));
        above.take_while(move |key| !loops.is_back_at(*key))
    }

    /// The path where `key` was last seen.
    pub(super) fn route(&self, mut key: Key) -> Option<Route> {
        let (mut reversed, mut loops) = (Route::new(), LoopCheck::default());
        while key != self.root {
            let shard = self.shard(key).read();
            let place = shard.places.get(&key).filter(|_| !loops.is_back_at(key))?;
            reversed.extend(place.name.iter().rev().copied());
            reversed.push(b'/');
            key = place.parent;
        }
        reversed.pop();
        reversed.reverse();
        Some(reversed)
    }

    /// Records that `id` has lost its last name.
    pub(super) fn note_removed(&self, id: FileId) {
        self.shard(id.into()).write().take(id.into());
        self.note_absent(id, Moment::NEVER);
    }

    /// Records that it is no use searching for `id` before `until`.
    pub(super) fn note_absent(&self, id: FileId, until: Moment) {
        let absent = &mut self.shard(id.into()).write().absent;
        if absent.len() >= MAX_ABSENT_PER_SHARD {
            *absent = absent.drain().take(MAX_ABSENT_PER_SHARD / 2).collect();
        }
        absent.insert(id, until);
    }

    /// Undoes any record that `id` is absent.
    pub(super) fn note_present(&self, id: FileId) {
        let lock = self.shard(id.into());
        if lock.read().absent.contains_key(&id) {
            lock.write().absent.remove(&id);
        }
    }

    pub(super) fn is_absent(&self, id: FileId) -> bool {
        self.shard(id.into()).read().absent.get(&id).is_some_and(|until| Moment::now() < *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_may_have_any_length_but_a_loop_has_none() {
        let key = |inode| Key { inode, volume: 0 };
        let index = Index::new(key(0), 1 << 30);
        for inode in 1..=1000 {
            index.learn(key(inode), key(inode - 1), &[b'n'; 199], Worth::Directory);
        }
        assert_eq!(index.route(key(1000)).map(|route| route.len()), Some(200 * 1000 - 1));
        index.learn(key(300), key(700), b"moved", Worth::Directory);
        assert_eq!(index.route(key(1000)), None);
        assert!((701..2100).contains(&index.ancestry(key(1000)).count()));
    }
}
