//! Which id each path has. It does no I/O: each change is a [`Record`], which the log keeps.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use crate::{Cookie, Error, FileId, FileKind, Name, Result};

pub(super) const ROOT: FileId = FileId::new(1);

/// A name in the directory that has this inode number.
pub(super) type Place = (u64, Name);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Record {
    /// A file is new or has moved. Any other at its place is gone.
    At { id: FileId, cookie: u64, place: Place },
    /// With all that is below it.
    Gone(u64),
    /// The file is about to be moved.
    Moving(u64, Place),
    /// It was not.
    Stays(u64),
}

struct Node {
    id: FileId,
    cookie: u64,
    place: Place,
    /// Its kind and mode, if this run has seen them.
    seen: Option<(FileKind, u32)>,
}

pub(super) struct Table {
    nodes: HashMap<u64, Node>,
    by_place: HashMap<Place, u64>,
    /// By directory and cookie.
    listed: BTreeMap<(u64, u64), u64>,
    moving: HashMap<u64, Place>,
    /// Those among `moving` of which no one knows whether they were moved.
    doubts: HashSet<u64>,
    /// The last inode number or cookie.
    last: u64,
    /// Of this run's ids. It is random, since a crash can lose the record of a number's use.
    generation: u32,
    /// The records that the log lacks, if there is a log.
    pub unsaved: Option<Vec<Record>>,
    /// How many have been put there.
    pub recorded: u64,
}

impl Table {
    pub fn new() -> Self {
        let (nodes, by_place, listed, moving, doubts) = Default::default();
        let (last, generation) = (ROOT.inode, fastrand::u32(1..));
        Self {
            nodes,
            by_place,
            listed,
            moving,
            doubts,
            last,
            generation,
            unsaved: None,
            recorded: 0,
        }
    }

    /// It stops at a record that does not fit.
    pub fn replay(records: impl Iterator<Item = Record>) -> Self {
        let mut table = Self::new();
        for record in records {
            if let Record::At { id, place: (dir, _), .. } = record
                && (!table.can_hold(dir, id.inode) || id.inode <= ROOT.inode)
            {
                break;
            }
            table.apply(record);
        }
        table.doubts = table.moving.keys().copied().collect();
        table
    }

    /// The records that make this table, with each directory before its entries.
    pub fn snapshot(&self) -> Vec<Record> {
        let (mut records, mut dirs) = (Vec::new(), vec![ROOT.inode]);
        while let Some(dir) = dirs.pop() {
            for Node { id, cookie, place, .. } in self.entries(dir, Cookie::START) {
                records.push(Record::At { id: *id, cookie: *cookie, place: place.clone() });
                dirs.push(id.inode);
            }
        }
        records.extend(self.moving.iter().map(|(inode, to)| Record::Moving(*inode, to.clone())));
        records
    }

    pub fn files(&self) -> usize {
        self.nodes.len()
    }

    pub fn path(&self, id: FileId) -> Result<PathBuf> {
        if id != ROOT {
            self.node(id)?;
        }
        Ok(self.path_of(id.inode))
    }

    pub fn parent(&self, id: FileId) -> Result<FileId> {
        Ok(self.nodes.get(&self.node(id)?.place.0).map_or(ROOT, |dir| dir.id))
    }

    pub fn seen(&self, id: FileId) -> Option<(FileKind, u32)> {
        self.node(id).ok()?.seen
    }

    /// Returns false, and forgets the file, if it has another kind than it had.
    pub fn see(&mut self, id: FileId, kind: FileKind, mode: u32) -> bool {
        let Some(node) = self.nodes.get_mut(&id.inode) else { return id == ROOT };
        let is_same = node.seen.replace((kind, mode)).is_none_or(|(before, _)| before == kind);
        if !is_same {
            self.forget(id);
        }
        is_same
    }

    pub fn find(&self, dir: FileId, name: &Name) -> Option<FileId> {
        Some(self.nodes.get(self.by_place.get(&(dir.inode, name.clone()))?)?.id)
    }

    /// The id of `name`, which gets one if it has none.
    pub fn enter(&mut self, dir: FileId, name: &Name) -> Result<FileId> {
        if dir != ROOT {
            self.node(dir)?;
        }
        Ok(self.find(dir, name).unwrap_or_else(|| {
            self.last += 1;
            let id = FileId { generation: self.generation, ..FileId::new(self.last) };
            self.record(Record::At { id, cookie: self.last, place: (dir.inode, name.clone()) });
            id
        }))
    }

    pub fn forget(&mut self, id: FileId) {
        if self.node(id).is_ok() {
            self.record(Record::Gone(id.inode));
        }
    }

