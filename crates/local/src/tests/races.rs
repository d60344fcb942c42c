//! Confinement while a program on the server swaps names for symbolic links during calls.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use pacenfs_store::{ByteRange, Cookie, Error, Listing, NewFile, SetTime, Timestamp};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::*;

const SECRET: &[u8] = b"secret";
/// How often each side of a swap must have been met.
const MEETINGS: usize = 25;

/// Everything below `dir` by inode number, with all that any change would move.
fn snapshot(dir: &Path, seen: &mut BTreeMap<u64, String>) {
    let status = fs::symlink_metadata(dir).unwrap();
    let changed = (status.ctime(), status.ctime_nsec());
    let marks = (dir, status.mode(), status.nlink(), status.size(), status.mtime(), changed);
    seen.insert(status.ino(), format!("{marks:?}"));
    if status.is_dir() {
        fs::read_dir(dir).unwrap().for_each(|entry| snapshot(&entry.unwrap().path(), seen));
    }
}

/// A client that may fail at anything, but must never see what is `outside`.
struct Prober<'a> {
    it: &'a Fixture,
    outside: &'a BTreeMap<u64, String>,
}

impl Prober<'_> {
    fn check(&self, inode: u64) {
        assert_eq!(self.outside.get(&inode), None, "a file outside was revealed");
    }

    async fn look_up(&self, dir: FileId, text: &str) -> Option<Attributes> {
        let found = self.it.local.lookup(&self.it.caller, dir, &name(text)).await.ok();
        found.inspect(|found| self.check(found.id.inode))
    }

    async fn use_as_file(&self, file: FileId) {
        let (it, store, caller) = (self.it, &self.it.local, &self.it.caller);
        assert!(!store.read(caller, file, 0, 99).await.is_ok_and(|data| data == SECRET));
        it.try_stat(file).await.into_iter().for_each(|status| self.check(status.id.inode));
        let modified = Some(SetTime::To(Timestamp { seconds: 1000, nanoseconds: 0 }));
        let touch = with_mode(0o777).with_modified(modified).with_uid(caller.uid);
        let _ = it.write(file, 0, b"inside").await;
        let _ = store.set_attributes(caller, file, &touch).await;
        let cut = SetAttributes::default().with_size(1);
        let _ = store.set_attributes(caller, file, &cut).await;
        if store.link(caller, file, it.root, &name("linked")).await.is_ok() {
            self.look_up(it.root, "linked").await;
            it.remove(it.root, "linked").await.unwrap();
        }
    }

    async fn use_as_directory(&self, dir: FileId) {
        let (it, store, caller) = (self.it, &self.it.local, &self.it.caller);
        let page = store.read_dir(caller, dir, Listing::new(Cookie::START, 99, true)).await;
        page.iter().flat_map(|page| &page.entries).for_each(|entry| self.check(entry.inode));
        store.parent(caller, dir).await.into_iter().for_each(|parent| self.check(parent.inode));
        self.look_up(dir, "only-outside").await;
        let _ = it.remove(dir, "only-outside").await;
        let _ = it.rename((dir, "only-outside"), (it.root, "stolen")).await;
        for kind in [NewFile::Regular, NewFile::Directory, NewFile::Symlink(b"x")] {
            if it.make(dir, "new", kind).await.is_ok() {
                let _ = it.remove(dir, "new").await;
                let _ = store.remove_dir(caller, dir, &name("new")).await;
            }
        }
    }
}

