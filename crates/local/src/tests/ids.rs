//! An id means one file for as long as that is in the export, and never another.

use std::sync::atomic::AtomicBool;

use futures_util::future::join_all;
use pacenfs_store::{Cookie, Error, Listing};

use super::*;

fn every_way() -> [Tuning; 2] {
    [distrustful(), without_features()]
}

#[tokio::test]
async fn an_id_follows_moves_on_the_disk() {
    for tuning in every_way() {
        let it = Fixture::new(tuning);
        let file = it.planted("a/b/f").await;
        it.move_on_disk("a", "z");
        it.forget_descriptors();
        assert_eq!(it.text(file).await, "a/b/f");
        it.move_on_disk("z/b/f", "g");
        it.plant("z/b/f");
        it.forget_descriptors();
        assert_eq!(it.text(file).await, "a/b/f");
        assert_eq!(it.id("g").await, file);
    }
}

#[tokio::test]
async fn a_file_in_use_is_followed_without_a_walk() {
    let it = Fixture::new(Tuning { node_idle: FOR_EVER, ..distrustful() });
    let file = it.planted("a/f").await;
    it.move_on_disk("a/f", "g");
    assert_eq!(it.text(file).await, "a/f");
    assert_eq!(it.walks(), 0);
}

#[tokio::test]
async fn parent_sees_a_move_on_the_disk_at_once() {
    let it = Fixture::new(retentive());
    it.plant("a/d/f");
    it.plant("b/f");
    let dir = it.id("a/d").await;
    it.move_on_disk("a/d", "b/d");
    let parent = it.local.parent(&it.caller, dir).await.unwrap();
    assert_eq!(parent, it.id("b").await);
}

#[tokio::test]
async fn parent_sees_another_directory_take_the_place_of_the_old_one() {
    let it = Fixture::new(retentive());
    it.plant("a/d/f");
    let dir = it.id("a/d").await;
    it.move_on_disk("a", "old");
    it.plant("a/f");
    it.move_on_disk("old/d", "a/d");
    let parent = it.local.parent(&it.caller, dir).await.unwrap();
    assert_eq!(parent.inode, fs::metadata(it.path("a")).unwrap().ino());
}

#[tokio::test]
async fn one_walk_finds_every_id_after_a_restart() {
    for tuning in every_way() {
        let it = Fixture::new(tuning);
        let paths: Vec<_> = (0..200).map(|n| format!("d{}/e{}/f{n}", n % 7, n % 3)).collect();
        let mut ids = Vec::new();
        for path in &paths {
            ids.push(it.planted(path).await);
        }
        let it = it.restart(|export| fs::rename(export.join("d0"), export.join("d1/in")).unwrap());
        assert_eq!(join_all(ids.iter().map(|id| it.text(*id))).await, paths);
        assert_eq!(it.walks(), 1);
    }
}

#[tokio::test]
async fn ids_survive_caches_too_small_for_them() {
    for index_bytes in [0, 64 << 10] {
        let it = Fixture::new(Tuning { nodes: 1, index_bytes, ..distrustful() });
        let mut files = Vec::new();
        for path in (0..1000).map(|n| format!("d{}/f{n}", n % 5)) {
            files.push((it.planted(&path).await, path));
        }
        for (id, path) in files.iter().step_by(20) {
            assert_eq!(&it.text(*id).await, path);
        }
        let index = &it.local.tree().index;
        let kept = files.iter().filter(|(id, _)| index.parent((*id).into()).is_some()).count();
        assert!(kept < 900, "the index kept {kept} of 1000 places");
    }
}

#[tokio::test]
async fn an_id_works_below_the_longest_path() {
    let it = Fixture::new(distrustful());
    let mut dir = it.root;
    for _ in 0..40 {
        dir = it.make(dir, &"n".repeat(250), pacenfs_store::NewFile::Directory).await.unwrap();
    }
    let it = it.restart(|_| {});
    assert!(it.stat(dir).await.is_dir());
    assert!(it.local.tree().locate(dir).unwrap().is_some());
}

