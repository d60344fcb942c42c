//! Files keep their bytes on the way through buffers, objects, rewrites and the cache.

use std::pin::pin;

use object_store::ObjectStoreExt;
use pacenfs_store::NewFile;

use super::*;
use crate::write::MAX_BATCH;

#[tokio::test(start_paused = true)]
async fn random_changes_amid_uploads_agree_with_a_vector() {
    // Around the end of the first chunk, and around the most that the index takes.
    random_changes(Bucket::new(), CHUNK - 100_000, 200_000).await;
    random_changes(Bucket::with_small_files(), 0, 33_000).await;
}

async fn random_changes(bucket: Bucket, base: u64, window: usize) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut server = bucket.serve().await;
    let (id, mut model) = (server.file("f").await, Vec::new());
    server.resize(id, base).await;
    for step in 0..3000 {
        let (at, length) = (random.usize(..window), 1 << random.usize(..12));
        match random.u16(..1000) {
            0..4 => {
                model.resize(at, 0);
                server.resize(id, base + at as u64).await;
            }
            4..6 => {
                server.commit(id).await.unwrap();
                server = bucket.replace(server).await;
            }
            // Left unfinished, so that the next steps meet its uploads under way.
            6..200 => {
                drop(timeout(Duration::from_millis(random.u64(..70)), server.commit(id)).await)
            }
            _ => {
                let bytes = pattern(length, step as u8);
                model.resize(model.len().max(at + length), 0);
                model[at..at + length].copy_from_slice(&bytes);
                server.write(id, base + at as u64, &bytes).await.unwrap();
            }
        }
        if step % 16 == 0 {
            assert!(server.read(id, base, 2 * window).await == model, "step {step}");
        }
    }
    server.commit(id).await.unwrap();
    let server = bucket.replace(server).await;
    bucket.assert_tidy(&server).await;
    assert!(server.read(id, base, 2 * window).await == model);
}

#[tokio::test(start_paused = true)]
async fn data_that_is_cut_during_its_upload_does_not_come_back() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.save("f", b"public").await;
    server.link.hold(Verb::Put, "data");
    server.write(id, 0, b"secret").await.unwrap();
    assert_waits(server.commit(id)).await;
    server.resize(id, 2).await;
    server.write(id, 4, b"!").await.unwrap();
    assert_eq!(server.contents(id).await, b"se\0\0!");
    server.link.mend();
    server.commit(id).await.unwrap();
    assert_eq!(bucket.replace(server).await.contents(id).await, b"se\0\0!");
}

#[tokio::test(start_paused = true)]
async fn a_file_of_more_chunks_than_a_batch_is_cut_and_removed() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let (id, chunks) = (server.file("f").await, 2 * MAX_BATCH as u64 + 20);
    for index in 0..chunks {
        server.write(id, index * CHUNK, b"xy").await.unwrap();
    }
    server.commit(id).await.unwrap();
    sleep(2 * MINUTE).await;
    let last = MAX_BATCH as u64 + 5;
    server.resize(id, last * CHUNK + 1).await;
    assert_eq!(server.stat(id).await.size, last * CHUNK + 1);
    server.resize(id, chunks * CHUNK).await;
    assert_eq!(server.stat(id).await.used, 2 * last + 1);
    assert_eq!(server.read(id, last * CHUNK, 2).await, b"x\0");
    server.remove(ROOT, "f").await.unwrap();
    bucket.assert_tidy(&server).await;
    assert_eq!(bucket.data_bytes().await, 0);
}

#[tokio::test(start_paused = true)]
async fn writers_wait_when_the_buffers_are_full() {
    let config = BucketConfig { buffer_bytes: 4 * CHUNK, ..BucketConfig::default() };
    let bucket = Bucket::new();
    let server = bucket.serve_with(config).await;
    let (id, block) = (server.file("f").await, pattern(MIB, 0));
    server.link.hold(Verb::Put, "data");
    // No chunk fills, and nobody commits.
    let mut writes = pin!(async {
        for index in 0..80 {
            server.write(id, index * CHUNK, &block).await.unwrap();
        }
    });
    assert_waits(&mut writes).await;
    assert_eq!(server.stat(id).await.used, 4 * CHUNK);
    server.link.mend();
    timeout(MINUTE, writes).await.unwrap();
    assert!(server.read(id, 0, MIB).await == block);
}

