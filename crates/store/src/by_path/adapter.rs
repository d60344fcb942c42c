//! From the calls of a [`Store`] to those of a [`PathStore`].

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::MutexGuard;

use super::PathStore;
use super::claims::{Claimed, Claims, Use};
use super::log::{Against, Ids};
use super::table::{ROOT, Table};
use crate::{
    Attributes, ByteRange, Bytes, Caller, Capabilities, Cookie, DirEntry, DirPage, Error, FileId,
    FileKind, Idle, Listing, Name, NewFile, Result, SetAttributes, Space, Stability, Store,
    Written, async_trait,
};

/// How many entries of a listing are looked at side by side.
const MAX_PAGE: usize = 128;
const MAX_PATH_LEN: usize = 4095;

/// Serves a [`PathStore`], and gives its files ids that follow them through renames.
///
/// If its export has a state directory, the ids are kept there and last through restarts and kills.
/// It holds about 250 bytes for each file that clients have listed or looked up.
///
/// There are no hard links. If something else moves a file, clients see it go stale. If something
/// else replaces it, they see it change.
///
/// ```
/// # mod pacenfs { pub mod store { pub use pacenfs_store::*; } }
/// use std::path::Path;
/// use pacenfs::store::*;
///
/// struct Hello;
///
/// #[async_trait]
/// impl PathStore for Hello {
///     async fn stat(&self, path: &Path) -> Result<Attributes> {
///         match path.to_str() {
///             Some("") => Ok(Attributes::of_kind(FileKind::Directory)),
///             Some("hello") => Ok(Attributes::of_kind(FileKind::Regular).with_size(3)),
///             _ => Err(Error::NotFound),
///         }
///     }
///
///     async fn list(&self, _: &Path) -> Result<Vec<Name>> {
///         Ok(vec![Name::new("hello")?])
///     }
///
///     async fn read(&self, _: &Path, offset: u64, count: u32) -> Result<Bytes> {
///         Ok("hi\n".bytes().skip(offset as usize).take(count as usize).collect())
///     }
/// }
///
/// let store = ByPath::new(Hello);
/// ```
pub struct ByPath<P> {
    files: P,
    ids: Arc<Ids>,
    claims: Claims,
    settling: tokio::sync::Mutex<()>,
}

/// A file, or a name in a directory, and what a call does with it.
type Target<'a> = (FileId, Option<&'a Name>, Use);

impl<P: PathStore> ByPath<P> {
    /// It calls `files` only when it is called itself.
    pub fn new(files: P) -> Self {
        Self { files, ids: Ids::new().into(), claims: Claims::default(), settling: ().into() }
    }

    /// The tree that it serves.
    pub fn files(&self) -> &P {
        &self.files
    }

    /// Where `id` is now, or [`Error::Stale`].
    pub async fn path(&self, id: FileId) -> Result<PathBuf> {
        Ok(self.keep(id).await?.1)
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.ids.table.lock()
    }

    async fn keep(&self, id: FileId) -> Result<(Claimed<'_>, PathBuf)> {
        self.claim([(id, None, Use::Keep)]).await.map(|(claimed, [path])| (claimed, path))
    }

