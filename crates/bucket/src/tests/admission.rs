//! What is refused at the start.

use object_store::ObjectStoreExt;

use super::*;

async fn refusal(bucket: &Bucket, fault: Option<Fault>) -> Option<BucketError> {
    let link = Link::new(&bucket.objects);
    link.spoil(move |_| fault);
    bucket.open(&link, &BucketConfig::default()).await.err()
}

async fn holding(path: &str, text: &'static str) -> Bucket {
    let bucket = Bucket::new();
    bucket.objects.put(&path.into(), text.into()).await.unwrap();
    bucket
}

#[tokio::test(start_paused = true)]
async fn a_prefix_that_holds_something_else_is_left_alone() {
    for (path, text, error) in [
        ("prefix/photo.jpg", "", BucketError::Occupied("prefix/photo.jpg".into())),
        ("prefix/pacenfs", "a program", BucketError::Occupied("prefix/pacenfs".into())),
        ("prefix/pacenfs", "pacenfs layout 3\n", BucketError::UnknownLayout(3)),
    ] {
        let bucket = holding(path, text).await;
        assert_eq!(refusal(&bucket, None).await, Some(error));
        assert_eq!(bucket.list("").await.len(), 1);
    }
    for harmless in ["prefix2/photo.jpg", "prefix/probe/left-behind"] {
        assert_eq!(refusal(&holding(harmless, "").await, None).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_without_atomic_conditional_writes_is_refused() {
    for (fault, error) in [
        (Fault::IgnoreCondition, BucketError::NoConditionalWrites("If-None-Match")),
        (Fault::CheckEarly, BucketError::RacyConditionalWrites("If-None-Match")),
        (Fault::Refuse, BucketError::Unavailable("an injected fault".into())),
        (Fault::Hold, BucketError::Unavailable("no answer in 60 s".into())),
    ] {
        let bucket = Bucket::new();
        assert_eq!(refusal(&bucket, Some(fault)).await, Some(error));
        assert_eq!(bucket.list("").await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_rides_out_failures_and_a_limit_of_one_write_a_second_to_a_key() {
    for seed in 0..4 {
        let (bucket, mut random) = (Bucket::new(), fastrand::Rng::with_seed(seed));
        let (link, mut written) = (Link::new(&bucket.objects), BTreeMap::new());
        link.spoil(move |request| {
            let now = tokio::time::Instant::now();
            if request.verb == Verb::Put {
                let last = written.entry(request.path.clone()).or_insert(now - MINUTE);
                if now - *last < Duration::from_secs(1) {
                    return Some(Fault::Refuse);
                }
                *last = now;
            }
            [Fault::Refuse, Fault::LoseReply].get(random.usize(..8)).copied()
        });
        let store = bucket.open(&link, &BucketConfig::default()).await.unwrap();
        Server::new(store, link).save("f", b"data").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_not_atomic_is_refused_before_the_move_from_layout_1() {
    let error = refusal(&fixture::load("layout-1").await, Some(Fault::CheckEarly)).await;
    assert_eq!(error, Some(BucketError::RacyConditionalWrites("If-None-Match")));
}

#[tokio::test(start_paused = true)]
async fn a_later_start_makes_no_racing_writes_to_a_key() {
    let (bucket, has_raced) = (Bucket::new(), Arc::new(AtomicU64::new(0)));
    bucket.serve().await.bucket_store.close().await.unwrap();
    let (link, mut written, raced) =
        (Link::new(&bucket.objects), BTreeMap::new(), has_raced.clone());
    link.spoil(move |request| {
        let now = tokio::time::Instant::now();
        if request.verb == Verb::Put
            && let Some(last) = written.insert(request.path.clone(), now)
        {
            raced.fetch_add((now - last < super::service::LATENCY).into(), SeqCst);
        }
        None
    });
    bucket.open(&link, &BucketConfig::default()).await.unwrap();
    assert_eq!(has_raced.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn data_without_its_index_is_not_taken_for_garbage() {
    for lost in ["index", "index/manifest", "index/wal"] {
        let bucket = Bucket::new();
        let server = bucket.serve().await;
        server.save("f", b"precious").await;
        server.link.cut();
        for object in bucket.list(lost).await {
            bucket.objects.delete(&object.location).await.unwrap();
        }
        assert!(matches!(refusal(&bucket, None).await, Some(BucketError::Index(_))), "{lost}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_needs_a_file_system() {
    let (bucket, config) = (Bucket::new(), BucketConfig { read_only: true, ..Default::default() });
    let error = bucket.open(&Link::new(&bucket.objects), &config).await.err();
    assert_eq!(error, Some(BucketError::Empty));
}

#[tokio::test(start_paused = true)]
async fn of_two_writers_that_start_together_at_most_one_acknowledges() {
    let (bucket, config) = (Bucket::new(), BucketConfig::default());
    let links = [Link::new(&bucket.objects), Link::new(&bucket.objects)];
    let stores = tokio::join!(bucket.open(&links[0], &config), bucket.open(&links[1], &config));
    let mut acknowledged = 0;
    for store in [stores.0, stores.1].into_iter().flatten() {
        let subject = Subject::new(Arc::new(store));
        if subject.make(ROOT, "f", pacenfs_store::NewFile::Regular).await.is_ok() {
            acknowledged +=
                subject.store.commit(&subject.caller, ROOT, ByteRange::ALL).await.iter().count();
        }
    }
    assert_eq!(acknowledged, 1);
    assert!(bucket.serve().await.named("f").await.is_ok());
}
