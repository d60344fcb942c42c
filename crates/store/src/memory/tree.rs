//! The table of files, and the changes of names that touch several of them.

use dashmap::DashMap;
use parking_lot::Mutex;

use super::budget::Budget;
use super::directory::name_cost;
use super::node::Node;
use crate::{Attributes, Caller, Error, FileId, Name, NewFile, Result, SetAttributes};

pub(super) const ROOT: FileId = FileId::new(1);
pub(super) const MAX_LINKS: u32 = 65_000;
const SHARDS: usize = 256;

/// Which kind of file a removal expects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Removal {
    File,
    Directory,
}

/// No method holds two files at once, so there is no order of locks to keep.
pub(super) struct Tree {
    nodes: DashMap<FileId, Box<Node>, foldhash::fast::RandomState>,
    /// Held through each change of names, so that what it checked stays true.
    last_inode: Mutex<u64>,
    pub(super) budget: Budget,
}

impl Tree {
    pub(super) fn new(limit_bytes: u64, owner: &Caller) -> Self {
        let mut root = Node::new(ROOT, NewFile::Directory, owner, ROOT);
        root.attributes.mode = 0o1777;
        let nodes = DashMap::with_hasher_and_shard_amount(Default::default(), SHARDS);
        nodes.insert(ROOT, Box::new(root));
        Self { nodes, last_inode: Mutex::new(ROOT.inode), budget: Budget::new(limit_bytes) }
    }

    pub(super) fn file_count(&self) -> u64 {
        self.nodes.len() as u64
    }

    pub(super) fn view<T>(&self, id: FileId, view: impl FnOnce(&Node) -> Result<T>) -> Result<T> {
        view(self.nodes.get(&id).ok_or(Error::Stale)?.value())
    }

    pub(super) fn edit<T>(
        &self,
        id: FileId,
        edit: impl FnOnce(&mut Node) -> Result<T>,
    ) -> Result<T> {
        edit(self.nodes.get_mut(&id).ok_or(Error::Stale)?.value_mut())
    }

    pub(super) fn attributes(&self, id: FileId) -> Result<Attributes> {
        self.view(id, |node| Ok(node.attributes))
    }

    pub(super) fn parent(&self, dir: FileId) -> Result<FileId> {
        self.view(dir, |node| Ok(node.entries()?.parent))
    }

