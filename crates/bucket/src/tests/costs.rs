//! How many requests things take. docs/buckets.md has these numbers.

use futures_util::future::join_all;
use tokio::time::Instant;

use super::service::LATENCY;
use super::*;

#[tokio::test(start_paused = true)]
async fn an_idle_server_makes_a_few_requests_a_minute() {
    let bucket = Bucket::new();
    let writer = bucket.serve().await;
    println!("requests to start: {}", writer.link.requests().len());
    writer.save("f", b"data").await;
    let servers = [writer, bucket.follow().await];
    sleep(RECLAIMED).await;
    servers.iter().for_each(|server| drop(server.link.requests()));
    sleep(60 * MINUTE).await;
    let counts = servers.map(|server| server.link.requests().len());
    println!("requests in an hour, of a writer and a follower: {counts:?}");
    assert!(counts[0] <= 20 * 60 && counts[1] <= 8 * 60, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_stream_takes_one_request_for_each_chunk_each_way() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let (id, block) = (server.file("f").await, pattern(MIB, 0));
    server.link.requests();
    for index in 0..32 {
        server.write(id, index * MIB as u64, &block).await.unwrap();
    }
    sleep(MINUTE / 10).await;
    let requests = server.link.requests();
    assert_eq!(requests.iter().filter(|request| request.is(Verb::Put, "data")).count(), 4);
    server.commit(id).await.unwrap();
    assert_eq!((server.link.count(Verb::Put, "data"), server.link.count(Verb::Put, "wal")), (0, 1));

    let started = Instant::now();
    server.store.read_ahead(id, ByteRange::at(0, CHUNK));
    sleep(LATENCY / 2).await;
    for index in 0..32 {
        assert!(server.read(id, index * MIB as u64, MIB).await == block);
    }
    assert_eq!(server.link.count(Verb::Get, "data"), 4);
    assert!(started.elapsed() < 2 * LATENCY);
}

#[tokio::test(start_paused = true)]
async fn the_cache_is_bounded() {
    let config = BucketConfig { cache_bytes: 5 << 19, ..BucketConfig::default() };
    let bucket = Bucket::new();
    let server = bucket.serve_with(config).await;
    let id = server.save("f", &pattern(3 * MIB, 0)).await;
    for (block, requests) in [(0, 1), (1, 2), (0, 2), (2, 3), (0, 3), (1, 4)] {
        server.read(id, block * MIB as u64, 10).await;
        assert_eq!(server.link.count(Verb::Get, "data"), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ranged_commit_uploads_only_its_chunks() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.file("f").await;
    for index in 0..10 {
        server.write(id, index * CHUNK, b"page").await.unwrap();
    }
    server.link.requests();
    server.store.commit(&server.caller, id, ByteRange::at(3 * CHUNK, CHUNK)).await.unwrap();
    assert_eq!((server.link.count(Verb::Put, "data"), server.link.count(Verb::Put, "wal")), (1, 1));
    assert_eq!(bucket.replace(server).await.read(id, 3 * CHUNK, 9).await, b"page");
}

#[tokio::test(start_paused = true)]
async fn concurrent_changes_share_a_write_of_the_log() {
    let bucket = Bucket::new();
    let server = &bucket.serve().await;
    server.link.requests();
    let create =
        |index: u32| async move { server.commit(server.file(&index.to_string()).await).await };
    assert!(join_all((0..100).map(create)).await.iter().all(Result::is_ok));
    assert!(server.link.count(Verb::Put, "wal") <= 2);
}

#[tokio::test(start_paused = true)]
async fn sixteen_clients_unpack_small_files_with_under_half_a_put_each() {
    const FILES: u64 = 20;
    let bucket = Bucket::with_small_files();
    let server = &bucket.serve().await;
    server.link.requests();
    let unpack = |client: u64| async move {
        // As tar through Linux's client: CREATE, a stable WRITE, and two SETATTRs.
        let reply = || sleep(Duration::from_millis(1));
        sleep(Duration::from_millis(client * 3)).await;
        for number in 0..FILES {
            let id = server.file(&format!("{client}-{number}")).await;
            server.commit(id).await.unwrap();
            reply().await;
            server.write(id, 0, &pattern(5000, 0)).await.unwrap();
            for _ in 0..2 {
                server.commit(id).await.unwrap();
                reply().await;
                let mode = pacenfs_store::SetAttributes::default().with_mode(0o640);
                server.store.set_attributes(&server.caller, id, &mode).await.unwrap();
            }
            server.commit(id).await.unwrap();
            reply().await;
        }
    };
    let began = Instant::now();
    join_all((0..16).map(unpack)).await;
    let puts = server.link.requests().iter().filter(|request| request.verb == Verb::Put).count();
    println!("PUTs for {} small files: {puts}, in {:?}", 16 * FILES, began.elapsed());
    assert!((puts as u64) < 16 * FILES / 2, "{puts}");
    assert_eq!(bucket.list("data").await, []);
}

#[tokio::test(start_paused = true)]
async fn a_listing_fetches_its_files_attributes_in_a_few_requests() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    for number in 0..600 {
        server.file(&number.to_string()).await;
    }
    server.bucket_store.close().await.unwrap();
    let server = bucket.serve().await;
    server.link.requests();
    let listing = pacenfs_store::Listing::new(pacenfs_store::Cookie::START, 600, true);
    let page = server.store.read_dir(&server.caller, ROOT, listing).await.unwrap();
    assert_eq!(page.entries.iter().filter_map(|entry| entry.attributes).count(), 600);
    let requests = server.link.count(Verb::Get, "compacted");
    assert!(requests <= 6, "{requests}");
}
