//! A bucket as each layout wrote it. Every release must serve them; their files never change.

use std::fs;
use std::path::PathBuf;

use object_store::ObjectStoreExt;
use pacenfs_store::{
    AclKind, CallId, Caller, Cookie, Device, FileKind, Listing, NewFile, Recalled, SetAttributes,
    SetTime, Timestamp,
};

use super::acls::list;
use super::*;

const TIME: Timestamp = Timestamp { seconds: 1_000_000_000, nanoseconds: 123 };
const CALL: CallId = CallId([9; 16]);
const DEVICE: Device = Device { major: 8, minor: 300 };
const KINDS: [NewFile<'_>; 7] = [
    NewFile::Regular,
    NewFile::Directory,
    NewFile::Symlink(b"../target"),
    NewFile::BlockDevice(DEVICE),
    NewFile::CharDevice(DEVICE),
    NewFile::Socket,
    NewFile::Fifo,
];

pub(super) async fn load(layout: &str) -> Bucket {
    let folder = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src/tests").join(layout);
    let bucket = Bucket::with_small_files();
    let pattern = format!("{}/**/*", glob::Pattern::escape(folder().to_str().unwrap()));
    for file in glob::glob(&pattern).unwrap().map(Result::unwrap).filter(|path| path.is_file()) {
        let path = format!("{PREFIX}/{}", file.strip_prefix(folder()).unwrap().display());
        bucket.objects.put(&path.into(), fs::read(&file).unwrap().into()).await.unwrap();
    }
    bucket
}

/// Leaves records of every kind, some in a table and some only in the log, and an orphan.
async fn fill(bucket: &Bucket) {
    let server = bucket.serve().await;
    let (accessed, modified) = (Some(SetTime::To(Timestamp::default())), Some(SetTime::To(TIME)));
    let initial =
        SetAttributes::default().with_mode(0o2751).with_accessed(accessed).with_modified(modified);
    let dir = server.make(ROOT, "kinds", NewFile::Directory).await.unwrap();
    for file in KINDS {
        let name = name(format!("{:?}", file.kind()));
        server.store.create(&Caller::new(12, 34), dir, &name, file, &initial).await.unwrap();
    }
    let id = server.save("data", b"hello, world").await;
    server.save("removed", b"garbage").await;
    server.bucket_store.close().await.unwrap();

    let server = bucket.serve().await;
    server.store.link(&server.caller, id, dir, &name(b"caf\xe9")).await.unwrap();
    server.remove(ROOT, "removed").await.unwrap();
    for (offset, bytes) in [(3 * CHUNK - 2, b"first"), (3 * CHUNK - 2, b"edges"), (7, b"there")] {
        server.write(id, offset, bytes).await.unwrap();
        server.commit(id).await.unwrap();
    }
    let caller = server.caller.clone().with_call(CALL);
    server.store.set_attributes(&caller, id, &SetAttributes::default()).await.unwrap();
    server.store.keep_lock_holders(7, "holders".into()).await.unwrap();
    server.link.hold(Verb::Put, "wal");
    server.write(id, CHUNK, b"orphan").await.unwrap();
    assert!(timeout(MINUTE / 10, server.commit(id)).await.is_err());
    server.link.cut();
}

async fn check(server: &Server) {
    let (store, caller) = (&server.store, &server.caller);
    let (dir, id) = (server.named("kinds").await.unwrap(), server.named("data").await.unwrap());
    assert_eq!(id, FileId { volume: 0, inode: 10, generation: 1 });
    assert_eq!(server.named("removed").await, Err(Error::NotFound));
    assert_eq!(server.read(id, 0, 13).await, b"hello, there\0");
    assert_eq!(server.read(id, 3 * CHUNK - 3, 99).await, b"\0edges");
    let file = server.stat(id).await;
    assert_eq!((file.size, file.used, file.links), (3 * (8 << 20) + 3, 17, 2));
    assert_eq!(store.lookup(caller, dir, &name(b"caf\xe9")).await, Ok(file));

    let page = store.read_dir(caller, dir, Listing::new(Cookie::START, 99, true)).await.unwrap();
    assert_eq!(page.entries.len(), KINDS.len() + 1);
    for ((entry, made), cookie) in page.entries.iter().zip(KINDS).zip(1..) {
        let (file, kind) = (entry.attributes.unwrap(), made.kind());
        assert_eq!((&entry.name, entry.cookie), (&name(format!("{kind:?}")), Cookie(cookie)));
        assert_eq!((file.kind, file.uid, file.gid), (kind, 12, 34));
        assert_eq!((file.accessed, file.modified), (Timestamp::default(), TIME));
        assert_eq!(file.mode, if kind == FileKind::Symlink { 0o777 } else { 0o2751 });
        match made {
            NewFile::Symlink(target) => {
                assert_eq!(store.read_link(caller, file.id).await.unwrap(), target)
            }
            NewFile::Directory => assert_eq!(store.parent(caller, file.id).await, Ok(dir)),
            NewFile::BlockDevice(device) | NewFile::CharDevice(device) => {
                assert_eq!(file.device, device)
            }
            _ => {}
        }
    }
    let space = store.space(caller, ROOT).await.unwrap();
    assert_eq!(space.total_bytes - space.free_bytes, 17 + 10 * 1024);
}

#[tokio::test(start_paused = true)]
async fn a_bucket_of_layout_1_opens_whole() {
    let bucket = load("layout-1").await;
    check(&bucket.follow().await).await;
    let server = bucket.serve().await;
    assert_eq!(
        server.store.capabilities().handle_key,
        Some(0xfd1c52e0aeed7844903ca676d4d16af5_u128.to_be_bytes())
    );
    assert_eq!(server.file("new").await, FileId { volume: 0, inode: 12, generation: 3 });
    server.remove(ROOT, "new").await.unwrap();
    bucket.assert_tidy(&server).await;
    check(&server).await;
}

