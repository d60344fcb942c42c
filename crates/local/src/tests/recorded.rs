//! Ids from the table, which a file system without generations gets.

use pacenfs_store::{Error, NewFile};

use super::*;

#[tokio::test]
async fn a_removed_files_id_never_returns_however_soon_its_number_does() {
    let it = Fixture::new(without_features());
    let mut ids = std::collections::HashSet::new();
    for _ in 0..100 {
        let id = it.make(it.root, "f", NewFile::Regular).await.unwrap();
        assert!(ids.insert(id));
        it.remove(it.root, "f").await.unwrap();
    }
    it.make(it.root, "f", NewFile::Regular).await.unwrap();
    let it = it.restart(|_| {});
    for id in ids.into_iter().take(5) {
        assert_eq!(it.try_stat(id).await, Err(Error::Stale));
    }
}

#[tokio::test]
async fn an_id_is_on_the_disk_before_it_is_given_out() {
    let it = Fixture::new(Tuning { node_idle: FOR_EVER, ..without_features() });
    let dir = it.make(it.root, "d", NewFile::Directory).await.unwrap();
    let file = it.make(dir, "f", NewFile::Regular).await.unwrap();
    it.rename((dir, "f"), (it.root, "g")).await.unwrap();
    // The server reads a directory's attributes after each change, for its reply.
    it.stat(dir).await;
    let (root, table) = (it.root, it.path("../state/file-ids"));
    let at_crash = fs::read(&table).unwrap();
    let it = it.restart(|_| fs::write(&table, at_crash).unwrap());
    assert_eq!((it.root, it.stat(file).await.id), (root, file));
    assert_eq!((it.id("d").await, it.id("g").await), (dir, file));
    assert_eq!(it.local.parent(&it.caller, dir).await, Ok(root));
}

#[tokio::test]
async fn ids_that_were_given_out_without_the_table_still_work() {
    let top = tempfile::tempdir().unwrap();
    fs::create_dir_all(top.path().join("export/d")).unwrap();
    let paths: Vec<_> = (0..20).map(|n| format!("d/f{n}")).collect();
    paths.iter().for_each(|path| fs::write(top.path().join("export").join(path), path).unwrap());
    let it = Fixture::within(top, LocalConfig::default(), without_features());
    let tree = it.local.tree();
    let dir = tree.open_root().unwrap().node.fd.child(b"d").unwrap();
    for path in &paths {
        let file = dir.child(&path.as_bytes()[2..]).unwrap();
        let id = tree.root.volume.identify(&file, &file.status().unwrap()).unwrap();
        assert_eq!((&it.text(id).await, it.id(path).await), (path, id));
    }
    assert!(it.walks() <= 2, "it took {} walks", it.walks());
}

#[tokio::test]
async fn a_table_that_was_removed_is_written_again() {
    let it = Fixture::new(without_features());
    let file = it.make(it.root, "f", NewFile::Regular).await.unwrap();
    let state = it.top.path().join("state");
    fs::remove_dir_all(&state).unwrap();
    let other = it.make(it.root, "g", NewFile::Regular).await.unwrap();
    fs::create_dir(&state).unwrap();
    it.local.open_state(&state).unwrap();
    let it = it.restart(|_| {});
    assert_eq!((it.id("f").await, it.id("g").await), (file, other));
}

#[tokio::test]
async fn a_census_forgets_the_files_that_local_programs_removed() {
    let it = Fixture::new(without_features());
    let (kept, removed) = (it.planted("a/kept").await, it.planted("b/removed").await);
    fs::remove_dir_all(it.path("b")).unwrap();
    let table = it.local.tree().recording.id_table();
    table.with(|records| records.begin_census());
    crate::search::start_census(&it.local.backend);
    let is_dropped = async || !table.with(|records| records.has(removed.into()));
    eventually("the file is dropped", is_dropped).await;
    assert_eq!(it.id("a/kept").await, kept);
}
