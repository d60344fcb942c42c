//! The duplicate request cache, from outside.

use std::net::Ipv4Addr;

use pacenfs::DrcStats;
use pacenfs::store::MemoryStore;
use pacenfs_xdr::nfs::*;
use support::Transport::{Tcp, Udp};
use support::{
    Call, Client, Fh, Op, Reply, Spy, TestServer, Transport, User, builder, export, fragment,
    pattern, size, wait_until,
};

use crate::changes::{Change, Files, queries};
use crate::site::{MEMORY_LIMIT, everywhere, spied_on};

/// The counters of all tables together.
fn drc(server: &TestServer) -> pacenfs_drc::Stats {
    let DrcStats { changes, writes, others: mut all, .. } = server.stats().drc;
    all.hits += changes.hits + writes.hits;
    all.misses += changes.misses + writes.misses;
    all.merges += changes.merges + writes.merges;
    all
}

/// Holds `call` in the store's `op`, resends it three times, and returns the one reply.
fn resend_while_running(
    server: &TestServer,
    spy: &Spy,
    nfs: &Client,
    call: &Call,
    op: Op,
) -> Reply {
    spy.take_events();
    let (gate, merges) = (spy.hold(op), drc(server).merges);
    nfs.send(call);
    gate.wait_for(1);
    (0..3).for_each(|_| nfs.send(call));
    wait_until("the resends are merged", || drc(server).merges == merges + 3);
    assert_eq!(spy.count(op), 1, "{op:?}");
    gate.release();
    let reply = nfs.reply_to(call);
    nfs.null();
    reply
}

#[test]
fn a_change_resent_during_and_after_its_run_runs_once_with_one_answer() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        for change in Change::ALL {
            let call = change.call(&nfs, &Files::new(&nfs, root, change));
            let first = resend_while_running(server, spy, &nfs, &call, change.op());
            assert_eq!(first.status(), Ok(()), "{change:?}");

            let before = drc(server);
            for _ in 0..2 {
                assert_eq!(nfs.exchange(&call), first, "{change:?}");
            }
            let after = drc(server);
            assert_eq!((after.hits, after.misses), (before.hits + 2, before.misses), "{change:?}");
            assert_eq!(spy.count(change.op()), 1, "{change:?}");
        }
    });
}

#[test]
fn a_resent_change_gets_its_first_reply_on_either_store() {
    everywhere(|nfs, root| {
        for change in Change::ALL {
            let call = change.call(nfs, &Files::new(nfs, root, change));
            let first = nfs.exchange(&call);
            assert_eq!(first.status(), Ok(()), "{change:?}");
            assert_eq!(nfs.exchange(&call), first, "{change:?}");
        }
    });
}

#[test]
fn a_resent_failure_does_not_succeed_later() {
    everywhere(|nfs, root| {
        let remove = nfs.prepare(&RemoveArgs { what: root.at("file") });
        let first = nfs.exchange(&remove);
        assert_eq!(first.status(), Err(Status::NoEnt));
        let file = nfs.create(root, "file");
        assert_eq!(nfs.exchange(&remove), first);
        assert_eq!(nfs.lookup(root, "file"), file);
    });
}

/// Linux asks again under the same xid.
#[test]
fn a_change_that_was_told_to_try_later_runs_when_it_is_resent() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        for change in Change::ALL {
            let call = change.call(&nfs, &Files::new(&nfs, root, change));
            spy.fail(change.op(), pacenfs::store::Error::TryLater);
            assert_eq!(nfs.exchange(&call).status(), Err(Status::Jukebox), "{change:?}");
            spy.heal();
            assert_eq!(nfs.exchange(&call).status(), Ok(()), "{change:?}");
        }
    });
}

