//! The paths of files, for people. Calls name files by handle, and a store only by id.
//!
//! Each file's directory and name are remembered, and confirmed by a lookup once they are a second
//! old. A file that is unknown or has moved is located by the kernel, or else searched for.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use foldhash::HashMap;
use lru::LruCache;
use pacenfs_local::LocalStore;
use pacenfs_store::{Caller, Cookie, FileId, Listing, Name};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::backing::ExportKey;
use super::served::Served;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(1 << 17).expect("it is not zero");
/// How long a name is believed without asking the store.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// Outdated names can form a loop.
const MAX_DEPTH: usize = 2048;
/// For each question to a store.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Half of [`CAPACITY`], so that a search does not evict the directories that it has passed.
const MAX_SEARCHED: usize = CAPACITY.get() / 2;
/// How long an export is spared after a search in vain.
const SEARCH_PAUSE: Duration = Duration::from_secs(60);
const PAGE_LEN: usize = 512;

#[derive(Clone)]
struct Link {
    dir: FileId,
    name: Name,
    seen: Instant,
}

pub(crate) struct FilePaths {
    links: Mutex<LruCache<(ExportKey, FileId), Link>>,
    /// When each export's last search began, unless it succeeded. Held during a search.
    searches: tokio::sync::Mutex<HashMap<ExportKey, Instant>>,
}

impl FilePaths {
    pub fn new() -> Self {
        Self { links: Mutex::new(LruCache::sparse(CAPACITY)), searches: Default::default() }
    }

    /// Records that `file` has `name` in `dir` now.
    pub fn learn(&self, export: &Served, file: FileId, dir: FileId, name: Name) {
        self.links.lock().put((export.key, file), Link { dir, name, seen: Instant::now() });
    }

    /// The same for whichever file has that name.
    pub async fn look_up(&self, export: &Served, dir: FileId, name: Name) -> Option<FileId> {
        let file = export.store.lookup(&reader(export), dir, &name).await.ok()?.id;
        self.learn(export, file, dir, name);
        Some(file)
    }

    /// The export's path, and the names below it. A file with several has the one seen last.
    pub async fn of(&self, export: &Served, mut file: FileId) -> Option<Vec<u8>> {
        let (root, now, mut names) = (export.store.root(), Instant::now(), Vec::new());
        while file != root {
            let link = match self.known(export, file) {
                _ if names.len() == MAX_DEPTH => return None,
                Some(link) if now.duration_since(link.seen) < TRUSTED_FOR => link,
                old => Box::pin(timeout(TIMEOUT, self.find(export, file, old))).await.ok()??,
            };
            names.push(link.name);
            file = link.dir;
        }
        Some(join(export, &names))
    }

    /// The same from the names that are remembered, however old. It never waits.
    pub fn last_seen(&self, export: &Served, mut file: FileId) -> Option<Vec<u8>> {
        let (root, mut names) = (export.store.root(), Vec::new());
        while file != root {
            let link = self.known(export, file).filter(|_| names.len() < MAX_DEPTH)?;
            names.push(link.name);
            file = link.dir;
        }
        Some(join(export, &names))
    }

    fn known(&self, export: &Served, file: FileId) -> Option<Link> {
        self.links.lock().get(&(export.key, file)).cloned()
    }

    async fn find(&self, export: &Served, file: FileId, old: Option<Link>) -> Option<Link> {
        if let Some(Link { dir, name, .. }) = old
            && self.look_up(export, dir, name).await == Some(file)
        {
            return self.known(export, file);
        }
        self.links.lock().pop(&(export.key, file));
        match export.local() {
            Some(local) => self.locate(export, local, file).await?,
            None => self.search(export, file).await?,
        }
        self.known(export, file)
    }

    async fn locate(&self, export: &Served, local: &LocalStore, file: FileId) -> Option<()> {
        let mut dir = export.store.root();
        let (top, found) = (local.location(dir).await.ok()?, local.location(file).await.ok()?);
        for name in found.path.strip_prefix(top.path).ok()? {
            dir = self.look_up(export, dir, Name::new(name.as_bytes()).ok()?).await?;
        }
        Some(())
    }

    /// Breadth first, from a directory's parent or from the root. It learns all that it passes.
    async fn search(&self, export: &Served, file: FileId) -> Option<()> {
        let (store, reader) = (&export.store, reader(export));
        let parent = match store.attributes(&reader, file).await.ok()?.is_dir() {
            true => store.parent(&reader, file).await.ok(),
            false => None,
        };
        let mut searches = self.searches.lock().await;
        if self.known(export, file).is_some() {
            return Some(());
        }
        searches.retain(|_, began| began.elapsed() < SEARCH_PAUSE);
        if parent.is_none() {
            if searches.contains_key(&export.key) {
                return None;
            }
            searches.insert(export.key, Instant::now());
        }
        let mut open = VecDeque::from([(parent.unwrap_or(store.root()), Cookie::START)]);
        let mut left = MAX_SEARCHED;
        while let Some((dir, after)) = open.pop_front() {
            let listing = Listing::new(after, PAGE_LEN, true);
            let Ok(page) = store.read_dir(&reader, dir, listing).await else { continue };
            if let Some(last) = page.entries.last().filter(|_| !page.is_last) {
                open.push_front((dir, last.cookie));
            }
            for entry in page.entries {
                left = left.checked_sub(1)?;
                let found = match entry.attributes {
                    Some(found) => Ok(found),
                    None => store.lookup(&reader, dir, &entry.name).await,
                };
                let Ok(found) = found else { continue };
                self.learn(export, found.id, dir, entry.name);
                if found.id == file {
                    searches.retain(|&key, _| parent.is_some() || key != export.key);
                    return Some(());
                }
                open.extend(
                    (found.is_dir() && parent.is_none()).then_some((found.id, Cookie::START)),
                );
            }
        }
        None
    }
}

/// `names` lead upwards to the export's root.
fn join(export: &Served, names: &[Name]) -> Vec<u8> {
    let mut path = export.paths[0].to_bytes();
    names.iter().rev().for_each(|name| push_name(&mut path, name.as_bytes()));
    path
}

/// Someone who may see every name.
fn reader(export: &Served) -> Caller {
    export.acts_as.clone().unwrap_or_else(|| Caller::new(0, 0))
}

pub(crate) fn push_name(path: &mut Vec<u8>, name: &[u8]) {
    if path != b"/" {
        path.push(b'/');
    }
    path.extend_from_slice(name);
}
