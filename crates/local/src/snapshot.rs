//! Listings on file systems whose own offsets shift when a name is removed.
//!
//! There an entry's position is a hash of its name, which no other change moves. That takes
//! reading the whole directory, so the result is kept for the listing's next pages.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use pacenfs_os::fs::{Entries, Entry, Time};
use pacenfs_store::FileId;
use parking_lot::Mutex;
use rustix::fs::FileType;
use siphasher::sip::SipHasher13;

use super::clock::{Moment, has_settled};
use super::node::Node;

const BATCH_BYTES: usize = 64 << 10;
const MAX_KEPT: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const IDLE_TIME: Duration = Duration::from_secs(10);

struct Listed {
    position: u64,
    inode: u64,
    kind: FileType,
    name: Box<[u8]>,
}

/// A directory's entries in the order of their positions, while it has this change time.
struct Kept {
    changed: Time,
    entries: Arc<[Listed]>,
    used: Moment,
}

/// The listings that are under way.
pub(super) struct Snapshots(Mutex<LruCache<FileId, Kept>>);

impl Snapshots {
    pub(super) fn new() -> Self {
        Self(LruCache::new(MAX_KEPT).into())
    }

    pub(super) fn release_idle(&self, now: Moment) {
        self.0.lock().retain(|_, kept| now < kept.used.plus(IDLE_TIME));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Shows `visit` the entries of `dir` past the position `after`. Returns whether that was all.
    pub(super) fn visit(
        &self,
        dir: &Node,
        after: u64,
        open: impl FnOnce() -> io::Result<File>,
        visit: impl FnMut(Entry<'_>) -> ControlFlow<()>,
    ) -> io::Result<bool> {
        let changed = dir.fd.status()?.changed;
        let may_be_kept = has_settled(changed);
        // Some FUSE daemons never move a change time, so a listing always starts afresh.
        let kept = self.0.lock().get(&dir.id).map(|kept| (kept.changed, Arc::clone(&kept.entries)));
        let entries = match kept.filter(|(then, _)| after != 0 && *then == changed) {
            Some((_, entries)) => entries,
            None => read_whole(open()?)?,
        };
        let rest = &entries[entries.partition_point(|entry| entry.position <= after)..];
        let mut rest = rest.iter().map(|it| Entry {
            name: &it.name,
            inode: it.inode,
            kind: it.kind,
            next: it.position,
        });
        let is_last = rest.try_for_each(visit).is_continue();
        if may_be_kept && !is_last {
            self.0.lock().put(dir.id, Kept { changed, entries, used: Moment::now() });
        } else {
            self.0.lock().pop(&dir.id);
        }
        Ok(is_last)
    }
}

fn read_whole(file: File) -> io::Result<Arc<[Listed]>> {
    let mut entries = Vec::new();
    if let Some(reader) = Entries::from_offset(file, 0) {
        reader.visit(BATCH_BYTES, |Entry { name, inode, kind, .. }| {
            entries.push(Listed { position: position(name), inode, kind, name: name.into() });
            ControlFlow::Continue(())
        })?;
    }
    entries.sort_unstable_by_key(|entry| entry.position);
    Ok(entries.into())
}

/// Never zero, and positive as a signed number. Clients keep it across a restart of the server.
fn position(name: &[u8]) -> u64 {
    (SipHasher13::new().hash(name) >> 1).max(1)
}
