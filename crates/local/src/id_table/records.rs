//! The table itself: which file has which id and names. It does no I/O.

use foldhash::{HashMap, HashSet};
use pacenfs_store::FileId;
use smallvec::SmallVec;

use super::entry::{Entry, Place};
use super::marks::{Marks, Sighting};
use crate::volume::Key;

/// The number of no file. The top of a volume has the empty name in this directory.
pub(crate) const ABOVE_TOP: u64 = u64::MAX;

struct Record {
    generation: u32,
    adopted: bool,
    marks: Marks,
    setting: u64,
    places: SmallVec<[Place; 1]>,
    /// The census in which it was last seen.
    census: u32,
}

/// The id that the file system's own numbers give a file, which is the one that a client has if a
/// server without this table gave it out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OwnId {
    pub id: FileId,
    /// The file has been there since then at least, in seconds since 1970.
    pub since: i64,
}

#[derive(Default)]
pub(crate) struct Records {
    began: u64,
    volumes: HashMap<u64, u32>,
    files: HashMap<Key, Record>,
    by_place: HashMap<Place, u64>,
    /// By the `inode` of its marks.
    by_inode: HashMap<Key, u64>,
    retired: HashSet<FileId>,
    census: u32,
    /// The changes that are yet to be written.
    pub(super) unsaved: Vec<Entry>,
    /// Whether any of them must be durable before a client hears of it.
    pub(super) needs_sync: bool,
}

impl Records {
    pub(super) fn len(&self) -> usize {
        self.files.len()
    }

    pub(super) fn apply(&mut self, entry: &Entry) {
        match entry {
            Entry::Began(seconds) => self.began = *seconds,
            Entry::Boot(_) | Entry::Closed => {}
            Entry::Volume { mark, id } => drop(self.volumes.insert(*mark, *id)),
            &Entry::File { id, adopted, marks } => {
                let old = self.take(id.into());
                let (setting, places) = old.map(|it| (it.setting, it.places)).unwrap_or_default();
                let (generation, census) = (id.generation, self.census);
                let record = Record { generation, adopted, marks, setting, places, census };
                self.files.insert(id.into(), record);
                self.by_inode.insert(Key { inode: marks.inode, volume: id.volume }, id.inode);
            }
            Entry::Name(place, inode) => {
                self.vacate(place);
                if let Some(record) = self.files.get_mut(&Key { inode: *inode, ..place.dir }) {
                    record.places.push(place.clone());
                    record.census = self.census;
                    self.by_place.insert(place.clone(), *inode);
                }
            }
            Entry::Unname(place) => self.vacate(place),
            Entry::Gone(key) => {
                let Some(record) = self.take(*key) else { return };
                for place in &record.places {
                    self.by_place.remove(place);
                }
                self.retired.extend(record.adopted.then(|| record.id(*key)));
            }
            Entry::Retired(id) => drop(self.retired.insert(*id)),
        }
    }

    fn take(&mut self, key: Key) -> Option<Record> {
        let record = self.files.remove(&key)?;
        let seen_as = Key { inode: record.marks.inode, ..key };
        if self.by_inode.get(&seen_as) == Some(&{ key.inode }) {
            self.by_inode.remove(&seen_as);
        }
        Some(record)
    }

    fn vacate(&mut self, place: &Place) {
        if let Some(inode) = self.by_place.remove(place)
            && let Some(record) = self.files.get_mut(&Key { inode, ..place.dir })
        {
            record.places.retain(|other| other != place);
        }
    }

    fn commit(&mut self, entry: Entry) {
        self.apply(&entry);
        self.unsaved.push(entry);
        self.needs_sync = true;
    }

