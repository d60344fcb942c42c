//! Changes the names in directories.

use std::sync::Arc;

use bytes::Bytes;
use pacenfs_store::{
    Attributes, Caller, Cookie, Error, FileId, Name, NewFile, Result, SetAttributes,
};

use super::change::Change;
use super::layout::{Entry, Key, Listed, Node, ROOT, Record, SNAPSHOTS};
use super::snapshots::names_snapshots;
use super::volume::{NAME_COST, Volume};
use super::write::checked_size;

pub(super) const MAX_LINKS: u32 = 65_000;

/// Which kind of file a removal expects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Removal {
    File,
    Directory,
}

impl Removal {
    fn check(self, file: &Node) -> Result<()> {
        match (self, file.attributes.is_dir()) {
            (Self::File, true) => Err(Error::IsDirectory),
            (Self::Directory, false) => Err(Error::NotDirectory),
            _ if file.entries > 0 => Err(Error::NotEmpty),
            _ => Ok(()),
        }
    }
}

impl Volume {
    /// In a change's turn, when a name without its file can only be damage.
    pub(super) async fn find(&self, dir: FileId, name: &Name) -> Result<Option<(Cookie, Node)>> {
        let Some(entry) = self.entry(dir, name).await? else {
            return if names_snapshots(dir, name) { Err(Error::NotPermitted) } else { Ok(None) };
        };
        Ok(Some((entry.cookie, self.node_at(entry.inode).await?.ok_or(Error::Io)?)))
    }

    pub(super) async fn create(
        self: &Arc<Self>,
        caller: &Caller,
        (dir, name): (FileId, &Name),
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let (mut change, mut parent) = self.begin_naming(dir, name).await?;
        change.summary.last_inode += 1;
        if change.summary.last_inode >= SNAPSHOTS.inode {
            return Err(Error::NoSpace);
        }
        // A crash can forget a number that a client has seen. The next writer's differ in this.
        let id = FileId { volume: 0, inode: change.summary.last_inode, generation: self.epoch };
        let mut made = Attributes::made_by(caller, id, file);
        if let (Some(size), NewFile::Regular) = (initial.size, file) {
            made.size = checked_size(Some(size))?;
        }
        made.initialize(initial, &parent.attributes);
        let node = match file {
            NewFile::Symlink(target) => Node::new(made, 0, Bytes::copy_from_slice(target)),
            _ => {
                let acls = parent.acls()?.hand_down(&mut made).encode();
                Node::new(made, if made.is_dir() { dir.inode } else { 0 }, acls)
            }
        };
        change.enter(&mut parent, name, &node, None)?;
        change.put_node(parent);
        change.put_node(node);
        change.record(caller, Some(id));
        change.apply().await.map(|()| made)
    }

    pub(super) async fn link(
        self: &Arc<Self>,
        caller: &Caller,
        id: FileId,
        dir: FileId,
        name: &Name,
    ) -> Result<()> {
        let (mut change, mut parent) = self.begin_naming(dir, name).await?;
        let mut file = self.node(id).await?;
        if file.attributes.is_dir() {
            return Err(Error::NotPermitted);
        } else if file.attributes.links >= MAX_LINKS {
            return Err(Error::TooManyLinks);
        }
        file.attributes.links += 1;
        file.attributes.mark_changed();
        change.enter(&mut parent, name, &file, None)?;
        change.put_node(parent);
        change.put_node(file);
        change.record(caller, None);
        change.apply().await
    }

    /// Begins a change that adds `name`, and returns the directory with it.
    async fn begin_naming(self: &Arc<Self>, dir: FileId, name: &Name) -> Result<(Change, Node)> {
        // Whatever must come from the bucket comes now, while no other change waits for this one.
        self.entry(dir, name).await?;
        let change = self.begin().await?;
        let parent = self.directory(dir).await?;
        match self.entry(dir, name).await? {
            Some(_) => Err(Error::Exists),
            None if names_snapshots(dir, name) => Err(Error::Exists),
            None if self.free(&change.summary) < NAME_COST => Err(Error::NoSpace),
            None => Ok((change, parent)),
        }
    }

