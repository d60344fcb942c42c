//! Syncs work in every way, and no write error is missed. Power cuts are tested in the guest.

use std::os::fd::OwnedFd;

use pacenfs_store::{ByteRange, Bytes, Change, Error, NewFile, SetTime, Stability, Timestamp};

use super::*;
use crate::RangeSync;

#[tokio::test]
async fn every_way_of_syncing_takes_any_range() {
    let far = i64::MAX as u64;
    let ranges =
        [(1, 1), (4097, 70_000), (0, 0), (0, 1 << 33), (far - 9, 5), (far, 9), (u64::MAX, 1)];
    for range_sync in [RangeSync::Auto, RangeSync::Msync, RangeSync::Fsync] {
        let it = Fixture::within(tempfile::tempdir().unwrap(), LocalConfig { range_sync }, usual());
        let (written, found) = (it.file("written").await, it.planted("found").await);
        for (start, length) in ranges {
            it.write(written, 0, &[7; 10_000]).await.unwrap();
            for file in [written, found] {
                let synced = it.local.commit(&it.caller, file, ByteRange::at(start, length)).await;
                assert_eq!(synced, Ok(()), "{range_sync:?}, {length} bytes at {start}");
            }
        }
    }
}

/// Gives `file` unsynced data on a descriptor whose every sync and write fails.
fn break_writer(it: &Fixture, file: FileId, broken: fs::File) {
    let tree = it.local.tree();
    let mut on_disk = tree.root.volume;
    on_disk.family = pacenfs_os::fs::Family::Ext;
    tree.writers.insert(file, on_disk, broken).write_unstably(ByteRange::ALL, |_| {});
    tree.wakeup.wake();
}

fn pipe() -> fs::File {
    OwnedFd::from(std::io::pipe().unwrap().1).into()
}

async fn assert_next_commit_fails_once(it: &Fixture, file: FileId) {
    assert!(it.local.tree().writers.peek(file).is_none());
    // That is how `fsync` and `sync_file_range` fail on a pipe.
    let error = if cfg!(portable) { Error::Invalid } else { Error::Io };
    assert_eq!(it.local.commit(&it.caller, file, ByteRange::at(0, 1)).await, Err(error));
    assert_eq!(it.local.commit(&it.caller, file, ByteRange::ALL).await, Ok(()));
}

#[tokio::test]
async fn a_change_made_durably_is_synced_and_described() {
    let it = Fixture::new(retentive());
    let (dir, file) =
        (it.make(it.root, "d", NewFile::Directory).await.unwrap(), it.planted("f").await);
    let (new, initial) = (name("new"), SetAttributes::default().with_mode(0o700));
    let create = |file| Change::Create { dir, name: &new, file, initial: &initial };
    let changes = [
        create(NewFile::Regular),
        Change::Remove { dir, name: &new },
        create(NewFile::Directory),
        Change::RemoveDir { dir, name: &new },
        Change::SetAttributes { id: file, change: &initial },
    ];
    let volume = it.local.tree().root.volume;
    if !volume.is_native() || volume.is_recorded {
        return assert!(
            changes.iter().all(|&one| it.local.change_durably(&it.caller, one).is_none())
        );
    }
    // Each sync now fails, which shows that it was made.
    it.local.node(dir).await.unwrap().reader.set(pipe()).unwrap();
    break_writer(&it, file, pipe());
    for change in changes {
        let changed = it.local.change_durably(&it.caller, change).unwrap().await.unwrap();
        assert_eq!(changed.synced, Err(Error::Invalid), "{change:?}");
        assert_eq!(changed.after, Some(it.stat(change.subject()).await));
        assert_eq!(changed.made, it.local.lookup(&it.caller, dir, &new).await.ok());
    }
    assert_eq!(it.mode_on_disk("f"), 0o700);
}

