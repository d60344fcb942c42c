//! What greedy or slow TCP clients cannot do to the others.

use std::thread;
use std::time::Duration;

use pacenfs::PacingConfig;
use pacenfs::store::MemoryStore;
use pacenfs_xdr::nfs::{NullArgs, ReadArgs};
use support::Transport::Tcp;
use support::{TestServer, builder, export};

const MIB: u32 = 1 << 20;

fn server_for(connections: usize) -> TestServer {
    let mut pacing = PacingConfig::default();
    pacing.tcp_connections = connections;
    TestServer::start(builder().export(export(MemoryStore::new(8 << 20))).pacing(pacing))
}

#[test]
fn connections_that_do_no_work_give_way_to_those_that_do() {
    let server = server_for(3);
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
fn a_slow_reader_does_not_hold_up_a_shutdown() {
    const CALLS: usize = 500;
    let server = server_for(8);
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
