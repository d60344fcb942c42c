//! What a server says, and leaves unsaid, once another has taken its store over.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use pacenfs::Export;
use pacenfs::store::{Capabilities, Error, MemoryStore, Store, Wrapper};
use pacenfs_xdr::nfs::{Stable, Status};
use pacenfs_xdr::nlm::{self, LockArgs, ShareArgs};
use support::Transport::{Tcp, Udp};
use support::*;

use crate::changes::{Change, Files};
use crate::locks_mock::Machine;
use crate::locks_support::Kind::Write;
use crate::locks_support::{ALL, Locker, config, loopback, open_rule};

/// One server's view of files that several can serve under the same handles.
#[derive(Clone)]
struct Writer {
    spy: Spy,
    has_ended: Arc<AtomicBool>,
}

impl Writer {
    fn new(files: &Arc<MemoryStore>) -> Self {
        Self { spy: Spy::new(Arc::clone(files)), has_ended: Arc::default() }
    }

    fn standby(files: &Arc<MemoryStore>) -> Self {
        let standby = Self::new(files);
        standby.spy.fail(Op::Attributes, Error::TryLater);
        standby
    }

    fn export(&self) -> Export {
        Export::new(EXPORT, self.clone()).allow(loopback(), open_rule())
    }

    fn end(&self) {
        self.has_ended.store(true, SeqCst);
        [Op::Attributes, Op::Commit].into_iter().for_each(|op| self.spy.fail(op, Error::TryLater));
    }
}

impl Wrapper for Writer {
    fn inner(&self) -> &dyn Store {
        &self.spy
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner().capabilities();
        capabilities.handle_key = Some([7; 16]);
        capabilities
    }

    fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }
}

fn new_files() -> Arc<MemoryStore> {
    Arc::new(MemoryStore::new(1 << 20))
}

/// Waits until `count` calls have ended without a reply, and checks that `client` has got none.
#[track_caller]
fn assert_unanswered(server: &TestServer, client: &Client, count: u64) {
    wait_until("the call ends without a reply", || {
        let errors = server.stats().calls.procedures.into_iter().flat_map(|it| it.errors);
        errors.filter(|it| it.0 == "UNANSWERED").map(|it| it.1).sum::<u64>() == count
    });
    wait_until("the call leaves the queues", || server.stats().pacing.running_calls == 0);
    client.null();
}

#[test]
fn a_change_whose_sync_meets_the_takeover_gets_no_reply() {
    for (transport, change) in Change::ALL.into_iter().flat_map(|it| [(Tcp, it), (Udp, it)]) {
        let writer = Writer::new(&new_files());
        let server = TestServer::start(builder().export(writer.export()));
        let (nfs, root) = server.mounted(transport);
        let files = Files::new(&nfs, root, change);
        let (call, op) = match change {
            Change::Write => (nfs.prepare(&files.file.write(0, b"x", Stable::FileSync)), Op::Write),
            _ => (change.call(&nfs, &files), Op::Commit),
        };
        let gate = writer.spy.hold(op);
        nfs.send(&call);
        gate.wait_for(1);
        writer.end();
        writer.spy.fail(op, Error::TryLater);
        gate.release();
        assert_unanswered(&server, &nfs, 1);
        assert_eq!(nfs.getattr(root).map(drop), Err(Status::Jukebox));
    }
}

#[test]
fn such_a_change_is_audited_with_an_unknown_result() {
    for error in [Error::TryLater, Error::Io] {
        let (writer, (tell, events)) = (Writer::new(&new_files()), std::sync::mpsc::channel());
        let audited = builder().audit(move |event| _ = tell.send((event.procedure, event.result)));
        let server = TestServer::start(audited.export(writer.export()));
        let (nfs, root) = server.mounted(Tcp);
        let call = Change::MkDir.call(&nfs, &Files::new(&nfs, root, Change::MkDir));
        let gate = writer.spy.hold(Op::Commit);
        nfs.send(&call);
        gate.wait_for(1);
        writer.end();
        writer.spy.fail(Op::Commit, error);
        gate.release();
        assert_unanswered(&server, &nfs, 1);
        assert_eq!(events.try_iter().last(), Some(("MKDIR", "UNKNOWN")));
    }
}

