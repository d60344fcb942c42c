//! How a file system sets attributes, for the stores that keep them themselves.

use super::{
    Attributes, Caller, Error, FileId, FileKind, NewFile, SetAttributes, SetTime, Timestamp,
};

const DIRECTORY_SIZE: u64 = 4096;
const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;
const GROUP_EXECUTE: u32 = 0o010;

#[doc(hidden)]
impl Attributes {
    /// The defaults of a file that `caller` makes now.
    pub fn made_by(caller: &Caller, id: FileId, file: NewFile<'_>) -> Self {
        let mut made = Self::new(id, file.kind());
        let now = Timestamp::now();
        (made.uid, made.gid) = (caller.uid, caller.gid);
        (made.accessed, made.modified, made.changed) = (now, now, now);
        match file {
            NewFile::Directory => (made.links, made.size) = (2, DIRECTORY_SIZE),
            NewFile::Symlink(target) => made.size = target.len() as u64,
            NewFile::BlockDevice(device) | NewFile::CharDevice(device) => made.device = device,
            NewFile::Regular | NewFile::Socket | NewFile::Fifo => {}
        }
        made
    }

    /// Gives a new file all of `initial` but the size, and what a set-group-id `parent` hands down.
    pub fn initialize(&mut self, initial: &SetAttributes, parent: &Self) {
        self.assign(initial);
        if parent.mode & SET_GID != 0 {
            self.gid = initial.gid.unwrap_or(parent.gid);
            self.mode |= if self.is_dir() { SET_GID } else { 0 };
        }
    }

    /// Applies all of `change` but the size itself.
    pub fn change(&mut self, caller: &Caller, change: &SetAttributes) {
        match change.size {
            Some(_) => self.mark_rewritten(caller),
            None => self.mark_changed(),
        }
        if (change.uid.is_some() || change.gid.is_some()) && !self.is_dir() {
            self.drop_privileges();
        }
        self.assign(change);
    }

    /// Moves the change time on, even if the clock stands still or steps back: clients keep their
    /// caches until it does.
    pub fn mark_changed(&mut self) {
        let Timestamp { seconds, nanoseconds } = self.changed;
        let next = match nanoseconds {
            999_999_999 => Timestamp { seconds: seconds + 1, nanoseconds: 0 },
            _ => Timestamp { seconds, nanoseconds: nanoseconds + 1 },
        };
        self.changed = Timestamp::now().max(next);
    }

    pub fn mark_modified(&mut self) {
        self.mark_changed();
        self.modified = self.changed;
    }

    pub fn mark_rewritten(&mut self, caller: &Caller) {
        self.mark_modified();
        if !caller.is_root() {
            self.drop_privileges();
        }
    }

    /// The error for a call that needs a regular file.
    pub fn not_regular(&self) -> Error {
        if self.is_dir() { Error::IsDirectory } else { Error::Invalid }
    }

    /// Without group execution, set-group-id grants nothing, and Linux leaves it too.
    fn drop_privileges(&mut self) {
        self.mode &= !if self.mode & GROUP_EXECUTE == 0 { SET_UID } else { SET_UID | SET_GID };
    }

    fn assign(&mut self, change: &SetAttributes) {
        let now = self.changed;
        let time = |time| if let SetTime::To(time) = time { time } else { now };
        self.mode = match self.kind {
            FileKind::Symlink => 0o777,
            _ => change.mode.map_or(self.mode, |mode| mode & 0o7777),
        };
        self.uid = change.uid.unwrap_or(self.uid);
        self.gid = change.gid.unwrap_or(self.gid);
        self.accessed = change.accessed.map_or(self.accessed, time);
        self.modified = change.modified.map_or(self.modified, time);
    }
}