#[tokio::test(start_paused = true)]
async fn the_move_from_layout_1_survives_a_kill_at_any_write() {
    for survived in 0.. {
        let bucket = load("layout-1").await;
        let (link, puts) = (Link::new(&bucket.objects), Arc::new(AtomicU64::new(0)));
        let count = Arc::clone(&puts);
        link.spoil(move |request| {
            let is_counted = request.verb == Verb::Put
                && !request.is(Verb::Put, "lease")
                && !request.path.contains("race");
            (count.fetch_add(is_counted.into(), SeqCst) >= survived).then_some(Fault::Hold)
        });
        let store = timeout(MINUTE / 10, bucket.open(&link, &BucketConfig::default())).await;
        sleep(MINUTE / 10).await;
        link.cut();
        drop(store);

        check(&bucket.follow().await).await;
        let server = bucket.serve().await;
        check(&server).await;
        let marker = bucket.objects.get(&"prefix/pacenfs".into()).await.unwrap().bytes().await;
        assert_eq!(
            marker.unwrap(),
            "pacenfs layout 2\nhandle key fd1c52e0aeed7844903ca676d4d16af5\n"
        );
        bucket.assert_tidy(&server).await;
        check(&server).await;
        if puts.load(SeqCst) < survived {
            return assert!(survived > 10, "only {survived} points were tried");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_move_from_layout_1_comes_back_to_what_it_could_not_read() {
    let bucket = load("layout-1").await;
    let mut hidden = Vec::new();
    for object in bucket.list("data").await {
        let bytes = bucket.objects.get(&object.location).await.unwrap().bytes().await.unwrap();
        bucket.objects.delete(&object.location).await.unwrap();
        hidden.push((object.location, bytes));
    }
    let server = bucket.serve().await;
    let index = &server.bucket_store.volume.index;
    sleep(MINUTE).await;
    assert_eq!(index.get(Key::Migrated).await, Ok(Some(10_u64)));
    for (path, bytes) in hidden {
        bucket.objects.put(&path, bytes.into()).await.unwrap();
    }
    sleep(10 * MINUTE).await;
    assert_eq!(index.get(Key::Migrated).await, Ok(Some(crate::migration::ALL_FILES)));
    check(&server).await;
}

#[tokio::test(start_paused = true)]
async fn a_bucket_of_layout_2_opens_whole() {
    let bucket = load("layout-2").await;
    check(&bucket.follow().await).await;
    let server = bucket.serve().await;
    assert_eq!(server.store.recall(&server.caller, CALL).await, Ok(Some(Recalled::new(None))));
    assert_eq!(server.store.lock_holders(7), Some("holders".into()));
    bucket.assert_tidy(&server).await;
    check(&server).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_bucket_holds_what_the_fixture_does() {
    let bucket = Bucket::with_small_files();
    fill(&bucket).await;
    keep(&bucket, "files").await;
    check(&bucket.serve().await).await;
}

/// With `PACENFS_KEEP_BUCKET=DIR` it leaves the bucket there, as the fixture of a new layout.
async fn keep(bucket: &Bucket, name: &str) {
    if let Some(folder) = std::env::var_os("PACENFS_KEEP_BUCKET") {
        for object in bucket.list("").await {
            let file = PathBuf::from(&folder)
                .join(name)
                .join(&object.location.as_ref()[PREFIX.len() + 1..]);
            let bytes = bucket.objects.get(&object.location).await.unwrap().bytes().await.unwrap();
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, bytes).unwrap();
        }
    }
}

/// Leaves a snapshot that keeps an object, a freed one that keeps another, and both kinds of list.
async fn fill_with_snapshots(bucket: &Bucket) {
    let config = BucketConfig { keep_deleted: Duration::ZERO, ..BucketConfig::default() };
    let server = bucket.serve_with(config).await;
    server.store.set_acl(&server.caller, ROOT, AclKind::Default, Some(&list())).await.unwrap();
    for text in ["kept", "freed"] {
        server.save("f", text.as_bytes()).await;
        server.snapshot(text).await;
        server.remove(ROOT, "f").await.unwrap();
    }
    sleep(MINUTE / 10).await;
    server.free("freed").await;
    server.link.cut();
}

async fn check_snapshots(bucket: Bucket) {
    for server in [bucket.follow().await, bucket.serve().await] {
        sleep(RECLAIMED).await;
        let id = server.at(".snapshots/kept/f").await.unwrap();
        assert_eq!(id, FileId { volume: 0, inode: 1 << 40 | 2, generation: 1 });
        assert_eq!(server.contents(id).await, b"kept");
        assert_eq!(server.at(".snapshots/freed").await, Err(Error::NotFound));
        for (id, kind) in [(id, AclKind::Access), (ROOT, AclKind::Default)] {
            assert_eq!(server.store.acl(&server.caller, id, kind).await, Ok(Some(list())));
        }
    }
    assert_eq!(bucket.data_bytes().await, 4);
    let server = bucket.serve().await;
    assert_eq!(server.snapshot("next").await.inode, 3 << 40 | 1);
    server.free("next").await;
    server.free("kept").await;
    bucket.assert_tidy(&server).await;
}

#[tokio::test(start_paused = true)]
async fn a_bucket_of_layout_2_with_snapshots_and_lists_opens_whole() {
    check_snapshots(load("layout-2-snapshots").await).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_bucket_with_snapshots_holds_what_that_fixture_does() {
    let bucket = Bucket::new();
    fill_with_snapshots(&bucket).await;
    keep(&bucket, "snapshots").await;
    check_snapshots(bucket).await;
}
