//! No failure is followed by a success for the same data under the same verifier.

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::join;

use super::*;

async fn counts(t: &Rig, writes: u64) -> Vec<Result<u64>> {
    let writes = join_all((0..writes).map(|block| t.write(blocks(block, 1), Stability::Unstable)));
    writes.await.into_iter().map(|write| Ok(write?.0.count as u64)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_gives_its_error_and_the_next_a_new_verifier() {
    let errors = [Error::NoSpace, Error::QuotaExceeded, Error::Io];
    let faults = errors.map(|error| (Fault::Fail(error), error));
    for (fault, error) in faults.into_iter().chain([(Fault::Panic, Error::Io)]) {
        let t = Rig::new();
        let verifier = t.dirty(blocks(0, 1)).await;
        t.store.commit_faults.lock().push_back(fault);
        assert_eq!(join!(t.commit(ALL), t.commit(ALL)), (Err(error), Err(error)));
        let stats = t.shared.stats();
        assert_eq!((stats.syncs, stats.failed_syncs, stats.sync_time), (1, 1, SYNC_TIME));
        assert_ne!(t.commit(ALL).await.unwrap(), verifier);
        t.assert_nothing_is_dirty();
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_in_the_store_across_a_failure_has_the_old_verifier() {
    for error in [Error::Io, Error::TryLater] {
        let t = Rig::new();
        t.store.commit_faults.lock().push_back(Fault::Fail(error));
        let (_, verifier) = join!(t.commit(ALL), after(9, t.dirty(blocks(0, 1))));
        assert_ne!(t.commit(ALL).await.unwrap(), verifier);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_cannot_commit_just_now_changes_only_its_own_verifier() {
    let (stuck, store) = (Rig::new(), Arc::new(FakeStore::default()));
    let other = Rig { writer: stuck.shared.writer(store.clone()), store, ..stuck.clone() };
    let (own, others) = (stuck.dirty(blocks(0, 1)).await, other.dirty(blocks(0, 1)).await);
    stuck.store.commit_faults.lock().push_back(Fault::Fail(Error::TryLater));
    assert_eq!(stuck.commit(ALL).await, Err(Error::TryLater));
    assert_ne!(stuck.commit(ALL).await.unwrap(), own);
    assert_eq!(other.commit(ALL).await, Ok(others));
    assert_eq!(stuck.shared.stats().verifier_changes, 1);
}

#[tokio::test(start_paused = true)]
async fn a_stable_write_fails_if_another_sync_failed_since_it_began() {
    for delay in [1, 9] {
        let t = Rig::new();
        t.store.commit_faults.lock().push_back(Fault::Fail(Error::NoSpace));
        let (_, write) = join!(t.commit(ALL), after(delay, t.write(blocks(0, 1), Stability::Data)));
        assert_eq!(write, Err(Error::NoSpace));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_does_not_overtake_a_stable_write_that_meets_its_error() {
    let t = Rig::new();
    let verifier = t.dirty(blocks(0, 1)).await;
    t.store.write_faults.lock().push_back(Fault::Fail(Error::NoSpace));
    let (write, commit) = join!(t.write(blocks(9, 1), Stability::File), t.commit(blocks(0, 1)));
    assert_eq!((write, commit), (Err(Error::NoSpace), Err(Error::NoSpace)));
    assert_ne!(t.commit(ALL).await.unwrap(), verifier);
}

#[tokio::test(start_paused = true)]
async fn a_refused_write_that_risks_no_other_data_leaves_the_verifier() {
    let t = Rig::new();
    let verifier = t.commit(ALL).await.unwrap();
    for stability in [Stability::Unstable, Stability::File] {
        t.store.write_faults.lock().push_back(Fault::Fail(Error::QuotaExceeded));
        assert_eq!(t.write(blocks(0, 1), stability).await, Err(Error::QuotaExceeded));
    }
    assert_eq!(t.writer.verifier(), verifier);
    t.assert_nothing_is_dirty();
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_the_background_reaches_the_next_commit_once() {
    let t = Rig::new();
    let verifier = t.dirty(blocks(0, 1)).await;
    t.store.commit_faults.lock().push_back(Fault::Fail(Error::NoSpace));
    assert_eq!(after(60_000, t.commit(ALL)).await, Err(Error::NoSpace));
    assert_ne!(t.commit(ALL).await.unwrap(), verifier);
}

#[tokio::test(start_paused = true)]
async fn a_sync_whose_caller_went_away_still_counts() {
    let t = Rig::new();
    let verifier = t.dirty(blocks(0, 1)).await;
    t.store.commit_faults.lock().push_back(Fault::Fail(Error::Io));
    assert_eq!(t.commit(ALL).now_or_never(), None);
    assert_ne!(after(100, t.commit(ALL)).await.unwrap(), verifier);
}

#[tokio::test(start_paused = true)]
async fn writes_whose_callers_went_away_hold_up_no_others() {
    let t = Rig::new();
    assert_eq!(t.dirty(blocks(0, 1)).now_or_never(), None);
    assert_eq!(t.dirty(blocks(1, 1)).now_or_never(), None);
    t.dirty(blocks(2, 1)).await;
    assert_eq!(t.seen()[1], Seen::Write(blocks(1, 2), Stability::Unstable));
}

#[tokio::test(start_paused = true)]
async fn a_short_run_gives_each_write_its_own_result() {
    let t = Rig::new();
    let faults = [Fault::None, Fault::Short(BLOCK as usize + 7), Fault::Fail(Error::QuotaExceeded)];
    t.store.write_faults.lock().extend(faults);
    let over = Err(Error::QuotaExceeded);
    assert_eq!(counts(&t, 5).await, [Ok(BLOCK), Ok(BLOCK), Ok(7), over, over]);
    assert_eq!(t.seen()[2], Seen::Write(blocks(3, 2), Stability::Unstable));
    assert_eq!(t.shared.stats().dirty_bytes, 2 * BLOCK + 7);
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_the_writes_of_its_run_and_no_later_ones() {
    let t = Rig::new();
    t.store.write_faults.lock().extend([Fault::None, Fault::Panic]);
    assert_eq!(counts(&t, 3).await, [Ok(BLOCK), Err(Error::Io), Err(Error::Io)]);
    assert_eq!(counts(&t, 3).await, [Ok(BLOCK); 3]);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_gone_is_no_loss() {
    let t = Rig::new();
    let verifier = t.dirty(blocks(0, 1)).await;
    t.store.commit_faults.lock().extend([Fault::Fail(Error::Stale); 2]);
    assert_eq!(t.commit(ALL).await, Err(Error::Stale));
    assert_eq!(t.writer.sync_changes(&t.caller, &[FILE]).await, Ok(()));
    assert_eq!(t.writer.verifier(), verifier);
}

#[tokio::test(start_paused = true)]
async fn flush_syncs_every_file_and_reports_a_failure() {
    let t = Rig::new();
    for number in 0..20 {
        t.client(number).dirty(blocks(0, 1)).await;
    }
    t.store.commit_faults.lock().push_back(Fault::Fail(Error::Io));
    assert_eq!(t.shared.flush(&t.writer.tables.store).await, Err(Error::Io));
    assert_eq!(t.shared.stats().syncs, 20);
    t.assert_nothing_is_dirty();
}
