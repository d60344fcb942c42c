//! Makes, opens and frees snapshots.
//!
//! Each is a checkpoint of the index. The live index also has a copy of each one's top, as an entry
//! of the directory [`SNAPSHOTS`], so that listing or freeing them opens none.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use lru::LruCache;
use pacenfs_store::{Attributes, Caller, Error, FileId, Name, NewFile, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::change::Change;
use super::layout::{
    Key, LAST_SNAPSHOT, Node, ROOT, SNAPSHOTS, Snapshot, in_snapshot, split_inode,
};
use super::tree::Tree;
use super::volume::Volume;

pub(super) const FOLDER_NAME: &[u8] = b".snapshots";
/// Each has a manifest that lists them all, and the index's collectors load every one of those.
/// So memory grows with the square of their number.
const MAX_SNAPSHOTS: usize = 256;
const MAX_OPEN: NonZero<usize> = NonZero::new(64).unwrap();

type Opening = Arc<OnceCell<Arc<Tree>>>;

pub(super) fn names_snapshots(dir: FileId, name: &Name) -> bool {
    dir == ROOT && name.as_bytes() == FOLDER_NAME
}

pub(super) struct Snapshots {
    /// Held while a snapshot has a checkpoint and no record yet.
    taking: tokio::sync::Mutex<()>,
    /// By checkpoint.
    open: Mutex<LruCache<[u8; 16], Opening>>,
}

impl Snapshots {
    pub fn new() -> Self {
        Self { taking: Default::default(), open: LruCache::new(MAX_OPEN).into() }
    }
}

impl Change {
    /// Makes the directory of snapshots if it is missing.
    pub async fn give_snapshots_to_owner_of(&mut self, top: &Attributes) -> Result<()> {
        let mut folder = match self.volume.node_at(SNAPSHOTS.inode).await? {
            Some(it) if (it.attributes.uid, it.attributes.gid) == (top.uid, top.gid) => {
                return Ok(());
            }
            Some(folder) => folder,
            None => {
                let made = Attributes::made_by(&Caller::new(0, 0), SNAPSHOTS, NewFile::Directory);
                Node::new(made, ROOT.inode, Bytes::new())
            }
        };
        (folder.attributes.uid, folder.attributes.gid) = (top.uid, top.gid);
        folder.attributes.mark_changed();
        self.put_node(folder);
        Ok(())
    }
}

impl Volume {
    pub(super) async fn take_snapshot(
        self: &Arc<Self>,
        caller: &Caller,
        name: &Name,
    ) -> Result<Attributes> {
        let _taking = self.snapshots.taking.lock().await;
        let mut change = self.begin().await?;
        self.folder_for(caller).await?;
        if self.entry(SNAPSHOTS, name).await?.is_some() {
            return Err(Error::Exists);
        }
        // The checkpoint makes it durable before any client sees it, so no number comes twice.
        change.summary.last_snapshot += 1;
        let number = change.summary.last_snapshot;
        if number > LAST_SNAPSHOT || self.read_snapshots().await?.len() >= MAX_SNAPSHOTS {
            return Err(Error::TooManyLinks);
        }
        change.apply().await?;
        self.publish_everything().await?;

        let turn = self.ledger.lock().await;
        let mut top = self.attributes(ROOT).await?;
        let next_object = (self.epoch, self.last_serial.load(Relaxed));
        let checkpoint = self.index.begin_checkpoint(number).await?;
        drop(turn);
        let snapshot = Snapshot { checkpoint: checkpoint.await?, next_object, is_freed: false };

        top.id.inode = in_snapshot(number, ROOT.inode);
        let node = Node::new(top, SNAPSHOTS.inode, Bytes::new());
        let mut change = self.begin().await?;
        let mut folder = self.node(SNAPSHOTS).await?;
        change.enter(&mut folder, name, &node, None)?;
        change.put_node(folder);
        change.put_node(node);
        change.put(Key::Snapshot(number), &snapshot);
        change.record(caller, Some(top.id));
        change.apply().await?;
        self.make_all_durable().await.map(|_| top)
    }

    pub(super) async fn free_snapshot(
        self: &Arc<Self>,
        caller: &Caller,
        name: &Name,
    ) -> Result<()> {
        let mut change = self.begin().await?;
        let mut folder = self.folder_for(caller).await?;
        let (cookie, top) = self.find(SNAPSHOTS, name).await?.ok_or(Error::NotFound)?;
        let key = Key::Snapshot(split_inode(top.inode()).0);
        let snapshot = self.index.get(key).await?.ok_or(Error::Io)?;
        change.strike(&mut folder, name, cookie, &top);
        change.put_node(folder);
        change.delete(Key::Node(top.inode()));
        change.put(key, &Snapshot { is_freed: true, ..snapshot });
        change.record(caller, None);
        change.apply().await
    }

    async fn folder_for(&self, caller: &Caller) -> Result<Node> {
        let folder = self.node(SNAPSHOTS).await?;
        let is_allowed = caller.is_root() || caller.uid == folder.attributes.uid;
        is_allowed.then_some(folder).ok_or(Error::AccessDenied)
    }

    pub(super) async fn open_snapshot(&self, snapshot: &Snapshot) -> Result<Arc<Tree>> {
        let id = snapshot.checkpoint;
        let opening = Arc::clone(self.snapshots.open.lock().get_or_insert(id, Opening::default));
        let open = || async {
            let (index, cache) = (self.index.at(id).await?, Arc::clone(&self.cache));
            Ok(Arc::new(Tree { index, cache, buffers: Mutex::default() }))
        };
        opening.get_or_try_init(open).await.cloned()
    }

    /// The oldest first, with those that are freed, and the last number given out. Any other
    /// snapshot up to that number is gone for good, and any later one is of a later state.
    pub(super) async fn settled_snapshots(&self) -> Result<(Vec<(u64, Snapshot)>, u64)> {
        let _taking = self.snapshots.taking.lock().await;
        // The batch of a call that was given up on may still be on its way.
        let last = self.ledger.lock().await.summary.last_snapshot;
        Ok((self.read_snapshots().await?, last))
    }

    async fn read_snapshots(&self) -> Result<Vec<(u64, Snapshot)>> {
        self.index.first(Key::Snapshot(0).through(Key::Snapshot(u64::MAX)), usize::MAX).await
    }
}
