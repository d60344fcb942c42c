//! Making, linking, moving and removing names.

use futures_util::future::join_all;

use super::{Subject, checks, mode, name};
use crate::{Error, FileKind, Name, NewFile};

checks!(
    a_taken_name_is_refused_for_every_kind,
    one_of_many_racing_creates_wins,
    names_are_bytes,
    only_a_directory_holds_names,
    a_symbolic_link_is_kept_as_given_and_never_followed,
    removal_minds_kind_and_emptiness,
    hard_links_share_one_file_until_the_last_goes,
    ids_survive_the_rename_of_a_file_and_of_its_parent,
    rename_replaces_its_target,
    rename_between_names_of_one_file_does_nothing,
    a_refused_rename_changes_nothing,
    a_name_that_is_being_replaced_is_never_missing,
);

async fn a_taken_name_is_refused_for_every_kind(t: &Subject) {
    let id = t.file("f").await;
    t.write(id, 0, b"kept").await.unwrap();
    let dangling = t.makes([NewFile::Symlink(b"nowhere"), NewFile::Regular]).remove(0);
    t.make(t.root, "dangling", dangling).await.unwrap();
    let kinds = [NewFile::Regular, NewFile::Directory, NewFile::Symlink(b"x"), NewFile::Fifo];
    for file in t.makes(kinds) {
        assert_eq!(t.make(t.root, "f", file).await, Err(Error::Exists));
        assert_eq!(t.make(t.root, "dangling", file).await, Err(Error::Exists));
    }
    assert_eq!(t.read(id, 0, 9).await, b"kept");
    assert_eq!(t.find(t.root, "nowhere").await, Err(Error::NotFound));
}

async fn one_of_many_racing_creates_wins(t: &Subject) {
    let creates = (0..16).map(|_| {
        let t = t.clone();
        tokio::spawn(async move { t.make(t.root, "lock", NewFile::Regular).await })
    });
    let mut results: Vec<_> = join_all(creates).await.into_iter().map(Result::unwrap).collect();
    results.retain(|result| *result != Err(Error::Exists));
    assert_eq!(results, [t.find(t.root, "lock").await]);
}

async fn names_are_bytes(t: &Subject) {
    let longest = vec![b'x'; Name::MAX_LEN.min(t.store.capabilities().max_name_len as usize)];
    for bytes in [&b"\xff\xfe"[..], b"a\nb", b" ", b"...", b"case", b"CASE", &longest] {
        let name = name(bytes);
        let made = t.store.create(&t.caller, t.root, &name, NewFile::Regular, &mode(0o644)).await;
        assert_eq!(t.store.lookup(&t.caller, t.root, &name).await, Ok(made.unwrap()));
    }
}

async fn only_a_directory_holds_names(t: &Subject) {
    let file = t.file("f").await;
    assert_eq!(t.find(file, "x").await, Err(Error::NotDirectory));
    assert_eq!(t.make(file, "x", NewFile::Regular).await, Err(Error::NotDirectory));
}

async fn a_symbolic_link_is_kept_as_given_and_never_followed(t: &Subject) {
    let odd = t.make(t.root, "odd", NewFile::Symlink(b"../\xff//x/")).await.unwrap();
    assert_eq!(t.store.read_link(&t.caller, odd).await.unwrap(), b"../\xff//x/");
    assert_eq!(t.stat(odd).await.size, 8);

    t.dir(t.dir(t.root, "d").await, "inner").await;
    let link = t.make(t.root, "link", NewFile::Symlink(b"d")).await.unwrap();
    assert_eq!(t.find(t.root, "link").await, Ok(link));
    assert_eq!(t.stat(link).await.kind, FileKind::Symlink);
    assert_eq!(t.find(link, "inner").await, Err(Error::NotDirectory));
}

async fn removal_minds_kind_and_emptiness(t: &Subject) {
    let remove_dir = async |dir, text| t.store.remove_dir(&t.caller, dir, &name(text)).await;
    let dir = t.dir(t.root, "d").await;
    t.make(dir, "f", NewFile::Regular).await.unwrap();
    assert_eq!(t.remove(t.root, "d").await, Err(Error::IsDirectory));
    assert_eq!(t.remove(t.root, "none").await, Err(Error::NotFound));
    assert_eq!(remove_dir(t.root, "none").await, Err(Error::NotFound));
    assert_eq!(remove_dir(t.root, "d").await, Err(Error::NotEmpty));
    assert_eq!(remove_dir(dir, "f").await, Err(Error::NotDirectory));
    assert_eq!(t.remove(dir, "f").await, Ok(()));
    assert_eq!(remove_dir(t.root, "d").await, Ok(()));
    assert_eq!(t.find(t.root, "d").await, Err(Error::NotFound));
    assert_eq!(t.make(dir, "f", NewFile::Regular).await, Err(Error::Stale));
}