    pub(super) fn find(&self, dir: FileId, name: &Name) -> Result<Option<Attributes>> {
        // A file goes only after its name, so if it has gone the name has another answer by now.
        while let Some(id) = self.view(dir, |node| Ok(node.entries()?.get(name)))? {
            if let Ok(found) = self.attributes(id) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub(super) fn create(
        &self,
        caller: &Caller,
        (dir, name): (FileId, &Name),
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let mut last_inode = self.last_inode.lock();
        if self.find(dir, name)?.is_some() {
            return Err(Error::Exists);
        }
        let mut node = Node::new(FileId::new(*last_inode + 1), file, caller, dir);
        self.view(dir, |parent| node.initialize(initial, parent))?;
        self.budget.take(node.cost() + name_cost(name))?;
        *last_inode += 1;
        let created = node.attributes;
        self.nodes.insert(created.id, Box::new(node));
        self.enter(dir, name, &created)?;
        Ok(created)
    }

    pub(super) fn link(&self, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        let _names = self.last_inode.lock();
        let file = self.attributes(id)?;
        match self.find(dir, name)? {
            Some(_) => return Err(Error::Exists),
            None if file.is_dir() => return Err(Error::NotPermitted),
            None if file.links >= MAX_LINKS => return Err(Error::TooManyLinks),
            None => self.budget.take(name_cost(name))?,
        }
        self.edit(id, |node| {
            node.attributes.links += 1;
            node.attributes.mark_changed();
            Ok(())
        })?;
        self.enter(dir, name, &file)
    }

    pub(super) fn remove(&self, dir: FileId, name: &Name, removal: Removal) -> Result<()> {
        let names = self.last_inode.lock();
        let file = self.find(dir, name)?.ok_or(Error::NotFound)?;
        self.check_removable(&file, removal)?;
        self.strike(dir, name, &file)?;
        self.budget.give_back(name_cost(name));
        let gone = self.unlink(&file)?;
        // Freeing a large file takes a while, which other changes need not wait for.
        drop((names, gone));
        Ok(())
    }

    pub(super) fn rename(&self, from: (FileId, &Name), to: (FileId, &Name)) -> Result<()> {
        let names = self.last_inode.lock();
        let replaced = self.find(to.0, to.1)?;
        let file = self.find(from.0, from.1)?.ok_or(Error::NotFound)?;
        if replaced.is_some_and(|replaced| replaced.id == file.id) {
            return Ok(());
        }
        if file.is_dir() && self.is_within(to.0, file.id)? {
            return Err(Error::Invalid);
        }
        if let Some(replaced) = replaced.filter(Attributes::is_dir)
            && self.is_within(from.0, replaced.id)?
        {
            return Err(Error::NotEmpty);
        }
        let removal = if file.is_dir() { Removal::Directory } else { Removal::File };
        replaced.iter().try_for_each(|replaced| self.check_removable(replaced, removal))?;
        let (old_cost, new_cost) = (name_cost(from.1), replaced.map_or(name_cost(to.1), |_| 0));
        self.budget.take(new_cost.saturating_sub(old_cost))?;
        self.budget.give_back(old_cost.saturating_sub(new_cost));

        // The new name comes first, so that a reader always finds the file under one of them.
        self.enter(to.0, to.1, &file)?;
        self.strike(from.0, from.1, &file)?;
        self.edit(file.id, |node| {
            if let Ok(entries) = node.entries_mut() {
                entries.parent = to.0;
            }
            node.attributes.mark_changed();
            Ok(())
        })?;
        let gone = replaced.map(|replaced| self.unlink(&replaced)).transpose()?;
        drop((names, gone));
        Ok(())
    }

    fn is_within(&self, mut dir: FileId, ancestor: FileId) -> Result<bool> {
        while dir != ancestor && dir != ROOT {
            dir = self.parent(dir)?;
        }
        Ok(dir == ancestor)
    }

    fn check_removable(&self, file: &Attributes, removal: Removal) -> Result<()> {
        match removal {
            Removal::File if file.is_dir() => Err(Error::IsDirectory),
            Removal::File => Ok(()),
            Removal::Directory => self.view(file.id, |node| {
                if node.entries()?.is_empty() { Ok(()) } else { Err(Error::NotEmpty) }
            }),
        }
    }

    fn enter(&self, dir: FileId, name: &Name, file: &Attributes) -> Result<()> {
        self.edit(dir, |node| {
            let is_new = node.entries_mut()?.insert(name, file.id);
            node.attributes.links += u32::from(file.is_dir() && is_new);
            node.attributes.mark_modified();
            Ok(())
        })
    }

    fn strike(&self, dir: FileId, name: &Name, file: &Attributes) -> Result<()> {
        self.edit(dir, |node| {
            node.entries_mut()?.remove(name);
            node.attributes.links -= u32::from(file.is_dir());
            node.attributes.mark_modified();
            Ok(())
        })
    }

    /// Counts one name less, and returns the file if that was its last.
    fn unlink(&self, file: &Attributes) -> Result<Option<Box<Node>>> {
        if !file.is_dir() && file.links > 1 {
            return self.edit(file.id, |node| {
                node.attributes.links -= 1;
                node.attributes.mark_changed();
                Ok(None)
            });
        }
        let (_, node) = self.nodes.remove(&file.id).ok_or(Error::Stale)?;
        self.budget.give_back(node.cost());
        Ok(Some(node))
    }
}
