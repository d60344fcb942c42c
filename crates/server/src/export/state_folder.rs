//! An export's folder in the state directory. One server holds it at a time, replaces its files
//! whole or not at all, and puts them back if they are removed. Any other only reads the key.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

/// A server that is stopping gives up its port before its folders.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a folder counts as failing after a write has failed. Most are tried again sooner.
const FAILING_FOR: Duration = Duration::from_secs(30);

/// The folders of one server. A store that replaces another shares that one's folder.
#[derive(Default)]
pub(crate) struct StateFolders(Mutex<HashMap<PathBuf, Weak<StateFolder>>>);

impl StateFolders {
    pub fn get(&self, path: &Path) -> Arc<StateFolder> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        // Whoever goes on to use the folder learns why this failed.
        let true_path = make(&path).and_then(|()| path.canonicalize()).unwrap_or(path.clone());
        let mut all = self.0.lock();
        all.retain(|_, folder| folder.strong_count() > 0);
        all.get(&true_path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let folder = Arc::new(StateFolder::new(path));
            all.insert(true_path, Arc::downgrade(&folder));
            folder
        })
    }

    /// Leaves them to the next server, though calls that are still running may refer to them.
    pub fn release(&self) {
        for folder in self.live() {
            let _replacing = folder.replacing.lock();
            let mut held = folder.held.lock();
            *held = Held::default();
            held.is_released = true;
        }
    }

    /// How many could not be written of late. It waits for no disk.
    pub fn failing(&self, now: Instant) -> usize {
        let is_failing =
            |it: &&Arc<StateFolder>| it.failed_at.lock().is_some_and(|at| now < at + FAILING_FOR);
        self.live().iter().filter(is_failing).count()
    }

    fn live(&self) -> Vec<Arc<StateFolder>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

/// Every method but [`path`](Self::path) and [`note_failure`](Self::note_failure) may wait for the disk.
pub(crate) struct StateFolder {
    path: PathBuf,
    claim_deadline: Instant,
    /// Held while a file is replaced. It is taken before `held`.
    replacing: Mutex<()>,
    held: Mutex<Held>,
    failed_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Held {
    /// The folder, with its `flock`, which needs neither room nor the right to write.
    locked: Option<File>,
    is_released: bool,
    files: BTreeMap<&'static str, Kept>,
    /// Something was lost, so the store may have to write its own files again.
    needs_refill: bool,
    logged_failure: Option<ErrorKind>,
}

impl Drop for Held {
    fn drop(&mut self) {
        // Closing would not do it while a child process has a copy of the descriptor.
        self.locked.as_ref().map(File::unlock);
    }
}

struct Kept {
    contents: Vec<u8>,
    /// It tells of the running server, so a copy from a backup must not take its place.
    is_live: bool,
    is_outdated: bool,
}

impl StateFolder {
    pub fn new(path: PathBuf) -> Self {
        let (replacing, held, failed_at) = Default::default();
        Self { path, claim_deadline: Instant::now() + CLAIM_TIMEOUT, replacing, held, failed_at }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_held(&self) -> bool {
        self.held.lock().locked.is_some()
    }

    /// Takes the folder. The first time, it waits for a while if another server has it.
    pub fn claim(&self) -> io::Result<()> {
        loop {
            match self.try_claim() {
                Err(busy)
                    if busy.kind() == ErrorKind::ResourceBusy
                        && Instant::now() < self.claim_deadline =>
                {
                    std::thread::sleep(Duration::from_millis(10));
                }
                claimed => return claimed,
            }
        }
    }

    /// For a store that is about to be offered the folder.
    pub fn try_claim(&self) -> io::Result<()> {
        let mut held = self.held.lock();
        let is_first = held.locked.is_none();
        self.put_back(&mut held)?;
        held.needs_refill &= !is_first;
        Ok(())
    }

    /// Takes the folder first. `None` if there is no such file.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        self.put_back(&mut self.held.lock())?;
        self.peek(name)
    }

    /// Like [`read`](Self::read), whoever has the folder.
    pub fn peek(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        match fs::read(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            contents => contents.map(Some),
        }
    }

    /// Returns when the file is durable. It is written again if it goes missing.
    pub fn replace(&self, name: &'static str, contents: Vec<u8>) -> io::Result<()> {
        let (_replacing, mut held) = (self.replacing.lock(), self.held.lock());
        self.put_back(&mut held).inspect_err(|_| self.note_failure())?;
        // The journal must not wait for these syncs, and nothing may put the old file back meanwhile.
        let old = held.files.remove(name);
        let written = MutexGuard::unlocked(&mut held, || self.write(name, &contents));
        let new = written.is_ok().then_some(Kept { contents, is_live: true, is_outdated: false });
        held.files.extend(new.or(old).map(|file| (name, file)));
        written.inspect_err(|_| self.note_failure())
    }

    /// Something could not be written here.
    pub fn note_failure(&self) {
        *self.failed_at.lock() = Some(Instant::now());
    }

    /// Writes the file again if it goes missing, but never over one that someone has put there.
    pub fn keep(&self, name: &'static str, contents: Vec<u8>) {
        self.held.lock().files.insert(name, Kept { contents, is_live: false, is_outdated: false });
    }