#[test]
fn such_a_change_is_never_told_to_try_later_and_runs_once_there_is_a_writer() {
    for transport in [Tcp, Udp] {
        let files = new_files();
        let writer = Writer::new(&files);
        let server = TestServer::start(builder().export(writer.export()));
        let (nfs, root) = server.mounted(transport);
        let call = Change::MkDir.call(&nfs, &Files::new(&nfs, root, Change::MkDir));
        writer.end();
        nfs.send(&call);
        assert_unanswered(&server, &nfs, 1);

        server.exports().replace(vec![Writer::standby(&files).export()]).unwrap();
        assert_eq!(nfs.mkdir(root, "other"), Err(Status::Jukebox));
        nfs.send(&call);
        assert_unanswered(&server, &nfs, 2);

        server.exports().replace(vec![Writer::new(&files).export()]).unwrap();
        assert_eq!(nfs.exchange(&call).status(), Ok(()));
    }
}

#[test]
fn a_reclaim_is_refused_for_good_or_not_at_all() {
    for transport in [Tcp, Udp] {
        let (files, ([machine], port)) = (new_files(), Machine::several());
        let writer = Writer::new(&files);
        let server = TestServer::start(builder().locks(config(port)).export(writer.export()));
        let (nfs, root) = server.mounted(Tcp);
        let file = nfs.create(root, "file").unwrap();
        let locker = Locker::new(&machine, server.addr(), transport, file);
        assert_eq!(locker.reclaim(Write, ALL), nlm::Status::DeniedGracePeriod);
        locker.take(Write, ALL);

        // Before the server knows that it has been replaced.
        let gate = writer.spy.hold(Op::Attributes);
        let call = locker.rpc.start(&LockArgs { reclaim: true, ..locker.lock_args(Write, ALL) });
        gate.wait_for(1);
        writer.end();
        gate.release();
        assert_unanswered(&server, &locker.rpc, 1);

        server.exports().replace(vec![Writer::standby(&files).export()]).unwrap();
        locker.rpc.send(&call);
        assert_unanswered(&server, &locker.rpc, 2);
        locker.rpc.start(&ShareArgs { reclaim: true, ..locker.share_args(1, 0) });
        assert_unanswered(&server, &locker.rpc, 3);
        assert_eq!(locker.lock(Write, ALL), nlm::Status::DeniedGracePeriod);
    }
}

#[test]
fn a_reclaim_that_waits_for_its_file_while_the_store_is_replaced_is_not_called_stale() {
    let (files, ([machine], port)) = (new_files(), Machine::several());
    let writer = Writer::new(&files);
    let server = TestServer::start(builder().locks(config(port)).export(writer.export()));
    let (nfs, root) = server.mounted(Tcp);
    let locker = Locker::new(&machine, server.addr(), Tcp, nfs.create(root, "file").unwrap());
    let gate = writer.spy.hold(Op::Attributes);
    for range in [0..1, 1..2] {
        locker.rpc.start(&LockArgs { reclaim: true, ..locker.lock_args(Write, range) });
    }
    gate.wait_for(1);
    wait_until("both have begun", || server.stats().pacing.running_calls == 2);
    writer.end();
    server.exports().replace(vec![Writer::standby(&files).export()]).unwrap();
    // Its answer shows that the lock manager has seen the change.
    let elsewhere = locker.on(root);
    assert_eq!(elsewhere.lock(Write, ALL), nlm::Status::DeniedGracePeriod);
    gate.release();
    assert_unanswered(&server, &locker.rpc, 2);
}
