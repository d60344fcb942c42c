//! One file of any kind.

use super::budget::Budget;
use super::data::Data;
use super::directory::Directory;
use crate::{
    Acl, AclKind, Attributes, Bytes, Caller, Error, FileAcls, FileId, NewFile, Result,
    SetAttributes,
};

/// What a file takes beside its names and contents.
pub(super) const NODE_COST: u64 = 1024;
const MAX_FILE_SIZE: u64 = i64::MAX as u64;

pub(super) struct Node {
    pub(super) attributes: Attributes,
    pub(super) acls: FileAcls,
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
        let contents = match file {
            NewFile::Regular => Contents::Data(Data::default()),
            NewFile::Directory => Contents::Entries(Directory::new(parent)),
            NewFile::Symlink(target) => Contents::Target(target.into()),
            _ => Contents::Nothing,
        };
        Self {
            attributes: Attributes::made_by(caller, id, file),
            acls: FileAcls::default(),
            contents,
        }
    }

    /// Gives a new file its first attributes, and what `parent` hands down.
    pub(super) fn initialize(&mut self, initial: &SetAttributes, parent: &Self) -> Result<()> {
        if let (Some(size), Contents::Data(_)) = (initial.size, &self.contents) {
            self.attributes.size = checked_size(Some(size))?;
        }
        self.attributes.initialize(initial, &parent.attributes);
        self.acls = parent.acls.hand_down(&mut self.attributes);
        Ok(())
    }

    /// What it has taken from the budget, without the names in it.
    pub(super) fn cost(&self) -> u64 {
        let contents = match &self.contents {
            Contents::Data(data) => data.cost(),
            Contents::Target(target) => target.len() as u64,
            Contents::Entries(_) | Contents::Nothing => 0,
        };
        NODE_COST + cost_of(&self.acls) + contents
    }

    pub(super) fn set_acl(
        &mut self,
        kind: AclKind,
        to: Option<&Acl>,
        budget: &Budget,
    ) -> Result<()> {
        let (mut acls, mut attributes) = (self.acls.clone(), self.attributes);
        acls.set(&mut attributes, kind, to);
        let (old, new) = (cost_of(&self.acls), cost_of(&acls));
        budget.take(new.saturating_sub(old))?;
        budget.give_back(old.saturating_sub(new));
        (self.acls, self.attributes) = (acls, attributes);
        Ok(())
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
        let Contents::Data(data) = &self.contents else {
            return Err(self.attributes.not_regular());
        };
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
        let Contents::Data(data) = &mut self.contents else {
            return Err(self.attributes.not_regular());
        };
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
        self.attributes.mark_rewritten(caller);
        Ok((end - offset) as usize)
    }

    pub(super) fn change(
        &mut self,
        caller: &Caller,
        change: &SetAttributes,
        budget: &Budget,
    ) -> Result<()> {
        if let Some(size) = change.size {
            let Contents::Data(data) = &mut self.contents else {
                return Err(self.attributes.not_regular());
            };
            data.truncate(checked_size(Some(size))?, budget);
            (self.attributes.size, self.attributes.used) = (size, data.stored());
        }
        self.attributes.change(caller, change);
        Ok(())
    }
}

fn checked_size(size: Option<u64>) -> Result<u64> {
    size.filter(|&size| size <= MAX_FILE_SIZE).ok_or(Error::TooLarge)
}

fn cost_of(FileAcls { access, default }: &FileAcls) -> u64 {
    access.iter().chain(default).map(|acl| size_of_val(acl.entries()) as u64).sum()
}
