//! A store that keeps its files in memory.

mod budget;
mod data;
mod directory;
mod node;
#[cfg(test)]
mod tests;
mod tree;

use std::hash::{BuildHasher, RandomState};

use rustix::process::{getegid, geteuid};

use self::node::NODE_COST;
use self::tree::{MAX_LINKS, ROOT, Removal, Tree};
use super::{
    Acl, AclKind, Attributes, ByteRange, Bytes, Caller, Capabilities, DirPage, Error, FileId,
    Listing, Name, NewFile, Permissions, Result, SetAttributes, Space, Stability, Store, Written,
    async_trait,
};

/// Files in memory, with all that a local file system has but access times that follow reads.
///
/// They last as long as the store does, whatever stability a client asks for. The top directory is
/// like `/tmp`: it belongs to this process's user, and anyone may add to it.
pub struct MemoryStore {
    tree: Tree,
    handle_key: Option<[u8; 16]>,
}

impl MemoryStore {
    /// An empty store. Once its data, files and names take `limit_bytes`, calls that would add to
    /// them fail with [`Error::NoSpace`].
    pub fn new(limit_bytes: u64) -> Self {
        let owner = Caller::new(geteuid().as_raw(), getegid().as_raw());
        Self { tree: Tree::new(limit_bytes, &owner), handle_key: Some(random_key()) }
    }

    /// An empty store that keeps another's place, and so leaves the handle key to the export.
    #[doc(hidden)]
    pub fn placeholder() -> Self {
        Self { handle_key: None, ..Self::new(0) }
    }
}

/// The standard library seeds its hasher from the system's randomness, and has no error to return.
fn random_key() -> [u8; 16] {
    let random = RandomState::new();
    (u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1))).to_ne_bytes()
}

#[async_trait]
impl Store for MemoryStore {
    fn root(&self) -> FileId {
        ROOT
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            hard_links: true,
            max_links: MAX_LINKS,
            handle_key: self.handle_key,
            ..Capabilities::default()
        }
    }

    fn has_acls(&self) -> bool {
        true
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        self.tree.attributes(id)
    }

    async fn lookup(&self, _: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.tree.find(dir, name)?.ok_or(Error::NotFound)
    }

    async fn parent(&self, _: &Caller, dir: FileId) -> Result<FileId> {
        self.tree.parent(dir)
    }

    async fn read_dir(&self, _: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        let mut page = self.tree.view(dir, |node| Ok(node.entries()?.page(listing)))?;
        if listing.with_attributes {
            for entry in &mut page.entries {
                entry.attributes = self.tree.attributes(FileId::new(entry.inode)).ok();
            }
        }
        Ok(page)
    }

    async fn read(&self, _: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        self.tree.view(id, |node| node.read(offset, count))
    }

    async fn read_link(&self, _: &Caller, id: FileId) -> Result<Vec<u8>> {
        self.tree.view(id, |node| node.target())
    }

    async fn permissions(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        // A wrapper may ask about a file of its own.
        let by_list = self.tree.view(file.id, |node| Ok(node.acls.permissions(caller, file)));
        Ok(by_list.ok().flatten().unwrap_or_else(|| caller.permissions_by_mode(file)))
    }

    async fn acl(&self, _: &Caller, id: FileId, kind: AclKind) -> Result<Option<Acl>> {
        self.tree.view(id, |node| Ok(node.acls.get(&node.attributes, kind)))
    }

    async fn set_acl(&self, _: &Caller, id: FileId, kind: AclKind, to: Option<&Acl>) -> Result<()> {
        self.tree.edit(id, |node| node.set_acl(kind, to, &self.tree.budget))
    }

    async fn space(&self, _: &Caller, _: FileId) -> Result<Space> {
        let free_bytes = self.tree.budget.free();
        let free_files = free_bytes / NODE_COST;
        Ok(Space {
            total_bytes: self.tree.budget.limit(),
            free_bytes,
            available_bytes: free_bytes,
            total_files: self.tree.file_count() + free_files,
            free_files,
            available_files: free_files,
        })
    }

    async fn set_attributes(
        &self,
        caller: &Caller,
        id: FileId,
        change: &SetAttributes,
    ) -> Result<()> {
        self.tree.edit(id, |node| node.change(caller, change, &self.tree.budget))
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        let count =
            self.tree.edit(id, |node| node.write(caller, offset, data, &self.tree.budget))?;
        Ok(Written { count, stability })
    }

    /// Its files are as durable as they will ever be.
    async fn commit(&self, _: &Caller, _: FileId, _: ByteRange) -> Result<()> {
        Ok(())
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        self.tree.create(caller, (dir, name), file, initial)
    }

    async fn remove(&self, _: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.tree.remove(dir, name, Removal::File)
    }

    async fn remove_dir(&self, _: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.tree.remove(dir, name, Removal::Directory)
    }

    async fn rename(
        &self,
        _: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        self.tree.rename((from_dir, from_name), (to_dir, to_name))
    }

    async fn link(&self, _: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        self.tree.link(id, dir, name)
    }
}