#[tokio::test]
async fn a_listing_gives_the_ids_that_lookups_give() {
    for tuning in every_way() {
        let it = Fixture::new(tuning);
        it.plant("d/f");
        it.plant("g");
        std::os::unix::fs::symlink("g", it.path("l")).unwrap();
        let listing = Listing::new(Cookie::START, 10, true);
        let page = it.local.read_dir(&it.caller, it.root, listing).await.unwrap();
        assert_eq!((page.entries.len(), page.is_last), (3, true));
        for entry in page.entries {
            let id = entry.attributes.unwrap().id;
            assert_eq!(it.stat(id).await.id, it.id(&entry.name.to_string()).await);
        }
        assert_eq!(it.walks(), 0);
    }
}

#[tokio::test]
async fn a_new_file_never_inherits_a_removed_files_id() {
    for tuning in every_way() {
        let it = Fixture::new(tuning);
        let old = it.planted("f").await;
        let it = it.restart(|export| {
            fs::remove_file(export.join("f")).unwrap();
            // Birth times are only as fine as the kernel's tick.
            std::thread::sleep(Duration::from_millis(25));
            fs::write(export.join("f"), "new").unwrap();
        });
        assert_eq!(it.try_stat(old).await, Err(Error::Stale));
        let new = it.id("f").await;
        assert_ne!(new, old);
        // The file system may not have reused the number, so this is what it would look like.
        let reused = FileId { generation: new.generation ^ 1, ..new };
        assert_eq!(it.try_stat(reused).await, Err(Error::Stale));
        assert_eq!(it.text(new).await, "new");
    }
}

#[tokio::test]
async fn a_file_removed_on_the_disk_is_stale_at_once() {
    let it = Fixture::new(retentive());
    let (file, dir) = (it.planted("d/f").await, it.id("d").await);
    assert_eq!(it.text(file).await, "d/f");
    fs::remove_dir_all(it.path("d")).unwrap();
    assert_eq!(it.try_stat(file).await, Err(Error::Stale));
    assert_eq!(it.try_stat(dir).await, Err(Error::Stale));
    assert_eq!((it.open_descriptors(), it.walks()), (0, 0));
}

#[tokio::test]
async fn the_stores_own_changes_cost_no_walk() {
    let it = Fixture::new(distrustful());
    let (kept, replaced) = (it.planted("d/kept").await, it.planted("replaced").await);
    let (removed, dir) = (it.planted("removed").await, it.id("d").await);
    it.remove(it.root, "removed").await.unwrap();
    it.rename((dir, "kept"), (it.root, "replaced")).await.unwrap();
    it.local.link(&it.caller, kept, dir, &name("second")).await.unwrap();
    it.rename((it.root, "d"), (it.root, "e")).await.unwrap();
    it.remove(dir, "second").await.unwrap();
    it.forget_descriptors();
    assert_eq!(it.text(kept).await, "d/kept");
    assert_eq!(it.try_stat(replaced).await, Err(Error::Stale));
    assert_eq!(it.try_stat(removed).await, Err(Error::Stale));
    assert_eq!(it.walks(), 0);
}

#[tokio::test]
async fn removing_one_name_spares_a_link_that_the_store_never_saw() {
    let it = Fixture::new(usual());
    let file = it.planted("f").await;
    fs::hard_link(it.path("f"), it.path("g")).unwrap();
    it.remove(it.root, "f").await.unwrap();
    assert_eq!(it.text(file).await, "f");
}

#[tokio::test]
async fn not_found_is_remembered_until_a_lookup_meets_the_file() {
    let it = Fixture::new(Tuning { absence: FOR_EVER, ..distrustful() });
    let file = it.planted("f").await;
    it.move_on_disk("f", "../outside/f");
    for _ in 0..3 {
        assert_eq!(it.try_stat(file).await, Err(Error::Stale));
    }
    assert_eq!(it.walks(), 1);
    it.move_on_disk("../outside/f", "back");
    assert_eq!(it.id("back").await, file);
    it.move_on_disk("back", "again");
    it.forget_descriptors();
    assert_eq!(it.text(file).await, "f");
}

