//! A tree by paths keeps the contract of a store, and its ids outlast restarts.

use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{ByPath, PathStore};
use crate::suite::{self, Subject, name};
use crate::*;

/// A [`MemoryStore`], reached only by paths.
#[derive(Clone)]
struct Tree {
    files: Subject,
    /// What the next rename says once it is made.
    after_rename: Arc<Mutex<Option<Error>>>,
    /// Idle notices wait until it is closed.
    gate: Arc<Semaphore>,
}

impl Tree {
    fn new() -> Self {
        let mut files = Subject::new(Arc::new(MemoryStore::new(1 << 30)));
        files.caller = Caller::new(0, 0);
        Self { files, after_rename: Arc::default(), gate: Semaphore::new(0).into() }
    }

    /// A new run on the same files.
    fn start(&self, state: &Path) -> Subject {
        let store = ByPath::new(self.clone());
        store.open_state(state).unwrap();
        Subject::new(Arc::new(store))
    }

    async fn id(&self, path: &Path) -> Result<FileId> {
        let mut id = self.files.root;
        for part in path {
            id = self.files.store.lookup(&self.files.caller, id, &part.try_into()?).await?.id;
        }
        Ok(id)
    }

    async fn place(&self, path: &Path) -> Result<(FileId, Name)> {
        Ok((self.id(path.parent().unwrap()).await?, path.file_name().unwrap().try_into()?))
    }
}

#[async_trait]
impl PathStore for Tree {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    async fn stat(&self, path: &Path) -> Result<Attributes> {
        tokio::task::yield_now().await;
        Ok(self.files.stat(self.id(path).await?).await)
    }

    async fn list(&self, dir: &Path) -> Result<Vec<Name>> {
        let all = Listing::new(Cookie::START, usize::MAX, false);
        let page = self.files.store.read_dir(&self.files.caller, self.id(dir).await?, all).await?;
        Ok(page.entries.into_iter().map(|entry| entry.name).collect())
    }

    async fn read(&self, path: &Path, offset: u64, count: u32) -> Result<Bytes> {
        self.files.store.read(&self.files.caller, self.id(path).await?, offset, count).await
    }

    async fn read_link(&self, path: &Path) -> Result<Vec<u8>> {
        self.files.store.read_link(&self.files.caller, self.id(path).await?).await
    }

    async fn space(&self) -> Result<Space> {
        self.files.store.space(&self.files.caller, self.files.root).await
    }

    async fn create(&self, path: &Path, file: NewFile<'_>, initial: &SetAttributes) -> Result<()> {
        let (dir, name) = self.place(path).await?;
        self.files.store.create(&self.files.caller, dir, &name, file, initial).await.map(drop)
    }

    async fn write(&self, path: &Path, offset: u64, data: Bytes) -> Result<Stability> {
        self.files.write(self.id(path).await?, offset, &data).await.map(|_| Stability::File)
    }

    async fn set_attributes(&self, path: &Path, change: &SetAttributes) -> Result<()> {
        self.files.store.set_attributes(&self.files.caller, self.id(path).await?, change).await
    }

    async fn remove(&self, path: &Path) -> Result<()> {
        let (Subject { store, caller, .. }, (dir, name)) = (&self.files, self.place(path).await?);
        match store.remove(caller, dir, &name).await {
            Err(Error::IsDirectory) => store.remove_dir(caller, dir, &name).await,
            removed => removed,
        }
    }

    async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let (from, to) = (self.place(from).await?, self.place(to).await?);
        self.files.store.rename(&self.files.caller, from.0, &from.1, to.0, &to.1).await?;
        tokio::task::yield_now().await;
        self.after_rename.lock().take().map_or(Ok(()), Err)
    }

    async fn idle(&self, path: &Path, _: Idle) -> Result<()> {
        self.gate.acquire().await.unwrap_err();
        self.id(path).await.map(drop)
    }
}

