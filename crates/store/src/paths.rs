//! Finds the path of a file, in any store.
//!
//! Each file's last known name is kept as a hint, and checked by lookups before it is believed.
//! Without a good hint, the tree is searched. Nothing is stored, so a restart costs one search.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use lru::LruCache;
use parking_lot::Mutex;
use rustix::process::{getegid, geteuid};

use crate::{
    Attributes, Caller, Cookie, DirEntry, DirPage, Error, FileId, Listing, Name, NewFile, Result,
    SetAttributes, Store, Wrapper, async_trait,
};

/// About 30 MiB.
const MAX_HINTS: NonZeroUsize = NonZeroUsize::new(262_144).unwrap();
/// As deep as a path of 4,096 bytes can be. It also ends a circle of outdated hints.
const MAX_DEPTH: usize = 2048;
const PAGE: usize = 512;

/// A store that can tell the [`path`](Self::path) of each file. Put it inside a [`Wrapper`] that
/// needs paths.
///
/// It remembers the names of 262,144 files. For any other, such as one that a client has kept open
/// through a restart, it searches the store. It checks names and searches as this process's user.
///
/// ```
/// # mod pacenfs { pub mod store { pub use pacenfs_store::*; } }
/// use pacenfs::store::*;
///
/// struct LogReads<S>(WithPaths<S>);
///
/// #[async_trait]
/// impl<S: Store> Wrapper for LogReads<S> {
///     fn inner(&self) -> &dyn Store {
///         &self.0
///     }
///
///     async fn read(&self, by: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
///         println!("uid {} reads {:?}", by.uid, self.0.path(by, id).await?);
///         self.inner().read(by, id, offset, count).await
///     }
/// }
/// ```
pub struct WithPaths<S> {
    store: S,
    /// A caller may hold a file below a directory that it cannot list or search.
    own_user: Caller,
    hints: Mutex<LruCache<FileId, (FileId, Name)>>,
    /// One search often finds what the next would look for.
    searching: tokio::sync::Mutex<()>,
}

/// Says whether a path may be used. It is not asked about those below one that may not.
pub(crate) type Usable<'a> = &'a (dyn Fn(&Path) -> bool + Sync);

/// The directories that a walk is in, each with the cookie to go on from.
pub(crate) struct Walk {
    stack: Vec<(FileId, PathBuf, Option<Cookie>, std::vec::IntoIter<DirEntry>)>,
}

/// A file that a [`Walk`] has come to.
pub(crate) struct Step {
    pub dir: FileId,
    pub name: Name,
    pub path: PathBuf,
    pub file: Attributes,
}

impl Walk {
    pub fn below(dir: FileId) -> Self {
        let mut walk = Self { stack: Vec::new() };
        walk.enter(dir, PathBuf::new());
        walk
    }

    /// Has the entries of `dir` come next.
    pub fn enter(&mut self, dir: FileId, path: PathBuf) {
        if self.stack.len() < MAX_DEPTH {
            self.stack.push((dir, path, Some(Cookie::START), Vec::new().into_iter()));
        }
    }

    /// After an error it goes on with the next directory or entry.
    pub async fn next(&mut self, store: &dyn Store, caller: &Caller) -> Result<Option<Step>> {
        while let Some((dir, path, after, entries)) = self.stack.last_mut() {
            if let Some(DirEntry { name, attributes, .. }) = entries.next() {
                let file = match attributes {
                    Some(file) => file,
                    None => store.lookup(caller, *dir, &name).await?,
                };
                return Ok(Some(Step { dir: *dir, path: path.join(&name), name, file }));
            } else if let Some(cookie) = after.take() {
                let page = store.read_dir(caller, *dir, Listing::new(cookie, PAGE, true)).await?;
                *after = page.entries.last().map(|last| last.cookie).filter(|_| !page.is_last);
                *entries = page.entries.into_iter();
            } else {
                self.stack.pop();
            }
        }
        Ok(None)
    }
}

/// Whether `error` only says that a name has changed.
pub(crate) fn has_moved(error: Error) -> bool {
    matches!(error, Error::NotFound | Error::Stale | Error::NotDirectory)
}

impl<S: Store> WithPaths<S> {
    /// It knows no path yet.
    pub fn new(store: S) -> Self {
        let own_user = Caller::new(geteuid().as_raw(), getegid().as_raw());
        Self {
            store,
            own_user,
            hints: LruCache::sparse(MAX_HINTS).into(),
            searching: Default::default(),
        }
    }

    /// Where `id` is, such as `a/b`. The root's path is empty. A file with several names has any
    /// one of them, and one with none is [`Error::Stale`]. A rename can outdate the answer at once.
    pub async fn path(&self, caller: &Caller, id: FileId) -> Result<PathBuf> {
        self.usable_path(caller, id, &|_| true).await
    }