    /// Puts back what is missing, and then has `refill` do the same.
    ///
    /// It takes no folder that was another server's: that one may only be restarting. Returns
    /// false if it failed, and should be tried again.
    pub fn restore(&self, refill: impl FnOnce() -> io::Result<()>) -> bool {
        let mut held = self.held.lock();
        if held.locked.is_none() {
            return true;
        }
        let restored = self.put_back(&mut held).and_then(|()| {
            if !std::mem::take(&mut held.needs_refill) {
                return Ok(());
            }
            MutexGuard::unlocked(&mut held, refill).inspect_err(|_| held.needs_refill = true)
        });
        let failure = restored.inspect_err(|_| self.note_failure()).err();
        let before =
            std::mem::replace(&mut held.logged_failure, failure.as_ref().map(io::Error::kind));
        if let Some(error) = failure.filter(|error| before != Some(error.kind())) {
            tracing::error!("cannot restore the state directory {:?}: {error}", self.path);
        }
        held.logged_failure.is_none()
    }

    fn put_back(&self, held: &mut Held) -> io::Result<()> {
        if held.is_released {
            return Err(io::Error::other("the server has stopped"));
        }
        let id = |found: fs::Metadata| (found.dev(), found.ino());
        let ours = held.locked.as_ref().map(File::metadata).transpose()?.map(id);
        if ours.is_none() || ours != fs::metadata(&self.path).ok().map(id) {
            held.locked = Some(lock(&self.path)?);
            held.needs_refill = true;
            held.files.values_mut().for_each(|file| file.is_outdated = file.is_live);
        }
        for (name, file) in &mut held.files {
            let path = self.path.join(name);
            if file.is_outdated || !path.try_exists()? {
                held.needs_refill = true;
                self.write(name, &file.contents)?;
                file.is_outdated = false;
                tracing::warn!("{path:?} was removed, and has been written again");
            }
        }
        Ok(())
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let (folder, path) = (File::open(&self.path)?, self.path.join(name));
        let (draft, is_first) = (path.with_extension("new"), !path.try_exists()?);
        let publish = || {
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(contents)?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        publish().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        folder.sync_all()?;
        if is_first {
            // The folders above may be new too. One that cannot be read or synced was not made here.
            let sync = |folder: &Path| File::open(folder)?.sync_all();
            self.path.canonicalize()?.ancestors().skip(1).try_for_each(sync).ok();
        }
        Ok(())
    }
}

fn make(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn lock(path: &Path) -> io::Result<File> {
    make(path)?;
    let folder = File::open(path)?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => {
            Err(io::Error::new(ErrorKind::ResourceBusy, "another server has it locked"))
        }
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_server_at_a_time_has_a_folder_by_whatever_name() {
        let top = tempfile::tempdir().unwrap();
        let (path, link) = (top.path().join("state"), top.path().join("link"));
        std::os::unix::fs::symlink(&path, &link).unwrap();
        let (first, second) = (StateFolders::default(), StateFolders::default());
        let (held, wanted) = (first.get(&path), second.get(&link));
        held.replace("list", b"first".into()).unwrap();
        first.get(&link).try_claim().unwrap();
        let refused = wanted.replace("list", b"second".into()).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::ResourceBusy);

        first.release();
        wanted.restore(|| Ok(()));
        StateFolder::new(path).try_claim().unwrap();
        wanted.claim().unwrap();
        assert!(held.replace("list", b"late".into()).is_err());
        assert_eq!(wanted.read("list").unwrap().unwrap(), b"first");
    }

    #[test]
    fn a_folder_can_be_claimed_while_a_file_waits_for_the_disk_and_is_failing_for_a_while_after() {
        let (top, folders) = (tempfile::tempdir().unwrap(), StateFolders::default());
        let folder = folders.get(top.path());
        // It takes no more than is read, and cannot be synced.
        let draft = top.path().join("list.new");
        assert!(std::process::Command::new("mkfifo").arg(&draft).status().unwrap().success());
        std::thread::scope(|scope| {
            let replacing = scope.spawn(|| folder.replace("list", vec![0; 4 << 20]));
            let mut pipe = File::open(&draft).unwrap();
            let is_free = folder.held.try_lock().is_some();
            io::copy(&mut pipe, &mut io::sink()).unwrap();
            assert!(is_free && replacing.join().unwrap().is_err());
        });
        let failed_at = folder.failed_at.lock().unwrap();
        assert_eq!([failed_at, failed_at + FAILING_FOR].map(|now| folders.failing(now)), [1, 0]);
    }

    #[test]
    fn a_backup_that_is_put_in_its_place_gives_the_key_but_not_the_list() {
        let top = tempfile::tempdir().unwrap();
        let folder = StateFolder::new(top.path().join("state"));
        folder.replace("list", b"live".into()).unwrap();
        folder.keep("key", b"new".into());

        fs::rename(folder.path(), top.path().join("away")).unwrap();
        fs::create_dir(folder.path()).unwrap();
        for name in ["key", "list"] {
            fs::write(folder.path().join(name), "backup").unwrap();
        }
        assert_eq!(folder.read("key").unwrap().unwrap(), b"backup");
        assert_eq!(folder.read("list").unwrap().unwrap(), b"live");
    }

    #[test]
    fn the_store_is_asked_to_refill_after_each_loss_until_it_has() {
        let top = tempfile::tempdir().unwrap();
        let folder = StateFolder::new(top.path().join("state"));
        folder.claim().unwrap();
        let is_asked = |outcome: io::Result<()>| {
            let mut outcome = Some(outcome);
            folder.restore(|| outcome.take().unwrap());
            outcome.is_none()
        };
        assert!(!is_asked(Ok(())));
        fs::remove_dir(folder.path()).unwrap();
        assert!(is_asked(Err(ErrorKind::StorageFull.into())));
        assert_eq!([is_asked(Ok(())), is_asked(Ok(()))], [true, false]);
    }
}
