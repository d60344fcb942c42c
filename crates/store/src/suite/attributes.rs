//! What new files are given, and how attributes change.

use std::time::Duration;

use super::{Subject, checks, mode, name};
use crate::{Caller, Error, FileId, NewFile, SetAttributes, SetTime, Timestamp};

checks!(
    a_new_file_has_its_kind_mode_and_owner,
    a_new_file_has_the_times_asked_for,
    a_set_group_id_directory_hands_down_its_group,
    a_change_leaves_the_other_attributes,
    a_new_size_sets_the_modification_time_unless_one_is_given,
    changing_a_symbolic_link_leaves_its_target,
    every_change_moves_the_change_time,
    a_write_by_another_user_clears_set_user_id,
    the_owner_writes_a_read_only_file,
    an_id_that_was_never_given_is_stale,
);

const EARLY: Timestamp = Timestamp { seconds: 1_000_000_000, nanoseconds: 123_456_789 };
const LATER: Timestamp = Timestamp { seconds: 1_100_000_000, nanoseconds: 1 };

fn times() -> SetAttributes {
    let (accessed, modified) = (Some(SetTime::To(EARLY)), Some(SetTime::To(LATER)));
    SetAttributes { accessed, modified, ..SetAttributes::default() }
}

async fn a_new_file_has_its_kind_mode_and_owner(t: &Subject) {
    for file in t.makes([NewFile::Regular, NewFile::Directory, NewFile::Fifo, NewFile::Socket]) {
        let name = name(format!("{file:?}"));
        let made = t.store.create(&t.caller, t.root, &name, file, &mode(0o777)).await.unwrap();
        assert_eq!((made.kind, made.mode), (file.kind(), 0o777));
        assert_eq!((made.uid, made.gid), (t.caller.uid, t.caller.gid));
        assert_eq!(t.stat(made.id).await, made);
        assert_eq!(t.store.lookup(&t.caller, t.root, &name).await, Ok(made));
    }
}

/// An exclusive create keeps its verifier in them.
async fn a_new_file_has_the_times_asked_for(t: &Subject) {
    let initial = SetAttributes { mode: Some(0o600), size: Some(9), ..times() };
    let made = t.store.create(&t.caller, t.root, &name("f"), NewFile::Regular, &initial).await;
    let made = made.unwrap();
    assert_eq!((made.accessed, made.modified, made.size), (EARLY, LATER, 9));
}

async fn a_set_group_id_directory_hands_down_its_group(t: &Subject) {
    let (shared, gid) =
        (t.dir(t.root, "d").await, if t.caller.is_root() { 77 } else { t.caller.gid });
    t.set(shared, SetAttributes { gid: Some(gid), ..mode(0o2775) }).await;
    let dir = t.stat(t.dir(shared, "d").await).await;
    let file = t.stat(t.make(shared, "f", NewFile::Regular).await.unwrap()).await;
    assert_eq!((dir.gid, dir.mode), (gid, 0o2755));
    assert_eq!((file.gid, file.mode), (gid, 0o755));
}

async fn a_change_leaves_the_other_attributes(t: &Subject) {
    let id = t.file("f").await;
    t.write(id, 0, b"abc").await.unwrap();
    t.set(id, times()).await;
    t.set(id, mode(0o4751)).await;
    let file = t.stat(id).await;
    assert_eq!((file.mode, file.size, file.accessed, file.modified), (0o4751, 3, EARLY, LATER));
    t.set(id, SetAttributes { modified: Some(SetTime::Now), ..SetAttributes::default() }).await;
    let file = t.stat(id).await;
    assert!(file.accessed == EARLY && file.modified > LATER, "{file:?}");
}

async fn a_new_size_sets_the_modification_time_unless_one_is_given(t: &Subject) {
    let id = t.file("f").await;
    t.set(id, SetAttributes { size: Some(5), ..times() }).await;
    assert_eq!(t.stat(id).await.modified, LATER);
    t.resize(id, 6).await;
    assert!(t.stat(id).await.modified > LATER);
}

async fn changing_a_symbolic_link_leaves_its_target(t: &Subject) {
    let target = t.file("target").await;
    let link = t.make(t.root, "link", NewFile::Symlink(b"target")).await.unwrap();
    let before = t.stat(target).await;
    t.set(link, SetAttributes { mode: Some(0o600), ..times() }).await;
    assert_eq!(t.stat(link).await.modified, LATER);
    assert_eq!(t.stat(target).await, before);
}

/// Waits out a coarse clock's tick, and then checks that `change` moves the time of `id`.
async fn assert_moves<T>(t: &Subject, id: FileId, what: &str, change: impl Future<Output = T>) {
    let before = t.stat(id).await.changed;
    tokio::time::sleep(Duration::from_millis(25)).await;
    change.await;
    assert!(t.stat(id).await.changed > before, "{what} left the change time");
}

async fn every_change_moves_the_change_time(t: &Subject) {
    let (id, dir) = (t.file("f").await, t.dir(t.root, "d").await);
    assert_moves(t, id, "a write", t.write(id, 0, b"x")).await;
    assert_moves(t, id, "a new size", t.resize(id, 0)).await;
    assert_moves(t, id, "a new mode", t.set(id, mode(0o600))).await;
    assert_moves(t, dir, "a new file", t.make(dir, "new", NewFile::Regular)).await;
    assert_moves(t, dir, "a rename into it", t.rename((t.root, "f"), (dir, "f"))).await;
    assert_moves(t, dir, "a rename out of it", t.rename((dir, "f"), (t.root, "f"))).await;
    assert_moves(t, dir, "a removal", t.remove(dir, "new")).await;
}

async fn a_write_by_another_user_clears_set_user_id(t: &Subject) {
    let id = t.file("f").await;
    t.set(id, mode(0o6777)).await;
    let caller = t.store.capabilities().acts_as.unwrap_or(Caller::new(4242, 4242));
    Subject { caller, ..t.clone() }.write(id, 0, b"x").await.unwrap();
    assert_eq!(t.stat(id).await.mode, 0o777);
}

/// Git makes its objects so.
async fn the_owner_writes_a_read_only_file(t: &Subject) {
    let made = t.store.create(&t.caller, t.root, &name("f"), NewFile::Regular, &mode(0o444)).await;
    let id = made.unwrap().id;
    assert_eq!(t.write(id, 0, b"object").await, Ok(6));
    assert_eq!(t.stat(id).await.mode, 0o444);
}

async fn an_id_that_was_never_given_is_stale(t: &Subject) {
    let id = t.file("f").await;
    let generation = id.generation.wrapping_add(1);
    for other in [FileId { generation, ..id }, FileId { inode: u64::MAX - 7, ..id }] {
        assert_eq!(t.store.attributes(&t.caller, other).await, Err(Error::Stale), "{other:?}");
    }
}
