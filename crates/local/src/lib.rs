//! A store that serves a directory of this machine.
//!
//! A call first turns its ids into nodes: from the descriptor cache (`node`), else by the path that
//! the `index` remembers (`tree`), else from the kernel (`by_handle`), else by a `search`. What the
//! kernel's caches can answer is then done on the spot, and the rest on a `pool`.

mod abandoned;
mod access_cache;
mod acl;
#[doc(hidden)]
pub mod acl_format;
mod acting;
mod backend;
mod bare_root;
mod borders;
mod by_handle;
mod change;
mod clock;
mod closing;
mod commit;
mod config;
mod create;
mod data;
mod durable;
mod elusive;
mod entrances;
mod id_table;
mod index;
mod loans;
mod location;
mod locks;
mod lost;
mod modes;
mod mounts;
mod name_locks;
mod node;
mod pool;
mod query;
mod quota;
mod reached;
mod recording;
mod reserved;
mod rights;
mod root;
mod search;
mod snapshot;
mod store;
mod sweeper;
#[cfg(test)]
mod tests;
mod trail;
mod tree;
mod underneath;
mod usage;
mod volume;
mod wakeup;
mod walk;
mod wanted;
mod witness;
mod writers;

use std::any::Any;
use std::io;
use std::path::Path;
use std::sync::Arc;

pub use config::{LocalConfig, RangeSync};
use pacenfs_store::{
    Acl, AclKind, Attributes, ByteRange, Bytes, Caller, Capabilities, Change, DirPage, FileId,
    FileLocks, Listing, LockKind, Name, NewFile, PendingChange, Permissions, Quota, QuotaOwner,
    Result, SetAttributes, Space, Stability, Store, View, Written, async_trait,
};
pub use reserved::{Reserved, Step, fold};
pub use store::LocalStore;
pub use underneath::Covered;

use self::create::Creation;
use self::witness::Report;

#[async_trait]
impl Store for LocalStore {
    fn root(&self) -> FileId {
        self.tree().root_id()
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn has_acls(&self) -> bool {
        pacenfs_os::fs::PathFd::HAS_ACLS
    }

    fn as_local(&self) -> Option<&dyn Any> {
        Some(self)
    }

    fn view(&self) -> View {
        View::Directory
    }

    fn open_state(&self, dir: &Path) -> io::Result<()> {
        self.tree().hide_state(dir);
        self.tree().open_id_table(dir)?;
        self.tree().modes.open_record(dir, &self.tree().root)
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        self.attributes_of(id).await
    }

    async fn lookup(&self, _: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.look_up(dir, name).await
    }

    async fn parent(&self, _: &Caller, dir: FileId) -> Result<FileId> {
        self.parent_of(dir).await
    }

    async fn read_dir(&self, _: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        self.list(dir, listing).await
    }

    async fn read(&self, _: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        self.read_data(id, offset, count).await
    }

    async fn read_link(&self, _: &Caller, id: FileId) -> Result<Vec<u8>> {
        self.link_target(id).await
    }

    async fn permissions(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        self.permissions_on(caller, file).await
    }

    async fn access_limit(&self, caller: &Caller, file: &Attributes) -> Result<Permissions> {
        self.access_limit_on(caller, file).await
    }

    async fn acl(&self, _: &Caller, id: FileId, kind: AclKind) -> Result<Option<Acl>> {
        self.acl_of(id, kind).await
    }

    async fn set_acl(
        &self,
        by: &Caller,
        id: FileId,
        kind: AclKind,
        to: Option<&Acl>,
    ) -> Result<()> {
        self.replace_acl(by, id, kind, to).await
    }

    async fn space(&self, _: &Caller, id: FileId) -> Result<Space> {
        self.space_around(id).await
    }

    async fn quota(&self, caller: &Caller, id: FileId, owner: QuotaOwner) -> Result<Option<Quota>> {
        self.quota_of(caller, id, owner).await
    }

    async fn set_attributes(
        &self,
        caller: &Caller,
        id: FileId,
        change: &SetAttributes,
    ) -> Result<()> {
        let (node, change) = (self.node(id).await?, *change);
        let writer = match change.size {
            Some(_) => Some(self.writer(caller, Arc::clone(&node)).await?),
            None => None,
        };
        self.change_as(caller, move |backend| {
            backend.set_attributes(&node, writer.as_deref(), &change)
        })
        .await
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        self.write_data(caller, id, offset, data, stability).await
    }

    async fn commit(&self, _: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        self.make_durable(id, range).await
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let (dir, name, blueprint, initial) =
            (self.node(dir).await?, name.clone(), file.into(), *initial);
        let report = Report::to(caller);
        self.change_as(caller, move |backend| {
            report.look(backend, &dir, name.as_bytes());
            let creation = Creation { backend, dir: &dir, name: name.as_bytes(), initial };
            creation.run(&blueprint).map(|(_, made)| made)
        })
        .await
    }

    async fn remove(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        let (dir, name) = (self.node(dir).await?, name.clone());
        self.change_as(caller, move |backend| backend.remove(&dir, name.as_bytes(), false)).await
    }

    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        let (dir, name) = (self.node(dir).await?, name.clone());
        self.change_as(caller, move |backend| backend.remove(&dir, name.as_bytes(), true)).await
    }

    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        let (from, to) = (self.node(from_dir).await?, self.node(to_dir).await?);
        let (name, new_name) = (from_name.clone(), to_name.clone());
        self.change_as(caller, move |backend| {
            backend.rename((&from, name.as_bytes()), (&to, new_name.as_bytes()))
        })
        .await
    }

    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        let (file, dir, name) = (self.node(id).await?, self.node(dir).await?, name.clone());
        let report = Report::to(caller);
        self.change_as(caller, move |backend| {
            report.look(backend, &dir, name.as_bytes());
            backend.link(&file, &dir, name.as_bytes())
        })
        .await
    }

    fn change_durably<'a>(
        &'a self,
        caller: &'a Caller,
        change: Change<'a>,
    ) -> Option<PendingChange<'a>> {
        self.offer_durably(caller, change)
    }

    async fn open_locks(
        &self,
        id: FileId,
        strongest: LockKind,
    ) -> Result<Option<Box<dyn FileLocks>>> {
        self.open_for_locks(id, strongest).await
    }

    fn read_ahead(&self, id: FileId, range: ByteRange) {
        self.hint_read(id, range);
    }

    fn write_behind(&self, id: FileId, range: ByteRange) {
        self.hint_write(id, range);
    }
}
