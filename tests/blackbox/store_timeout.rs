//! What clients are told when a store takes longer than `Builder::store_timeout`.

use std::sync::Arc;
use std::time::Duration;

use pacenfs::Export;
use pacenfs::store::{
    self, Bytes, Caller, FileId, MemoryStore, Stability, Store, Wrapper, Written, async_trait,
};
use pacenfs_xdr::nfs::{DirOp, RemoveArgs, Stable, Status};
use support::Transport::Tcp;
use support::*;

/// The store never waits unless it is held, so no other call can take this long.
const TIMEOUT: Duration = Duration::from_millis(100);

fn serve() -> (Spy, TestServer, Client, Fh) {
    let spy = Spy::new(MemoryStore::new(1 << 20));
    let server = TestServer::start(builder().store_timeout(TIMEOUT).export(export(spy.clone())));
    let (client, root) = server.mounted(Tcp);
    (spy, server, client, root)
}

#[test]
fn a_query_that_times_out_is_asked_again() {
    let (spy, _server, client, root) = serve();
    let file = client.put(root, "f", "data");
    let _first = spy.hold_first(1, Op::Read);
    assert_eq!(client.read(file, 0, 4), Err(Status::Jukebox));
    assert_eq!(client.contents(file).unwrap(), b"data");
}

#[test]
fn a_write_that_times_out_fails_and_is_not_overtaken() {
    let (spy, _server, client, root) = serve();
    let (file, other) = (client.put(root, "f", ""), client.put(root, "g", ""));
    let before = client.write(file, 0, "1").unwrap().verifier;
    let late = spy.hold_first(1, Op::Write);
    assert_eq!(client.write(file, 0, "2").err(), Some(Status::Io));
    assert_eq!(client.write(file, 0, "3").err(), Some(Status::Jukebox));
    assert_eq!(client.setattr(file, size(0)).err(), Some(Status::Jukebox));
    assert_eq!(client.commit(file, 0, 0).err(), Some(Status::Jukebox));
    assert_eq!(client.contents(file).unwrap(), b"1");
    client.write(other, 0, "unaffected").unwrap();

    late.release();
    wait_until("the file takes writes again", || client.write(file, 0, "3").is_ok());
    assert_eq!(client.contents(file).unwrap(), b"3");
    assert_ne!(client.commit(file, 0, 0).unwrap().verifier, before);
}

#[test]
fn a_change_that_times_out_runs_once_and_before_the_next_in_its_directory() {
    let (spy, _server, client, root) = serve();
    client.put(root, "f", "old");
    client.put(root, "new", "new");
    let (at, late) = (|name| DirOp { dir: root.arg(), name }, spy.hold_first(1, Op::Remove));
    let remove = client.prepare(&RemoveArgs { what: at(b"f") });
    for _resent in 0..2 {
        assert_eq!(client.exchange(&remove).status(), Err(Status::Io));
    }
    assert_eq!(client.rename(at(b"new"), at(b"f")), Err(Status::Jukebox));
    late.release();
    wait_until("the directory takes changes again", || client.rename(at(b"new"), at(b"f")).is_ok());
    assert_eq!(client.contents(client.lookup(root, "f").unwrap()).unwrap(), b"new");
    assert_eq!(spy.count(Op::Remove), 1);
}

#[test]
fn a_commit_that_times_out_is_never_acknowledged() {
    let (spy, _server, client, root) = serve();
    let file = client.create(root, "f").unwrap();
    let written = client.write(file, 0, "data").unwrap().verifier;
    let late = spy.hold_first(1, Op::Commit);
    for _again in 0..2 {
        assert_eq!(client.commit(file, 0, 0).err(), Some(Status::Jukebox));
    }
    late.release();
    wait_until("the file can be committed", || client.commit(file, 0, 0).is_ok());
    assert_ne!(client.commit(file, 0, 0).unwrap().verifier, written);
}

#[test]
fn a_change_whose_sync_times_out_is_not_asked_for_again() {
    let (spy, _server, client, root) = serve();
    client.create(root, "f").unwrap();
    let _commits = spy.hold(Op::Commit);
    assert_eq!(client.mkdir(root, "d"), Err(Status::Io));
    // A store may leave a stable write for its commit to finish.
    let lazy = Lazy(spy.clone());
    let server = TestServer::start(builder().store_timeout(TIMEOUT).export(export(lazy)));
    let (client, root) = server.mounted(Tcp);
    let file = client.lookup(root, "f").unwrap();
    assert_eq!(client.write_as(file, 0, b"data", Stable::FileSync).err(), Some(Status::Io));
}

struct Lazy(Spy);

#[async_trait]
impl Wrapper for Lazy {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    async fn write(
        &self,
        caller: &Caller,
        id: FileId,
        offset: u64,
        data: &[Bytes],
        _: Stability,
    ) -> store::Result<Written> {
        self.inner().write(caller, id, offset, data, Stability::Unstable).await
    }
}

#[test]
fn an_export_that_is_added_again_still_waits_for_its_overdue_write() {
    let (spy, state) = (Spy::new(MemoryStore::new(1 << 20)), tempfile::tempdir().unwrap());
    let store: Arc<dyn Store> = Arc::new(spy.clone());
    let served = || Export::shared(EXPORT, store.clone()).state_dir(state.path());
    let server = TestServer::start(builder().store_timeout(TIMEOUT).export(served()));
    let (client, root) = server.mounted(Tcp);
    let (file, _late) = (client.create(root, "f").unwrap(), spy.hold_first(1, Op::Write));
    assert_eq!(client.write(file, 0, "1").err(), Some(Status::Io));
    server.remove(EXPORT).unwrap();
    server.exports().add(served()).unwrap();
    assert_eq!(client.write(file, 0, "2").err(), Some(Status::Jukebox));
}

#[test]
fn overdue_calls_are_bounded() {
    let (spy, server, client, root) = serve();
    let files = Vec::from_iter((0..65).map(|name| client.create(root, name.to_string()).unwrap()));
    let _writes = spy.hold(Op::Write);
    for some in files[1..].chunks(8) {
        let clients = Vec::from_iter(some.iter().map(|_| server.client(Tcp)));
        for (client, file) in clients.iter().zip(some) {
            client.start(&file.write(0, b"x", Stable::Unstable));
        }
        clients.iter().for_each(|client| assert_eq!(client.receive().status(), Err(Status::Io)));
    }
    assert_eq!(client.write(files[0], 0, "x").err(), Some(Status::Jukebox));
    assert_eq!(spy.count(Op::Write), 64);
}