async fn is_stale(t: &Subject, id: FileId) -> bool {
    t.store.attributes(&t.caller, id).await == Err(Error::Stale)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_passes_every_case_but_that_of_hard_links() {
    let tree = Tree::new();
    tree.gate.close();
    let skipped = suite::check(ByPath::new(tree)).await.skipped;
    assert_eq!(
        skipped,
        [("hard_links_share_one_file_until_the_last_goes", "it has no hard links")]
    );
}

#[tokio::test]
async fn ids_follow_renames_through_restarts_and_are_never_given_again() {
    let (tree, state) = (Tree::new(), tempfile::tempdir().unwrap());
    let t = tree.start(state.path());
    let dir = t.make(t.root, "dir", NewFile::Directory).await.unwrap();
    let file = t.make(dir, "file", NewFile::Regular).await.unwrap();
    t.write(file, 0, b"kept").await.unwrap();
    t.rename((t.root, "dir"), (t.root, "moved")).await.unwrap();
    let mut removed = file;
    for _ in 0..600 {
        removed = t.file("brief").await;
        t.remove(t.root, "brief").await.unwrap();
    }
    let log = std::fs::read_to_string(state.path().join("path-ids")).unwrap();
    assert!(log.lines().count() < 600, "the log is never shortened");

    let t = tree.start(state.path());
    assert_eq!(t.read(file, 0, 9).await, b"kept");
    assert_eq!(t.store.lookup(&t.caller, dir, &name("file")).await.unwrap().id, file);
    assert!(t.file("brief").await != removed && is_stale(&t, removed).await);
}

#[tokio::test]
async fn a_rename_with_an_unclear_end_is_settled_by_looking() {
    let (tree, state) = (Tree::new(), tempfile::tempdir().unwrap());
    let t = tree.start(state.path());
    let (new, old) = (t.file("new").await, t.file("old").await);
    t.write(new, 0, b"new").await.unwrap();
    *tree.after_rename.lock() = Some(Error::Io);
    assert_eq!(t.rename((t.root, "new"), (t.root, "old")).await, Err(Error::Io));
    // The log ends as it would after a kill.
    for t in [tree.start(state.path()), t] {
        assert!(is_stale(&t, old).await);
        assert_eq!(t.read(new, 0, 9).await, b"new");
    }
}

#[tokio::test]
async fn a_removal_waits_for_an_idle_notice_and_other_files_do_not() {
    let tree = Tree::new();
    let t = Subject::new(Arc::new(ByPath::new(tree.clone())));
    let slow = t.file("slow").await;
    let mut notice = t.store.try_idle(slow, Idle::new(true));
    assert_eq!((&mut notice).now_or_never(), None);
    let remover = t.clone();
    let removal = tokio::spawn(async move { remover.remove(remover.root, "slow").await });
    for other in ["a", "b", "c"] {
        t.file(other).await;
    }
    assert!(!removal.is_finished());
    tree.gate.close();
    assert_eq!((notice.await, removal.await.unwrap()), (Ok(()), Ok(())));
}

#[tokio::test]
async fn the_idle_notice_of_a_file_that_something_else_removed_is_stale() {
    let tree = Tree::new();
    tree.gate.close();
    let t = Subject::new(Arc::new(ByPath::new(tree.clone())));
    let gone = t.file("gone").await;
    tree.files.remove(tree.files.root, "gone").await.unwrap();
    assert_eq!(t.store.try_idle(gone, Idle::new(true)).await, Err(Error::Stale));
}

#[tokio::test]
async fn a_format_1_file_opens() {
    let stored = "pacenfs path ids, format 1\nat 2 c0ffee 2 1 64\nat 3 c0ffee 3 2 66\n\
        at 4 c0ffee 4 1 78\ngone 4\nmoving 2 1 65\nat 2 c0ffee 5 1 65\nmoving 3 1 67\nstays 3\n\
        at 6 7 6 1 68\nmoving 6 2 69\ngone 3";
    let (tree, state) = (Tree::new(), tempfile::tempdir().unwrap());
    let dir = tree.files.make(tree.files.root, "e", NewFile::Directory).await.unwrap();
    tree.files.make(dir, "i", NewFile::Regular).await.unwrap();
    let file = state.path().join("path-ids");
    std::fs::write(&file, stored).unwrap();
    let store = ByPath::new(tree.clone());
    store.open_state(state.path()).unwrap();
    let path = |inode, generation| store.path(FileId { generation, ..FileId::new(inode) });
    assert_eq!(path(3, 0xc0ffee).await, Ok("e/f".into()));
    assert_eq!(path(6, 7).await, Ok("e/i".into()));
    assert_eq!((path(4, 0xc0ffee).await, path(3, 7).await), (Err(Error::Stale), Err(Error::Stale)));

    std::fs::write(&file, "pacenfs path ids, format 2\n").unwrap();
    assert!(ByPath::new(tree).open_state(state.path()).is_err());
}
