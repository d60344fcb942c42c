//! Descriptors and threads are bounded, and let go of.

use pacenfs_store::{ByteRange, Error, NewFile};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;

async fn use_many_files(it: &Fixture, count: usize) {
    for n in 0..count {
        let file = it.file(&format!("f{n}")).await;
        it.write(file, 0, b"data").await.unwrap();
        assert_eq!(it.text(file).await, "data");
    }
}

#[tokio::test]
async fn idle_descriptors_are_closed_and_again_after_the_next_use() {
    let brief = Duration::from_millis(10);
    let tuning = Tuning { node_idle: brief, writer_idle: brief, dirty_idle: brief, ..usual() };
    let it = Fixture::new(tuning);
    let file = it.file("f").await;
    for _ in 0..2 {
        it.write(file, 0, b"data").await.unwrap();
        assert_eq!(it.text(file).await, "data");
        eventually("all are closed", async || it.open_descriptors() == 0).await;
        // Long enough for the last sweep to end.
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

#[tokio::test]
async fn unsynced_data_holds_a_descriptor_only_until_it_is_committed_or_removed() {
    let brief = Duration::from_millis(10);
    let tuning = Tuning { node_idle: brief, writer_idle: brief, dirty_idle: FOR_EVER, ..usual() };
    let it = Fixture::new(tuning);
    let (kept, removed) = (it.file("kept").await, it.file("removed").await);
    it.write(removed, 0, b"data").await.unwrap();
    it.write(kept, 4096, &[7; 8192]).await.unwrap();
    for start in [4096, 8192] {
        it.local.commit(&it.caller, kept, ByteRange::at(start, 4096)).await.unwrap();
    }
    fs::remove_file(it.path("removed")).unwrap();
    eventually("all are closed", async || it.open_descriptors() == 0).await;
}

#[tokio::test]
async fn removing_or_replacing_a_file_closes_its_descriptors() {
    let it = Fixture::new(retentive());
    use_many_files(&it, 2).await;
    assert_eq!(it.open_descriptors(), 6);
    it.rename((it.root, "f0"), (it.root, "f1")).await.unwrap();
    assert_eq!(it.open_descriptors(), 3);
    it.remove(it.root, "f1").await.unwrap();
    assert_eq!(it.open_descriptors(), 0);
}

#[tokio::test]
async fn stores_share_one_bound_on_descriptors() {
    let tuning = Tuning { nodes: 16, writers: 8, ..retentive() };
    let (first, second) = (Fixture::new(tuning), Fixture::new(tuning));
    use_many_files(&first, 100).await;
    assert!(first.open_descriptors() <= 2 * 16 + 8, "{}", first.open_descriptors());
    use_many_files(&second, 100).await;
    // A store always gets one file in each set, and a few to write.
    assert!(second.open_descriptors() <= 2 * 2 + 2, "{}", second.open_descriptors());
}

#[tokio::test]
async fn a_committed_program_can_be_run_at_once() {
    // A child that another test has forked would hold the descriptor for a moment.
    if !has_own_process() {
        return;
    }
    let it = Fixture::new(retentive());
    let program = it.file("program").await;
    it.write(program, 0, b"#!/bin/sh\nexit 7\n").await.unwrap();
    it.local.commit(&it.caller, program, ByteRange::ALL).await.unwrap();
    let status = std::process::Command::new(it.path("program")).status().unwrap();
    assert_eq!(status.code(), Some(7));
}

#[tokio::test]
async fn a_program_written_stably_can_be_run_at_once() {
    if !has_own_process() {
        return;
    }
    let it = Fixture::new(retentive());
    let (program, text) = (it.file("program").await, ["#!/bin/sh\nexit 7\n".into()]);
    it.local.write(&it.caller, program, 0, &text, pacenfs_store::Stability::File).await.unwrap();
    // Where nothing is synced, only the sweeper closes it.
    if !it.local.tree().root.volume.is_in_memory() {
        let status = std::process::Command::new(it.path("program")).status().unwrap();
        assert_eq!(status.code(), Some(7));
    }
}

#[tokio::test]
async fn running_out_of_descriptors_is_survived_and_never_stale() {
    if !has_own_process() {
        return;
    }
    let it = Fixture::new(retentive());
    let lost = it.planted("d/lost").await;
    let it = it.restart(|_| {});
    setrlimit(Resource::Nofile, Rlimit { current: Some(40), ..getrlimit(Resource::Nofile) })
        .unwrap();
    use_many_files(&it, 100).await;

    let it = it.restart(|_| {});
    let hoard: Vec<_> = std::iter::from_fn(|| fs::File::open("/").ok()).collect();
    assert_eq!(it.try_stat(lost).await, Err(Error::TryLater));
    assert_eq!(it.make(it.root, "new", NewFile::Regular).await, Err(Error::TryLater));
    drop(hoard);
    assert_eq!(it.text(lost).await, "d/lost");
}

/// How often each of the store's threads has gone to sleep.
fn sleeps_by_thread() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    let ours = statuses.filter(|status| status.lines().any(is_store_thread));
    ours.flat_map(|status| status.lines().find(|it| it.starts_with("voluntary")).map(Into::into))
        .collect()
}

fn is_store_thread(line: &str) -> bool {
    line == "Name:\tpacenfs-pool"
}

#[tokio::test]
async fn threads_sleep_when_idle_and_end_with_the_store() {
    if !has_own_process() {
        return;
    }
    let it =
        Fixture::new(Tuning { node_idle: Duration::ZERO, dirty_idle: Duration::ZERO, ..usual() });
    use_many_files(&it, 3).await;
    it.local.commit(&it.caller, it.root, ByteRange::ALL).await.unwrap();
    assert_eq!(it.try_stat(FileId::new(0)).await, Err(Error::Stale));
    assert!(!sleeps_by_thread().is_empty());
    eventually("no thread wakes", async || {
        let before = sleeps_by_thread();
        tokio::time::sleep(Duration::from_millis(600)).await;
        sleeps_by_thread() == before
    })
    .await;
    drop(it);
    eventually("the threads are gone", async || sleeps_by_thread().is_empty()).await;
}
