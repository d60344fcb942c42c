//! What reaches the store when nothing fails.

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn commit_syncs_the_dirty_part_of_its_range_once() {
    let t = Rig::new();
    t.commit(ALL).await.unwrap();
    let verifier = t.dirty(blocks(4, 8)).await;
    t.seen();
    for range in [blocks(0, 6), blocks(0, 6), blocks(50, 1), ALL, ALL] {
        assert_eq!(t.commit(range).await, Ok(verifier));
    }
    assert_eq!(t.seen(), [Seen::Commit(blocks(4, 2)), Seen::Commit(ALL)]);
    t.assert_nothing_is_dirty();
}

#[tokio::test(start_paused = true)]
async fn without_ranged_commit_every_commit_syncs_the_whole_file() {
    let config = WriteBackConfig { ranged_commit: false, ..Default::default() };
    let t = Rig::with(config, FakeStore::default());
    t.commit(blocks(0, 1)).await.unwrap();
    t.commit(blocks(0, 1)).await.unwrap();
    assert_eq!(t.seen(), [Seen::Commit(ALL); 2]);
}

#[tokio::test(start_paused = true)]
async fn an_unsynced_change_of_attributes_leaves_nothing_clean() {
    let t = Rig::new();
    t.commit(ALL).await.unwrap();
    t.writer.note_attributes_changed(FILE);
    t.commit(blocks(1, 1)).await.unwrap();
    t.commit(ALL).await.unwrap();
    assert_eq!(t.seen()[1..], [Seen::Commit(blocks(1, 1)), Seen::Commit(ALL)]);
}

#[tokio::test(start_paused = true)]
async fn two_exports_of_one_store_know_each_others_writes() {
    let t = Rig::new();
    let other = Rig { writer: t.shared.writer(t.store.clone()), ..t.clone() };
    t.commit(ALL).await.unwrap();
    other.dirty(blocks(0, 1)).await;
    t.commit(ALL).await.unwrap();
    t.assert_nothing_is_dirty();
}

#[tokio::test(start_paused = true)]
async fn reordered_writes_reach_the_store_as_one_run_for_each_caller() {
    let t = Rig::new();
    let other = Rig { caller: Caller::new(2, 2), ..t.clone() };
    let writes = [(&t, 0), (&t, 3), (&other, 5), (&t, 1), (&other, 4), (&t, 2)];
    join_all(writes.map(|(t, block)| t.dirty(blocks(block, 1)))).await;
    let runs = [blocks(0, 1), blocks(1, 3), blocks(4, 2)];
    assert_eq!(t.seen(), runs.map(|run| Seen::Write(run, Stability::Unstable)));
}

#[tokio::test(start_paused = true)]
async fn random_writes_reach_the_store_side_by_side() {
    let (t, start) = (Rig::new(), Instant::now());
    join_all((0..16).map(|index| t.dirty(blocks(index * 1000, 1)))).await;
    assert_eq!(start.elapsed(), WRITE_TIME);
}

#[tokio::test]
async fn a_store_that_answers_at_once_is_never_waited_for() {
    let store = FakeStore { answers_at_once: true, ..Default::default() };
    let t = Rig::with(WriteBackConfig::default(), store);
    assert!(t.dirty(blocks(0, 1)).now_or_never().is_some());
    assert!(t.write(blocks(1, 1), Stability::File).now_or_never().is_some());
    assert!(t.commit(ALL).now_or_never().is_some());
    assert!(t.writer.sync_changes(&t.caller, &[FILE]).now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_lone_stable_write_is_one_call_and_leaves_other_data_dirty() {
    let t = Rig::new();
    t.dirty(blocks(10, 100)).await;
    let start = Instant::now();
    let (written, _) = t.write(blocks(0, 1), Stability::File).await.unwrap();
    assert_eq!((written.stability, start.elapsed()), (Stability::File, SYNC_TIME));
    assert_eq!(t.seen()[1..], [Seen::Write(blocks(0, 1), Stability::File)]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_the_store_leaves_unstable_is_committed() {
    for (stability, range) in [(Stability::Data, blocks(1, 1)), (Stability::File, ALL)] {
        let t = Rig::new();
        t.store.write_faults.lock().push_back(Fault::Unstable);
        assert_eq!(t.write(blocks(1, 1), stability).await.unwrap().0.stability, stability);
        assert_eq!(t.seen()[1..], [Seen::Commit(range)]);
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_stable_writes_share_a_sync() {
    let t = Rig::new();
    let writes = join_all((0..16).map(|block| t.write(blocks(block, 1), Stability::File))).await;
    assert!(writes.into_iter().all(|write| write.unwrap().0.stability == Stability::File));
    assert_eq!(t.shared.stats().syncs, 1);
    t.assert_nothing_is_dirty();
}

#[tokio::test(start_paused = true)]
async fn a_window_of_changes_settles_into_one_sync_and_a_later_lone_call_waits_for_none() {
    let t = Rig::new();
    let slot = async || {
        for _ in 0..20 {
            after(1, t.writer.sync_changes(&t.caller, &[FILE])).await.unwrap();
        }
    };
    join_all((0..16).map(|_| slot())).await;
    assert_eq!(t.shared.stats().syncs, 21);

    sleep(SYNC_TIME).await;
    let start = Instant::now();
    t.write(blocks(0, 1), Stability::File).await.unwrap();
    assert_eq!(start.elapsed(), SYNC_TIME);
}

#[tokio::test(start_paused = true)]
async fn changes_share_a_sync_but_not_one_that_began_before_them() {
    let (t, start) = (Rig::new(), Instant::now());
    let change = async || {
        t.writer.sync_changes(&t.caller, &[FILE, FILE]).await.unwrap();
        start.elapsed()
    };
    let times = join_all((0..4).map(|_| change())).await;
    assert_eq!(times[0], SYNC_TIME);
    assert!(times[1..].iter().all(|&time| time >= 2 * SYNC_TIME), "{times:?}");
    assert_eq!(t.seen(), [Seen::Commit(ALL); 2]);
}

#[tokio::test(start_paused = true)]
async fn streams_give_hints_unless_they_are_turned_off() {
    for is_on in [true, false] {
        let config =
            WriteBackConfig { write_behind: is_on, read_ahead: is_on, ..Default::default() };
        let t = Rig::with(config, FakeStore::default());
        for range in (0..8).map(|index| ByteRange::at(index * MIB, MIB)) {
            t.dirty(range).await;
            t.writer.note_read(FILE, range, 100 * MIB);
        }
        let seen = t.seen();
        assert_eq!(seen.iter().any(|seen| matches!(seen, Seen::WriteBehind(_))), is_on);
        assert_eq!(seen.iter().any(|seen| matches!(seen, Seen::ReadAhead(_))), is_on);
    }
}

#[tokio::test(start_paused = true)]
async fn data_is_written_behind_once_for_each_commit_however_often_it_is_overwritten() {
    let t = Rig::new();
    let pass = async || {
        for at in 0..64 {
            t.dirty(ByteRange::at(at * MIB, MIB)).await;
        }
        let hinted = |seen| if let Seen::WriteBehind(range) = seen { range.len() / MIB } else { 0 };
        t.seen().into_iter().map(hinted).sum::<u64>()
    };
    assert!(pass().await > 56);
    assert!(pass().await + pass().await <= 4);
    t.commit(ALL).await.unwrap();
    assert!(pass().await > 56);
}
