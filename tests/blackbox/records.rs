//! How calls arrive: in fragments, many at once, slowly, or as nonsense.

use std::collections::HashSet;
use std::net::Shutdown;
use std::time::Duration;

use pacenfs::PacingConfig;
use pacenfs::store::MemoryStore;
use pacenfs_xdr::Encode;
use pacenfs_xdr::nfs::{GetAttrArgs, NullArgs, ReadArgs, Stable};
use pacenfs_xdr::rpc::{Header, LAST_FRAGMENT, Outcome, Xid};
use support::Transport::{Tcp, Udp};
use support::{Op, Spy, TestServer, Transport, builder, export, fragment, pattern, wait_until};

use crate::site::{Backend, MEMORY_LIMIT, Site, spied_on};

#[test]
fn a_record_may_come_in_fragments_of_any_size() {
    let site = Site::new(Backend::Memory);
    let (nfs, data) = (site.client(), pattern(3001));
    for size in [1, 3, 4, 1000] {
        let file = nfs.create(site.root, size.to_string()).unwrap();
        let call = nfs.prepare(&file.write(0, &data, Stable::Unstable));
        let pieces = call.bytes.chunks(size).flat_map(|piece| fragment(piece, false));
        nfs.wire().send_raw(&pieces.chain(fragment(&[], true)).collect::<Vec<_>>()).unwrap();
        assert_eq!(nfs.reply_to(&call).status(), Ok(()));
        assert_eq!(nfs.contents(file).unwrap(), data);
    }
}

#[test]
fn a_call_that_trickles_in_holds_up_no_one() {
    let site = Site::new(Backend::Memory);
    let (slow, other) = (site.client(), site.client());
    let call = slow.prepare(&GetAttrArgs { object: site.root.arg() });
    for byte in fragment(&call.bytes, true) {
        other.null();
        slow.wire().send_raw(&[byte]).unwrap();
    }
    assert_eq!(slow.reply_to(&call).status(), Ok(()));
}

#[test]
fn a_large_record_may_come_slowly_and_a_small_one_after_it() {
    let mut pacing = PacingConfig::default();
    pacing.tcp_stall_timeout = Duration::from_secs(3);
    let server = builder().export(export(MemoryStore::new(MEMORY_LIMIT))).pacing(pacing);
    let server = TestServer::start(server);
    let (nfs, root) = server.mounted(Tcp);
    let (file, data) = (nfs.create(root, "file").unwrap(), pattern(1 << 20));
    // The slow one takes longer in all than a connection may stand still.
    for pause in [Duration::from_millis(1), Duration::from_millis(140)] {
        let call = nfs.prepare(&file.write(0, &data, Stable::Unstable));
        for piece in fragment(&call.bytes, true).chunks(32 << 10) {
            nfs.wire().send_raw(piece).unwrap();
            std::thread::sleep(pause);
        }
        assert_eq!(nfs.reply_to(&call).status(), Ok(()));
        nfs.null();
    }
}

#[test]
fn pipelined_calls_are_each_answered_once_even_after_a_half_close() {
    let site = Site::new(Backend::Local);
    let nfs = site.client();
    let file = nfs.create(site.root, "file").unwrap();
    let data = pattern(300);
    let calls: Vec<_> = (0..data.len())
        .map(|at| nfs.prepare(&file.write(at as u64, &data[at..=at], Stable::Unstable)))
        .collect();
    let stream: Vec<_> = calls.iter().flat_map(|call| fragment(&call.bytes, true)).collect();
    nfs.wire().send_raw(&stream).unwrap();
    nfs.wire().socket().shutdown(Shutdown::Write).unwrap();

    let answered: HashSet<_> = calls.iter().map(|_| nfs.receive().xid()).collect();
    assert_eq!(answered, calls.iter().map(|call| call.xid).collect());
    assert!(nfs.wire().is_closed());
    assert_eq!(site.client().contents(file).unwrap(), data);
}