async fn hard_links_share_one_file_until_the_last_goes(t: &Subject) {
    let (id, dir) = (t.file("f").await, t.dir(t.root, "d").await);
    t.write(id, 0, b"both").await.unwrap();
    assert_eq!(t.store.link(&t.caller, id, dir, &name("g")).await, Ok(()));
    assert_eq!(t.store.link(&t.caller, id, t.root, &name("d")).await, Err(Error::Exists));
    assert_eq!(t.stat(id).await.links, 2);
    t.remove(t.root, "f").await.unwrap();
    assert_eq!(t.stat(id).await.links, 1);
    assert_eq!(t.read(id, 0, 9).await, b"both");
    assert_eq!(t.find(dir, "g").await, Ok(id));
    t.remove(dir, "g").await.unwrap();
    assert_eq!(t.store.attributes(&t.caller, id).await, Err(Error::Stale));
}

async fn ids_survive_the_rename_of_a_file_and_of_its_parent(t: &Subject) {
    let (id, moved, home) = (t.file("f").await, t.dir(t.root, "a").await, t.dir(t.root, "b").await);
    t.write(id, 0, b"same").await.unwrap();
    t.rename((t.root, "f"), (moved, "g")).await.unwrap();
    t.assert_parent(moved, t.root).await;
    t.rename((t.root, "a"), (home, "c")).await.unwrap();
    t.assert_parent(moved, home).await;
    assert_eq!(t.read(id, 0, 9).await, b"same");
    assert_eq!(t.find(moved, "g").await, Ok(id));
    assert_eq!(t.find(t.root, "f").await, Err(Error::NotFound));
}

async fn rename_replaces_its_target(t: &Subject) {
    for file in [NewFile::Regular, NewFile::Directory] {
        let dir = t.dir(t.root, &format!("{file:?}")).await;
        let new = t.make(dir, "new", file).await.unwrap();
        let old = t.make(dir, "old", file).await.unwrap();
        assert_eq!(t.rename((dir, "new"), (dir, "old")).await, Ok(()));
        assert_eq!(t.find(dir, "old").await, Ok(new));
        assert_eq!(t.store.attributes(&t.caller, old).await, Err(Error::Stale));
    }
}

async fn rename_between_names_of_one_file_does_nothing(t: &Subject) {
    let id = t.file("f").await;
    assert_eq!(t.rename((t.root, "f"), (t.root, "f")).await, Ok(()));
    assert_eq!(t.find(t.root, "f").await, Ok(id));
    if !t.store.capabilities().hard_links {
        return;
    }
    t.store.link(&t.caller, id, t.root, &name("g")).await.unwrap();
    assert_eq!(t.rename((t.root, "f"), (t.root, "g")).await, Ok(()));
    assert_eq!(t.stat(id).await.links, 2);
    assert_eq!((t.find(t.root, "f").await, t.find(t.root, "g").await), (Ok(id), Ok(id)));
}

async fn a_refused_rename_changes_nothing(t: &Subject) {
    let (root, file) = (t.root, t.file("f").await);
    let (empty, full) = (t.dir(root, "empty").await, t.dir(root, "full").await);
    let inner = t.dir(full, "inner").await;
    for (from, to, error) in [
        ("none", (root, "f"), Error::NotFound),
        ("f", (root, "empty"), Error::IsDirectory),
        ("empty", (root, "f"), Error::NotDirectory),
        ("empty", (root, "full"), Error::NotEmpty),
        ("full", (full, "x"), Error::Invalid),
        ("full", (inner, "x"), Error::Invalid),
    ] {
        assert_eq!(t.rename((root, from), to).await, Err(error), "{from} to {}", to.1);
    }
    for (text, id) in [("f", file), ("empty", empty), ("full", full)] {
        assert_eq!((t.find(root, text).await, t.stat(id).await.id), (Ok(id), id));
    }
}

async fn a_name_that_is_being_replaced_is_never_missing(t: &Subject) {
    t.file("draft").await;
    t.rename((t.root, "draft"), (t.root, "f")).await.unwrap();
    let editor = t.clone();
    let saves = tokio::spawn(async move {
        for _ in 0..200 {
            editor.file("draft").await;
            editor.rename((editor.root, "draft"), (editor.root, "f")).await.unwrap();
        }
    });
    while !saves.is_finished() {
        assert_eq!(t.find(t.root, "f").await.map(drop), Ok(()));
        tokio::task::yield_now().await;
    }
    saves.await.unwrap();
}