#[test]
fn other_procedures_merge_while_running_and_run_afresh_afterwards() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        let (file, link) = (nfs.put(root, "file", "data"), nfs.symlink(root, "l", "x").unwrap());
        for (call, op) in queries(&nfs, root, file, link) {
            nfs.write(file, 0, "data").unwrap();
            assert_eq!(resend_while_running(server, spy, &nfs, &call, op).status(), Ok(()));
            nfs.write(file, 0, "more").unwrap();
            spy.take_events();
            assert_eq!(nfs.exchange(&call).status(), Ok(()));
            assert_ne!(spy.count(op), 0, "{op:?} was answered from the cache");
        }
    });
}

pub fn spied_on_tcp() -> (TestServer, Spy) {
    let spy = Spy::new(MemoryStore::new(MEMORY_LIMIT));
    (TestServer::of(spy.clone()), spy)
}

#[test]
fn the_reply_to_a_running_call_goes_to_the_newest_connection() {
    let (server, spy) = spied_on_tcp();
    let (mut nfs, root) = server.mounted(Tcp);
    for change in Change::ALL {
        let call = change.call(&nfs, &Files::new(&nfs, root, change));
        spy.take_events();
        let gate = spy.hold(change.op());
        nfs.send(&call);
        gate.wait_for(1);
        for _ in 0..2 {
            let merges = drc(&server).merges;
            nfs = nfs.reconnect();
            nfs.send(&call);
            wait_until("the resend is merged", || drc(&server).merges > merges);
        }
        gate.release();
        let first = nfs.reply_to(&call);
        assert_eq!(first.status(), Ok(()), "{change:?}");

        nfs = nfs.reconnect();
        assert_eq!(nfs.exchange(&call), first, "{change:?}");
        assert_eq!(spy.count(change.op()), 1, "{change:?}");
    }
}

#[test]
fn a_disconnect_does_not_cancel_a_running_call() {
    let (server, spy) = spied_on_tcp();
    let (nfs, root) = server.mounted(Tcp);
    nfs.create(root, "file").unwrap();
    let gate = spy.hold(Op::Remove);
    let remove = nfs.start(&RemoveArgs { what: root.at("file") });
    gate.wait_for(1);
    let nfs = nfs.reconnect();
    nfs.null();
    gate.release();
    wait_until("the file is gone", || nfs.lookup(root, "file").is_err());
    assert_eq!(nfs.exchange(&remove).status(), Ok(()));
    assert_eq!(spy.count(Op::Remove), 1);
}

#[test]
fn the_same_xid_with_anything_else_changed_is_a_new_call() {
    spied_on(|server, spy, transport| {
        let root = server.mounted(transport).1;
        let source = |host, port| (Ipv4Addr::new(127, 0, 7, host), port).into();
        let connect = |from, transport| Client::connect_from(from, server.addr(), transport);
        let nfs = connect(source(1, 0), transport);
        let port = nfs.wire().source().port();
        let (file, data) = (nfs.create(root, "file").unwrap(), pattern(8192));
        let write = file.write(0, &data, Stable::Unstable);
        let first = nfs.prepare(&write);
        nfs.exchange(&first);

        let is_new = |what: &str, client: &Client, call: Call| {
            let before = spy.count(Op::Write);
            assert_eq!(client.exchange(&call.with_xid(first.xid)).status(), Ok(()), "{what}");
            assert_eq!(spy.count(Op::Write), before + 1, "{what}");
        };
        is_new("offset", &nfs, nfs.prepare(&WriteArgs { offset: 1, ..write }));
        for at in [0, 4000, 8191] {
            let mut other = data.clone();
            other[at] ^= 1;
            is_new("data", &nfs, nfs.prepare(&file.write(0, &other, Stable::Unstable)));
        }
        is_new("credential", &nfs, Call::new(&User::new(0, 1), &write));
        is_new("groups", &nfs, Call::new(&User::with_groups(0, 0, &[1]), &write));
        is_new("port", &connect(source(1, 0), transport), first.clone());
        is_new("address", &connect(source(2, port), transport), first.clone());
        let other_transport = if transport == Tcp { Udp } else { Tcp };
        is_new("transport", &connect(source(1, port), other_transport), first.clone());

        // These two have the same bytes for arguments.
        nfs.mkdir(root, "dir").unwrap();
        let remove = nfs.prepare(&RemoveArgs { what: root.at("dir") });
        let rmdir = nfs.prepare(&RmDirArgs { what: root.at("dir") }).with_xid(remove.xid);
        assert_eq!(nfs.exchange(&remove).status(), Err(Status::IsDir));
        assert_eq!(nfs.exchange(&rmdir).status(), Ok(()));
    });
}

