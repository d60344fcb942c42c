//! What a reply promises, and what the store is asked to do for it.

use std::time::Duration;

use pacenfs::WriteBackConfig;
use pacenfs::store::{ByteRange, Error, MemoryStore};
use pacenfs_xdr::nfs::{CommitArgs, Stable, Status};
use support::*;

const BLOCK: u64 = 8192;
const DATA: [u8; BLOCK as usize] = [7; _];

struct Setting {
    server: TestServer,
    spy: Spy,
    client: Client,
    file: Fh,
}

fn setting(adjust: impl FnOnce(&mut WriteBackConfig)) -> Setting {
    let (spy, mut config) = (Spy::new(MemoryStore::new(1 << 30)), WriteBackConfig::default());
    adjust(&mut config);
    let server = TestServer::start(builder().export(export(spy.clone())).write_back(config));
    let (client, root) = server.mounted(Transport::Tcp);
    let file = client.put(root, "f", []);
    spy.take_events();
    Setting { server, spy, client, file }
}

fn ranges(spy: &Spy, op: Op) -> Vec<ByteRange> {
    spy.events(op).iter().filter_map(|event| event.range).collect()
}

#[test]
fn commit_syncs_only_what_is_dirty_in_any_range() {
    let Setting { server: _server, spy, client, file } = setting(|_| ());
    let verifier = client.write(file, BLOCK, DATA).unwrap().verifier;
    let clean = [(0, BLOCK as u32), (1 << 40, 1), (i64::MAX as u64, 4096), (u64::MAX, u32::MAX)];
    for (offset, count) in clean.into_iter().chain([(BLOCK + 100, 0), (0, 0), (0, 0)]) {
        assert_eq!(client.commit(file, offset, count).unwrap().verifier, verifier);
    }
    assert_eq!(ranges(&spy, Op::Commit), [ByteRange::at(BLOCK + 100, BLOCK - 100), ByteRange::ALL]);
}

#[test]
fn a_new_server_has_a_new_verifier_and_syncs_what_the_last_one_left() {
    let Setting { server: _first, spy, client, file } = setting(|_| ());
    let verifier = client.write(file, 0, DATA).unwrap().verifier;
    let second = TestServer::of(spy.clone());
    assert_ne!(second.client(Transport::Tcp).commit(file, 0, 100).unwrap().verifier, verifier);
    assert_eq!(ranges(&spy, Op::Commit), [ByteRange::at(0, 100)]);
}

#[test]
fn a_commit_waits_for_its_sync_and_holds_up_nothing_else() {
    let Setting { server: _server, spy, client, file } = setting(|_| ());
    client.write(file, 0, DATA).unwrap();
    let gate = spy.hold(Op::Commit);
    let commit = client.start(&CommitArgs { file: file.arg(), offset: 0, count: 0 });
    gate.wait_for(1);
    client.write(file, 0, DATA).unwrap();
    client.getattr(file).unwrap();
    gate.release();
    assert_eq!(client.reply_to(&commit).status(), Ok(()));
    client.commit(file, 0, 0).unwrap();
    assert_eq!(spy.count(Op::Commit), 2, "the second write came after the first sync began");
}

#[test]
fn writes_that_wait_for_the_store_reach_it_as_one() {
    let Setting { server, spy, client, file } = setting(|_| ());
    let gate = spy.hold_first(1, Op::Write);
    let start = |block: u64| {
        client.start(&file.write(block * BLOCK, &[block as u8; BLOCK as usize], Stable::Unstable))
    };
    start(0);
    gate.wait_for(1);
    [3, 1, 2].into_iter().for_each(|block| drop(start(block)));
    wait_until("all four are counted", || server.stats().write_back.dirty_bytes == 4 * BLOCK);
    client.null();
    gate.release();
    (0..4).for_each(|_| assert_eq!(client.receive().status(), Ok(())));
    assert_eq!(ranges(&spy, Op::Write), [ByteRange::at(0, BLOCK), ByteRange::at(BLOCK, 3 * BLOCK)]);
    assert!(
        client.contents(file).unwrap()
            == [0, 1, 2, 3].map(|block| [block; BLOCK as usize]).concat()
    );
}

#[test]
fn data_that_nobody_commits_is_synced_and_a_failure_of_that_is_reported() {
    let Setting { server, spy, client, file } =
        setting(|config| config.flush_after = Duration::from_millis(20));
    spy.fail(Op::Commit, Error::QuotaExceeded);
    let verifier = client.write(file, 0, DATA).unwrap().verifier;
    wait_until("the sync fails", || server.stats().write_back.verifier_changes == 1);
    spy.heal();
    assert_eq!(client.commit(file, 0, 0), Err(Status::DQuot));
    assert_ne!(client.commit(file, 0, 0).unwrap().verifier, verifier);
}

#[test]
fn a_writer_at_its_bound_waits_for_a_sync() {
    let Setting { server: _server, spy, client, file } =
        setting(|config| config.client_dirty_limit = BLOCK);
    let gate = spy.hold(Op::Commit);
    client.write(file, 0, DATA).unwrap();
    gate.wait_for(1);
    let second = client.start(&file.write(BLOCK, &DATA, Stable::Unstable));
    assert_eq!(client.getattr(file).unwrap().size, BLOCK);
    gate.release();
    assert_eq!(client.reply_to(&second).status(), Ok(()));
}

#[test]
fn shutdown_syncs_what_is_dirty() {
    let Setting { server, spy, client, file } = setting(|_| ());
    client.write(file, 0, DATA).unwrap();
    server.shutdown();
    assert_eq!(ranges(&spy, Op::Commit), [ByteRange::ALL]);
}