#[tokio::test]
async fn removing_a_name_that_has_changed_hands_leaves_its_last_file_alive() {
    let it = Fixture::new(retentive());
    let (moved, removed) = (it.planted("f").await, it.planted("g").await);
    it.move_on_disk("f", "elsewhere");
    it.move_on_disk("g", "f");
    it.remove(it.root, "f").await.unwrap();
    assert_eq!(it.try_stat(removed).await, Err(Error::Stale));
    assert_eq!(it.stat(moved).await.links, 1);
}

#[tokio::test]
async fn an_error_outlives_an_idle_descriptor() {
    let it =
        Fixture::new(Tuning { writer_idle: Duration::ZERO, dirty_idle: Duration::ZERO, ..usual() });
    let file = it.planted("f").await;
    break_writer(&it, file, pipe());
    eventually("it is closed", async || it.local.tree().writers.is_empty()).await;
    assert_next_commit_fails_once(&it, file).await;
}

#[cfg(not(portable))]
async fn until_parked(it: &Fixture, file: FileId) {
    let writer = || it.local.tree().writers.peek(file).expect("it was not written out and closed");
    eventually("it is parked", async || writer().is_parked).await;
    assert!(writer().is_dirty());
}

#[cfg(not(portable))]
#[tokio::test]
async fn an_idle_program_stays_unsynced_and_can_be_run_written_and_committed() {
    // A child that another test has forked would hold the descriptor for a moment.
    if !has_own_process() {
        return;
    }
    for range_sync in [RangeSync::Auto, RangeSync::Msync] {
        let tuning = Tuning { writer_idle: Duration::from_millis(50), ..retentive() };
        let tuning = Tuning { dirty_idle: FOR_EVER, ..tuning };
        let it = Fixture::within(tempfile::tempdir().unwrap(), LocalConfig { range_sync }, tuning);
        let volume = it.local.tree().root.volume;
        if !volume.is_native() || volume.is_in_memory() {
            return;
        }
        let program = it.file("program").await;
        for code in [7, 8] {
            it.write(program, 0, format!("#!/bin/sh\nexit {code}\n").as_bytes()).await.unwrap();
            until_parked(&it, program).await;
            let run = || std::process::Command::new(it.path("program")).status().ok();
            eventually("it runs", async || run().and_then(|it| it.code()) == Some(code)).await;
        }
        it.local.commit(&it.caller, program, ByteRange::at(0, 99)).await.unwrap();
        eventually("it is closed", async || it.local.tree().writers.is_empty()).await;
    }
}

#[cfg(not(portable))]
#[tokio::test]
async fn an_error_outlives_parking_and_the_next_write() {
    let it = Fixture::new(Tuning { writer_idle: Duration::ZERO, dirty_idle: FOR_EVER, ..usual() });
    let (file, writers) = (it.planted("f").await, &it.local.tree().writers);
    break_writer(&it, file, pipe());
    until_parked(&it, file).await;
    assert_eq!(writers.report_loss(file), Err(Error::Io), "the first descriptor's");
    it.write(file, 0, b"data").await.unwrap();
    assert_eq!(it.local.commit(&it.caller, file, ByteRange::ALL).await, Err(Error::Io));
    assert_eq!(it.local.commit(&it.caller, file, ByteRange::ALL).await, Ok(()));
}

#[tokio::test]
async fn a_stable_write_is_followed_by_a_sync_where_its_flag_may_be_dropped() {
    use pacenfs_os::fs::Family;

    let it = Fixture::new(retentive());
    let (file, tree) = (it.planted("f").await, it.local.tree());
    for family in [Family::Fuse, Family::Overlay, Family::Unknown] {
        let mut volume = tree.root.volume;
        volume.family = family;
        // It takes any write, whatever its flags, and fails every sync.
        let writer = tree.writers.insert(file, volume, fs::File::create("/dev/null").unwrap());
        for stability in [Stability::Data, Stability::File] {
            let written =
                tree.write_stably(&writer, &writer.lock_syncs().await, 0, &["x".into()], stability);
            assert_eq!(written, Err(Error::Invalid), "{family:?}");
        }
        tree.writers.discard(file);
    }
}