#[tokio::test(start_paused = true)]
async fn the_size_limit_gives_no_space_until_something_is_removed() {
    let config = BucketConfig { size_limit: Some(100_000 + 2 * 1024), ..BucketConfig::default() };
    let bucket = Bucket::new();
    let server = bucket.serve_with(config.clone()).await;
    let (first, second) = (server.file("first").await, server.file("second").await);
    for _ in 0..10 {
        assert_eq!(server.write(first, 0, &[1; 40_000]).await, Ok(40_000));
    }
    assert_eq!(server.write(second, 0, &[2; 70_000]).await, Ok(60_000));
    server.bucket_store.close().await.unwrap();

    let server = bucket.serve_with(config).await;
    assert_eq!(server.store.space(&server.caller, ROOT).await.unwrap().free_bytes, 0);
    assert_eq!(server.write(second, 60_000, b"more").await, Err(Error::NoSpace));
    assert_eq!(server.make(ROOT, "d", NewFile::Directory).await, Err(Error::NoSpace));
    server.remove(ROOT, "first").await.unwrap();
    assert_eq!(server.write(second, 60_000, &[2; 40_000]).await, Ok(40_000));
}

#[tokio::test(start_paused = true)]
async fn a_missing_or_short_object_is_an_error_and_never_zeros() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let (missing, short) =
        (server.save("a", b"data").await, server.save("b", &pattern(2 * MIB, 0)).await);
    let objects = bucket.list("data").await;
    bucket.objects.delete(&objects[0].location).await.unwrap();
    bucket.objects.put(&objects[1].location, "cut".into()).await.unwrap();
    for (id, offset) in [(missing, 0), (short, 0), (short, MIB as u64)] {
        assert_eq!(server.store.read(&server.caller, id, offset, 2).await, Err(Error::Io));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flipped_byte_or_a_swapped_object_is_an_error_and_the_rest_can_be_read() {
    let bucket = Bucket::new();
    let mut server = bucket.serve().await;
    let bytes = pattern(2 * MIB + 5, 0);
    let ids = [server.save("a", &bytes).await, server.save("b", &pattern(bytes.len(), 1)).await];
    let objects = bucket.list("data").await;
    let whole = bucket.objects.get(&objects[0].location).await.unwrap().bytes().await.unwrap();
    // Data, a checksum, the middle of a request, and the short last block.
    for (at, bad) in [(5000, 0), (65_537, 0), (MIB + 9999, 1), (whole.len() - 5, 2)] {
        let mut damaged = whole.to_vec();
        damaged[at] ^= 1;
        bucket.objects.put(&objects[0].location, damaged.into()).await.unwrap();
        server = bucket.replace(server).await;
        server.store.read_ahead(ids[0], ByteRange::at(0, CHUNK));
        for (index, block) in bytes.chunks(MIB).enumerate() {
            let read = server.store.read(&server.caller, ids[0], (index * MIB) as u64, MIB as u32);
            let expected = if index == bad { Err(Error::Io) } else { Ok(block.to_vec().into()) };
            assert!(read.await == expected, "block {index}, with damage at {at}");
        }
    }
    bucket.objects.put(&objects[1].location, whole.into()).await.unwrap();
    assert_eq!(server.store.read(&server.caller, ids[1], 0, 9).await, Err(Error::Io));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_file_is_found_by_its_path() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let outer = server.make(ROOT, "outer", NewFile::Directory).await.unwrap();
    let inner = server.make(outer, "inner", NewFile::Directory).await.unwrap();
    let id = server.save("f", b"data").await;
    server.rename((ROOT, "f"), (inner, "g")).await.unwrap();
    bucket.objects.delete(&bucket.list("data").await[0].location).await.unwrap();
    assert_eq!(server.store.read(&server.caller, id, 0, 4).await, Err(Error::Io));
    sleep(MINUTE).await;
    let reported = server.bucket_store.volume.last_damaged.lock().await.clone();
    assert_eq!(reported, Some((id.inode, b"/outer/inner/g".into())));
}

#[tokio::test(start_paused = true)]
async fn uploads_that_keep_failing_count_as_an_outage() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.file("f").await;
    server.link.spoil(|request| request.is(Verb::Put, "data").then_some(Fault::Refuse));
    server.write(id, 0, b"data").await.unwrap();
    assert_waits(server.commit(id)).await;
    assert!(!server.bucket_store.is_reachable());
    server.link.mend();
    server.commit(id).await.unwrap();
    assert!(server.bucket_store.is_reachable());
}
