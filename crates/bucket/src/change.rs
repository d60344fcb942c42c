//! One atomic change of the index. Changes take turns, so what one has checked stays true.

use std::sync::Arc;

use pacenfs_store::{Error, Result};
use slatedb::KeyValue;
use tokio::sync::OwnedMutexGuard;

use super::chunk::{ChunkId, Extents, Form, ObjectId};
use super::layout::{Key, Node, Record, Summary};
use super::ledger::Ledger;
use super::recent::Batch;
use super::volume::Volume;

/// Nothing of it shows until it is applied.
pub(super) struct Change {
    pub volume: Arc<Volume>,
    ledger: OwnedMutexGuard<Ledger>,
    pub summary: Summary,
    batch: Batch,
    nodes: Vec<Node>,
    removed: Option<u64>,
    /// The chunks of its one node whose staged uploads it names, with how many of them.
    pub published: Vec<(ChunkId, usize)>,
    /// A chunk of its first node that is to be rewritten afterwards.
    pub wasteful: Option<ChunkId>,
}

impl Volume {
    pub(super) async fn begin(self: &Arc<Self>) -> Result<Change> {
        self.require_writer()?;
        let ledger = Arc::clone(&self.ledger).lock_owned().await;
        Ok(Change {
            volume: Arc::clone(self),
            summary: ledger.summary,
            ledger,
            batch: Batch::new(),
            nodes: Vec::new(),
            removed: None,
            published: Vec::new(),
            wasteful: None,
        })
    }
}

impl Change {
    pub fn put(&mut self, key: Key<'_>, record: &impl Record) {
        self.batch.push((key.encode().into(), Some(record.encode())));
    }

    pub fn delete(&mut self, key: Key<'_>) {
        self.batch.push((key.encode().into(), None));
    }

    pub fn delete_row(&mut self, row: &KeyValue) {
        self.batch.push((row.key.to_vec().into(), None));
    }

    pub fn put_node(&mut self, node: Node) {
        self.nodes.push(node);
    }

    /// Its chunks go later, since there can be any number of them.
    pub fn remove_node(&mut self, node: &Node) {
        self.delete(Key::Node(node.inode()));
        if node.attributes.used > 0 {
            self.put(Key::Removed(node.inode()), &());
        }
        let staged = self.volume.buffers.lock().staged_objects(node.inode());
        staged.into_iter().for_each(|object| self.discard(object));
        self.summary.bytes -= node.attributes.used;
        self.removed = Some(node.inode());
    }

    /// Replaces the extents of one of a file's chunks, and counts the difference.
    pub fn put_chunk(&mut self, node: &mut Node, chunk: ChunkId, old: &Extents, new: &Extents) {
        node.attributes.used = node.attributes.used + new.bytes() - old.bytes();
        self.summary.bytes = self.summary.bytes + new.bytes() - old.bytes();
        self.replace_extents(chunk, old, new);
    }

    pub fn replace_extents(&mut self, chunk: ChunkId, old: &Extents, new: &Extents) {
        if new.is_empty() {
            self.delete(Key::Chunk(chunk));
        } else {
            self.put(Key::Chunk(chunk), new);
        }
        let needed = new.objects();
        for (object, extent) in old.objects() {
            match extent.form {
                _ if needed.contains_key(&object) => {}
                // Whoever reads an index without the extent has no need of it.
                Form::Inline => self.delete(Key::Inline(object)),
                _ => self.discard(object),
            }
        }
    }

    /// Queues an object that no chunk names for deletion.
    pub fn discard(&mut self, object: ObjectId) {
        self.put(Key::Garbage(self.summary.next_garbage), &object);
        self.summary.next_garbage += 1;
    }

    /// In a task of its own, so that a caller who goes away cannot leave half of it done.
    pub async fn apply(self) -> Result<()> {
        if self.batch.is_empty() && self.nodes.is_empty() && self.summary == self.ledger.summary {
            return Ok(());
        }
        tokio::spawn(self.write()).await.unwrap_or(Err(Error::Io))
    }

    async fn write(mut self) -> Result<()> {
        let volume = Arc::clone(&self.volume);
        let nodes = std::mem::take(&mut self.nodes);
        let published = self.published.iter().map(|&(_, count)| count as u32).sum();
        // Readers learn of a smaller size before the extents go, so that they never see zeros.
        for node in &nodes {
            let stored = volume.edit_buffers(|buffers| buffers.update(node.clone(), published));
            self.put(Key::Node(node.inode()), &stored);
        }
        let summary = self.summary;
        if summary != self.ledger.summary {
            self.put(Key::Summary, &summary);
        }
        let Ok(batch) = volume.index.write(self.batch).await else {
            // The buffers are ahead of the index now, and nothing may be built on that.
            volume.fail().await;
            return Err(Error::TryLater);
        };

        let ledger = &mut *self.ledger;
        (ledger.summary, ledger.last) = (summary, batch);
        ledger.forget_up_to(volume.index.durable());
        if self.published.is_empty() {
            let inodes = nodes.iter().map(Node::inode).chain(self.removed);
            ledger.files.extend(inodes.map(|inode| (inode, batch)));
        }
        ledger.chunks.extend(self.published.iter().map(|&(chunk, _)| (chunk, batch)));
        volume.edit_buffers(|buffers| {
            self.published.iter().for_each(|&(chunk, count)| buffers.finish(chunk, count));
            self.removed.into_iter().for_each(|inode| buffers.forget(inode));
            nodes
                .into_iter()
                .zip(self.wasteful)
                .for_each(|(node, chunk)| buffers.revisit(node, chunk));
        });
        if let Some(chunk) = self.wasteful {
            volume.publish_soon(chunk);
        }
        Ok(())
    }
}
