//! Ends a case, without failing it, when it needs something that the store does not do.

use std::sync::Arc;

use crate::{
    Attributes, Bytes, Caller, Error, FileId, Name, NewFile, Result, SetAttributes, Stability,
    Store, Wrapper, Written, async_trait,
};

/// What a skipped case unwinds with.
pub(super) struct Skipped(pub &'static str);

/// Unlike a panic, it prints nothing.
pub(super) fn skip(reason: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(Skipped(reason)))
}

pub(super) fn is_lacking<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Unsupported | Error::ReadOnly))
}

fn needed<T>(result: Result<T>, reason: &'static str) -> Result<T> {
    if is_lacking(&result) { skip(reason) } else { result }
}

/// Skips the case whose change the store does not support.
pub(super) struct Skipping(pub Arc<dyn Store>);

#[async_trait]
impl Wrapper for Skipping {
    fn inner(&self) -> &dyn Store {
        &*self.0
    }

    async fn set_attributes(&self, caller: &Caller, id: FileId, to: &SetAttributes) -> Result<()> {
        needed(self.0.set_attributes(caller, id, to).await, "it cannot set those attributes")
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        needed(self.0.write(caller, id, offset, data, stability).await, "it cannot write there")
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let made = self.0.create(caller, dir, name, file, initial).await;
        needed(made, "it cannot make that kind of file")
    }

    async fn remove(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        needed(self.0.remove(caller, dir, name).await, "it cannot remove files")
    }

    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        needed(self.0.remove_dir(caller, dir, name).await, "it cannot remove directories")
    }

    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        let renamed = self.0.rename(caller, from_dir, from_name, to_dir, to_name).await;
        needed(renamed, "it cannot rename that")
    }

    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        match self.0.link(caller, id, dir, name).await {
            // It said that it could, so the case is left to fail.
            linked if self.0.capabilities().hard_links => linked,
            linked => needed(linked, "it has no hard links"),
        }
    }
}