#[tokio::test]
async fn an_error_outlives_an_evicted_descriptor() {
    let it = Fixture::new(Tuning { writers: 1, ..retentive() });
    let file = it.planted("f").await;
    break_writer(&it, file, pipe());
    it.file("other").await;
    assert_next_commit_fails_once(&it, file).await;
}

#[tokio::test]
async fn an_error_that_a_stable_write_may_have_consumed_fails_the_next_commit() {
    let it = Fixture::new(retentive());
    let file = it.planted("f").await;
    break_writer(&it, file, pipe());
    let (tree, data) = (it.local.tree(), [Bytes::from_static(b"x")]);
    let writer = tree.writers.peek(file).unwrap();
    let guard = writer.lock_syncs().await;
    assert_eq!(tree.write_stably(&writer, &guard, 0, &data, Stability::Data), Err(Error::Io));
    assert_eq!(tree.writers.report_loss(file), Err(Error::Io));
}

#[tokio::test]
async fn a_write_of_more_pieces_than_the_kernel_takes_is_not_short() {
    let it = Fixture::new(usual());
    let file = it.file("f").await;
    let pieces: Vec<_> = (0..3000).map(|n| Bytes::from(vec![n as u8; n % 4])).collect();
    let whole = pieces.concat();
    for stability in [Stability::Unstable, Stability::File] {
        let written = it.local.write(&it.caller, file, 0, &pieces, stability).await.unwrap();
        assert_eq!((written.count, written.stability), (whole.len(), stability));
        assert_eq!(fs::read(it.path("f")).unwrap(), whole);
    }
}

#[cfg(not(portable))]
#[tokio::test]
async fn a_new_file_never_shows_its_name_without_its_times() {
    let it = Fixture::new(usual());
    let verifier = Timestamp { seconds: 12_345, nanoseconds: 0 };
    let initial = with_mode(0o666).with_modified(SetTime::To(verifier));
    let paths: Vec<_> = (0..300).map(|n| it.path(&n.to_string())).collect();
    let first_sight = |path: PathBuf| loop {
        match fs::metadata(&path) {
            Ok(status) => return status.mtime(),
            Err(_) => std::thread::yield_now(),
        }
    };
    let watcher =
        std::thread::spawn(move || paths.into_iter().map(first_sight).collect::<Vec<_>>());
    for n in (0..300).map(|n| name(n.to_string())) {
        let made =
            it.local.create(&it.caller, it.root, &n, NewFile::Regular, &initial).await.unwrap();
        assert_eq!((made.modified, made.mode, made.links), (verifier, 0o666, 1));
    }
    assert_eq!(watcher.join().unwrap(), [verifier.seconds; 300]);
}

#[tokio::test]
async fn a_create_with_times_is_exclusive_with_or_without_unnamed_files() {
    for tuning in [usual(), without_features()] {
        let it = Fixture::new(tuning);
        let create = async |seconds| {
            let accessed = Some(SetTime::To(Timestamp { seconds, nanoseconds: 0 }));
            let initial = with_mode(0o600).with_accessed(accessed);
            it.local.create(&it.caller, it.root, &name("f"), NewFile::Regular, &initial).await
        };
        let file = create(1).await.unwrap().id;
        assert_eq!(create(2).await, Err(Error::Exists));
        assert_eq!(it.stat(file).await.accessed.seconds, 1);
    }
}

#[tokio::test]
async fn a_create_that_fails_leaves_nothing_behind() {
    let it = Fixture::new(usual());
    let impossible = with_mode(0o700).with_uid(u32::MAX);
    for kind in [NewFile::Regular, NewFile::Directory, NewFile::Fifo] {
        let made = it.local.create(&it.caller, it.root, &name("f"), kind, &impossible).await;
        assert_eq!(made, Err(Error::Invalid));
        assert!(!it.path("f").exists());
    }
}
