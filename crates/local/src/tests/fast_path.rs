//! What the kernel has cached is answered on the first poll, and is never out of date.

use pacenfs_store::Error;

use super::*;

async fn on_the_spot<T>(it: &Fixture, call: impl AsyncFn() -> Result<T>) -> Result<T> {
    // Without threads, whatever is not answered on the spot is refused.
    it.local.backend.queries.close();
    it.local.backend.reads.close();
    // The kernel may decline any one cached lookup, for instance during a rename elsewhere.
    for _ in 0..100 {
        match call().await {
            Err(Error::TryLater) => tokio::time::sleep(Duration::from_millis(1)).await,
            answer => return answer,
        }
    }
    panic!("the call needs a thread");
}

#[tokio::test]
async fn cached_answers_need_no_thread_and_follow_the_disk() {
    for tuning in [retentive(), distrustful()] {
        let it = Fixture::new(tuning);
        let (file, dir) = (it.planted("d/f").await, it.id("d").await);
        let (store, caller) = (&it.local, &it.caller);
        let look_up = async |text| {
            on_the_spot(&it, async || store.lookup(caller, dir, &name(text)).await).await
        };

        fs::write(it.path("d/f"), "rewritten").unwrap();
        assert_eq!(on_the_spot(&it, async || it.try_stat(file).await).await.unwrap().size, 9);
        assert_eq!(look_up("f").await.unwrap().id, file);
        let data = on_the_spot(&it, async || store.read(caller, file, 2, 100).await).await;
        assert_eq!(data.unwrap(), "written");

        it.plant("d/new");
        it.move_on_disk("d/new", "d/f");
        assert!(!it.path("d/new").exists());
        assert_eq!(look_up("new").await, Err(Error::NotFound));
        assert_ne!(look_up("f").await.unwrap().id, file);
    }
}

#[tokio::test]
async fn a_read_that_is_only_partly_cached_is_whole() {
    let it = Fixture::new(usual());
    let data: Vec<u8> = (0..1 << 20).map(|n: u32| (n % 251) as u8).collect();
    fs::write(it.path("f"), &data).unwrap();
    let on_disk = fs::File::open(it.path("f")).unwrap();
    on_disk.sync_all().unwrap();
    rustix::fs::fadvise(&on_disk, 1 << 19, None, rustix::fs::Advice::DontNeed).unwrap();
    let read = it.local.read(&it.caller, it.id("f").await, 1, 2 << 20).await.unwrap();
    assert!(read == data[1..]);
}

#[tokio::test]
async fn on_tmpfs_writes_need_no_thread_either() {
    let it = Fixture::within(
        tempfile::tempdir_in("/dev/shm").unwrap(),
        LocalConfig::default(),
        retentive(),
    );
    let file = it.file("f").await;
    it.local.backend.writes.close();
    assert_eq!(on_the_spot(&it, async || it.write(file, 0, b"data").await).await, Ok(4));
    let data = on_the_spot(&it, async || it.local.read(&it.caller, file, 0, 9).await).await;
    assert_eq!(data.unwrap(), "data");
    let missing = async || it.local.lookup(&it.caller, it.root, &name("missing")).await;
    assert_eq!(on_the_spot(&it, missing).await, Err(Error::NotFound));
}
