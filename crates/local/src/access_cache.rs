//! Remembers for a moment what the file system allows each caller.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use pacenfs_store::{Attributes, Caller, Permissions, Timestamp};
use parking_lot::RwLock;

use super::clock::Moment;

/// How many callers' answers a file keeps.
const MAX_ANSWERS: usize = 8;

/// The file system's latest answers about one file.
#[derive(Default)]
pub(super) struct AccessCache {
    answers: RwLock<Vec<Answer>>,
    epoch: AtomicU32,
}

pub(super) struct Answer {
    pub caller: Caller,
    pub version: Version,
    /// A change of a FUSE daemon's mind does not show in the version.
    pub until: Moment,
    pub may: Permissions,
}

/// What moves when a file's permissions do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub changed: Option<Timestamp>,
    epoch: u32,
}

impl AccessCache {
    /// A stream of writes must not ask for each. So if it `ignores_writes`, a change that a write
    /// follows at once counts only when the answer expires.
    pub(super) fn version(&self, file: &Attributes, ignores_writes: bool) -> Version {
        let was_written = ignores_writes && file.changed == file.modified;
        let changed = (!was_written).then_some(file.changed);
        let epoch = self.epoch.load(SeqCst);
        Version { mode: file.mode, uid: file.uid, gid: file.gid, changed, epoch }
    }

    /// Voids the answers so far, and those that are being worked out.
    pub(super) fn outdate(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    pub(super) fn get(&self, caller: &Caller, version: Version) -> Option<Permissions> {
        let all = self.answers.read();
        let answer = all.iter().find(|it| it.caller == *caller)?;
        (answer.version == version && Moment::now() < answer.until).then_some(answer.may)
    }

    pub(super) fn insert(&self, answer: Answer) {
        let mut all = self.answers.write();
        all.retain(|it| it.caller != answer.caller);
        all.truncate(MAX_ANSWERS - 1);
        all.reserve_exact(1);
        all.insert(0, answer);
    }
}
