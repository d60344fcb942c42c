//! A view of a store without some of its paths.

use std::path::{Path, PathBuf};

use crate::paths::{Step, Walk, has_moved};
use crate::{
    Attributes, Caller, Capabilities, DirPage, Error, FileId, Listing, Name, NewFile, Result,
    SetAttributes, Store, WithPaths, Wrapper, async_trait,
};

/// How many entries are asked for at least, so that a run of hidden ones takes few calls.
const MIN_PAGE: usize = 64;

/// Hides the paths that a function names, with all that is below them.
///
/// | A client that | gets |
/// |---|---|
/// | looks a hidden path up, lists its directory or removes it | no such file |
/// | makes, links or moves a file to a hidden path | permission denied |
/// | moves a directory so that a file in it would appear or vanish | permission denied |
/// | removes a directory that holds hidden files | directory not empty |
/// | has the handle of a file that has only hidden names | a stale handle |
///
/// The function gets each name as the client spelled it. If the store ignores case, so must the function.
///
/// ```
/// # mod pacenfs { pub mod store { pub use pacenfs_store::*; } }
/// use pacenfs::store::{Filter, MemoryStore};
///
/// let store = Filter::hide(MemoryStore::new(1 << 20), |path| path.ends_with(".git"));
/// ```
pub struct Filter<S> {
    files: WithPaths<S>,
    hides: Box<dyn Fn(&Path) -> bool + Send + Sync>,
    handle_key: Option<[u8; 16]>,
    /// Two renames could together expose what neither does alone.
    renaming: tokio::sync::Mutex<()>,
}

impl<S: Store> Filter<S> {
    /// `hides` gets paths such as `a/b`. It must be quick, and always give the same answer.
    pub fn hide(store: S, hides: impl Fn(&Path) -> bool + Send + Sync + 'static) -> Self {
        let (files, renaming) = (WithPaths::new(store), Default::default());
        Self { files, hides: Box::new(hides), handle_key: None, renaming }
    }

    /// Gives it a secret [`handle_key`](Capabilities::handle_key) in place of its store's. It needs
    /// one to be served beside another view of a store that has a key.
    #[must_use]
    pub fn with_handle_key(self, key: [u8; 16]) -> Self {
        Self { handle_key: Some(key), ..self }
    }

    async fn path(&self, caller: &Caller, id: FileId) -> Result<PathBuf> {
        self.files.usable_path(caller, id, &|path| !(self.hides)(path)).await
    }

    /// The path of `name` in `dir`, or the error `if_hidden`.
    async fn shown(
        &self,
        by: &Caller,
        dir: FileId,
        name: &Name,
        if_hidden: Error,
    ) -> Result<PathBuf> {
        let path = self.path(by, dir).await?.join(name);
        if (self.hides)(&path) { Err(if_hidden) } else { Ok(path) }
    }

    /// Fails unless the same files below `dir` are hidden at both paths.
    async fn check_move(&self, caller: &Caller, dir: FileId, from: &Path, to: &Path) -> Result<()> {
        let mut walk = Walk::below(dir);
        loop {
            match walk.next(self.files.unnoted(), caller).await {
                Ok(Some(Step { path, file, .. })) => {
                    let is_hidden = (self.hides)(&from.join(&path));
                    if is_hidden != (self.hides)(&to.join(&path)) {
                        return Err(Error::AccessDenied);
                    } else if file.is_dir() && !is_hidden {
                        walk.enter(file.id, path);
                    }
                }
                Ok(None) => return Ok(()),
                Err(error) if has_moved(error) => {}
                Err(error) => return Err(error),
            }
            tokio::task::consume_budget().await;
        }
    }
}

#[async_trait]
impl<S: Store> Wrapper for Filter<S> {
    fn inner(&self) -> &dyn Store {
        &self.files
    }

    fn capabilities(&self) -> Capabilities {
        let inner = self.inner().capabilities();
        Capabilities { handle_key: self.handle_key.or(inner.handle_key), ..inner }
    }

    fn has_acls(&self) -> bool {
        self.inner().has_acls()
    }

    /// The server asks this first in every call.
    async fn attributes(&self, caller: &Caller, id: FileId) -> Result<Attributes> {
        self.path(caller, id).await?;
        self.inner().attributes(caller, id).await
    }

