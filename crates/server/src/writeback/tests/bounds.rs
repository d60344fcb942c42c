//! Dirty data, and the tables that know of it, stay bounded in size and in age.

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::super::bounds::{Account, Bounds, MAX_DIRTY_FILES};
use super::super::file::Charges;
use super::*;

const LIMIT: u64 = 64 * MIB;
const WRITE: u64 = 128 << 10;

fn limited(dirty_limit: u64, client_dirty_limit: u64) -> Rig {
    let config = WriteBackConfig { dirty_limit, client_dirty_limit, ..Default::default() };
    Rig::with(config, FakeStore::default())
}

#[derive(Debug, Default)]
struct Outcome {
    bytes: u64,
    longest_wait: Duration,
    most_dirty: u64,
}

/// Streams with `window` writes in flight. The first seconds, which fill the bound, do not count.
async fn stream(t: Rig, window: usize) -> Outcome {
    let (start, outcome, next) = (Instant::now(), Mutex::new(Outcome::default()), Mutex::new(0..));
    let slot = async || {
        while start.elapsed().as_secs() < 8 {
            let (sent, index) = (Instant::now(), next.lock().next().unwrap());
            t.dirty(ByteRange::at(index * WRITE, WRITE)).await;
            let mut outcome = outcome.lock();
            outcome.most_dirty = outcome.most_dirty.max(t.shared.stats().dirty_bytes);
            outcome.longest_wait = outcome.longest_wait.max(sent.elapsed());
            outcome.bytes += if start.elapsed().as_secs() >= 3 { WRITE } else { 0 };
        }
    };
    join_all((0..window).map(|_| slot())).await;
    outcome.into_inner()
}

