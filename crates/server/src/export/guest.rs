//! Callers who have fewer rights than the one user that their store acts as.
//!
//! Such a guest may do only what both it and that user may. The store never hears of it.

use std::num::NonZeroUsize;

use lru::LruCache;
use pacenfs_store::{
    self as store, Attributes, Caller, FileId, FileKind, Permissions, SetAttributes, Store,
};
use parking_lot::Mutex;

const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;
/// Past this many files, the oldest is left to the store's user.
const MAX_CREATED: NonZeroUsize = NonZeroUsize::new(65_536).unwrap();

/// Which guest made which file. To the store these files are its user's, so without this list a
/// guest could not even write to the file that it has just made.
#[derive(smart_default::SmartDefault)]
pub(super) struct Creators(
    #[default(LruCache::sparse(MAX_CREATED).into())] Mutex<LruCache<FileId, u32>>,
);

pub(crate) struct Guest<'a> {
    pub(super) identity: Caller,
    /// The user that the store acts as.
    pub(super) host: &'a Caller,
    pub(super) creators: &'a Creators,
}

impl Guest<'_> {
    pub fn note_created(&self, file: FileId) {
        self.creators.0.lock().put(file, self.identity.uid);
    }

    pub(super) fn has_created(&self, file: &Attributes) -> bool {
        self.creators.0.lock().peek(&file.id) == Some(&self.identity.uid)
    }

    /// Whether it has an owner's rights to `file`.
    pub fn controls(&self, file: &Attributes) -> bool {
        self.identity.is_root() || self.identity.uid == file.uid || self.has_created(file)
    }

    /// What is left to it of `hosts`, the rights of the store's user.
    pub async fn limit(
        &self,
        hosts: Permissions,
        store: &dyn Store,
        file: &Attributes,
    ) -> store::Result<Permissions> {
        let own = if self.identity.is_root() {
            hosts
        } else if self.controls(file) {
            Permissions::from_bits(file.mode >> 6)
        } else {
            store.permissions(&self.identity, file).await?
        };
        Ok(Permissions {
            read: hosts.read && own.read,
            write: hosts.write && own.write,
            execute: hosts.execute && own.execute,
        })
    }

    /// What it may ask for on a file that it controls. A set-id program would run as the host.
    pub fn limit_attributes(&self, kind: FileKind, asked: SetAttributes) -> SetAttributes {
        let denied = match kind {
            FileKind::Directory => 0,
            _ if self.identity.uid == self.host.uid => SET_GID,
            _ => SET_UID | SET_GID,
        };
        asked
            .with_mode(asked.mode.map(|mode| mode & !denied))
            .with_uid(None)
            .with_gid(asked.gid.filter(|&gid| self.identity.is_in_group(gid)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_files_are_remembered() {
        let (creators, last) = (Creators::default(), MAX_CREATED.get() as u64);
        (0..=last).for_each(|inode| _ = creators.0.lock().put(FileId::new(inode), 7));
        let remembered =
            [0, 1, last].map(|inode| creators.0.lock().peek(&FileId::new(inode)).copied());
        assert_eq!(remembered, [None, Some(7), Some(7)]);
    }
}
