//! Objects go when nothing needs them, and not before.

use std::pin::pin;

use object_store::ObjectStoreExt;

use super::*;

#[tokio::test(start_paused = true)]
async fn removed_replaced_overwritten_and_cut_data_goes_after_a_while() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let bytes = pattern(2 * MIB, 0);
    let (overwritten, cut) =
        (server.save("overwritten", &bytes).await, server.save("cut", &bytes).await);
    server.save("removed", &bytes).await;
    server.save("replaced", &bytes).await;
    // Just before a round of reclaiming begins.
    sleep(9 * MINUTE).await;
    server.remove(ROOT, "removed").await.unwrap();
    server.rename((ROOT, "cut"), (ROOT, "replaced")).await.unwrap();
    server.resize(cut, 10).await;
    server.write(overwritten, 5, &bytes[5..]).await.unwrap();
    server.commit(overwritten).await.unwrap();

    sleep(10 * MINUTE).await;
    assert_eq!(server.link.count(Verb::Delete, "data"), 0);
    bucket.assert_tidy(&server).await;
    assert_eq!(server.contents(cut).await, bytes[..10]);
    assert!(server.contents(overwritten).await == bytes);
    // Five bytes keep the overwritten file's first object, as half of what its chunk stores is live.
    assert_eq!(bucket.data_bytes().await, 4 * MIB as u64 - 5 + 10);
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_synced_line_by_line_ends_up_in_few_objects() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let (id, bytes) = (server.file("log").await, pattern(200 * 50, 0));
    for (index, line) in bytes.chunks(50).enumerate() {
        server.write(id, index as u64 * 50, line).await.unwrap();
        server.commit(id).await.unwrap();
    }
    bucket.assert_tidy(&server).await;
    assert!(bucket.list("data").await.len() <= 64);
    assert_eq!(server.contents(id).await, bytes);
}

#[tokio::test(start_paused = true)]
async fn an_object_stays_until_the_change_that_drops_it_is_durable() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.save("f", b"needed").await;
    server.link.spoil(|request| (request.verb == Verb::Put).then_some(Fault::Hold));
    server.remove(ROOT, "f").await.unwrap();
    sleep(RECLAIMED).await;
    assert_eq!(bucket.replace(server).await.contents(id).await, b"needed");
}

#[tokio::test(start_paused = true)]
async fn the_object_of_a_file_that_was_removed_during_its_upload_goes() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.file("f").await;
    server.link.hold(Verb::Put, "data");
    server.write(id, 0, b"late").await.unwrap();
    assert_waits(server.commit(id)).await;
    server.remove(ROOT, "f").await.unwrap();
    sleep(RECLAIMED).await;
    server.link.mend();
    sleep(MINUTE).await;
    assert_eq!(bucket.data_bytes().await, 4);
    bucket.assert_tidy(&server).await;
    assert_eq!(bucket.data_bytes().await, 0);
}

#[tokio::test(start_paused = true)]
async fn the_search_for_orphans_spares_unfinished_uploads_and_foreign_objects() {
    let bucket = Bucket::new();
    let server = bucket.replace(bucket.serve().await).await;
    let (id, foreign) = (server.file("f").await, Path::from("prefix/data/notes"));
    bucket.objects.put(&foreign, "mine".into()).await.unwrap();
    server.link.spoil(|request| request.is(Verb::Put, "data").then_some(Fault::LoseReply));
    server.write(id, 0, b"unnamed").await.unwrap();
    assert!(timeout(RECLAIMED, server.commit(id)).await.is_err());
    server.link.mend();
    server.commit(id).await.unwrap();
    sleep(RECLAIMED).await;
    assert_eq!(server.link.count(Verb::Delete, "data"), 0);
    assert_eq!(server.contents(id).await, b"unnamed");
}

#[tokio::test(start_paused = true)]
async fn a_read_that_outlasts_its_object_gets_the_newer_data() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.save("f", b"old").await;
    server.link.hold(Verb::Get, "data");
    let mut read = pin!(server.contents(id));
    assert_waits(&mut read).await;
    server.write(id, 0, b"new").await.unwrap();
    server.commit(id).await.unwrap();
    bucket.assert_tidy(&server).await;
    server.link.mend();
    assert_eq!(read.await, b"new");
}
