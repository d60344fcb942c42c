//! The index keeps working under load, and whatever the date.

use tokio::time::Instant;

use super::*;

/// Each ends in a new table of the index. Returns the longest that one took.
async fn make_tables(server: &Server, prefix: &str, count: usize) -> Duration {
    let mut longest = Duration::ZERO;
    for number in 0..count {
        let began = Instant::now();
        server.file(&format!("{prefix}{number}")).await;
        server.bucket_store.volume.index.shorten_log().await.unwrap();
        longest = longest.max(began.elapsed());
    }
    longest
}

#[tokio::test(start_paused = true)]
async fn compaction_keeps_up_with_a_burst_after_a_rest_and_then_rests_again() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    sleep(7 * MINUTE).await;
    let longest = make_tables(&server, "f", 120).await;
    assert!(longest < Duration::from_secs(5), "{longest:?}");
    // Until the old tables have been deleted.
    sleep(60 * MINUTE).await;
    server.link.requests();
    sleep(30 * MINUTE).await;
    let requests = server.link.requests().len();
    assert!(requests <= 30 * 20, "{requests}");
}

#[tokio::test(start_paused = true)]
async fn a_writer_with_a_date_in_the_future_locks_out_nobody() {
    // The date is in the log, in a table, or in the record of a compaction too.
    for tables in [0, 1, 12] {
        let bucket = Bucket::new();
        bucket.skew.store(10 * 365 * 86_400, SeqCst);
        let server = bucket.serve().await;
        let id = server.save("f", b"data").await;
        make_tables(&server, "early", tables).await;
        sleep(MINUTE / 6).await;
        bucket.skew.store(0, SeqCst);

        let server = bucket.replace(server).await;
        make_tables(&server, "late", 40).await;
        server.save("g", b"more").await;
        assert_eq!(bucket.follow().await.contents(id).await, b"data");
        assert_eq!(bucket.replace(server).await.contents(id).await, b"data");
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_with_a_date_far_in_the_past_still_deletes_its_old_log() {
    for is_new in [true, false] {
        let mut bucket = Bucket::new();
        if !is_new {
            bucket.serve().await.bucket_store.close().await.unwrap();
        }
        bucket.start.0 -= Duration::from_secs(10 * 365 * 86_400);
        let server = bucket.serve().await;
        make_tables(&server, "f", 3).await;
        sleep(RECLAIMED).await;
        assert!(server.link.count(Verb::Delete, "wal") > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_cache_makes_room_for_a_new_tables_filter() {
    let config = BucketConfig { index_cache_bytes: 64 << 10, ..BucketConfig::default() };
    let server = Bucket::new().serve_with(config).await;
    let index = &server.bucket_store.volume.index;
    let long_name = |number: u32| format!("{number:0>200}");
    for numbers in [0..200, 200..400] {
        for number in numbers {
            server.file(&long_name(number)).await;
        }
        index.shorten_log().await.unwrap();
        server.link.requests();
        for number in 0..200 {
            assert_eq!(
                server.named(&format!("{}-", long_name(number))).await,
                Err(Error::NotFound)
            );
        }
        let requests = server.link.count(Verb::Get, "compacted");
        assert!(requests < 20, "{requests}");
        // Many small blocks become popular.
        for _ in 0..8 {
            index.rows((Included(b"l".into()), Excluded(b"m".into())), 400).await.unwrap();
            index.rows((Included(b"n".into()), Excluded(b"o".into())), 400).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_writer_leaves_its_successor_a_short_log() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    for number in 0..600 {
        server.commit(server.file(&number.to_string()).await).await.unwrap();
    }
    let requests = bucket.replace(server).await.link.requests();
    let read = requests.iter().filter(|request| request.is(Verb::Get, "wal"));
    assert!(BTreeSet::from_iter(read.map(|request| &request.path)).len() < 300);
}

#[tokio::test(start_paused = true)]
async fn a_log_does_not_grow_through_writers_that_do_not_last() {
    let bucket = Bucket::new();
    let mut server = bucket.serve().await;
    for round in 0..4 {
        for number in 0..50 {
            server.commit(server.file(&format!("{round}-{number}")).await).await.unwrap();
        }
        server = bucket.replace(server).await;
    }
    let requests = server.link.requests();
    let read = requests.iter().filter(|request| request.is(Verb::Get, "wal"));
    let files = BTreeSet::from_iter(read.map(|request| &request.path)).len();
    assert!(files < 100, "{files}");
}

#[tokio::test(start_paused = true)]
async fn files_that_were_made_together_share_the_requests_that_remove_them() {
    const FILES: usize = 2000;
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    for number in 0..FILES {
        server.file(&format!("{number:04}")).await;
    }
    server.bucket_store.volume.index.shorten_log().await.unwrap();
    let server = bucket.replace(server).await;
    server.link.requests();
    for number in 0..FILES {
        server.remove(ROOT, &format!("{number:04}")).await.unwrap();
    }
    let requests = server.link.count(Verb::Get, "compacted");
    assert!(requests < FILES / 100, "{requests}");
}
