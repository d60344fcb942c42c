//! What greedy or slow TCP clients cannot do to the others.

use std::thread;
use std::time::Duration;

use pacenfs::PacingConfig;
use pacenfs::store::{MemoryStore, Store};
use pacenfs_xdr::mount::{MountArgs, Path};
use pacenfs_xdr::nfs::{NullArgs, ReadArgs};
use support::Transport::Tcp;
use support::{Op, Spy, TestServer, builder, export, wait_until};

const MIB: u32 = 1 << 20;

fn serving(store: impl Store, connections: usize) -> TestServer {
    let mut pacing = PacingConfig::default();
    pacing.tcp_connections = connections;
    TestServer::start(builder().export(export(store)).pacing(pacing))
}

#[test]
fn connections_that_do_no_work_give_way_to_those_that_do() {
    let server = serving(MemoryStore::new(8 << 20), 3);
    let (first, root) = server.mounted(Tcp);
    first.getattr(root).unwrap();
    let idlers = [(); 2].map(|()| server.client(Tcp));
    idlers.iter().for_each(|idler| drop(idler.call(&NullArgs {})));

    let later = idlers.each_ref().map(|idler| {
        let client = server.client(Tcp);
        client.getattr(root).unwrap();
        assert!(idler.wire().is_closed());
        client
    });
    assert!(server.client(Tcp).wire().is_closed(), "no one is left to give way");
    for client in later.iter().chain([&first]) {
        client.getattr(root).unwrap();
    }
}

#[test]
fn connections_that_gave_way_count_until_their_calls_end() {
    let spy = Spy::new(MemoryStore::new(1 << 20));
    let server = serving(spy.clone(), 2);
    let gate = spy.hold(Op::Lookup);
    let mounters = [1, 2, 3, 4].map(|count| {
        let client = server.client(Tcp);
        client.start(&MountArgs { path: Path::new(b"/export/dir") });
        gate.wait_for(count);
        client
    });
    assert!(mounters[..2].iter().all(|client| client.wire().is_closed()));
    assert!(server.client(Tcp).wire().is_closed(), "calls could pile up without bound");

    gate.release();
    wait_until("they have ended", || server.stats().pacing.connections == 2);
    server.client(Tcp).null();
}

#[test]
fn a_slow_reader_does_not_hold_up_a_shutdown() {
    const CALLS: usize = 500;
    let server = serving(MemoryStore::new(8 << 20), 8);
    let (slow, root) = server.mounted(Tcp);
    let file = slow.put(root, "file", vec![7; MIB as usize]);
    let read = ReadArgs { file: file.arg(), offset: 0, count: MIB };
    // In one piece, so that the server has taken all of them in when it answers the first.
    let records: Vec<_> =
        (0..CALLS).map(|_| support::fragment(&slow.prepare(&read).bytes, true)).collect();
    slow.wire().send_raw(&records.concat()).unwrap();
    slow.receive();

    let stopping = thread::spawn(|| server.shutdown());
    let mut answered = 1;
    while slow.wire().receive(Duration::from_secs(30)).is_ok() {
        answered += 1;
        thread::sleep(Duration::from_millis(50));
    }
    stopping.join().unwrap();
    assert!(answered < CALLS, "the server stayed for all {answered} replies");
}
