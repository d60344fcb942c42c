//! Checks of the [`Store`] contract. Each sees only the trait, and runs on every store.

mod attributes;
mod data;
mod listing;
mod names;

use std::sync::Arc;

use rustix::process::{getegid, geteuid};

use super::{
    Attributes, Bytes, Caller, FileId, Name, NewFile, Result, SetAttributes, Stability, Store,
};

/// An empty store under test, and a caller who may do anything in it.
pub(super) struct Subject {
    pub(super) store: Arc<dyn Store>,
    pub(super) caller: Caller,
    pub(super) root: FileId,
}

pub(super) fn name(text: impl AsRef<[u8]>) -> Name {
    Name::new(text).unwrap()
}

fn mode(mode: u32) -> SetAttributes {
    SetAttributes { mode: Some(mode), ..SetAttributes::default() }
}

impl Subject {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        let own = Caller::new(geteuid().as_raw(), getegid().as_raw());
        Self { caller: store.capabilities().acts_as.unwrap_or(own), root: store.root(), store }
    }

    pub(super) async fn make(&self, dir: FileId, text: &str, file: NewFile<'_>) -> Result<FileId> {
        Ok(self.store.create(&self.caller, dir, &name(text), file, &mode(0o755)).await?.id)
    }

    pub(super) async fn file(&self, text: &str) -> FileId {
        self.make(self.root, text, NewFile::Regular).await.unwrap()
    }

    async fn dir(&self, parent: FileId, text: &str) -> FileId {
        self.make(parent, text, NewFile::Directory).await.unwrap()
    }

    pub(super) async fn stat(&self, id: FileId) -> Attributes {
        self.store.attributes(&self.caller, id).await.unwrap()
    }

    async fn find(&self, dir: FileId, text: &str) -> Result<FileId> {
        Ok(self.store.lookup(&self.caller, dir, &name(text)).await?.id)
    }

    pub(super) async fn remove(&self, dir: FileId, text: &str) -> Result<()> {
        self.store.remove(&self.caller, dir, &name(text)).await
    }

    pub(super) async fn rename(&self, from: (FileId, &str), to: (FileId, &str)) -> Result<()> {
        self.store.rename(&self.caller, from.0, &name(from.1), to.0, &name(to.1)).await
    }

    async fn set(&self, id: FileId, change: SetAttributes) {
        self.store.set_attributes(&self.caller, id, &change).await.unwrap();
    }

    pub(super) async fn resize(&self, id: FileId, size: u64) {
        self.set(id, SetAttributes { size: Some(size), ..SetAttributes::default() }).await;
    }

    pub(super) async fn write(&self, id: FileId, offset: u64, bytes: &[u8]) -> Result<usize> {
        let data = [Bytes::copy_from_slice(bytes)];
        Ok(self.store.write(&self.caller, id, offset, &data, Stability::Unstable).await?.count)
    }

    /// Reads until it has `count` bytes or the file ends.
    pub(super) async fn read(&self, id: FileId, offset: u64, count: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < count {
            let (at, wanted) = (offset + bytes.len() as u64, count - bytes.len());
            let more = self.store.read(&self.caller, id, at, wanted as u32).await.unwrap();
            assert!(more.len() <= wanted, "{} bytes came for {wanted}", more.len());
            if more.is_empty() {
                break;
            }
            bytes.extend_from_slice(&more);
        }
        bytes
    }
}

/// Makes a test of each check for each store.
macro_rules! checks {
    ($($check:ident),+ $(,)?) => {
        mod memory_store {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $check() {
                let store = std::sync::Arc::new(crate::store::MemoryStore::new(1 << 30));
                super::$check(&super::Subject::new(store)).await;
            })+
        }

        mod local_store {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $check() {
                let dir = tempfile::tempdir().unwrap();
                let store = std::sync::Arc::new(crate::store::LocalStore::open(dir.path()).unwrap());
                super::$check(&super::Subject::new(store)).await;
            })+
        }
    };
}
use checks;