    pub(crate) async fn usable_path(
        &self,
        caller: &Caller,
        id: FileId,
        is_usable: Usable<'_>,
    ) -> Result<PathBuf> {
        if let Some(path) = self.hinted(id, is_usable).await? {
            return Ok(path);
        }
        let _alone = self.searching.lock().await;
        // A file that is moved during a search can slip past it.
        for _ in 0..2 {
            self.store.attributes(caller, id).await?;
            if let Some(path) = self.hinted(id, is_usable).await? {
                return Ok(path);
            }
            if let Some(path) = self.search(id, is_usable).await? {
                return Ok(path);
            }
        }
        self.hinted(id, is_usable).await?.ok_or(Error::Stale)
    }

    async fn hinted(&self, mut id: FileId, is_usable: Usable<'_>) -> Result<Option<PathBuf>> {
        let (root, mut names) = (self.store.root(), Vec::new());
        while id != root {
            let hint = self.hints.lock().get(&id).cloned().filter(|_| names.len() < MAX_DEPTH);
            let Some((dir, name)) = hint else { return Ok(None) };
            match self.store.lookup(&self.own_user, dir, &name).await {
                Ok(file) if file.id == id => names.push(name),
                Err(error) if !has_moved(error) => return Err(error),
                _ => return Ok(None),
            }
            id = dir;
        }
        let mut path = PathBuf::new();
        let is_usable = names.iter().rev().all(|name| {
            path.push(name);
            is_usable(&path)
        });
        Ok(is_usable.then_some(path))
    }

    async fn search(&self, id: FileId, is_usable: Usable<'_>) -> Result<Option<PathBuf>> {
        let (mut walk, mut outcome) = (Walk::below(self.store.root()), Ok(None));
        loop {
            match walk.next(&self.store, &self.own_user).await {
                Ok(Some(Step { dir, name, path, file })) if is_usable(&path) => {
                    self.note(file.id, dir, &name);
                    if file.id == id {
                        return Ok(Some(path));
                    } else if file.is_dir() {
                        walk.enter(file.id, path);
                    }
                }
                Ok(Some(_)) | Err(Error::AccessDenied) => {}
                Ok(None) => return outcome,
                Err(error) if has_moved(error) => {}
                // The file may be there, so it must not be called stale.
                Err(error) => outcome = Err(error),
            }
            tokio::task::consume_budget().await;
        }
    }

    pub(crate) fn note(&self, id: FileId, dir: FileId, name: &Name) {
        self.hints.lock().put(id, (dir, name.clone()));
    }

    /// The store, for calls whose results are not to be noted.
    pub(crate) fn unnoted(&self) -> &S {
        &self.store
    }
}

#[async_trait]
impl<S: Store> Wrapper for WithPaths<S> {
    fn inner(&self) -> &dyn Store {
        &self.store
    }

    fn has_acls(&self) -> bool {
        self.store.has_acls()
    }

    async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.store.lookup(caller, dir, name).await.inspect(|file| self.note(file.id, dir, name))
    }

    async fn read_dir(&self, caller: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        let page = self.store.read_dir(caller, dir, listing).await?;
        for DirEntry { name, attributes, .. } in &page.entries {
            attributes.iter().for_each(|file| self.note(file.id, dir, name));
        }
        Ok(page)
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        let made = self.store.create(caller, dir, name, file, initial).await;
        made.inspect(|file| self.note(file.id, dir, name))
    }

    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        self.store.rename(caller, from_dir, from_name, to_dir, to_name).await?;
        // Without the hint, the file is searched for.
        Wrapper::lookup(self, caller, to_dir, to_name).await.ok();
        Ok(())
    }

    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        // The new name is likely to stay: programs link a draft, and then remove it.
        self.store.link(caller, id, dir, name).await.inspect(|()| self.note(id, dir, name))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::MemoryStore;
    use crate::suite::Subject;

    /// Only this process's user may look into its directories.
    struct Closed(Arc<dyn Store>);

    fn admit(caller: &Caller) -> Result<()> {
        if caller.uid == geteuid().as_raw() { Ok(()) } else { Err(Error::AccessDenied) }
    }

    #[async_trait]
    impl Wrapper for Closed {
        fn inner(&self) -> &dyn Store {
            &*self.0
        }

        async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
            admit(caller)?;
            self.inner().lookup(caller, dir, name).await
        }

        async fn read_dir(&self, by: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
            admit(by)?;
            self.inner().read_dir(by, dir, listing).await
        }
    }

    #[tokio::test]
    async fn a_file_is_found_below_a_directory_that_is_closed_to_the_caller() {
        let all = Subject::new(Arc::new(MemoryStore::new(1 << 20)));
        let file = all.file("held").await;
        let paths = WithPaths::new(Closed(all.store.clone()));
        let other = Caller::new(geteuid().as_raw() ^ 1, 1);
        for way in ["a search", "its hint"] {
            assert_eq!(paths.path(&other, file).await, Ok(PathBuf::from("held")), "by {way}");
        }
    }
}