    pub fn forget_name(&mut self, dir: FileId, name: &Name) {
        self.find(dir, name).into_iter().for_each(|id| self.forget(id));
    }

    /// Makes `names` the entries of `dir`.
    pub fn set_entries(&mut self, dir: FileId, names: &[Name]) -> Result<()> {
        let present: HashSet<_> = names.iter().collect();
        let gone =
            self.entries(dir.inode, Cookie::START).filter(|it| !present.contains(&it.place.1));
        Vec::from_iter(gone.map(|node| node.id)).into_iter().for_each(|id| self.forget(id));
        names.iter().try_for_each(|name| self.enter(dir, name).map(drop))
    }

    pub fn page(&self, dir: FileId, after: Cookie, limit: usize) -> Vec<(Name, FileId, Cookie)> {
        let entries = self.entries(dir.inode, after).take(limit);
        entries.map(|node| (node.place.1.clone(), node.id, Cookie(node.cookie))).collect()
    }

    pub fn begin_move(&mut self, id: FileId, dir: FileId, name: &Name) {
        self.record(Record::Moving(id.inode, (dir.inode, name.clone())));
    }

    pub fn doubt_move(&mut self, inode: u64) {
        self.doubts.extend(self.moving.contains_key(&inode).then_some(inode));
    }

    /// A move that may have been made, with the old path and the new.
    pub fn a_doubt(&self) -> Option<(u64, PathBuf, PathBuf)> {
        let inode = *self.doubts.iter().next()?;
        let (dir, name) = self.moving.get(&inode)?;
        Some((inode, self.path_of(inode), self.path_of(*dir).join(name)))
    }

    pub fn end_move(&mut self, inode: u64, was_made: bool) {
        let to = self.moving.get(&inode).filter(|(dir, _)| was_made && self.can_hold(*dir, inode));
        let Some((place, id)) = to.cloned().zip(self.nodes.get(&inode).map(|node| node.id)) else {
            return self.record(Record::Stays(inode));
        };
        // A name that is replaced keeps its cookie, so that a listing under way has it once.
        let replaced = self.by_place.get(&place).and_then(|inode| self.nodes.get(inode));
        let cookie = replaced.map_or(self.last + 1, |node| node.cookie);
        self.record(Record::At { id, cookie, place });
    }

    fn node(&self, id: FileId) -> Result<&Node> {
        self.nodes.get(&id.inode).filter(|node| node.id == id).ok_or(Error::Stale)
    }

    /// The file and the directories above it, without the root.
    fn lineage(&self, inode: u64) -> impl Iterator<Item = &Node> {
        std::iter::successors(self.nodes.get(&inode), |node| self.nodes.get(&node.place.0))
    }

    fn path_of(&self, inode: u64) -> PathBuf {
        Vec::from_iter(self.lineage(inode)).iter().rev().map(|node| &node.place.1).collect()
    }

    fn can_hold(&self, dir: u64, inode: u64) -> bool {
        (dir == ROOT.inode || self.nodes.contains_key(&dir))
            && self.lineage(dir).all(|above| above.id.inode != inode)
    }

    fn entries(&self, dir: u64, after: Cookie) -> impl Iterator<Item = &Node> {
        let all = self.listed.range((dir, after.0)..=(dir, u64::MAX));
        all.filter(move |(key, _)| key.1 != after.0).filter_map(|(_, inode)| self.nodes.get(inode))
    }

    fn record(&mut self, record: Record) {
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.push(record.clone());
            self.recorded += 1;
        }
        self.apply(record);
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::At { id, cookie, place } => {
                let seen = self.take_out(id.inode).and_then(|node| node.seen);
                if let Some(&replaced) = self.by_place.get(&place) {
                    self.apply(Record::Gone(replaced));
                }
                self.last = self.last.max(id.inode).max(cookie);
                self.by_place.insert(place.clone(), id.inode);
                self.listed.insert((place.0, cookie), id.inode);
                self.nodes.insert(id.inode, Node { id, cookie, place, seen });
            }
            Record::Gone(inode) => {
                let mut gone = vec![inode];
                while let Some(inode) = gone.pop() {
                    gone.extend(self.entries(inode, Cookie::START).map(|node| node.id.inode));
                    self.take_out(inode);
                }
            }
            Record::Moving(inode, to) => drop(self.moving.insert(inode, to)),
            Record::Stays(inode) => {
                self.moving.remove(&inode);
                self.doubts.remove(&inode);
            }
        }
    }

    /// Leaves its entries.
    fn take_out(&mut self, inode: u64) -> Option<Node> {
        self.apply(Record::Stays(inode));
        let node = self.nodes.remove(&inode)?;
        self.by_place.remove(&node.place);
        self.listed.remove(&(node.place.0, node.cookie));
        Some(node)
    }
}
