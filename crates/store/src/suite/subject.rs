//! Short forms of the calls that the cases make.

use std::sync::Arc;

use rustix::process::{getegid, geteuid};

use crate::{
    Attributes, Bytes, Caller, Error, FileId, FileKind, Name, NewFile, Result, SetAttributes,
    Stability, Store,
};

/// A store under test, a directory to work in, and a caller who may do anything there.
#[derive(Clone)]
pub struct Subject {
    pub store: Arc<dyn Store>,
    pub caller: Caller,
    pub root: FileId,
    /// The kinds of file that the store cannot make.
    pub(super) lacks: Vec<FileKind>,
}

pub fn name(text: impl AsRef<[u8]>) -> Name {
    Name::new(text).unwrap()
}

pub(super) fn mode(mode: u32) -> SetAttributes {
    SetAttributes { mode: Some(mode), ..SetAttributes::default() }
}

impl Subject {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let own = Caller::new(geteuid().as_raw(), getegid().as_raw());
        let caller = store.capabilities().acts_as.unwrap_or(own);
        Self { caller, root: store.root(), store, lacks: Vec::new() }
    }

    /// Those of `files` that the store can make.
    pub(super) fn makes<'a>(
        &self,
        files: impl IntoIterator<Item = NewFile<'a>>,
    ) -> Vec<NewFile<'a>> {
        files.into_iter().filter(|file| !self.lacks.contains(&file.kind())).collect()
    }

    pub(super) async fn assert_parent(&self, dir: FileId, parent: FileId) {
        match self.store.parent(&self.caller, dir).await {
            Err(Error::Unsupported) => {}
            found => assert_eq!(found, Ok(parent), "the parent of {dir:?}"),
        }
    }

    pub async fn make(&self, dir: FileId, text: &str, file: NewFile<'_>) -> Result<FileId> {
        Ok(self.store.create(&self.caller, dir, &name(text), file, &mode(0o755)).await?.id)
    }

    pub async fn file(&self, text: &str) -> FileId {
        let made = self.make(self.root, text, NewFile::Regular).await;
        made.unwrap_or_else(|error| panic!("making the file {text:?}: {error}"))
    }

    pub(super) async fn dir(&self, parent: FileId, text: &str) -> FileId {
        let made = self.make(parent, text, NewFile::Directory).await;
        made.unwrap_or_else(|error| panic!("making the directory {text:?}: {error}"))
    }

    pub async fn stat(&self, id: FileId) -> Attributes {
        let found = self.store.attributes(&self.caller, id).await;
        found.unwrap_or_else(|error| panic!("the attributes of {id:?}: {error}"))
    }

    pub(super) async fn find(&self, dir: FileId, text: &str) -> Result<FileId> {
        Ok(self.store.lookup(&self.caller, dir, &name(text)).await?.id)
    }

    pub async fn remove(&self, dir: FileId, text: &str) -> Result<()> {
        self.store.remove(&self.caller, dir, &name(text)).await
    }

    pub async fn rename(&self, from: (FileId, &str), to: (FileId, &str)) -> Result<()> {
        self.store.rename(&self.caller, from.0, &name(from.1), to.0, &name(to.1)).await
    }

    pub(super) async fn set(&self, id: FileId, change: SetAttributes) {
        let set = self.store.set_attributes(&self.caller, id, &change).await;
        set.unwrap_or_else(|error| panic!("giving {id:?} {change:?}: {error}"));
    }

    pub async fn resize(&self, id: FileId, size: u64) {
        self.set(id, SetAttributes { size: Some(size), ..SetAttributes::default() }).await;
    }

    pub async fn write(&self, id: FileId, offset: u64, bytes: &[u8]) -> Result<usize> {
        let data = [Bytes::copy_from_slice(bytes)];
        Ok(self.store.write(&self.caller, id, offset, &data, Stability::Unstable).await?.count)
    }

    /// Reads until it has `count` bytes or the file ends.
    pub async fn read(&self, id: FileId, offset: u64, count: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < count {
            let (at, wanted) = (offset + bytes.len() as u64, count - bytes.len());
            let more = self.store.read(&self.caller, id, at, wanted as u32).await;
            let more = more.unwrap_or_else(|error| panic!("reading {id:?} at {at}: {error}"));
            assert!(more.len() <= wanted, "{} bytes of {id:?} came for {wanted}", more.len());
            if more.is_empty() {
                break;
            }
            bytes.extend_from_slice(&more);
        }
        bytes
    }
}
