//! Which batch of the index each file needs in order to be durable.

use std::collections::BTreeMap;

use pacenfs_store::ByteRange;

use super::chunk::ChunkId;
use super::index::Sequence;
use super::layout::Summary;

/// What changes hand on to each other. Only its holder may change the index.
#[derive(Default)]
pub(super) struct Ledger {
    pub summary: Summary,
    pub last: Sequence,
    /// The last batch that changed each file, and each chunk by a commit, unless it is durable.
    pub files: BTreeMap<u64, Sequence>,
    pub chunks: BTreeMap<ChunkId, Sequence>,
    durable: Sequence,
}

impl Ledger {
    pub fn new(summary: Summary) -> Self {
        Self { summary, ..Self::default() }
    }

    /// The batch that must be durable for `range` of a file to be.
    pub fn needed_for(&self, inode: u64, range: ByteRange) -> Sequence {
        let chunks = self.chunks.range(ChunkId::covering(inode, range)).map(|(_, batch)| batch);
        chunks.chain(self.files.get(&inode)).max().copied().unwrap_or_default()
    }

    pub fn forget_up_to(&mut self, durable: Sequence) {
        if std::mem::replace(&mut self.durable, durable) != durable {
            self.files.retain(|_, batch| *batch > durable);
            self.chunks.retain(|_, batch| *batch > durable);
        }
    }
}
