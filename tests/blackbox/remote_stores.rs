//! What a store that is far away needs: reasons for commits, held replies, and notices that can fail.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use pacenfs::store::{self, *};
use pacenfs::testing::Client;
use pacenfs::{Export, Server};
use pacenfs_xdr::nfs::{RemoveArgs, SetAttrArgs, Stable, Status};
use parking_lot::Mutex;
use support::Transport::Tcp;
use support::{EXPORT, TestServer, builder, export, wait_until};

/// Leaves every write to its commit, and notes commits and notices.
struct Far {
    files: MemoryStore,
    commits: Mutex<Vec<CommitReason>>,
    notices: Mutex<Vec<Idle>>,
    /// How many more commits and notices are told to try later.
    outage: Mutex<usize>,
}

impl Far {
    fn new() -> Arc<Self> {
        let (commits, notices, outage) = Default::default();
        Arc::new(Self { files: MemoryStore::new(1 << 20), commits, notices, outage })
    }

    fn call(&self) -> store::Result<()> {
        let mut outage = self.outage.lock();
        let Some(less) = outage.checked_sub(1) else { return Ok(()) };
        *outage = less;
        Err(Error::TryLater)
    }

    fn take_commits(&self) -> Vec<CommitReason> {
        std::mem::take(&mut self.commits.lock())
    }
}

#[async_trait]
impl Wrapper for Far {
    fn inner(&self) -> &dyn Store {
        &self.files
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.files.capabilities();
        capabilities.idle_after = Some(Duration::from_secs(3600));
        capabilities
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        _: Stability,
    ) -> store::Result<Written> {
        self.files.write(caller, id, offset, data, Stability::Unstable).await
    }

    async fn commit(&self, _: &Caller, _: FileId, _: ByteRange) -> store::Result<()> {
        self.commits.lock().push(CommitReason::current());
        self.call()
    }

    async fn try_idle(&self, _: FileId, notice: Idle) -> store::Result<()> {
        self.notices.lock().push(notice);
        self.call()
    }
}

#[test]
fn a_commit_is_told_its_reason_through_a_wrapper() {
    let far = Far::new();
    let server = TestServer::of(support::Spy::new(far.clone()));
    let (client, root) = server.mounted(Tcp);
    let file = client.create(root, "f").unwrap();
    assert_eq!(far.take_commits(), [CommitReason::Change; 2]);
    client.write(file, 0, "unstable").unwrap();
    client.commit(file, 0, 0).unwrap();
    client.write_as(file, 0, b"stable", Stable::FileSync).unwrap();
    client.write(file, 0, "swept up by a change").unwrap();
    client.setattr(file, support::mode(0o600)).unwrap();
    let expected = [CommitReason::Client, CommitReason::StableWrite, CommitReason::Flush];
    assert_eq!(far.take_commits(), expected);
}

#[test]
fn a_change_or_stable_write_waits_out_a_commit_that_says_try_later() {
    let far = Far::new();
    let server = TestServer::of(far.clone());
    let (client, root) = server.mounted(Tcp);
    *far.outage.lock() = 4;
    let file = client.create(root, "f").unwrap();
    assert_eq!(far.take_commits().len(), 4 + 2);
    *far.outage.lock() = 2;
    client.write_as(file, 0, b"stable", Stable::FileSync).unwrap();
    assert_eq!(server.stats().write_back.verifier_changes, 0);

    // A COMMIT has changed nothing, so its client can ask again.
    client.write(file, 0, "unstable").unwrap();
    *far.outage.lock() = 1;
    assert_eq!(client.commit(file, 0, 0).err(), Some(Status::Jukebox));
}

#[test]
fn a_reply_is_held_no_longer_than_the_store_timeout_the_export_or_the_server() {
    let far = Far::new();
    *far.outage.lock() = usize::MAX;
    let timed = builder().store_timeout(Duration::from_millis(100)).export(export(far.clone()));
    let timed = TestServer::start(timed);
    let (client, root) = timed.mounted(Tcp);
    assert_eq!(client.symlink(root, "link", "x"), Err(Status::Io));

    let server = TestServer::of(far.clone());
    let (client, root) = server.mounted(Tcp);
    far.take_commits();
    let call = client.start(&RemoveArgs { what: root.at("link") });
    wait_until("the commit is tried again", || far.commits.lock().len() > 1);
    server.remove(EXPORT).unwrap();
    assert_eq!(client.reply_to(&call).status(), Err(Status::Io));

    server.exports().add(export(far.clone())).unwrap();
    far.take_commits();
    client.start(&SetAttrArgs { object: root.arg(), attr: support::mode(0o777), guard: None });
    wait_until("the commit is tried again", || far.commits.lock().len() > 1);
    server.shutdown();
}

async fn serve(export: Export) -> (Server, Client) {
    let server = builder().export(export).start().await.unwrap();
    let client = Client::mount(server.local_addr(), EXPORT).await.unwrap();
    (server, client)
}

#[tokio::test]
async fn removal_and_shutdown_give_the_notices_and_report_their_failure() {
    let far = Far::new();
    let (server, mut client) = serve(export(far.clone())).await;
    client.write("f", "data").await.unwrap();
    assert!(server.exports().remove(EXPORT).await.unwrap());
    assert_eq!(*far.notices.lock(), [Idle::new(true)]);

    server.exports().insert(export(far.clone())).await.unwrap();
    client.read("f").await.unwrap();
    *far.outage.lock() = 1;
    assert!(matches!(server.shutdown().await, Err(pacenfs::Error::Idle(Error::TryLater))));
    assert_eq!(*far.notices.lock(), [true, false].map(Idle::new));
}

#[tokio::test]
async fn the_public_client_does_what_a_program_would_and_can_be_spawned() {
    let store = Filter::hide(MemoryStore::new(1 << 24), |path| path.ends_with(".git"));
    let (_server, mut client) = serve(export(store)).await;
    let session = tokio::spawn(async move {
        let (data, names) = (support::pattern(200_000), (1000..1400).map(|it| it.to_string()));
        let names = Vec::from_iter(names);
        client.create_dir("dir").await?;
        for name in &names {
            client.create(format!("dir/{name}")).await?;
        }
        assert_eq!(client.list("/dir").await?, names);
        client.write("draft", &data).await?;
        let file = client.open("draft").await?;
        client.rename("draft", "dir/final").await?;
        client.set_attributes("dir/final", SetAttributes::default().with_mode(0o600)).await?;
        let stat = client.stat("dir/final").await?;
        assert_eq!((stat.mode, stat.size), (0o600, 200_000));
        assert!(client.read("dir/final").await? == data);
        assert_eq!(client.read_at(&file, 7, 3).await?, data[7..10]);
        client.symlink("dir/final", "link").await?;
        assert_eq!(client.read_link("link").await?, b"dir/final");
        let refused = [client.remove_dir("dir").await, client.create_dir(".git").await];
        let expected = [ErrorKind::DirectoryNotEmpty, ErrorKind::PermissionDenied];
        assert_eq!(refused.map(|it| it.unwrap_err().kind()), expected);
        client.remove("dir/final").await?;
        assert_eq!(Error::from(client.read_at(&file, 0, 1).await.unwrap_err()), Error::Stale);
        client.act_as(4242, 4242);
        assert_eq!(client.remove("link").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
        client.unmount().await
    });
    session.await.unwrap().unwrap();
}
