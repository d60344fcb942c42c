//! Listings on file systems whose own offsets shift when a name is removed.
//!
//! There an entry's position is a hash of its name, which no other change moves. That takes
//! reading the whole directory, so the result is kept for the listing's next pages.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use pacenfs_os::fs::{Entries, Entry, Time};
use pacenfs_store::FileId;
use parking_lot::Mutex;
use rustix::fs::FileType;
use siphasher::sip::SipHasher13;

use super::clock::{Moment, has_settled};
use super::node::Node;

const BATCH_BYTES: usize = 64 << 10;
const MAX_KEPT: usize = 16;
const IDLE_TIME: Duration = Duration::from_secs(10);

struct Listed {
    position: u64,
    inode: u64,
    kind: FileType,
    name: Box<[u8]>,
}

/// A directory's entries in the order of their positions, while it has this change time.
struct Kept {
    dir: FileId,
    changed: Time,
    entries: Arc<[Listed]>,
    used: Moment,
}

/// The listings that are under way, the one used last at the end.
#[derive(Default)]
pub(super) struct Snapshots(Mutex<Vec<Kept>>);

impl Snapshots {
    fn get(&self, dir: FileId, changed: Time) -> Option<Arc<[Listed]>> {
        let all = self.0.lock();
        let kept = all.iter().find(|kept| (kept.dir, kept.changed) == (dir, changed))?;
        Some(Arc::clone(&kept.entries))
    }

    fn replace(&self, dir: FileId, new: Option<Kept>) {
        let mut all = self.0.lock();
        all.retain(|kept| kept.dir != dir);
        all.extend(new);
        if all.len() > MAX_KEPT {
            all.remove(0);
        }
    }

    pub(super) fn release_idle(&self, now: Moment) {
        self.0.lock().retain(|kept| now < kept.used.plus(IDLE_TIME));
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
        let entries = match self.get(dir.id, changed).filter(|_| after != 0) {
            Some(entries) => entries,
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
        let kept = Kept { dir: dir.id, changed, entries, used: Moment::now() };
        self.replace(dir.id, (may_be_kept && !is_last).then_some(kept));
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
