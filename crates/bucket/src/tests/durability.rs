//! What is acknowledged survives crashes, outages and a second writer.

use std::pin::pin;

use pacenfs_store::NewFile;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_commit_waits_for_the_object_and_then_for_the_log() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.file("f").await;
    for (folder, bytes) in [("data", b"first"), ("wal", b"later")] {
        server.link.hold(Verb::Put, folder);
        server.write(id, 0, bytes).await.unwrap();
        let mut commit = pin!(server.commit(id));
        assert_waits(&mut commit).await;
        assert_waits(server.commit(id)).await;
        server.link.mend();
        assert_eq!(commit.await, Ok(()));
    }
    assert_eq!(bucket.replace(server).await.contents(id).await, b"later");
}

#[tokio::test(start_paused = true)]
async fn a_commit_of_data_that_was_cut_or_removed_waits_for_that_change() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let (cut, removed) = (server.save("cut", b"old").await, server.save("removed", b"old").await);
    server.link.hold(Verb::Put, "wal");
    server.write(removed, 0, b"new").await.unwrap();
    server.resize(cut, 0).await;
    server.remove(ROOT, "removed").await.unwrap();
    assert_waits(server.store.commit(&server.caller, cut, ByteRange::at(0, 3))).await;
    assert_waits(server.commit(removed)).await;
    server.link.mend();
    assert_eq!(server.commit(removed).await, Err(Error::Stale));
}

const BLOCK: usize = 1000;
/// The second lies across the end of a chunk.
const PLACES: [u64; 3] = [0, CHUNK - 500, 3 * CHUNK];

/// The last round whose changes were acknowledged.
#[derive(Default)]
struct Acknowledged {
    blocks: [u8; PLACES.len()],
    token: u8,
}

