//! Snapshots show the files as they were, whatever happens afterwards.

use object_store::ObjectStoreExt;
use pacenfs_store::{CallId, Caller, Cookie, Listing, NewFile, Recalled, SetAttributes};
use tokio::time::Instant;

use super::*;
use crate::layout::SNAPSHOTS;

impl Server {
    pub(super) async fn snapshot(&self, text: &str) -> FileId {
        self.make(SNAPSHOTS, text, NewFile::Directory).await.unwrap()
    }

    pub(super) async fn free(&self, text: &str) {
        self.store.remove_dir(&self.caller, SNAPSHOTS, &name(text)).await.unwrap();
        self.commit(SNAPSHOTS).await.unwrap();
    }

    pub(super) async fn at(&self, path: &str) -> Result<FileId> {
        let mut id = ROOT;
        for part in path.split('/') {
            id = self.store.lookup(&self.caller, id, &name(part)).await?.id;
        }
        Ok(id)
    }

    pub(super) async fn text_at(&self, path: &str) -> Vec<u8> {
        self.contents(self.at(path).await.unwrap()).await
    }

    /// Each entry must agree with a lookup.
    async fn names(&self, dir: FileId) -> Vec<String> {
        let listing = Listing::new(Cookie::START, 99, true);
        let mut names = Vec::new();
        for entry in self.store.read_dir(&self.caller, dir, listing).await.unwrap().entries {
            let file = self.store.lookup(&self.caller, dir, &entry.name).await.unwrap();
            assert_eq!((entry.inode, entry.attributes), (file.id.inode, Some(file)));
            assert_eq!(self.stat(file.id).await, file);
            names.push(entry.name.as_bytes().escape_ascii().to_string());
        }
        names
    }