    async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.shown(caller, dir, name, Error::NotFound).await?;
        self.inner().lookup(caller, dir, name).await
    }

    async fn read_dir(
        &self,
        caller: &Caller,
        dir: FileId,
        mut listing: Listing,
    ) -> Result<DirPage> {
        let path = self.path(caller, dir).await?;
        loop {
            let mut page = self.files.unnoted().read_dir(caller, dir, listing).await?;
            let last = page.entries.last().map(|last| last.cookie);
            page.entries.retain(|entry| !(self.hides)(&path.join(&entry.name)));
            // Only the last page may be empty.
            if let Some(after) = last.filter(|_| page.entries.is_empty() && !page.is_last) {
                listing = Listing { after, limit: listing.limit.max(MIN_PAGE), ..listing };
                tokio::task::consume_budget().await;
                continue;
            }
            for entry in &page.entries {
                entry.attributes.iter().for_each(|file| self.files.note(file.id, dir, &entry.name));
            }
            return Ok(page);
        }
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        self.shown(caller, dir, name, Error::AccessDenied).await?;
        self.inner().create(caller, dir, name, file, initial).await
    }

    async fn remove(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.shown(caller, dir, name, Error::NotFound).await?;
        self.inner().remove(caller, dir, name).await
    }

    async fn remove_dir(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<()> {
        self.shown(caller, dir, name, Error::NotFound).await?;
        self.inner().remove_dir(caller, dir, name).await
    }

    async fn rename(
        &self,
        caller: &Caller,
        from_dir: FileId,
        from_name: &Name,
        to_dir: FileId,
        to_name: &Name,
    ) -> Result<()> {
        let _alone = self.renaming.lock().await;
        let from = self.shown(caller, from_dir, from_name, Error::NotFound).await?;
        let to = self.shown(caller, to_dir, to_name, Error::AccessDenied).await?;
        let moved = self.inner().lookup(caller, from_dir, from_name).await?;
        if moved.is_dir() {
            self.check_move(caller, moved.id, &from, &to).await?;
        }
        self.inner().rename(caller, from_dir, from_name, to_dir, to_name).await
    }

    async fn link(&self, caller: &Caller, id: FileId, dir: FileId, name: &Name) -> Result<()> {
        self.shown(caller, dir, name, Error::AccessDenied).await?;
        self.inner().link(caller, id, dir, name).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::suite::{self, Subject, name};
    use crate::{Cookie, MemoryStore};

    /// A store, and a view of it without `a/secret` and names that begin with a dot.
    fn views() -> (Subject, Subject) {
        let store = Arc::new(MemoryStore::new(1 << 24));
        let is_dotted = |path: &Path| path.iter().any(|name| name.as_encoded_bytes()[0] == b'.');
        let hides = move |path: &Path| path == Path::new("a/secret") || is_dotted(path);
        (Subject::new(store.clone()), Subject::new(Arc::new(Filter::hide(store, hides))))
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_filter_keeps_the_contract() {
        let store = Filter::hide(MemoryStore::new(1 << 30), |path| path.ends_with(".git"));
        assert_eq!(suite::check(store).await.skipped, []);
    }

    #[tokio::test]
    async fn a_listing_goes_on_past_pages_that_are_all_hidden() {
        let (all, view) = views();
        for number in 0..500 {
            all.file(&format!("{}{number}", if number % 200 == 150 { "" } else { "." })).await;
        }
        let (mut after, mut names) = (Cookie::START, Vec::new());
        loop {
            let listing = Listing::new(after, 3, true);
            let page = view.store.read_dir(&view.caller, view.root, listing).await.unwrap();
            names.extend(page.entries.iter().map(|entry| entry.name.clone()));
            if page.is_last {
                break;
            }
            after = page.entries.last().expect("only the last page may be empty").cookie;
        }
        assert_eq!(names, ["150", "350"].map(name));
    }

    #[tokio::test]
    async fn no_name_handle_or_rename_leads_to_a_hidden_file() {
        let (all, view) = views();
        let a = all.make(all.root, "a", NewFile::Directory).await.unwrap();
        let secret = all.make(a, "secret", NewFile::Regular).await.unwrap();
        let open = all.make(a, "open", NewFile::Regular).await.unwrap();
        let Subject { store, caller, root, .. } = &view;
        assert_eq!(store.lookup(caller, a, &name("secret")).await, Err(Error::NotFound));
        assert_eq!(store.attributes(caller, secret).await, Err(Error::Stale));
        assert_eq!(view.remove(a, "secret").await, Err(Error::NotFound));
        assert_eq!(view.make(a, ".new", NewFile::Regular).await, Err(Error::AccessDenied));
        assert_eq!(store.link(caller, open, a, &name(".new")).await, Err(Error::AccessDenied));
        assert_eq!(view.rename((a, "open"), (a, "secret")).await, Err(Error::AccessDenied));
        assert_eq!(view.rename((*root, "a"), (*root, "b")).await, Err(Error::AccessDenied));

        // Others hide the file, and then give it a second name.
        view.stat(open).await;
        all.rename((a, "open"), (a, ".open")).await.unwrap();
        assert_eq!(store.attributes(caller, open).await, Err(Error::Stale));
        all.store.link(caller, open, *root, &name("again")).await.unwrap();
        view.stat(open).await;
        all.remove(a, "secret").await.unwrap();
        assert_eq!(view.rename((*root, "a"), (*root, "b")).await, Ok(()));
    }

    #[tokio::test]
    async fn a_path_is_found_after_a_restart_and_after_a_move_by_others() {
        let (all, _) = views();
        let dir = all.make(all.root, "dir", NewFile::Directory).await.unwrap();
        let file = all.make(dir, "file", NewFile::Regular).await.unwrap();
        let paths = WithPaths::new(all.store.clone());
        assert_eq!(paths.path(&all.caller, all.root).await, Ok("".into()));
        assert_eq!(paths.path(&all.caller, file).await, Ok("dir/file".into()));
        all.rename((all.root, "dir"), (all.root, "moved")).await.unwrap();
        assert_eq!(paths.path(&all.caller, file).await, Ok("moved/file".into()));
        all.remove(dir, "file").await.unwrap();
        assert_eq!(paths.path(&all.caller, file).await, Err(Error::Stale));
    }
}
