//! What hangs holds up nothing else.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::mpsc;

use futures_util::FutureExt;
use pacenfs_os::fs::Family;
use pacenfs_store::{ByteRange, Bytes, Error, NewFile, Stability};
use tokio::sync::oneshot;

use super::*;
use crate::abandoned::{MAX_PER_TOPIC, Topic};
use crate::backend::Backend;
use crate::pool::Pool;

const THREADS: usize = 4;

fn with_few_threads() -> Fixture {
    Fixture::new(Tuning { threads: THREADS, ..usual() })
}

/// Hangs `count` jobs until the result is dropped. Like the store's own, they hold the backend.
async fn hang(it: &Fixture, pool: fn(&Backend) -> &Pool, count: usize) -> Vec<mpsc::Sender<()>> {
    let mut releases = Vec::new();
    for _ in 0..count {
        let ((release, gate), (begin, has_begun)) = (mpsc::channel(), oneshot::channel());
        let backend = Arc::clone(&it.local.backend);
        let job = move || drop((begin.send(()), gate.recv(), backend));
        pool(&it.local.backend).start(job).unwrap();
        in_time(has_begun).await.unwrap();
        releases.push(release);
    }
    releases
}

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it is held up")
}

async fn make_and_sync(it: &Fixture, text: &str) {
    let dir = in_time(it.make(it.root, text, NewFile::Directory)).await.unwrap();
    in_time(it.local.commit(&it.caller, dir, ByteRange::ALL)).await.unwrap();
    in_time(it.local.space(&it.caller, dir)).await.unwrap();
}

#[tokio::test]
async fn hung_reads_and_writes_hold_up_no_other_kind_of_call() {
    let it = with_few_threads();
    let _writes = hang(&it, |backend| &backend.writes, THREADS).await;
    let _stable_writes = hang(&it, |backend| &backend.stable_writes, THREADS).await;
    let _reads = hang(&it, |backend| &backend.reads, THREADS).await;
    make_and_sync(&it, "new").await;
}

#[tokio::test]
async fn hung_changes_hold_up_no_write_and_no_other_store() {
    let (it, other) = (with_few_threads(), with_few_threads());
    let file = it.planted("f").await;
    let _changes = hang(&it, |backend| &backend.changes, THREADS).await;
    assert_eq!(in_time(it.write(file, 0, b"data")).await, Ok(4));
    make_and_sync(&other, "new").await;
}

#[tokio::test]
async fn a_store_is_dropped_while_its_job_hangs_and_let_go_when_that_ends() {
    let it = Fixture::new(usual());
    let release = hang(&it, |backend| &backend.syncs, 1).await;
    let backend = Arc::downgrade(&it.local.backend);
    in_time(tokio::task::spawn_blocking(|| drop(it))).await.unwrap();
    assert!(backend.strong_count() > 0);
    drop(release);
    eventually("it is let go", async || backend.strong_count() == 0).await;
}

/// A descriptor whose `close` waits for its peer, as one on FUSE does, and that peer.
fn lingering() -> (fs::File, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    socket.set_nonblocking(true).unwrap();
    while socket.write(&[0; 1 << 16]).is_ok() {}
    rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::from_secs(90))).unwrap();
    (OwnedFd::from(socket).into(), listener.accept().unwrap().0)
}

#[tokio::test]
async fn a_store_is_dropped_though_its_remote_files_do_not_close() {
    let it = Fixture::new(retentive());
    let (id, tree) = (it.planted("f").await, it.local.tree());
    let mut remote = tree.root.volume;
    remote.family = Family::Fuse;
    let ((written, _peer), (read, _other_peer)) = (lingering(), lingering());
    tree.writers.insert(id, remote, written);
    let (fd, until) = (tree.open_root().unwrap().node.fd.again().unwrap(), tree.trust_from_now());
    let node =
        Arc::new(crate::node::Node::new(id, rustix::fs::FileType::Directory, remote, fd, until));
    node.reader.get_or_init(|| read);
    tree.nodes.insert(&node);
    in_time(tokio::task::spawn_blocking(|| drop((node, it)))).await.unwrap();
}

#[tokio::test]
async fn hung_syncs_hold_up_no_stable_write() {
    let it = with_few_threads();
    let (file, data) = (it.planted("f").await, [Bytes::from("data")]);
    let _syncs = hang(&it, |backend| &backend.syncs, THREADS).await;
    in_time(it.local.write(&it.caller, file, 0, &data, Stability::File)).await.unwrap();
}

#[tokio::test]
async fn a_hung_query_that_is_asked_again_and_again_takes_few_threads() {
    let it = Fixture::new(usual());
    let (reads, gate) = (&it.local.backend.reads, Arc::new(tokio::sync::RwLock::new(7)));
    let closed = gate.write().await;
    let ask = |topic: &str| {
        let gate = Arc::clone(&gate);
        reads.query(Topic::of(topic), move || Ok(*gate.blocking_read()))
    };
    for _ in 0..MAX_PER_TOPIC {
        assert_eq!(ask("hung").now_or_never(), None);
    }
    assert_eq!(ask("hung").now_or_never(), Some(Err(Error::TryLater)));
    assert_eq!(in_time(reads.query(Topic::of("other"), || Ok(()))).await, Ok(()));
    drop(closed);
    eventually("it is served again", async || ask("hung").await.is_ok()).await;
}
