//! The files as one index has them, now or in a snapshot.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use pacenfs_store::{Attributes, Cookie, DirEntry, DirPage, Error, FileId, Listing, Name, Result};
use parking_lot::Mutex;

use super::buffers::Buffers;
use super::cache::Cache;
use super::chunk::{ChunkId, Extents};
use super::index::Index;
use super::layout::{Entry, Key, Listed, Node};

const MAX_PAGE: usize = 1024;
const CONCURRENT_LOOKUPS: usize = 16;
/// How many nodes a listing may scan for each that it needs.
const MAX_SPREAD: u64 = 4;

pub(super) struct Tree {
    pub index: Index,
    pub cache: Arc<Cache>,
    /// Their contents change only in the ledger's turn. A snapshot's are empty.
    pub buffers: Mutex<Buffers>,
}

impl Tree {
    pub async fn node_at(&self, inode: u64) -> Result<Option<Node>> {
        let buffered = self.buffers.lock().node(inode);
        match buffered {
            Some(node) => Ok(Some(node)),
            None => self.index.get(Key::Node(inode)).await,
        }
    }

    pub async fn node(&self, id: FileId) -> Result<Node> {
        self.node_at(id.inode).await?.filter(|node| node.attributes.id == id).ok_or(Error::Stale)
    }

    pub async fn attributes_at(&self, inode: u64) -> Result<Option<Attributes>> {
        let buffered = self.buffers.lock().attributes(inode);
        match buffered {
            Some(attributes) => Ok(Some(attributes)),
            None => Ok(self.index.get::<Node>(Key::Node(inode)).await?.map(|node| node.attributes)),
        }
    }

    pub async fn attributes(&self, id: FileId) -> Result<Attributes> {
        self.attributes_at(id.inode).await?.filter(|file| file.id == id).ok_or(Error::Stale)
    }

    pub async fn extents(&self, chunk: ChunkId) -> Result<Extents> {
        Ok(self.index.get(Key::Chunk(chunk)).await?.unwrap_or_default())
    }

    pub async fn directory(&self, id: FileId) -> Result<Node> {
        Some(self.node(id).await?)
            .filter(|node| node.attributes.is_dir())
            .ok_or(Error::NotDirectory)
    }

    pub async fn entry(&self, dir: FileId, name: &Name) -> Result<Option<Entry>> {
        self.index.get(Key::Name(dir.inode, name)).await
    }

    pub async fn lookup(&self, dir: FileId, name: &Name) -> Result<Attributes> {
        self.directory(dir).await?;
        let mut tried = None;
        // A file goes with its name, so if it has gone the name has another answer by now.
        loop {
            let entry = self.entry(dir, name).await?.ok_or(Error::NotFound)?;
            if tried.replace(entry) == Some(entry) {
                return Err(Error::Io);
            }
            if let Some(found) = self.attributes_at(entry.inode).await? {
                return Ok(found);
            }
        }
    }

    pub async fn parent(&self, dir: FileId) -> Result<FileId> {
        let parent = self.directory(dir).await?.parent;
        Ok(self.attributes_at(parent).await?.ok_or(Error::Stale)?.id)
    }

    pub async fn read_dir(&self, dir: FileId, listing: Listing) -> Result<DirPage> {
        // The index would search an emptied directory's deleted keys until they are compacted.
        let has_entries = self.directory(dir).await?.entries > 0;
        let Some(first) = listing.after.0.checked_add(1).filter(|_| has_entries) else {
            return Ok(DirPage::new(Vec::new(), true));
        };
        let limit = listing.limit.clamp(1, MAX_PAGE);
        let keys =
            Key::Listed(dir.inode, Cookie(first)).through(Key::Listed(dir.inode, Cookie(u64::MAX)));
        let mut rows = self.index.first::<Listed>(keys, limit + 1).await?;
        let is_last = rows.len() <= limit;
        rows.truncate(limit);
        if listing.with_attributes {
            self.fetch_nodes(&rows).await?;
        }
        let describe = |(cookie, Listed { inode, name })| async move {
            let mut entry = DirEntry::new(name, inode, Cookie(cookie));
            if listing.with_attributes {
                entry.attributes = self.attributes_at(inode).await?;
            }
            Ok::<_, Error>(entry)
        };
        let entries =
            stream::iter(rows).map(describe).buffered(CONCURRENT_LOOKUPS).try_collect().await?;
        Ok(DirPage::new(entries, is_last))
    }

    /// Files that were made together have neighbouring nodes. One scan brings those into the cache
    /// with a few requests, where lookups would take one for each block.
    async fn fetch_nodes(&self, rows: &[(u64, Listed)]) -> Result<()> {
        let inodes = || rows.iter().map(|(_, listed)| listed.inode);
        if let Some((first, last)) = inodes().min().zip(inodes().max())
            && rows.len() > CONCURRENT_LOOKUPS
            && last - first < MAX_SPREAD * rows.len() as u64
        {
            self.index.rows(Key::Node(first).through(Key::Node(last)), usize::MAX).await?;
        }
        Ok(())
    }
}