#[tokio::test]
async fn not_found_expires() {
    let it = Fixture::new(Tuning { absence: Duration::from_millis(20), ..distrustful() });
    let file = it.planted("f").await;
    it.move_on_disk("f", "../outside/f");
    assert_eq!(it.try_stat(file).await, Err(Error::Stale));
    it.move_on_disk("../outside/f", "back");
    eventually("the file is found", async || it.try_stat(file).await.is_ok()).await;
}

/// Moves `name` on from each of `places` to the next, round and round, until it is dropped.
struct Mover(Arc<AtomicBool>, Option<std::thread::JoinHandle<()>>);

impl Mover {
    fn start(it: &Fixture, places: &[String], name: &str, pause: Duration) -> Self {
        let paths: Vec<_> = places.iter().map(|place| it.path(place).join(name)).collect();
        let is_done = Arc::new(AtomicBool::new(false));
        let told = Arc::clone(&is_done);
        let run = move || {
            let moves = paths.iter().cycle().zip(paths.iter().cycle().skip(1));
            for (from, to) in moves.take_while(|_| !told.load(SeqCst)) {
                fs::rename(from, to).unwrap();
                std::thread::sleep(pause);
            }
        };
        Self(is_done, Some(std::thread::spawn(run)))
    }
}

impl Drop for Mover {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
        self.1.take().unwrap().join().unwrap();
    }
}

/// Eight directories, each with enough in it for something to slip past a walk.
fn plant_places(it: &Fixture) -> Vec<String> {
    (0..400).for_each(|n| fs::create_dir_all(it.path(&format!("p{}/{n}", n % 8))).unwrap());
    (0..8).map(|n| format!("p{n}")).collect()
}

#[tokio::test]
async fn a_walk_is_not_fooled_by_a_file_or_directory_that_keeps_moving() {
    let pauses = [20, 300, 2000].map(Duration::from_micros);
    for (path, pause) in ["p0/f", "p0/box/a/b/f"].iter().flat_map(|it| pauses.map(|p| (it, p))) {
        let mut it = Fixture::new(distrustful());
        let (places, file) = (plant_places(&it), it.planted(path).await);
        let mover = Mover::start(&it, &places, path.split('/').nth(1).unwrap(), pause);
        for _ in 0..10 {
            it = it.restart(|_| {});
            assert_ne!(it.try_stat(file).await, Err(Error::Stale), "{path} every {pause:?}");
        }
        drop(mover);
        assert_eq!(it.text(file).await, *path);
    }
}

#[tokio::test]
async fn a_removed_file_goes_stale_while_other_directories_keep_changing() {
    let it = Fixture::new(distrustful());
    let (places, file) = (plant_places(&it), it.planted("p1/f").await);
    it.plant("p0/box/other");
    let it = it.restart(|export| fs::remove_file(export.join("p1/f")).unwrap());
    let _mover = Mover::start(&it, &places, "box", Duration::from_millis(1));
    let churn = async {
        loop {
            it.plant("busy/file");
            fs::remove_dir_all(it.path("busy")).unwrap();
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    // A passing file can have its inode number, and a client is then told to ask again.
    let is_stale = async || match it.try_stat(file).await {
        Err(Error::TryLater) => false,
        answer => answer.map(drop).expect_err("it is gone") == Error::Stale,
    };
    tokio::select! {
        () = eventually("it is stale", is_stale) => {}
        () = churn => {}
    }
}

#[tokio::test]
async fn a_walk_comes_back_up_from_deep_directories() {
    let it = Fixture::new(distrustful());
    let mut files = Vec::new();
    for path in (0..30).map(|depth| format!("{}side/f", "down/".repeat(depth))) {
        files.push((it.planted(&path).await, path));
    }
    let it = it.restart(|_| {});
    for (id, path) in &files {
        assert_eq!(&it.text(*id).await, path);
    }
    assert_eq!(it.walks(), 1);
}