    /// The paths of the targets, which stay true while the claim is held.
    async fn claim<const N: usize>(
        &self,
        all: [Target<'_>; N],
    ) -> Result<(Claimed<'_>, [PathBuf; N])> {
        loop {
            self.settle_moves().await?;
            let paths = self.paths(&all)?;
            let uses = all.map(|(.., how)| how);
            let claimed = self.claims.take(paths.clone().into_iter().zip(uses)).await;
            let has_doubt = self.table().a_doubt().is_some();
            if !has_doubt && self.paths(&all)? == paths {
                return Ok((claimed, paths));
            }
        }
    }

    async fn claim_name(
        &self,
        dir: FileId,
        name: &Name,
        how: Use,
    ) -> Result<(Claimed<'_>, PathBuf)> {
        self.require_directory(dir).await?;
        self.claim([(dir, Some(name), how)]).await.map(|(claimed, [path])| (claimed, path))
    }

    fn paths<const N: usize>(&self, all: &[Target<'_>; N]) -> Result<[PathBuf; N]> {
        let (table, mut paths) = (self.table(), [const { PathBuf::new() }; N]);
        for (path, (id, name, _)) in paths.iter_mut().zip(all) {
            *path = table.path(*id)?;
            path.extend(name);
            if name.is_some() && path.as_os_str().len() > MAX_PATH_LEN {
                return Err(Error::NameTooLong);
            }
        }
        Ok(paths)
    }

    async fn require_directory(&self, id: FileId) -> Result<()> {
        let seen = if id == ROOT { Some((FileKind::Directory, 0)) } else { self.table().seen(id) };
        let kind = match seen {
            Some((kind, _)) => kind,
            None => self.describe(id).await?.kind,
        };
        if kind == FileKind::Directory { Ok(()) } else { Err(Error::NotDirectory) }
    }

    /// Finds out what came of the renames that a crash or an unclear error interrupted.
    async fn settle_moves(&self) -> Result<()> {
        let doubt = || self.table().a_doubt();
        while doubt().is_some() {
            let _alone = self.settling.lock().await;
            let Some((inode, from, to)) = doubt() else { break };
            let was_made = self.stat(&from).await?.is_none() && self.stat(&to).await?.is_some();
            self.table().end_move(inode, was_made);
        }
        Ok(())
    }

    async fn stat(&self, path: &Path) -> Result<Option<Attributes>> {
        match self.files.stat(path).await {
            Err(Error::NotFound | Error::NotDirectory) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn describe(&self, id: FileId) -> Result<Attributes> {
        let (_claimed, path) = self.keep(id).await?;
        let file = self.of_file(id, self.stat(&path).await?.ok_or(Error::NotFound))?;
        let is_same = self.table().see(id, file.kind, file.mode);
        if is_same { Ok(file.with_id(id)) } else { Err(Error::Stale) }
    }

    /// The file that has the claimed `path`, which is `name` in `dir`.
    async fn find(&self, dir: FileId, name: &Name, path: &Path) -> Result<Option<Attributes>> {
        let found = self.stat(path).await?;
        let mut table = self.table();
        let Some(file) = found else {
            table.forget_name(dir, name);
            return Ok(None);
        };
        loop {
            let id = table.enter(dir, name)?;
            if table.see(id, file.kind, file.mode) {
                return Ok(Some(file.with_id(id)));
            }
        }
    }

    /// Takes an error about the path of `id` for one about the file.
    fn of_file<T>(&self, id: FileId, result: Result<T>) -> Result<T> {
        if result.as_ref().is_err_and(|error| *error == Error::NotFound) {
            self.table().forget(id);
            return Err(Error::Stale);
        }
        result
    }

    async fn check_removable(&self, path: &Path, file: &Attributes, as_dir: bool) -> Result<()> {
        match (as_dir, file.is_dir()) {
            (true, true) if !self.files.list(path).await?.is_empty() => Err(Error::NotEmpty),
            (true, false) => Err(Error::NotDirectory),
            (false, true) => Err(Error::IsDirectory),
            _ => Ok(()),
        }
    }

    async fn unlink(&self, dir: FileId, name: &Name, as_dir: bool) -> Result<()> {
        let (_claimed, path) = self.claim_name(dir, name, Use::Change).await?;
        let file = self.find(dir, name, &path).await?.ok_or(Error::NotFound)?;
        self.check_removable(&path, &file, as_dir).await?;
        self.files.remove(&path).await?;
        self.table().forget(file.id);
        Ok(())
    }
}

#[async_trait]
impl<P: PathStore> Store for ByPath<P> {
    fn root(&self) -> FileId {
        ROOT
    }

    fn capabilities(&self) -> Capabilities {
        let own = self.files.capabilities();
        Capabilities { hard_links: false, max_links: 1, remembers_calls: false, ..own }
    }

    fn open_state(&self, dir: &Path) -> io::Result<()> {
        self.ids.open(dir)
    }

    async fn attributes(&self, _: &Caller, id: FileId) -> Result<Attributes> {
        self.describe(id).await
    }

    async fn lookup(&self, _: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        let (_claimed, path) = self.claim_name(dir, name, Use::Keep).await?;
        let file = self.find(dir, name, &path).await?.ok_or(Error::NotFound)?;
        self.ids.save(Against::Kill).await.map(|()| file)
    }

    async fn parent(&self, _: &Caller, dir: FileId) -> Result<FileId> {
        let _claimed = self.keep(dir).await?;
        self.table().parent(dir)
    }

    async fn read_dir(&self, _: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        self.require_directory(dir).await?;
        if listing.after == Cookie::START {
            let (_claimed, [path]) = self.claim([(dir, None, Use::List)]).await?;
            let names = self.of_file(dir, self.files.list(&path).await)?;
            self.table().set_entries(dir, &names)?;
        }
        let limit = listing.limit.clamp(1, MAX_PAGE);
        let mut page = self.table().page(dir, listing.after, limit + 1);
        let is_last = page.len() <= limit;
        page.truncate(limit);
        self.ids.save(Against::Kill).await?;
        let entries = page.into_iter().map(|(name, id, cookie)| async move {
            let attributes =
                if listing.with_attributes { self.describe(id).await.ok() } else { None };
            DirEntry { name, inode: id.inode, cookie, attributes }
        });
        Ok(DirPage::new(join_all(entries).await, is_last))
    }

    async fn read(&self, _: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        let (_claimed, path) = self.keep(id).await?;
        self.of_file(id, self.files.read(&path, offset, count).await)
    }

    async fn read_link(&self, _: &Caller, id: FileId) -> Result<Vec<u8>> {
        let (_claimed, path) = self.keep(id).await?;
        self.of_file(id, self.files.read_link(&path).await)
    }

    async fn space(&self, _: &Caller, _: FileId) -> Result<Space> {
        self.files.space().await
    }

    async fn set_attributes(&self, _: &Caller, id: FileId, change: &SetAttributes) -> Result<()> {
        let (_claimed, path) = self.keep(id).await?;
        self.of_file(id, self.files.set_attributes(&path, change).await)?;
        let mut table = self.table();
        if let Some(((kind, _), mode)) = table.seen(id).zip(change.mode) {
            table.see(id, kind, mode);
        }
        Ok(())
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        let data = if let [piece] = data { piece.clone() } else { data.concat().into() };
        let seen = self.table().seen(id);
        if let Some((kind, mode)) = seen.filter(|_| !data.is_empty()) {
            let mut file = Attributes::of_kind(kind).with_mode(mode);
            file.mark_rewritten(caller);
            if file.mode != mode {
                self.set_attributes(caller, id, &SetAttributes::default().with_mode(file.mode))
                    .await?;
            }
        }
        let ((_claimed, path), count) = (self.keep(id).await?, data.len());
        if count == 0 && !self.files.capabilities().read_only {
            return Ok(Written::new(0, stability));
        }
        Ok(Written::new(count, self.of_file(id, self.files.write(&path, offset, data).await)?))
    }

    async fn commit(&self, _: &Caller, id: FileId, _: ByteRange) -> Result<()> {
        let (_claimed, path) = self.keep(id).await?;
        self.of_file(id, self.files.commit(&path).await)?;
        self.ids.save(Against::PowerCut).await
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let mut made = Attributes::made_by(caller, ROOT, file);
        made.initialize(initial, &self.describe(dir).await?);
        let initial = initial.with_mode(made.mode).with_uid(made.uid).with_gid(made.gid);
        let (_claimed, path) = self.claim_name(dir, name, Use::Change).await?;
        if self.find(dir, name, &path).await?.is_some() {
            return Err(Error::Exists);
        }
        // The id of the last file that had the name must not come back after a crash.
        self.ids.save(Against::Kill).await?;
        self.files.create(&path, file, &initial).await?;
        let described = async {
            let made = self.find(dir, name, &path).await?.ok_or(Error::Io)?;
            self.ids.save(Against::Kill).await.map(|()| made)
        };
        // The file is there, so the client must not be told to ask again.
        described.await.map_err(|error| if error == Error::TryLater { Error::Io } else { error })
    }

    async fn remove(&self, _: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.unlink(dir, name, false).await
    }

    async fn remove_dir(&self, _: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.unlink(dir, name, true).await
    }

    async fn rename(
        &self,
        _: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        self.require_directory(from_dir).await?;
        self.require_directory(to_dir).await?;
        let both = [(from_dir, Some(from_name), Use::Change), (to_dir, Some(to_name), Use::Change)];
        let (_claimed, [from, to]) = self.claim(both).await?;
        let moved = self.find(from_dir, from_name, &from).await?.ok_or(Error::NotFound)?;
        if to.starts_with(&from) {
            return if to == from { Ok(()) } else { Err(Error::Invalid) };
        }
        if let Some(replaced) = self.find(to_dir, to_name, &to).await? {
            self.check_removable(&to, &replaced, moved.is_dir()).await?;
        }
        self.table().begin_move(moved.id, to_dir, to_name);
        let outcome = match self.ids.save(Against::PowerCut).await {
            Ok(()) => self.files.rename(&from, &to).await,
            unsaved => unsaved,
        };
        match outcome {
            Err(Error::Io | Error::TryLater) => self.table().doubt_move(moved.id.inode),
            _ => self.table().end_move(moved.id.inode, outcome.is_ok()),
        }
        // If this fails, the next save makes up for it.
        self.ids.save(Against::Kill).await.ok();
        outcome
    }

    async fn try_idle(&self, id: FileId, notice: Idle) -> Result<()> {
        let (_claimed, path) = self.keep(id).await?;
        self.of_file(id, self.files.idle(&path, notice).await)
    }
}
