//! A UDP client's COMMIT finds little left to do, however fast it writes.

use futures_util::future::join_all;

use super::*;

const WRITE: u64 = 256 << 10;
/// The writers start at up to twenty times the disk's rate, and that takes long to work off.
const SECONDS: u64 = 60;
/// What Linux gives its first COMMIT over UDP.
const TIMEOUT: Duration = Duration::from_millis(1100);

fn slow_disk() -> Rig {
    let config = WriteBackConfig {
        dirty_limit: u64::MAX,
        client_dirty_limit: u64::MAX,
        flush_after: Duration::from_secs(2 * SECONDS),
        ..Default::default()
    };
    Rig::with(config, FakeStore { busy_until: Some(Instant::now()).into(), ..Default::default() })
}

fn over_udp(t: Rig) -> Rig {
    Rig { source: Source { has_short_timeout: true, ..t.source }, ..t }
}

/// Writes with `window` calls in flight, and returns how many bytes.
async fn stream(t: &Rig, window: usize) -> u64 {
    let (start, next) = (Instant::now(), Mutex::new(0..));
    let slot = async || {
        while start.elapsed().as_secs() < SECONDS {
            let index = next.lock().next().unwrap();
            t.dirty(ByteRange::at(index * WRITE, WRITE)).await;
        }
    };
    join_all((0..window).map(|_| slot())).await;
    next.into_inner().start * WRITE
}

/// The bytes that a stream wrote, and how long its COMMIT took.
async fn stream_and_commit(t: Rig, window: usize) -> (u64, Duration) {
    let (bytes, start) = (stream(&t, window).await, Instant::now());
    t.commit(ALL).await.unwrap();
    (bytes, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn udp_writers_keep_the_disk_busy_and_commit_within_their_timeout() {
    for (clients, window) in [(1, 2), (8, 1)] {
        let (t, start) = (over_udp(slow_disk()), Instant::now());
        let all = join_all((0..clients).map(|n| stream_and_commit(t.client(n), window))).await;
        assert!(all.iter().all(|&(_, commit)| commit < TIMEOUT), "{all:?}");
        let bytes: u64 = all.iter().map(|&(bytes, _)| bytes).sum();
        let share = bytes as f64 / DISK_RATE as f64 / start.elapsed().as_secs_f64();
        assert!(share > 0.95, "{share} {all:?}");
        t.assert_nothing_is_dirty();
    }
}

#[tokio::test(start_paused = true)]
async fn a_tcp_writer_alone_is_neither_synced_nor_slowed() {
    let t = slow_disk();
    stream(&t, 1).await;
    assert_eq!(t.shared.stats().writes_slowed, 0);
    assert!(!t.seen().contains(&Seen::Commit(ALL)));
}

#[tokio::test(start_paused = true)]
async fn a_tcp_writer_does_not_take_what_a_udp_writer_gives_up() {
    let t = slow_disk();
    let ((udp, commit), (tcp, _)) = tokio::join!(
        stream_and_commit(over_udp(t.client(1)), 1),
        stream_and_commit(t.client(2), 1)
    );
    assert!(2 * udp > tcp && commit < TIMEOUT, "{udp} {tcp} {commit:?}");
}

#[tokio::test(start_paused = true)]
async fn a_file_whose_syncs_are_quick_keeps_its_rate_beside_one_whose_sync_is_stuck() {
    let store = FakeStore { stuck: Some(FILE), ..Default::default() };
    let t = over_udp(Rig::with(WriteBackConfig::default(), store));
    let other = t.client(1);
    let (stuck, other) = tokio::join!(stream(&t, 1), stream(&other, 1));
    let unpaced = WRITE * SECONDS * 1000 / WRITE_TIME.as_millis() as u64;
    assert!(other > unpaced / 100 * 99 && stuck < unpaced / 8, "{other} {stuck}");
}

#[tokio::test(start_paused = true)]
async fn a_commit_behind_a_checkpoint_starts_its_data_for_the_disk_and_hears_of_a_failure() {
    let t = over_udp(slow_disk());
    for mib in 0..3 {
        after(200, t.dirty(ByteRange::at(mib * MIB, MIB))).await;
    }
    t.store.commit_faults.lock().push_back(Fault::Fail(Error::Io));
    let (tail, verifier) = (blocks(9000, 1), t.dirty(blocks(9000, 1)).await);
    assert_eq!(t.commit(ALL).await, Err(Error::Io));
    assert!(t.seen().ends_with(&[Seen::WriteBehind(tail), Seen::Commit(ALL)]));
    assert_ne!(t.commit(ALL).await, Ok(verifier));
}