#[test]
fn a_resent_write_or_setattr_never_undoes_a_later_one() {
    everywhere(|nfs, root| {
        let file = nfs.create(root, "file").unwrap();
        let truncate = nfs.prepare(&SetAttrArgs { object: file.arg(), attr: size(0), guard: None });
        let write = nfs.prepare(&file.write(0, b"older", Stable::Unstable));
        let replies = [nfs.exchange(&truncate), nfs.exchange(&write)];
        nfs.write(file, 0, "newer").unwrap();
        assert_eq!([nfs.exchange(&truncate), nfs.exchange(&write)], replies);
        assert_eq!(nfs.contents(file).unwrap(), b"newer");
    });
}

/// Sends `count` one-byte WRITEs, many at a time.
fn stream_writes(nfs: &Client, file: Fh, count: u32) {
    const BATCH: u32 = 500;
    let record = fragment(&nfs.prepare(&file.write(0, b"x", Stable::Unstable)).bytes, true);
    let mut batch = record.repeat(BATCH as usize);
    let reply_len = 4 + nfs.call(&file.write(0, b"x", Stable::Unstable)).0.len();
    let mut replies = vec![0; reply_len * BATCH as usize];
    for first_xid in (0..count).step_by(BATCH as usize) {
        for (xid, record) in (1 << 31 | first_xid..).zip(batch.chunks_mut(record.len())) {
            record[4..8].copy_from_slice(&xid.to_be_bytes());
        }
        nfs.wire().send_raw(&batch).unwrap();
        std::io::Read::read_exact(&mut nfs.wire().socket(), &mut replies).unwrap();
    }
    nfs.null();
}

#[test]
fn half_a_million_writes_do_not_evict_another_clients_removes() {
    const WRITES: u32 = 500_000;
    let server = TestServer::of(MemoryStore::new(MEMORY_LIMIT));
    let (writer, root) = server.mounted(Tcp);
    let removes = Transport::BOTH.map(|transport| {
        let nfs = server.client(transport);
        let remove = |_| {
            nfs.create(root, "doomed").unwrap();
            let call = nfs.prepare(&RemoveArgs { what: root.at("doomed") });
            (nfs.exchange(&call), call)
        };
        ((0..20).map(remove).collect::<Vec<_>>(), nfs)
    });

    stream_writes(&writer, writer.create(root, "stream").unwrap(), WRITES);
    let DrcStats { writes: stats, changes, .. } = server.stats().drc;
    assert_eq!(changes.evictions, 0);
    assert!(stats.misses > WRITES.into() && stats.evictions > 200_000, "{stats:?}");
    assert!(!stats.eviction_age_sum.is_zero());
    for (exchanges, nfs) in removes {
        for (first, call) in exchanges {
            assert_eq!((first.status(), nfs.exchange(&call)), (Ok(()), first));
        }
    }
}

#[test]
fn without_the_cache_a_resent_remove_fails() {
    let export = export(MemoryStore::new(MEMORY_LIMIT));
    let server = TestServer::start(builder().export(export).drc_entries(0));
    for transport in Transport::BOTH {
        let (nfs, root) = server.mounted(transport);
        nfs.create(root, "file").unwrap();
        let remove = nfs.prepare(&RemoveArgs { what: root.at("file") });
        assert_eq!(nfs.exchange(&remove).status(), Ok(()));
        assert_eq!(nfs.exchange(&remove).status(), Err(Status::NoEnt));
    }
}