    /// The entries that make this table from an empty one.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        let volumes = self.volumes.iter().map(|(&mark, &id)| Entry::Volume { mark, id });
        let files = self.files.iter().flat_map(|(&key, record)| {
            let names = record.places.iter().map(move |at| Entry::Name(at.clone(), key.inode));
            [record.entry(key, record.marks)].into_iter().chain(names)
        });
        let retired = self.retired.iter().copied().map(Entry::Retired);
        [Entry::Began(self.began)].into_iter().chain(volumes).chain(files).chain(retired)
    }

    /// Takes it that any file may have changed unseen.
    pub(super) fn note_power_cut(&mut self) {
        self.files.values_mut().for_each(|record| record.marks.changed = 0);
    }

    /// The id of the volume that has `mark`. A new one gets `own`, unless another has that.
    pub(crate) fn volume(&mut self, mark: u64, own: u32) -> u32 {
        if let Some(id) = self.volumes.get(&mark) {
            return *id;
        }
        let mut id = own;
        while self.has_volume(id) {
            id = fastrand::u32(1..);
        }
        self.commit(Entry::Volume { mark, id });
        id
    }

    fn has_volume(&self, id: u32) -> bool {
        self.volumes.values().any(|known| *known == id)
    }

    pub(crate) fn has(&self, key: Key) -> bool {
        self.files.contains_key(&key)
    }

    /// The file that was last seen at `place`, and its marks then.
    pub(super) fn at(&self, place: &Place) -> Option<(FileId, Marks)> {
        let key = Key { inode: *self.by_place.get(place)?, ..place.dir };
        self.files.get(&key).map(|record| (record.id(key), record.marks))
    }

    pub(super) fn marks(&self, id: FileId) -> Option<Marks> {
        self.record(id).map(|record| record.marks)
    }

    fn record(&self, id: FileId) -> Option<&Record> {
        self.files.get(&id.into()).filter(|record| record.generation == id.generation)
    }

    /// The file that last had the inode number of `seen`, and its marks then.
    fn numbered(&self, volume: u32, seen: &Sighting) -> Option<(FileId, Marks)> {
        let key =
            Key { inode: *self.by_inode.get(&Key { inode: seen.marks.inode, volume })?, volume };
        self.files.get(&key).map(|record| (record.id(key), record.marks))
    }

    /// The files that `seen` at `place` could be, if the marks leave room for doubt.
    pub(crate) fn candidates(&self, place: &Place, seen: &Sighting) -> Vec<FileId> {
        let before = self.at(place);
        if before.is_some_and(|(_, marks)| seen.is_surely(&marks) == Some(true)) {
            return Vec::new();
        }
        before.into_iter().chain(self.numbered(place.dir.volume, seen)).map(|(id, _)| id).collect()
    }

    /// The id of the file that is `seen` at `place`, if it has one. `held` says of a candidate
    /// whether it is this file, where something other than the marks shows that.
    pub(crate) fn recognize(
        &mut self,
        place: &Place,
        seen: &Sighting,
        held: &[(FileId, bool)],
    ) -> Option<FileId> {
        let before = self.at(place);
        let is_held = |id| held.iter().find(|(held, _)| *held == id).map(|(_, is_it)| *is_it);
        let is_same = before.and_then(|(id, marks)| seen.is_surely(&marks).or(is_held(id)));
        let renamed = || {
            let (id, marks) = self.numbered(place.dir.volume, seen)?;
            is_held(id).unwrap_or_else(|| seen.is_renamed(&marks)).then_some(id)
        };
        let presumed = |(id, marks): (FileId, Marks)| {
            seen.is_presumably(&marks, self.record(id)?.setting).then_some(id)
        };
        let id = match is_same {
            Some(true) => before.map(|(id, _)| id),
            Some(false) => renamed(),
            None => renamed().or_else(|| presumed(before?)),
        }?;
        if before.is_none_or(|(before, _)| before != id) {
            let old = self.record(id).filter(|_| !seen.has_other_names);
            for old in old.map(|record| record.places.clone()).unwrap_or_default() {
                self.commit(Entry::Unname(old));
            }
            self.commit(Entry::Name(place.clone(), id.inode));
        }
        self.update(id, seen.marks);
        self.note_seen(id, seen);
        Some(id)
    }

    pub(crate) fn recognize_or_add(
        &mut self,
        place: &Place,
        seen: &Sighting,
        held: &[(FileId, bool)],
        own: OwnId,
    ) -> FileId {
        self.recognize(place, seen, held).unwrap_or_else(|| self.add(place, seen, own))
    }

    /// Gives an id to the file that is `seen` at `place`, and has none.
    pub(crate) fn add(&mut self, place: &Place, seen: &Sighting, own: OwnId) -> FileId {
        let is_free = |id: FileId| !self.has(id.into()) && !self.retired.contains(&id);
        let adopted = own.since < self.began as i64 && is_free(own.id);
        let mut id = own.id;
        // Clients show the number, so it is the file system's where that is free.
        while !adopted && (id == own.id || !is_free(id) || id.inode == ABOVE_TOP) {
            id.generation = fastrand::u32(..);
            if self.has(id.into()) || id.inode == ABOVE_TOP {
                id.inode = fastrand::u32(2..).into();
            }
        }
        self.commit(Entry::File { id, adopted, marks: seen.marks });
        self.commit(Entry::Name(place.clone(), id.inode));
        self.note_seen(id, seen);
        id
    }

    fn note_seen(&mut self, id: FileId, seen: &Sighting) {
        if let Some(record) = self.files.get_mut(&id.into()) {
            (record.setting, record.census) = (seen.setting, self.census);
        }
    }

    /// Records how `id` looks when it is `seen` through a descriptor, apart from its directory.
    pub(crate) fn restamp(&mut self, id: FileId, seen: &Sighting) {
        if let Some(Marks { directory, .. }) = self.marks(id) {
            self.update(id, Marks { directory, ..seen.marks });
        }
    }

    /// Records new marks. They need no sync: see [`Self::note_power_cut`].
    fn update(&mut self, id: FileId, marks: Marks) {
        let is_news = |record: &&Record| match marks.lasting {
            0 => record.marks != marks,
            lasting => (record.marks.lasting, record.marks.cached) != (lasting, marks.cached),
        };
        if let Some(entry) = self.record(id).filter(is_news).map(|it| it.entry(id.into(), marks)) {
            self.apply(&entry);
            self.unsaved.push(entry);
        }
    }

    /// Records that `id` has been given the name at `place`.
    pub(crate) fn link(&mut self, id: FileId, place: Place) {
        if self.record(id).is_some() {
            self.commit(Entry::Name(place, id.inode));
        }
    }

    /// Records that `id` has lost the name at `place`, and says whether it is gone with that.
    pub(crate) fn unlink(&mut self, id: FileId, place: Place, has_other_names: bool) -> bool {
        // Some file systems count one link, however many there are.
        let is_last = |record: &Record| record.places.iter().all(|other| *other == place);
        let is_gone = !has_other_names && self.record(id).is_some_and(is_last);
        self.commit(if is_gone { Entry::Gone(id.into()) } else { Entry::Unname(place) });
        is_gone
    }

    /// From now on, notes which files are seen.
    pub(crate) fn begin_census(&mut self) {
        self.census += 1;
    }

    /// The number of the latest census.
    pub(crate) fn census(&self) -> u32 {
        self.census
    }

    /// Drops the files of `volumes` that `census` has not seen, unless a later one has begun.
    pub(super) fn end_census(&mut self, census: u32, volumes: &HashSet<u32>) {
        if census != self.census {
            return;
        }
        let is_seen = |record: &Record| record.census == census;
        let seen = self.files.iter().filter(|(_, it)| is_seen(it)).map(|(key, _)| key.volume);
        let mounted: HashSet<u32> = seen.filter(|volume| volumes.contains(volume)).collect();
        let is_top = |record: &Record| record.places.iter().any(|place| place.name.is_empty());
        let is_gone = |(key, record): &(&Key, &Record)| {
            !is_seen(record) && !is_top(record) && mounted.contains(&{ key.volume })
        };
        let gone: Vec<Key> = self.files.iter().filter(is_gone).map(|(key, _)| *key).collect();
        gone.into_iter().for_each(|key| self.commit(Entry::Gone(key)));
    }
}

impl Record {
    fn id(&self, key: Key) -> FileId {
        FileId { volume: key.volume, inode: key.inode, generation: self.generation }
    }

    fn entry(&self, key: Key, marks: Marks) -> Entry {
        Entry::File { id: self.id(key), adopted: self.adopted, marks }
    }
}
