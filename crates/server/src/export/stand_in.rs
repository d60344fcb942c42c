//! Empty files in place of hidden mounts, for a server that cannot reach what those cover.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use pacenfs_store::{
    Attributes, Bytes, Caller, DirPage, Error, FileId, FileKind, Listing, Name, Result, Store,
    async_trait,
};
use parking_lot::RwLock;

use super::rules::Rule;

/// Lets nearly every other id be told from a stand-in's without a lock.
const GENERATION: u32 = u32::MAX - 1;
/// There is one for each mount point that was ever looked up. Clients look up again what goes stale.
const MAX_STAND_INS: usize = 16_384;

struct StandIn {
    attributes: Attributes,
    dir: FileId,
    name: Name,
}

pub(super) struct StandIns {
    /// What every client has here.
    pub rule: Rule,
    all: RwLock<HashMap<FileId, StandIn>>,
}

impl StandIns {
    pub fn new() -> Self {
        Self { rule: Rule::default().read_only(true), all: RwLock::default() }
    }

    /// The stand-in for `name` in `dir`.
    pub fn add(&self, dir: &Attributes, name: &Name, is_dir: bool) -> Attributes {
        let inode = FixedState::default().hash_one((dir.id, name.as_bytes())) >> 2 | 1 << 62;
        let id = FileId { volume: dir.id.volume, inode, generation: GENERATION };
        let (kind, mode, links) =
            if is_dir { (FileKind::Directory, 0o555, 2) } else { (FileKind::Regular, 0o444, 1) };
        let mut attributes = *dir;
        attributes.id = id;
        attributes.kind = kind;
        attributes.mode = mode;
        attributes.links = links;
        attributes.size = 0;
        attributes.used = 0;
        let mut all = self.all.write();
        if all.len() >= MAX_STAND_INS {
            all.clear();
        }
        all.entry(id).or_insert(StandIn { attributes, dir: dir.id, name: name.clone() }).attributes
    }

    /// The directory and name of `id`, if it is a stand-in.
    pub fn place_of(&self, id: FileId) -> Option<(FileId, Name)> {
        if id.generation != GENERATION {
            return None;
        }
        self.all.read().get(&id).map(|it| (it.dir, it.name.clone()))
    }
}

#[async_trait]
impl Store for StandIns {
    /// None of them is a root.
    fn root(&self) -> FileId {
        FileId::new(0)
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        self.all.read().get(&id).map(|it| it.attributes).ok_or(Error::Stale)
    }

    async fn lookup(&self, _: &Caller, _: FileId, _: &Name) -> Result<Attributes> {
        Err(Error::NotFound)
    }

    async fn parent(&self, _: &Caller, dir: FileId) -> Result<FileId> {
        self.place_of(dir).map(|(parent, _)| parent).ok_or(Error::Stale)
    }

    async fn read_dir(&self, _: &Caller, _: FileId, _: Listing) -> Result<DirPage> {
        Ok(DirPage::new(Vec::new(), true))
    }

    async fn read(&self, _: &Caller, _: FileId, _: u64, _: u32) -> Result<Bytes> {
        Ok(Bytes::new())
    }
}
