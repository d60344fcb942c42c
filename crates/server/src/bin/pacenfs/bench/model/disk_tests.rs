//! The disk model, in virtual time. A megabyte takes it 20 ms.

use super::*;

const MB: u64 = 1_000_000;
const A: FileId = FileId::new(1);
const B: FileId = FileId::new(2);

type Named = Disk<&'static str>;

fn megabytes(start: u64, end: u64) -> ByteRange {
    ByteRange { start: start * MB, end: end * MB }
}

/// Runs the disk until it is idle: who finished, and at which millisecond.
fn run(disk: &mut Named) -> Vec<(&'static str, u128)> {
    let (mut now, mut finished) = (Duration::ZERO, Vec::new());
    loop {
        finished.extend(disk.take_done().map(|ticket| (ticket, now.as_millis())));
        let Some(time) = disk.begin_step() else { return finished };
        now += time;
        disk.finish_step();
    }
}

/// A disk with 10 MB dirty in each of two files.
fn dirtied() -> Named {
    let mut disk = Disk::new(100 * MB);
    for file in [A, B] {
        disk.submit("write", Access::Write, file, megabytes(0, 10));
    }
    assert_eq!(run(&mut disk), [("write", 0); 2]);
    disk
}

fn written_out() -> Named {
    let mut disk = dirtied();
    disk.start(Access::Write, A, ByteRange::ALL);
    disk.start(Access::Write, B, ByteRange::ALL);
    run(&mut disk);
    disk
}

#[test]
fn a_commit_costs_a_seek_its_own_dirty_bytes_and_a_sync() {
    for (range, millis) in [(ByteRange::ALL, 216), (megabytes(4, 5), 36), (megabytes(20, 30), 8)] {
        let mut disk = dirtied();
        disk.submit("commit", Access::Commit, A, range);
        assert_eq!(run(&mut disk), [("commit", millis)]);
    }
}

#[test]
fn write_behind_leaves_a_commit_only_its_sync() {
    let mut disk = written_out();
    disk.submit("commit", Access::Commit, A, ByteRange::ALL);
    assert_eq!(run(&mut disk), [("commit", 8)]);
}

#[test]
fn a_sync_goes_ahead_of_write_behind_and_is_shared_by_commits() {
    let mut disk = dirtied();
    disk.submit("a", Access::Commit, A, megabytes(0, 1));
    disk.submit("b", Access::Commit, B, megabytes(0, 1));
    disk.start(Access::Write, A, megabytes(5, 10));
    assert_eq!(run(&mut disk), [("a", 64), ("b", 64)]);
}

#[test]
fn a_sync_that_has_started_does_not_serve_a_later_commit() {
    let mut disk = written_out();
    disk.submit("early", Access::Commit, A, ByteRange::ALL);
    disk.begin_step();
    disk.submit("late", Access::Commit, A, ByteRange::ALL);
    disk.finish_step();
    assert_eq!(run(&mut disk), [("early", 0), ("late", 8)]);
}

#[test]
fn a_full_cache_slows_writers_to_the_disk_in_their_order() {
    let mut disk = Disk::new(2 * MB);
    for (index, ticket) in (0..).zip(["1", "2", "3", "4"]) {
        disk.submit(ticket, Access::Write, A, megabytes(index, index + 1));
    }
    assert_eq!(run(&mut disk), [("1", 0), ("2", 0), ("3", 28), ("4", 48)]);
}

#[test]
fn readers_that_take_turns_make_the_disk_seek() {
    let mut disk = written_out();
    let mut millis = 0;
    for (file, start) in [(A, 0), (B, 0), (A, 1), (A, 2)] {
        disk.submit("read", Access::Read, file, megabytes(start, start + 1));
        millis += run(&mut disk)[0].1;
    }
    assert_eq!(millis, 4 * 20 + 3 * 8);
}

#[test]
fn dirty_data_and_what_was_read_ahead_are_read_at_once() {
    let mut ahead = written_out();
    ahead.start(Access::Read, A, ByteRange::ALL);
    run(&mut ahead);
    for mut disk in [dirtied(), ahead] {
        disk.submit("read", Access::Read, A, megabytes(9, 10));
        assert_eq!(run(&mut disk), [("read", 0)]);
    }
}

#[test]
fn the_read_cache_forgets_its_oldest_data() {
    let mut disk = Disk::new(MB);
    for (start, end, millis) in [(0, 100, 2008), (99, 100, 0), (0, 1, 28)] {
        disk.submit("read", Access::Read, A, megabytes(start, end));
        assert_eq!(run(&mut disk), [("read", millis)]);
    }
}