#[tokio::test(start_paused = true)]
async fn writers_slow_to_equal_shares_of_the_disk_without_long_stalls() {
    let t = limited(LIMIT, u64::MAX);
    let outcomes =
        join_all([(1, 1), (2, 4), (3, 16)].map(|(n, window)| stream(t.client(n), window))).await;
    for outcome in &outcomes {
        let share = outcome.bytes as f64 / (5 * DISK_RATE) as f64;
        assert!((0.30..0.36).contains(&share), "{outcomes:?}");
        assert!(outcome.most_dirty < LIMIT, "{outcomes:?}");
        assert!(outcome.longest_wait < Duration::from_millis(250), "{outcomes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_at_its_own_bound_does_not_slow_another() {
    let t = limited(u64::MAX, LIMIT);
    let light = async {
        let start = Instant::now();
        join_all((0..64).map(|block| t.dirty(blocks(block * 1000, 16)))).await;
        start.elapsed()
    };
    let (heavy, light) = tokio::join!(stream(t.client(1), 16), after(7000, light));
    assert!(heavy.most_dirty < LIMIT + 8 * MIB, "{heavy:?}");
    assert_eq!(light, WRITE_TIME);
}

#[tokio::test(start_paused = true)]
async fn a_store_whose_syncs_hang_leaves_another_its_writes_and_its_syncs() {
    for (dirty_limit, client_dirty_limit) in [(LIMIT, u64::MAX), (u64::MAX, LIMIT)] {
        let stuck = limited(dirty_limit, client_dirty_limit);
        let _hang = stuck.store.head.lock().await;
        let fill = async |number: u64| {
            let t = Rig { file: FileId::new(100 + number), ..stuck.clone() };
            for at in 0.. {
                t.dirty(ByteRange::at(at * MIB, MIB)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), join_all((0..16).map(fill))).await.ok();
        assert!(stuck.shared.stats().dirty_bytes >= LIMIT);

        let store = Arc::new(FakeStore::default());
        let other = Rig { writer: stuck.shared.writer(store.clone()), store, ..stuck.clone() };
        let outcome = tokio::time::timeout(Duration::from_secs(9), stream(other, 4)).await.unwrap();
        assert!(outcome.bytes > 3 * DISK_RATE && outcome.most_dirty < LIMIT / 4 * 5, "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bound_smaller_than_a_write_admits_one_at_a_time() {
    let outcome = stream(limited(1, 1), 8).await;
    assert_eq!(outcome.most_dirty, WRITE);
    assert!(outcome.bytes >= 4 * MIB, "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn an_idle_clients_data_is_synced_to_make_room() {
    let (t, start) = (limited(MIB, MIB), Instant::now());
    t.client(1).dirty(ByteRange::at(0, MIB)).await;
    t.client(2).dirty(ByteRange::at(0, MIB)).await;
    assert!(start.elapsed() < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn uncommitted_data_is_synced_in_time_and_then_nothing_runs() {
    let t = Rig::new();
    t.dirty(blocks(0, 1)).await;
    after(20_000, t.client(1).dirty(blocks(0, 1))).await;
    for (wait, syncs) in [(9_900, 0), (200, 1), (19_800, 1), (200, 2)] {
        assert_eq!(after(wait, async { t.shared.stats().syncs }).await, syncs);
    }
    t.assert_nothing_is_dirty();
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_removed_file_is_not_synced() {
    let t = Rig::new();
    t.dirty(blocks(0, 1)).await;
    t.writer.note_removed(FILE);
    t.assert_nothing_is_dirty();
    assert_eq!(after(60_000, async { t.shared.stats().syncs }).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_removed_file_leaves_no_record() {
    let t = Rig::new();
    let (dirty, clean) = (t.client(1), t.client(2));
    dirty.dirty(blocks(0, 1)).await;
    clean.commit(ALL).await.unwrap();
    assert_eq!(t.writer.tables.files.len(), 2);
    t.writer.note_removed(dirty.file);
    t.writer.note_removed(clean.file);
    assert_eq!(t.writer.tables.files.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn overwriting_dirty_data_counts_once() {
    let t = Rig::new();
    t.dirty(blocks(0, 4)).await;
    t.dirty(blocks(2, 4)).await;
    assert_eq!(t.shared.stats().dirty_bytes, 6 * BLOCK);
}

#[tokio::test(start_paused = true)]
async fn records_are_bounded_and_a_dropped_one_is_not_taken_for_clean() {
    let store = FakeStore { answers_at_once: true, ..Default::default() };
    let t = Rig::with(WriteBackConfig::default(), store);
    t.commit(ALL).await.unwrap();
    for number in 0..30_000 {
        t.client(number).commit(ALL).await.unwrap();
    }
    assert!(t.writer.tables.files.len() < 8192);
    t.seen();
    t.commit(blocks(0, 1)).await.unwrap();
    assert_eq!(t.seen(), [Seen::Commit(blocks(0, 1))]);

    for number in 0..MAX_DIRTY_FILES as u32 + 100 {
        t.client(number).dirty(ByteRange::at(0, 1)).await;
        assert!(t.shared.stats().dirty_files <= MAX_DIRTY_FILES);
    }
    t.shared.flush(&t.writer.tables.store).await.unwrap();
    t.assert_nothing_is_dirty();
}

#[test]
fn a_store_with_all_the_dirty_files_leaves_another_its_writes() {
    let (bounds, mut charges) = (Bounds::new(&WriteBackConfig::default()), Vec::new());
    let [stuck, other] = [0, 1].map(|store| Account::of([192, 0, 2, 1].into(), store));
    for _ in 0..MAX_DIRTY_FILES {
        bounds.charge(stuck, 1);
        charges.push_mut(Charges::default()).add(stuck, 1, &bounds);
    }
    bounds.set_files(charges.len());
    assert_eq!([stuck, other].map(|account| bounds.level(account)), [1.0, 0.0]);
    charges.iter_mut().for_each(|file| file.release(1, &bounds));
    assert_eq!(bounds.level(stuck), 0.0);
    bounds.set_files(charges.len() / 4 * 5);
    assert_eq!(bounds.level(other), 1.0);
}

#[test]
fn a_limit_of_zero_is_refused() {
    let config = WriteBackConfig { dirty_limit: 0, ..Default::default() };
    assert!(WriteBack::new(config).is_err());
}
