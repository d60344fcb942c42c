//! A store without `commit` serves writes only if it reports them as stable.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use pacenfs::store::{
    Attributes, ByteRange, Bytes, Caller, DirPage, FileId, Listing, MemoryStore, Name, NewFile,
    Result, SetAttributes, Stability, Store, Written, async_trait, suite,
};
use pacenfs_xdr::nfs::{Stable, Status};
use support::TestServer;
use support::Transport::Tcp;

/// Reports every write with one stability.
struct NoCommit(MemoryStore, Stability);

fn reporting(stability: Stability) -> NoCommit {
    NoCommit(MemoryStore::new(1 << 30), stability)
}

#[async_trait]
impl Store for NoCommit {
    fn root(&self) -> FileId {
        self.0.root()
    }

    async fn attributes(&self, caller: &Caller, id: FileId) -> Result<Attributes> {
        self.0.attributes(caller, id).await
    }

    async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> Result<Attributes> {
        self.0.lookup(caller, dir, name).await
    }

    async fn parent(&self, caller: &Caller, dir: FileId) -> Result<FileId> {
        self.0.parent(caller, dir).await
    }

    async fn read_dir(&self, caller: &Caller, dir: FileId, listing: Listing) -> Result<DirPage> {
        self.0.read_dir(caller, dir, listing).await
    }

    async fn read(&self, caller: &Caller, id: FileId, offset: u64, count: u32) -> Result<Bytes> {
        self.0.read(caller, id, offset, count).await
    }

    async fn create(
        &self,
        caller: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> Result<Attributes> {
        self.0.create(caller, dir, name, file, initial).await
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        stability: Stability,
    ) -> Result<Written> {
        Ok(Written::new(self.0.write(caller, id, offset, data, stability).await?.count, self.1))
    }
}

/// Counts the commits that the inner store has finished.
struct Counted(NoCommit, AtomicUsize);

#[async_trait]
impl pacenfs::store::Wrapper for Counted {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    async fn commit(&self, caller: &Caller, id: FileId, range: ByteRange) -> Result<()> {
        self.0.commit(caller, id, range).await?;
        self.1.fetch_add(1, SeqCst);
        Ok(())
    }
}

/// The errors of a COMMIT after an unstable write, of a DATA_SYNC write and of a FILE_SYNC write.
fn errors(store: impl Store) -> [Option<Status>; 3] {
    let server = TestServer::of(store);
    let (nfs, root) = server.mounted(Tcp);
    let [a, b, c] = ["a", "b", "c"].map(|name| nfs.create(root, name).unwrap());
    nfs.write(a, 0, "data").unwrap();
    [
        nfs.commit(a, 0, 0).err(),
        nfs.write_as(b, 0, b"data", Stable::DataSync).err(),
        nfs.write_as(c, 0, b"data", Stable::FileSync).err(),
    ]
}

#[test]
fn no_reply_claims_more_than_a_store_without_commit_has_reported() {
    let io = Some(Status::Io);
    for (stability, expected) in [
        (Stability::Unstable, [io; 3]),
        (Stability::Data, [None, None, io]),
        (Stability::File, [None; 3]),
    ] {
        assert_eq!(errors(reporting(stability)), expected, "{stability:?}");
        let wrapped = Counted(reporting(stability), AtomicUsize::new(0));
        assert_eq!(errors(wrapped), expected, "{stability:?}, wrapped");
    }
}

#[test]
fn a_wrapper_finishes_its_commit_after_that_of_a_stable_store() {
    let store = Arc::new(Counted(reporting(Stability::File), AtomicUsize::new(0)));
    assert_eq!(errors(store.clone()), [None; 3]);
    assert!(store.1.load(SeqCst) >= 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[should_panic(expected = "a store that reports Unstable needs a `commit`")]
async fn the_suite_finds_the_missing_commit() {
    suite::check(reporting(Stability::Unstable)).await;
}
