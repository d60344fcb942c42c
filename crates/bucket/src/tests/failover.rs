//! Standbys, and what a successor inherits.

use std::pin::pin;

use object_store::ObjectStoreExt;
use pacenfs_store::{AclKind, Bytes, CallId, NewFile, Recalled, SetAttributes, Store};
use tokio::time::Instant;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const TAKEOVER: Duration = Duration::from_secs(15);

fn with_state(dir: &tempfile::TempDir) -> BucketConfig {
    BucketConfig { state_dir: Some(dir.path().into()), ..BucketConfig::default() }
}

#[tokio::test(start_paused = true)]
async fn a_standby_leaves_a_healthy_writer_alone_and_replaces_a_dead_one() {
    let bucket = Bucket::new();
    let first = bucket.serve().await;
    let (standby, link) = bucket.stand_by(BucketConfig::default()).await;
    assert!(standby.capabilities().handle_key == first.store.capabilities().handle_key);
    assert_eq!(standby.attributes(&first.caller, ROOT).await, Err(Error::TryLater));
    let mut promotion = pin!(standby.promote());
    assert_waits(&mut promotion).await;
    let id = first.save("f", b"data").await;
    first.link.cut();
    let second = Server::new(timeout(TAKEOVER, promotion).await.unwrap().unwrap(), link);
    assert_eq!(second.contents(id).await, b"data");
}

