//! Read-only servers beside a writer.

use std::pin::pin;

use pacenfs_store::NewFile;

use super::*;
use crate::engine::FOLLOW_INTERVAL;

const LAG: Duration = FOLLOW_INTERVAL.saturating_add(Duration::from_secs(1));

#[tokio::test(start_paused = true)]
async fn followers_keep_up_through_a_failover_and_write_nothing() {
    let bucket = Bucket::new();
    let mut writer = bucket.serve().await;
    let id = writer.save("f", b"0").await;
    let followers = [bucket.follow().await, bucket.follow().await];
    for round in 1..=40 {
        if round == 20 {
            writer = bucket.replace(writer).await;
        }
        writer.write(id, 0, &[round]).await.unwrap();
        writer.commit(id).await.unwrap();
        sleep(LAG).await;
        for follower in &followers {
            assert_eq!(follower.contents(id).await, [round]);
            assert!(follower.bucket_store.is_reachable());
        }
        sleep(MINUTE).await;
    }
    for follower in &followers {
        assert!(follower.store.capabilities().handle_key == writer.store.capabilities().handle_key);
        assert_eq!(follower.write(id, 0, b"no").await, Err(Error::ReadOnly));
        assert_eq!(follower.make(ROOT, "no", NewFile::Regular).await, Err(Error::ReadOnly));
        assert_eq!(follower.bucket_store.close().await, Ok(()));
        assert!(
            follower
                .link
                .requests()
                .iter()
                .all(|request| matches!(request.verb, Verb::Get | Verb::List))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_lags_by_minutes_still_reads_what_it_sees() {
    let bucket = Bucket::new();
    let writer = bucket.serve().await;
    let id = writer.save("f", b"old").await;
    let follower = bucket.follow().await;
    sleep(9 * MINUTE).await;
    assert_eq!(follower.stat(id).await.size, 3);
    follower.link.spoil(|request| request.path.contains("manifest").then_some(Fault::Hold));
    writer.remove(ROOT, "f").await.unwrap();
    sleep(9 * MINUTE).await;
    assert_eq!(follower.contents(id).await, b"old");
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_was_cut_off_for_hours_catches_up_without_an_error() {
    let bucket = Bucket::new();
    let writer = bucket.serve().await;
    let id = writer.save("f", b"old").await;
    let follower = bucket.follow().await;
    follower.link.spoil(|_| Some(Fault::Refuse));
    let mut read = pin!(follower.read(id, 0, 3));
    assert_waits(&mut read).await;
    assert!(!follower.bucket_store.is_reachable());
    for _ in 0..20 {
        writer.write(id, 0, b"new").await.unwrap();
        writer.commit(id).await.unwrap();
        sleep(6 * MINUTE).await;
    }
    follower.link.mend();
    assert_eq!(read.await, b"new");
}

/// Its clients would otherwise keep the zeros that they read from the hole.
#[tokio::test(start_paused = true)]
async fn each_commit_moves_the_change_time_that_followers_see_but_not_the_writers() {
    let bucket = Bucket::new();
    let writer = bucket.serve().await;
    let (id, follower) = (writer.save("f", b"").await, bucket.follow().await);
    writer.write(id, 0, b"early").await.unwrap();
    writer.write(id, CHUNK, b"late").await.unwrap();
    let (changed, mut seen) = (writer.stat(id).await.changed, Vec::new());
    for offset in [CHUNK, 0] {
        writer.store.commit(&writer.caller, id, ByteRange::at(offset, 1)).await.unwrap();
        assert_eq!(writer.stat(id).await.changed, changed);
        sleep(LAG).await;
        seen.push(follower.stat(id).await.changed);
    }
    assert!(seen[0] < seen[1] && seen[1] == changed, "{seen:?}");
}

#[tokio::test(start_paused = true)]
async fn a_follower_sees_a_file_only_as_of_a_commit() {
    let bucket = Bucket::new();
    let writer = bucket.serve().await;
    let (old, new) = (pattern(MIB, 0), pattern(2 * CHUNK as usize, 1));
    let (id, follower) = (writer.save("f", &old).await, bucket.follow().await);
    // The second chunk fills and leaves, while the first stays in memory.
    writer.write(id, 5, &new[5..]).await.unwrap();
    writer.rename((ROOT, "f"), (ROOT, "g")).await.unwrap();
    sleep(LAG + MINUTE).await;
    assert_eq!(writer.link.count(Verb::Put, "data"), 2);
    assert!(follower.contents(id).await == old);
    let written = [&old[..5], &new[5..]].concat();
    assert!(writer.contents(id).await == written);

    // A chunk that fills while the commit waits is not part of it.
    let mut is_first = true;
    writer.link.spoil(move |request| {
        is_first &= !request.path.contains("-0000000003-");
        (is_first && request.is(Verb::Put, "data")).then_some(Fault::Hold)
    });
    let mut commit = pin!(writer.commit(id));
    assert_waits(&mut commit).await;
    writer.write(id, 3 * CHUNK, &new[..CHUNK as usize]).await.unwrap();
    commit.await.unwrap();
    sleep(LAG).await;
    assert!(follower.contents(id).await == written);

    writer.remove(ROOT, "g").await.unwrap();
    bucket.assert_tidy(&writer).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_size_shows_no_zeros_in_place_of_unstable_writes() {
    for (size, expected) in [(2, &b"da"[..]), (4, b"data"), (5, b"data\0")] {
        let bucket = Bucket::new();
        let writer = bucket.serve().await;
        let id = writer.file("f").await;
        writer.write(id, 0, b"data").await.unwrap();
        let change = pacenfs_store::SetAttributes::default().with_size(size);
        writer.store.set_attributes(&writer.caller, id, &change).await.unwrap();
        sleep(LAG).await;
        assert_eq!(bucket.follow().await.contents(id).await, expected);
    }
}