async fn work(server: &Server, id: FileId, acknowledged: &mut Acknowledged) {
    for round in 2..=3 {
        for place in PLACES {
            server.write(id, place, &[round; BLOCK]).await.unwrap();
        }
        for (index, place) in PLACES.into_iter().enumerate() {
            let range = ByteRange::at(place, BLOCK as u64);
            server.store.commit(&server.caller, id, range).await.unwrap();
            acknowledged.blocks[index] = round;
        }
        let (old, new) = (format!("token{}", round - 1), format!("token{round}"));
        server.rename((ROOT, &old), (ROOT, &new)).await.unwrap();
        server.commit(ROOT).await.unwrap();
        acknowledged.token = round;
        server.save("scratch", b"gone soon").await;
        server.remove(ROOT, "scratch").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_write_keeps_what_was_acknowledged_and_leaks_nothing() {
    for survived in 0.. {
        let bucket = Bucket::with_small_files();
        let server = bucket.serve().await;
        let id = server.file("f").await;
        for place in PLACES {
            server.write(id, place, &[1; BLOCK]).await.unwrap();
        }
        server.file("token1").await;
        server.commit(id).await.unwrap();

        let mut puts = 0;
        server.link.spoil(move |request| {
            puts += usize::from(request.verb == Verb::Put);
            (puts > survived).then_some(Fault::Hold)
        });
        let mut acknowledged = Acknowledged { blocks: [1; 3], token: 1 };
        let is_finished = timeout(MINUTE / 4, work(&server, id, &mut acknowledged)).await.is_ok();

        let server = bucket.replace(server).await;
        bucket.assert_tidy(&server).await;
        for (place, least) in PLACES.into_iter().zip(acknowledged.blocks) {
            let block = server.read(id, place, BLOCK).await;
            let is_kept =
                block.len() == BLOCK && block.iter().all(|byte| (least..=3).contains(byte));
            assert!(is_kept, "after {survived} writes, round {least} is lost at {place}");
        }
        let mut tokens = Vec::new();
        for round in 1..=3 {
            tokens.extend(server.named(&format!("token{round}")).await.map(|_| round));
        }
        assert!(
            matches!(tokens[..], [round] if round >= acknowledged.token),
            "{survived}: {tokens:?}"
        );
        if is_finished {
            return assert!(survived > 15, "only {survived} points were tried");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_leaves_no_zeros_where_data_was_only_buffered() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.save("f", b"kept").await;
    server.write(id, 4, b" and lost").await.unwrap();
    server.rename((ROOT, "f"), (ROOT, "g")).await.unwrap();
    server.commit(ROOT).await.unwrap();
    assert_eq!(bucket.replace(server).await.contents(id).await, b"kept");
}

#[tokio::test(start_paused = true)]
async fn a_successor_has_the_same_ids_and_key_and_never_reuses_an_id_that_a_crash_forgot() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let (key, id) = (server.store.capabilities().handle_key, server.save("f", b"data").await);
    let attributes = server.stat(id).await;
    server.link.cut();
    let forgotten = server.file("forgotten").await;

    let server = bucket.replace(server).await;
    assert!(key.is_some() && server.store.capabilities().handle_key == key);
    assert_eq!(server.stat(id).await, attributes);
    assert_eq!(server.file("new").await.inode, forgotten.inode);
    assert_eq!(server.store.attributes(&server.caller, forgotten).await, Err(Error::Stale));
    assert!(Bucket::new().serve().await.store.capabilities().handle_key != key);
}

#[tokio::test(start_paused = true)]
async fn closing_keeps_what_was_never_committed() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.file("f").await;
    server.write(id, 0, b"unstable").await.unwrap();
    assert_eq!(server.bucket_store.close().await, Ok(()));
    assert_eq!(server.write(id, 0, b"late").await, Err(Error::TryLater));
    assert_eq!(bucket.replace(server).await.contents(id).await, b"unstable");
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_an_hour_delays_calls_and_loses_nothing() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let (old, id) = (server.save("old", b"cold").await, server.file("f").await);
    server.link.spoil(|_| Some(Fault::Refuse));
    server.write(id, 0, b"patient").await.unwrap();
    {
        let mut calls = pin!(async { tokio::join!(server.commit(id), server.contents(old)) });
        assert!(timeout(60 * MINUTE, &mut calls).await.is_err());
        server.link.mend();
        assert_eq!(calls.await, (Ok(()), b"cold".into()));
    }
    assert_eq!(bucket.replace(server).await.contents(id).await, b"patient");
}

#[tokio::test(start_paused = true)]
async fn refused_requests_and_lost_replies_change_nothing() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let mut random = fastrand::Rng::with_seed(3);
    server.link.spoil(move |_| {
        [Fault::Refuse, Fault::LoseReply, Fault::Conflict].get(random.usize(..4)).copied()
    });
    let mut files = Vec::new();
    for seed in 0..12 {
        let bytes = pattern(3 * MIB + 5, seed);
        files.push((server.save(&seed.to_string(), &bytes).await, bytes));
    }
    for (id, bytes) in &files {
        server.store.read_ahead(*id, ByteRange::ALL);
        sleep(MINUTE).await;
        assert!(server.contents(*id).await == *bytes);
    }
    let server = bucket.replace(server).await;
    bucket.assert_tidy(&server).await;
    for (id, bytes) in &files {
        assert!(server.contents(*id).await == *bytes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fenced_writer_acknowledges_nothing_more() {
    let bucket = Bucket::new();
    let first = bucket.serve().await;
    let id = first.save("f", b"before").await;
    first.write(id, 0, b"zombie").await.unwrap();
    let second = bucket.serve().await;
    assert_eq!(first.commit(id).await, Err(Error::TryLater));
    assert_eq!(first.bucket_store.ended().await, BucketError::Fenced);
    assert_eq!(first.named("f").await, Err(Error::TryLater));
    assert_eq!(first.make(ROOT, "d", NewFile::Directory).await, Err(Error::TryLater));
    assert_eq!(first.bucket_store.close().await, Err(BucketError::Fenced));

    assert_eq!(second.contents(id).await, b"before");
    bucket.assert_tidy(&second).await;
    assert_eq!(bucket.replace(second).await.contents(id).await, b"before");
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_was_cut_off_for_hours_is_still_fenced() {
    let bucket = Bucket::new();
    let first = bucket.serve().await;
    let (id, doomed) = (first.save("f", b"before").await, first.save("doomed", b"needed").await);
    first.link.spoil(|_| Some(Fault::Hold));
    first.remove(ROOT, "doomed").await.unwrap();
    first.write(id, 0, b"zombie").await.unwrap();
    let second = bucket.serve().await;
    for round in 0..12 {
        second.save(&round.to_string(), b"new").await;
        sleep(10 * MINUTE).await;
    }
    // It learns nothing from the manifests or the lease, so only the conditions on its writes can stop it.
    let tells = |path: &str| path.contains("manifest") || path.contains("lease");
    first.link.spoil(move |request| tells(&request.path).then_some(Fault::Hold));
    assert_eq!(first.commit(id).await, Err(Error::TryLater));
    sleep(RECLAIMED).await;
    assert_eq!(second.contents(id).await, b"before");
    assert_eq!(second.contents(doomed).await, b"needed");
}