#[tokio::test(start_paused = true)]
async fn of_two_standbys_one_takes_over_and_the_other_follows_its_stop_at_once() {
    let bucket = Bucket::new();
    bucket.serve().await.link.cut();
    let config = BucketConfig::default;
    let (one, other) = (bucket.stand_by(config()).await.0, bucket.stand_by(config()).await.0);
    let promotions = [Box::pin(one.promote()), Box::pin(other.promote())];
    let (winner, _, mut rest) = futures_util::future::select_all(promotions).await;
    assert_waits(&mut rest[0]).await;
    winner.unwrap().close().await.unwrap();
    assert!(timeout(3 * SECOND, &mut rest[0]).await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_service_or_lost_replies_replace_no_writer() {
    for fault in [Fault::Refuse, Fault::Hold, Fault::LoseReply] {
        let bucket = Bucket::new();
        let writer = bucket.serve().await;
        let (standby, link) = bucket.stand_by(BucketConfig::default()).await;
        let mut promotion = pin!(standby.promote());
        assert_waits(&mut promotion).await;
        [&link, &writer.link].into_iter().for_each(|link| link.spoil(move |_| Some(fault)));
        assert_waits(&mut promotion).await;
        assert!(!writer.bucket_store.is_reachable());
        [&link, &writer.link].into_iter().for_each(Link::mend);
        assert_waits(&mut promotion).await;
        assert!(writer.bucket_store.is_reachable());
        writer.save("f", b"data").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_is_cut_off_answers_nothing_once_replaced_and_can_stand_by_again() {
    for is_forced in [false, true] {
        let bucket = Bucket::new();
        let (own, link) = bucket.stand_by(BucketConfig::default()).await;
        let first = Server::new(own.try_promote().await.unwrap().unwrap(), link);
        let id = first.save("f", b"old").await;
        assert_eq!(first.contents(id).await, b"old");
        first.link.spoil(|_| Some(Fault::Hold));
        let (standby, _) = bucket.stand_by(BucketConfig::default()).await;
        let second = if is_forced { standby.take_over().await } else { standby.promote().await };

        let mut read = pin!(first.store.read(&first.caller, id, 0, 3));
        assert_waits(&mut read).await;
        assert!(!first.store.has_ended());
        first.link.mend();
        assert_eq!(read.await, Err(Error::TryLater));
        assert!(first.store.has_ended() && !standby.has_ended());
        assert_eq!(first.bucket_store.ended().await, BucketError::Fenced);

        let mut promotion = pin!(own.promote());
        assert_waits(&mut promotion).await;
        drop(second.unwrap());
        assert!(timeout(TAKEOVER, promotion).await.unwrap().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_forced_takeover_waits_only_until_the_old_writer_has_stopped() {
    let bucket = Bucket::new();
    let first = bucket.serve().await;
    let _second = timeout(8 * SECOND, bucket.serve()).await.unwrap();
    assert_eq!(first.store.attributes(&first.caller, ROOT).await, Err(Error::TryLater));
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_wakes_from_suspension_answers_only_after_a_renewal() {
    let bucket = Bucket::new();
    let writer = bucket.serve().await;
    writer.link.hold(Verb::Put, "lease");
    bucket.skew.store(60, SeqCst);
    assert_waits(writer.stat(ROOT)).await;
    writer.link.mend();
    writer.stat(ROOT).await;
}

#[tokio::test(start_paused = true)]
async fn only_a_dead_writers_state_directory_spares_the_wait() {
    let (bucket, dir) = (Bucket::new(), tempfile::tempdir().unwrap());
    let (first, link) = bucket.stand_by(with_state(&dir)).await;
    let store = first.try_promote().await.unwrap().unwrap();
    let (second, second_link) = bucket.stand_by(with_state(&dir)).await;
    assert!(second.try_promote().await.unwrap().is_none());
    assert!(first.try_promote().await.unwrap().is_none());

    drop(first);
    assert!(second.try_promote().await.unwrap().is_none(), "the store outlives its standby");

    let kill = async |store: BucketStore, link: Link| {
        link.cut();
        store.volume.lease.as_ref().unwrap().release().await;
    };
    kill(store, link).await;
    kill(second.try_promote().await.unwrap().unwrap(), second_link).await;
    drop(second);
    let _elsewhere = bucket.serve().await;
    assert!(bucket.stand_by(with_state(&dir)).await.0.try_promote().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_lease_of_format_1_or_a_damaged_one_is_waited_out() {
    const LEASE: &str = "pacenfs lease 1\nrun 0000000000000000000000000000002a\nseat -\n\
                         replaces -\ncount 7\n";
    let holder = crate::layout::Holder::decode(LEASE.as_bytes()).unwrap();
    assert_eq!((holder.run, holder.count, &*holder.encode()), (Some(42), 7, LEASE));
    for text in [LEASE, "damaged"] {
        let bucket = Bucket::new();
        let (standby, _) = bucket.stand_by(BucketConfig::default()).await;
        bucket.objects.put(&"prefix/lease".into(), text.into()).await.unwrap();
        let began = Instant::now();
        standby.promote().await.unwrap();
        assert!((10 * SECOND..TAKEOVER).contains(&began.elapsed()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_has_the_lock_holders() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    server.store.keep_lock_holders(7, "list".into()).await.unwrap();
    let server = bucket.replace(server).await;
    assert_eq!(server.store.lock_holders(7), Some("list".into()));
    assert_eq!(server.store.lock_holders(8), Some(Bytes::new()));
    assert_eq!(bucket.follow().await.store.lock_holders(7), None);
}

#[tokio::test(start_paused = true)]
async fn calls_are_recalled_with_their_changes_for_six_minutes_of_serving() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let (store, initial) = (&server.store, SetAttributes::default().with_mode(0o644));
    let by = |number| server.caller.clone().with_call(CallId([number; 16]));
    let [a, b, c] = ["a", "b", "c"].map(name);
    let made = store.create(&by(0), ROOT, &a, NewFile::Regular, &initial).await.unwrap().id;
    store.set_attributes(&by(1), made, &initial).await.unwrap();
    store.set_acl(&by(7), made, AclKind::Access, None).await.unwrap();
    store.link(&by(2), made, ROOT, &b).await.unwrap();
    store.rename(&by(3), ROOT, &b, ROOT, &c).await.unwrap();
    store.remove(&by(4), ROOT, &c).await.unwrap();
    assert_eq!(store.remove(&by(5), ROOT, &c).await, Err(Error::NotFound));
    server.commit(ROOT).await.unwrap();
    server.link.cut();
    store.remove(&by(6), ROOT, &a).await.unwrap();
    sleep(30 * MINUTE).await;

    let server = bucket.serve().await;
    let recall = async |number| server.store.recall(&server.caller, CallId([number; 16])).await;
    sleep(7 * MINUTE).await;
    assert_eq!(recall(0).await, Ok(Some(Recalled::new(Some(made)))));
    for number in 1..=7 {
        let was_kept = !matches!(number, 5 | 6);
        assert_eq!(recall(number).await, Ok(was_kept.then_some(Recalled::new(None))));
    }
    sleep(6 * MINUTE).await;
    assert_eq!(recall(0).await, Ok(None));
    let all = Key::Call(0, CallId([0; 16])).through(Key::Call(u64::MAX, CallId([0; 16])));
    assert!(server.bucket_store.volume.index.rows(all, 1).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_writer_recalls_its_own_calls_in_their_period_and_the_next() {
    let server = Bucket::new().serve().await;
    let id = |number: u8| CallId(std::array::from_fn(|at| number * 16 + at as u8));
    sleep(MINUTE).await;
    for latest in 0..4 {
        let caller = server.caller.clone().with_call(id(latest));
        server.store.set_attributes(&caller, ROOT, &SetAttributes::default()).await.unwrap();
        for number in 0..5 {
            let found = server.store.recall(&caller, id(number)).await.unwrap();
            assert_eq!(found.is_some(), number == latest || number + 1 == latest);
        }
        sleep(6 * MINUTE).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_moved_is_recalled_under_its_new_id_alone_even_after_a_crash() {
    for age in [MINUTE, 7 * MINUTE] {
        let bucket = Bucket::new();
        let server = bucket.serve().await;
        let [from, to, unknown, other] = [1, 2, 3, 4].map(|number| CallId([number; 16]));
        let (by, initial) = (server.caller.clone().with_call(from), SetAttributes::default());
        let made = server.store.create(&by, ROOT, &name("a"), NewFile::Directory, &initial).await;
        sleep(age).await;
        server.store.move_call(&server.caller, unknown, other).await.unwrap();
        server.store.move_call(&server.caller, from, to).await.unwrap();
        server.link.cut();

        let server = bucket.serve().await;
        let recall = async |call| server.store.recall(&server.caller, call).await.unwrap();
        assert_eq!(recall(to).await, Some(Recalled::new(Some(made.unwrap().id))));
        assert_eq!((recall(from).await, recall(other).await), (None, None));
    }
}