#[test]
fn later_calls_overtake_a_slow_one() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        let file = nfs.put(root, "file", "data");
        let gate = spy.hold_first(1, Op::Read);
        let slow = nfs.start(&ReadArgs { file: file.arg(), offset: 0, count: 4 });
        gate.wait_for(1);
        assert_eq!(nfs.contents(file).unwrap(), b"data");
        assert_eq!(server.client(transport).contents(file).unwrap(), b"data");
        gate.release();
        assert_eq!(nfs.reply_to(&slow).results::<ReadArgs>().unwrap().data.0, b"data");
    });
}

#[test]
fn a_client_that_stops_reading_holds_up_no_one_and_loses_nothing() {
    const CALLS: usize = 200;
    let spy = Spy::new(MemoryStore::new(MEMORY_LIMIT));
    let server = TestServer::of(spy.clone());
    let (deaf, root) = server.mounted(Tcp);
    let file = deaf.put(root, "file", pattern(1 << 20));
    for _ in 0..CALLS {
        deaf.start(&ReadArgs { file: file.arg(), offset: 0, count: 1 << 20 });
    }
    wait_until("replies pile up", || spy.count(Op::Read) >= 4);

    for transport in Transport::BOTH {
        let other = server.client(transport);
        assert_eq!(other.contents(file).unwrap().len(), 1 << 20);
    }
    let large = |count| count == 1 << 20;
    let reads = spy.events(Op::Read).iter().filter(|read| large(read.range.unwrap().len())).count();
    assert!(reads < CALLS / 2, "{reads} replies of 1 MiB are waiting for one client");
    assert_eq!((0..CALLS).map(|_| deaf.receive().xid()).collect::<HashSet<_>>().len(), CALLS);
}

fn not_calls() -> [Vec<u8>; 4] {
    let reply = Header::accepted(Xid(7), Outcome::Success).to_bytes();
    [Vec::new(), vec![1, 2, 3], vec![0xff; 64], reply]
}

#[test]
fn a_stream_of_anything_but_calls_is_closed_and_others_go_on() {
    let site = Site::new(Backend::Memory);
    let bystander = site.client();
    let marks = [u32::MAX, LAST_FRAGMENT | 16 << 20, 16 << 20].map(u32::to_be_bytes);
    let endless = fragment(&[0; 1 << 16], false).repeat(64);
    let records = not_calls().map(|message| fragment(&message, true));
    let others = [b"GET / HTTP/1.1\r\n\r\n".to_vec(), endless];
    for bytes in records.into_iter().chain(marks.map(Vec::from)).chain(others) {
        let offender = site.client();
        let is_refused = offender.wire().send_raw(&bytes).is_err() || offender.wire().is_closed();
        assert!(is_refused, "{:02x?}", &bytes[..bytes.len().min(16)]);
        bystander.getattr(site.root).unwrap();
    }
}

#[test]
fn a_datagram_that_is_not_a_call_gets_no_reply() {
    let site = Site::new(Backend::Memory);
    let nfs = site.server.client(Udp);
    for message in not_calls() {
        nfs.wire().send(&message).unwrap();
        nfs.getattr(site.root).unwrap();
    }
    nfs.null();
}

#[test]
fn a_call_that_is_abandoned_halfway_does_nothing() {
    let site = Site::new(Backend::Memory);
    let (quitter, other) = (site.client(), site.client());
    let file = other.create(site.root, "file").unwrap();
    let call = quitter.prepare(&file.write(0, b"data", Stable::Unstable));
    quitter.wire().send_raw(&fragment(&call.bytes, false)).unwrap();
    quitter.wire().socket().shutdown(Shutdown::Write).unwrap();
    assert!(quitter.wire().is_closed());
    assert_eq!(other.getattr(file).unwrap().size, 0);
}

#[test]
fn a_header_cut_short_anywhere_never_succeeds() {
    let site = Site::new(Backend::Memory);
    let call = site.client().prepare(&NullArgs {});
    for length in 0..call.bytes.len() {
        let offender = site.client();
        offender.wire().send(&call.bytes[..length]).unwrap();
        match offender.wire().receive(support::DEADLINE) {
            Ok(reply) => assert!(!support::Reply(reply).header().is_success(), "at {length}"),
            Err(error) => assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "at {length}"),
        }
    }
    site.client().null();
}