/// Runs `calls` while each of `names` keeps changing places with `NAME.link`, until they have
/// returned both `true` and `false` often enough.
async fn while_swapping(it: &Fixture, names: &[&str], mut calls: impl AsyncFnMut() -> bool) {
    struct Stop(Arc<AtomicBool>);
    impl Drop for Stop {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let pairs: Vec<_> =
        names.iter().map(|text| (it.path(text), it.path(&format!("{text}.link")))).collect();
    let (stop, swaps) = (Stop(Arc::default()), Arc::new(AtomicUsize::new(0)));
    let (is_done, count) = (Arc::clone(&stop.0), Arc::clone(&swaps));
    let swapper = std::thread::spawn(move || {
        while !is_done.load(SeqCst) {
            let (one, other) = &pairs[fastrand::usize(..pairs.len())];
            renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).unwrap();
            // Waking from a sleep interrupts a call even where there is only one core.
            if count.fetch_add(1, SeqCst).is_multiple_of(3) {
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    });
    let (mut met, deadline) = ([0; 2], Instant::now() + Duration::from_secs(300));
    while met.iter().any(|count| *count < MEETINGS) {
        assert!(Instant::now() < deadline, "only {met:?} meetings in {swaps:?} swaps");
        met[usize::from(calls().await)] += 1;
    }
    drop(stop);
    swapper.join().unwrap();
}

/// `outside/` gets the same names as `export/d/`, and one more.
fn with_decoys(tuning: Tuning) -> (Fixture, BTreeMap<u64, String>) {
    let it = Fixture::new(tuning);
    for path in ["d/f", "d/sub/f"] {
        it.plant(path);
    }
    for path in ["f", "sub/f", "only-outside", "sub/only-outside"] {
        it.plant(&format!("../outside/{path}"));
        fs::write(it.path("../outside").join(path), SECRET).unwrap();
    }
    let mut outside = BTreeMap::new();
    snapshot(&it.path("../outside"), &mut outside);
    (it, outside)
}

fn assert_untouched(it: &Fixture, before: &BTreeMap<u64, String>) {
    let mut after = BTreeMap::new();
    snapshot(&it.path("../outside"), &mut after);
    assert_eq!(&after, before);
}

#[tokio::test]
async fn a_directory_that_keeps_turning_into_a_symlink_never_leads_outside() {
    for tuning in [usual(), distrustful(), without_features()] {
        let (it, outside) = with_decoys(tuning);
        let (sub, deep) = (it.id("d/sub").await, it.id("d/sub/f").await);
        symlink("../outside", it.path("d.link")).unwrap();
        let client = Prober { it: &it, outside: &outside };
        while_swapping(&it, &["d"], async || {
            // The paths of these lead through the name that is swapped.
            client.use_as_file(deep).await;
            client.use_as_directory(sub).await;
            let found = client.look_up(it.root, "d").await;
            if let Some(Attributes { id, .. }) = found {
                client.use_as_directory(id).await;
                client.look_up(id, "f").await;
            }
            found.is_some_and(|found| found.is_dir())
        })
        .await;
        assert_untouched(&it, &outside);
    }
}

#[tokio::test]
async fn a_file_that_keeps_turning_into_a_symlink_never_leads_outside() {
    for tuning in [usual(), distrustful(), without_features()] {
        let (it, outside) = with_decoys(tuning);
        let dir = it.id("d").await;
        symlink(it.path("../outside/f"), it.path("d/f.link")).unwrap();
        let client = Prober { it: &it, outside: &outside };
        while_swapping(&it, &["d/f"], async || {
            let Some(found) = client.look_up(dir, "f").await else { return false };
            client.use_as_file(found.id).await;
            client.use_as_directory(dir).await;
            found.kind == pacenfs_store::FileKind::Regular
        })
        .await;
        assert_untouched(&it, &outside);
    }
}

#[tokio::test]
async fn a_new_files_attributes_never_go_to_a_symlink_that_takes_its_name() {
    let (it, outside) = with_decoys(usual());
    let (path, targets) = (it.path("new"), ["../outside/f", "../outside/sub"]);
    let is_done = Arc::new(AtomicBool::new(false));
    let usurper = std::thread::spawn({
        let (is_done, spare) = (Arc::clone(&is_done), it.path("spare"));
        // It ends by itself when the directory goes.
        move || {
            while !is_done.load(SeqCst) && symlink(targets[fastrand::usize(..2)], &spare).is_ok() {
                let _ = renameat_with(CWD, &spare, CWD, &path, RenameFlags::EXCHANGE);
                fs::remove_file(&spare).or_else(|_| fs::remove_dir(&spare)).unwrap();
            }
        }
    });
    let modified = Some(SetTime::To(Timestamp { seconds: 1000, nanoseconds: 0 }));
    let initial = with_mode(0o777).with_modified(modified).with_size(1);
    let mut kinds = [NewFile::Regular, NewFile::Directory, NewFile::Fifo].into_iter().cycle();
    let (mut rounds, mut usurped) = (0..600, 0);
    let deadline = Instant::now() + Duration::from_secs(300);
    while rounds.next().is_some() || usurped < MEETINGS {
        assert!(Instant::now() < deadline, "the name was taken only {usurped} times");
        let kind = kinds.next().unwrap();
        let made = it.local.create(&it.caller, it.root, &name("new"), kind, &initial).await;
        assert!(!made.is_ok_and(|made| outside.contains_key(&made.id.inode)));
        usurped += usize::from(it.path("new").is_symlink());
        let _ = fs::remove_dir(it.path("new")).or_else(|_| fs::remove_file(it.path("new")));
    }
    is_done.store(true, SeqCst);
    usurper.join().unwrap();
    assert_untouched(&it, &outside);
}

#[tokio::test]
async fn a_directory_moved_out_never_gives_away_its_new_parent() {
    let (it, _) = with_decoys(retentive());
    let (dir, sub, file) = (it.id("d").await, it.id("d/sub").await, it.id("d/f").await);
    it.move_on_disk("d", "../outside/d");
    for moved in [dir, sub] {
        assert_eq!(it.local.parent(&it.caller, moved).await, Err(Error::Stale));
    }
    let it = it.restart(|_| {});
    assert_eq!(it.local.commit(&it.caller, file, ByteRange::ALL).await, Err(Error::Stale));
}
