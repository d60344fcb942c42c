//! One file of any kind.

use super::budget::Budget;
use super::data::Data;
use super::directory::Directory;
use crate::store::{
    Attributes, Bytes, Caller, Error, FileId, NewFile, Result, SetAttributes, SetTime, Timestamp,
};

/// What a file takes beside its names and contents.
pub(super) const NODE_COST: u64 = 1024;
const MAX_FILE_SIZE: u64 = i64::MAX as u64;
const DIRECTORY_SIZE: u64 = 4096;
const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;
const GROUP_EXECUTE: u32 = 0o010;

pub(super) struct Node {
    pub(super) attributes: Attributes,
    contents: Contents,
}

enum Contents {
    Data(Data),
    Entries(Directory),
    Target(Box<[u8]>),
    Nothing,
}

impl Node {
    /// A file in `parent` with the defaults of a file system that `caller` made it on.
    pub(super) fn new(id: FileId, file: NewFile<'_>, caller: &Caller, parent: FileId) -> Self {
        let mut attributes = Attributes::new(id, file.kind());
        let now = Timestamp::now();
        (attributes.uid, attributes.gid) = (caller.uid, caller.gid);
        (attributes.accessed, attributes.modified, attributes.changed) = (now, now, now);
        let contents = match file {
            NewFile::Regular => Contents::Data(Data::default()),
            NewFile::Directory => {
                (attributes.links, attributes.size) = (2, DIRECTORY_SIZE);
                Contents::Entries(Directory::new(parent))
            }
            NewFile::Symlink(target) => {
                attributes.size = target.len() as u64;
                Contents::Target(target.into())
            }
            NewFile::BlockDevice(device) | NewFile::CharDevice(device) => {
                attributes.device = device;
                Contents::Nothing
            }
            NewFile::Socket | NewFile::Fifo => Contents::Nothing,
        };
        Self { attributes, contents }
    }

    /// Gives a new file its first attributes, and what a set-group-id `parent` hands down.
    pub(super) fn initialize(
        &mut self,
        initial: &SetAttributes,
        parent: &Attributes,
    ) -> Result<()> {
        if let (Some(size), Contents::Data(_)) = (initial.size, &self.contents) {
            self.attributes.size = checked_size(Some(size))?;
        }
        self.assign(initial, self.attributes.changed);
        if parent.mode & SET_GID != 0 {
            self.attributes.gid = initial.gid.unwrap_or(parent.gid);
            self.attributes.mode |= if self.attributes.is_dir() { SET_GID } else { 0 };
        }
        Ok(())
    }

    /// What it has taken from the budget, without the names in it.
    pub(super) fn cost(&self) -> u64 {
        match &self.contents {
            Contents::Data(data) => NODE_COST + data.cost(),
            Contents::Target(target) => NODE_COST + target.len() as u64,
            Contents::Entries(_) | Contents::Nothing => NODE_COST,
        }
    }

    pub(super) fn entries(&self) -> Result<&Directory> {
        let Contents::Entries(entries) = &self.contents else { return Err(Error::NotDirectory) };
        Ok(entries)
    }

    pub(super) fn entries_mut(&mut self) -> Result<&mut Directory> {
        let Contents::Entries(entries) = &mut self.contents else {
            return Err(Error::NotDirectory);
        };
        Ok(entries)
    }

    pub(super) fn target(&self) -> Result<Vec<u8>> {
        let Contents::Target(target) = &self.contents else { return Err(Error::Invalid) };
        Ok(target.to_vec())
    }

    pub(super) fn read(&self, offset: u64, count: u32) -> Result<Bytes> {
        let Contents::Data(data) = &self.contents else { return Err(self.not_regular()) };
        let end = offset.saturating_add(count.into()).min(self.attributes.size);
        Ok(if offset < end { data.read(offset, end) } else { Bytes::new() })
    }

    /// Returns how many bytes there was room for, and fails if that is none.
    pub(super) fn write(
        &mut self,
        caller: &Caller,
        offset: u64,
        pieces: &[Bytes],
        budget: &Budget,
    ) -> Result<usize> {
        let Contents::Data(data) = &mut self.contents else { return Err(self.not_regular()) };
        checked_size(offset.checked_add(pieces.iter().map(|piece| piece.len() as u64).sum()))?;
        let mut end = offset;
        let outcome = pieces.iter().try_for_each(|piece| {
            let mut rest = &piece[..];
            while !rest.is_empty() {
                let count = data.write_some(end, rest, budget)?;
                (rest, end) = (&rest[count..], end + count as u64);
            }
            Ok(())
        });
        if end == offset {
            return outcome.map(|()| 0);
        }
        self.attributes.used = data.stored();
        self.attributes.size = self.attributes.size.max(end);
        self.mark_rewritten(caller);
        Ok((end - offset) as usize)
    }

    pub(super) fn change(
        &mut self,
        caller: &Caller,
        change: &SetAttributes,
        budget: &Budget,
    ) -> Result<()> {
        if let Some(size) = change.size {
            let Contents::Data(data) = &mut self.contents else { return Err(self.not_regular()) };
            data.truncate(checked_size(Some(size))?, budget);
            (self.attributes.size, self.attributes.used) = (size, data.stored());
            self.mark_rewritten(caller);
        } else {
            self.mark_changed();
        }
        if (change.uid.is_some() || change.gid.is_some()) && !self.attributes.is_dir() {
            self.drop_privileges();
        }
        self.assign(change, self.attributes.changed);
        Ok(())
    }

    /// Moves the change time on, even if the clock stands still or steps back: clients keep their
    /// caches until it does.
    pub(super) fn mark_changed(&mut self) {
        let Timestamp { seconds, nanoseconds } = self.attributes.changed;
        let next = match nanoseconds {
            999_999_999 => Timestamp { seconds: seconds + 1, nanoseconds: 0 },
            _ => Timestamp { seconds, nanoseconds: nanoseconds + 1 },
        };
        self.attributes.changed = Timestamp::now().max(next);
    }

    pub(super) fn mark_modified(&mut self) {
        self.mark_changed();
        self.attributes.modified = self.attributes.changed;
    }

    fn mark_rewritten(&mut self, caller: &Caller) {
        self.mark_modified();
        if !caller.is_root() {
            self.drop_privileges();
        }
    }

    /// Without group execution, set-group-id grants nothing, and Linux leaves it too.
    fn drop_privileges(&mut self) {
        let mode = &mut self.attributes.mode;
        *mode &= !if *mode & GROUP_EXECUTE == 0 { SET_UID } else { SET_UID | SET_GID };
    }

    fn assign(&mut self, change: &SetAttributes, now: Timestamp) {
        let time = |time| if let SetTime::To(time) = time { time } else { now };
        let file = &mut self.attributes;
        file.mode = match self.contents {
            Contents::Target(_) => 0o777,
            _ => change.mode.map_or(file.mode, |mode| mode & 0o7777),
        };
        file.uid = change.uid.unwrap_or(file.uid);
        file.gid = change.gid.unwrap_or(file.gid);
        file.accessed = change.accessed.map_or(file.accessed, time);
        file.modified = change.modified.map_or(file.modified, time);
    }

    fn not_regular(&self) -> Error {
        if self.attributes.is_dir() { Error::IsDirectory } else { Error::Invalid }
    }
}

fn checked_size(size: Option<u64>) -> Result<u64> {
    size.filter(|&size| size <= MAX_FILE_SIZE).ok_or(Error::TooLarge)
}