    pub(super) async fn remove(
        self: &Arc<Self>,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        removal: Removal,
    ) -> Result<()> {
        let mut change = self.begin().await?;
        let mut parent = self.directory(dir).await?;
        let (cookie, file) = self.find(dir, name).await?.ok_or(Error::NotFound)?;
        removal.check(&file)?;
        change.strike(&mut parent, name, cookie, &file);
        change.put_node(parent);
        change.unlink(file);
        change.record(caller, None);
        change.apply().await
    }

    pub(super) async fn rename(
        self: &Arc<Self>,
        caller: &Caller,
        from: (FileId, &Name),
        to: (FileId, &Name),
    ) -> Result<()> {
        let mut change = self.begin().await?;
        let (mut source, mut target) = (self.directory(from.0).await?, self.directory(to.0).await?);
        let (cookie, mut file) = self.find(from.0, from.1).await?.ok_or(Error::NotFound)?;
        let replaced = self.find(to.0, to.1).await?;
        if replaced.as_ref().is_some_and(|(_, replaced)| replaced.inode() == file.inode()) {
            return Ok(());
        }
        let removal = if file.attributes.is_dir() { Removal::Directory } else { Removal::File };
        if removal == Removal::Directory {
            if self.is_within(to.0.inode, file.inode()).await? {
                return Err(Error::Invalid);
            }
            file.parent = to.0.inode;
        }
        // A name that is replaced keeps its place, so that a listing under way has it once.
        let place = replaced.as_ref().map(|&(cookie, _)| cookie);
        if let Some((cookie, replaced)) = replaced {
            // As Linux has it, whatever is being moved.
            if replaced.attributes.is_dir()
                && self.is_within(from.0.inode, replaced.inode()).await?
            {
                return Err(Error::NotEmpty);
            }
            removal.check(&replaced)?;
            change.strike(&mut target, to.1, cookie, &replaced);
            change.unlink(replaced);
        }
        if from.0 == to.0 {
            change.strike(&mut target, from.1, cookie, &file);
        } else {
            change.strike(&mut source, from.1, cookie, &file);
            change.put_node(source);
        }
        change.enter(&mut target, to.1, &file, place)?;
        file.attributes.mark_changed();
        change.put_node(target);
        change.put_node(file);
        change.record(caller, None);
        change.apply().await
    }

    async fn is_within(&self, mut dir: u64, ancestor: u64) -> Result<bool> {
        while dir != ancestor && dir != ROOT.inode {
            dir = self.node_at(dir).await?.ok_or(Error::Io)?.parent;
        }
        Ok(dir == ancestor)
    }
}

impl Change {
    pub fn enter(
        &mut self,
        dir: &mut Node,
        name: &Name,
        file: &Node,
        place: Option<Cookie>,
    ) -> Result<()> {
        let links = dir.attributes.links.checked_add(file.attributes.is_dir().into());
        dir.attributes.links = links.ok_or(Error::TooManyLinks)?;
        dir.attributes.mark_modified();
        dir.entries += 1;
        dir.last_cookie.0 += u64::from(place.is_none());
        let (inode, cookie) = (file.inode(), place.unwrap_or(dir.last_cookie));
        self.put(Key::Name(dir.inode(), name), &Entry { inode, cookie });
        self.put(Key::Listed(dir.inode(), cookie), &Listed { inode, name: name.clone() });
        self.summary.names += 1;
        Ok(())
    }

    pub fn strike(&mut self, dir: &mut Node, name: &Name, cookie: Cookie, file: &Node) {
        dir.attributes.links -= u32::from(file.attributes.is_dir());
        dir.attributes.mark_modified();
        dir.entries -= 1;
        self.delete(Key::Name(dir.inode(), name));
        self.delete(Key::Listed(dir.inode(), cookie));
        self.summary.names -= 1;
    }

    /// Counts one name less, and removes the file if that was its last.
    fn unlink(&mut self, mut file: Node) {
        if file.attributes.is_dir() || file.attributes.links == 1 {
            return self.remove_node(&file);
        }
        file.attributes.links -= 1;
        file.attributes.mark_changed();
        self.put_node(file);
    }
}