    async fn overwrite(&self, id: FileId, bytes: &[u8]) {
        self.write(id, 0, bytes).await.unwrap();
        self.commit(id).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_keeps_its_files_and_their_ids_on_every_later_server() {
    let bucket = Bucket::with_small_files();
    let (server, large) = (bucket.serve().await, pattern(MIB, 0));
    let dir = server.make(ROOT, "d", NewFile::Directory).await.unwrap();
    server.make(dir, "link", NewFile::Symlink(b"target")).await.unwrap();
    let (live, small) = (server.save("large", &large).await, server.save("small", b"old").await);
    server.write(small, 3, b", uncommitted").await.unwrap();
    let early_follower = bucket.follow().await;
    let top = server.snapshot("s").await;
    let kept = server.at(".snapshots/s/large").await.unwrap();
    assert!(kept.volume == live.volume && kept.inode != live.inode);

    server.overwrite(live, &pattern(MIB, 1)).await;
    server.remove(ROOT, "small").await.unwrap();
    server.remove(dir, "link").await.unwrap();
    server.save("later", b"new").await;
    let check = async |server: &Server| {
        let (store, caller) = (&server.store, &server.caller);
        assert_eq!(server.names(ROOT).await, ["d", "large", "later"]);
        assert_eq!(server.names(server.named(".snapshots").await.unwrap()).await, ["s"]);
        assert_eq!(server.names(top).await, ["d", "large", "small"]);
        assert!(server.contents(kept).await == large && server.contents(live).await != large);
        assert_eq!(server.text_at(".snapshots/s/small").await, b"old, uncommitted");
        let link = server.at(".snapshots/s/d/link").await.unwrap();
        assert_eq!(store.read_link(caller, link).await.unwrap(), b"target");
        assert_eq!(server.at(".snapshots/s/.snapshots").await, Err(Error::NotFound));
        let inner = server.at(".snapshots/s/d").await.unwrap();
        for (dir, parent) in [(inner, top), (top, SNAPSHOTS), (SNAPSHOTS, ROOT)] {
            assert_eq!(store.parent(caller, dir).await, Ok(parent));
        }
    };
    check(&server).await;
    let path = server.bucket_store.volume.full_path_of(kept).await;
    assert_eq!(path, Ok(Some(b"/.snapshots/s/large".to_vec())));

    // The successor compacts the tables, collects the old ones, and searches for orphans.
    let server = bucket.replace(server).await;
    for number in 0..12 {
        server.file(&number.to_string()).await;
        server.bucket_store.volume.index.shorten_log().await.unwrap();
        server.remove(ROOT, &number.to_string()).await.unwrap();
    }
    sleep(3 * RECLAIMED).await;
    assert!(server.link.count(Verb::Delete, "compacted") > 0);
    for server in [server, early_follower, bucket.follow().await] {
        check(&server).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_stays_just_as_long_as_some_snapshot_needs_it() {
    // The sizes tell which objects are left.
    let needs = [("a", 1 | 2 | 16), ("b", 1 | 4 | 16), ("c", 1 | 8)];
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2], [1, 2, 0]] {
        let bucket = Bucket::new();
        let mut server = bucket.serve().await;
        let replace = async |old: &str, size: usize| {
            server.remove(ROOT, old).await.unwrap();
            server.save(&size.to_string(), &pattern(size, 0)).await;
        };
        for size in [1, 2, 16] {
            server.save(&size.to_string(), &pattern(size, 0)).await;
        }
        server.snapshot("a").await;
        replace("2", 32).await;
        replace("32", 4).await;
        server.snapshot("b").await;
        replace("4", 8).await;
        server.remove(ROOT, "16").await.unwrap();
        server.snapshot("c").await;
        replace("8", 64).await;
        server.remove(ROOT, "1").await.unwrap();
        server.commit(ROOT).await.unwrap();

        for freed in 0..=3 {
            sleep(RECLAIMED).await;
            let left = order[freed..].iter().map(|&index| needs[index]);
            assert_eq!(bucket.data_bytes().await, left.clone().fold(64, |all, it| all | it.1));
            for (snapshot, sizes) in left {
                for size in [1, 2, 4, 8, 16].into_iter().filter(|size| sizes & size != 0) {
                    let text = server.text_at(&format!(".snapshots/{snapshot}/{size}")).await;
                    assert_eq!(text, pattern(size as usize, 0));
                }
            }
            if let Some(&next) = order.get(freed) {
                server.free(needs[next].0).await;
            }
            if freed == 1 {
                server = bucket.replace(server).await;
            }
        }
        bucket.assert_tidy(&server).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_freed_snapshots_ids_are_stale_but_a_follower_that_lags_can_still_read() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    server.save("f", b"data").await;
    let top = server.snapshot("s").await;
    let id = server.at(".snapshots/s/f").await.unwrap();
    server.remove(ROOT, "f").await.unwrap();
    // Just before a round of reclaiming ends.
    sleep(29 * MINUTE).await;
    let follower = bucket.follow().await;
    follower.link.hold(Verb::Get, "wal");
    server.free("s").await;
    assert_ne!(server.snapshot("s").await, top);
    for id in [top, id] {
        assert_eq!(server.store.attributes(&server.caller, id).await, Err(Error::Stale));
    }
    sleep(9 * MINUTE).await;
    assert_eq!(follower.contents(id).await, b"data");
    follower.link.mend();
    sleep(MINUTE).await;
    assert_eq!(follower.store.attributes(&server.caller, id).await, Err(Error::Stale));
}

#[tokio::test(start_paused = true)]
async fn nothing_in_a_snapshot_can_be_changed() {
    let server = Bucket::new().serve().await;
    let (store, caller, live) = (&server.store, &server.caller, server.save("f", b"data").await);
    let (top, f, g) = (server.snapshot("s").await, name("f"), name("g"));
    let id = server.at(".snapshots/s/f").await.unwrap();
    for (dir, error) in [(top, Error::ReadOnly), (SNAPSHOTS, Error::NotPermitted)] {
        for refused in [
            server.make(dir, "g", NewFile::Regular).await.map(drop),
            server.remove(dir, "f").await,
            server.rename((dir, "f"), (ROOT, "g")).await,
            server.rename((ROOT, "f"), (dir, "g")).await,
            store.link(caller, live, dir, &g).await,
            store.set_attributes(caller, dir, &SetAttributes::default()).await,
            store.set_acl(caller, dir, pacenfs_store::AclKind::Default, None).await,
        ] {
            assert_eq!(refused, Err(error));
        }
    }
    assert_eq!(server.write(id, 0, b"new").await, Err(Error::ReadOnly));
    assert_eq!(store.remove_dir(caller, top, &f).await, Err(Error::ReadOnly));
    assert_eq!(store.link(caller, id, ROOT, &g).await, Err(Error::CrossesVolumes));
    assert!(!store.access_limit(caller, &server.stat(id).await).await.unwrap().write);
    assert_eq!(server.commit(id).await, Ok(()));

    assert_eq!(server.make(SNAPSHOTS, "s", NewFile::Directory).await, Err(Error::Exists));
    assert_eq!(server.make(ROOT, ".snapshots", NewFile::Directory).await, Err(Error::Exists));
    assert_eq!(server.rename((ROOT, "f"), (ROOT, ".snapshots")).await, Err(Error::NotPermitted));
    assert_eq!(server.rename((ROOT, ".snapshots"), (ROOT, "g")).await, Err(Error::NotPermitted));
}

#[tokio::test(start_paused = true)]
async fn only_root_and_the_tops_owner_make_and_free_snapshots() {
    let server = Bucket::new().serve().await;
    let (store, s, initial) = (&server.store, name("s"), SetAttributes::default());
    store.set_attributes(&Caller::new(0, 0), ROOT, &initial.with_uid(7)).await.unwrap();
    assert_eq!((server.stat(SNAPSHOTS).await.uid, server.stat(SNAPSHOTS).await.mode), (7, 0o755));
    let stranger = Caller::new(8, 0);
    for uid in [0, 7] {
        let make = async |who| store.create(who, SNAPSHOTS, &s, NewFile::Directory, &initial).await;
        let call = CallId([uid as u8; 16]);
        let caller = Caller::new(uid, 9).with_call(call);
        assert_eq!(make(&stranger).await, Err(Error::AccessDenied));
        let top = make(&caller).await.unwrap().id;
        assert_eq!(store.recall(&caller, call).await, Ok(Some(Recalled::new(Some(top)))));
        assert_eq!(store.remove_dir(&stranger, SNAPSHOTS, &s).await, Err(Error::AccessDenied));
        assert_eq!(store.remove_dir(&caller, SNAPSHOTS, &s).await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_users_folder_of_that_name_works_until_it_is_renamed() {
    let server = Bucket::new().serve().await;
    let dir = server.make(ROOT, "mine", NewFile::Directory).await.unwrap();
    // As a release without snapshots would have renamed it.
    let volume = &server.bucket_store.volume;
    let mut change = volume.begin().await.unwrap();
    let (mut top, node) = (volume.node(ROOT).await.unwrap(), volume.node(dir).await.unwrap());
    change.strike(&mut top, &name("mine"), Cookie(1), &node);
    change.enter(&mut top, &name(".snapshots"), &node, None).unwrap();
    change.put_node(top);
    change.apply().await.unwrap();

    assert_eq!(server.named(".snapshots").await, Ok(dir));
    assert_eq!(server.names(ROOT).await, [".snapshots"]);
    let inner = server.make(dir, "plain", NewFile::Directory).await.unwrap();
    server.make(inner, ".snapshots", NewFile::Regular).await.unwrap();
    server.rename((ROOT, ".snapshots"), (ROOT, "mine")).await.unwrap();
    assert_eq!(server.named(".snapshots").await, Ok(SNAPSHOTS));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_takes_as_long_whatever_the_number_of_files() {
    let mut costs = Vec::new();
    for files in [1, 500] {
        let server = Bucket::new().serve().await;
        for number in 0..files {
            server.file(&number.to_string()).await;
        }
        server.snapshot("first").await;
        let began = Instant::now();
        server.link.requests();
        server.snapshot("second").await;
        costs.push((server.link.requests().len(), began.elapsed()));
    }
    println!("requests and time for a snapshot: {costs:?}");
    assert!(costs.iter().all(|&(requests, time)| requests < 20 && time < MINUTE / 120));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_costs_an_idle_writer_twelve_requests_an_hour() {
    let server = Bucket::new().serve().await;
    let mut counts = Vec::new();
    for round in 0..2 {
        for number in 0..5 {
            server.snapshot(&format!("{round}-{number}")).await;
        }
        sleep(3 * RECLAIMED).await;
        server.link.requests();
        sleep(60 * MINUTE).await;
        counts.push(server.link.count(Verb::Get, "manifest"));
    }
    assert!((counts[1] - counts[0]).abs_diff(5 * 12) < 10, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_write_leaves_a_whole_snapshot_or_no_trace() {
    for survived in 0.. {
        let bucket = Bucket::new();
        let server = bucket.serve().await;
        server.save("f", b"data").await;
        let mut puts = 0;
        server.link.spoil(move |request| {
            puts += u64::from(request.verb == Verb::Put && !request.is(Verb::Put, "lease"));
            (puts > survived).then_some(Fault::Hold)
        });
        let is_made = timeout(MINUTE / 20, server.snapshot("s")).await.is_ok();
        let server = bucket.replace(server).await;
        server.remove(ROOT, "f").await.unwrap();
        sleep(RECLAIMED).await;
        if is_made {
            assert_eq!(server.text_at(".snapshots/s/f").await, b"data");
            return assert!(survived >= 3, "only {survived} points were tried");
        }
        assert_eq!(server.at(".snapshots/s").await, Err(Error::NotFound));
        bucket.assert_tidy(&server).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_is_slow_to_be_stored_loses_no_object() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    let id = server.save("f", b"old").await;
    server.link.hold(Verb::Put, "compacted");
    let meanwhile = async {
        sleep(MINUTE).await;
        server.overwrite(id, b"new").await;
        sleep(RECLAIMED).await;
        server.link.mend();
    };
    tokio::join!(server.snapshot("s"), meanwhile);
    sleep(RECLAIMED).await;
    assert_eq!(server.text_at(".snapshots/s/f").await, b"old");
}

#[tokio::test(start_paused = true)]
async fn a_damaged_snapshot_keeps_only_the_objects_that_are_older_than_it() {
    let bucket = Bucket::new();
    let server = bucket.serve().await;
    server.save("older", &pattern(1, 0)).await;
    let top = server.snapshot("s").await;
    server.save("newer", &pattern(2, 0)).await;
    let index = &server.bucket_store.volume.index;
    index.shorten_log().await.unwrap();
    let manifest = index.checkpoints()[0].1.manifest_id;
    let path = format!("{PREFIX}/index/manifest/{manifest:020}.manifest");
    bucket.objects.delete(&path.into()).await.unwrap();
    assert_eq!(server.at(".snapshots/s/older").await, Err(Error::Io));
    // The MKDIR that made it would be answered from this.
    assert_eq!(server.commit(top).await, Ok(()));

    for file in ["older", "newer"] {
        server.remove(ROOT, file).await.unwrap();
    }
    sleep(2 * RECLAIMED).await;
    assert_eq!(bucket.data_bytes().await, 1);
    server.free("s").await;
    sleep(RECLAIMED).await;
    bucket.assert_tidy(&server).await;
}

#[tokio::test(start_paused = true)]
async fn a_bucket_holds_256_snapshots_with_those_that_await_deletion() {
    let config = BucketConfig { keep_deleted: MINUTE / 6, ..BucketConfig::default() };
    let server = Bucket::new().serve_with(config).await;
    for number in 0..256 {
        server.snapshot(&number.to_string()).await;
    }
    let one_more = async || server.make(SNAPSHOTS, "more", NewFile::Directory).await.map(drop);
    assert_eq!(one_more().await, Err(Error::TooManyLinks));
    server.free("0").await;
    assert_eq!(one_more().await, Err(Error::TooManyLinks));
    sleep(MINUTE / 2).await;
    assert_eq!(one_more().await, Ok(()));
}
