//! No reply claims more than the store has made durable, and a store's errors arrive as they are.

mod no_commit;

use pacenfs::store::{ByteRange, Error, LocalStore, MemoryStore, Stability};
use pacenfs::{Clients, Export};
use pacenfs_xdr::nfs::*;
use support::Transport::Tcp;
use support::{Client, EXPORT, Fh, Op, Spy, TestServer, builder};

use crate::changes::{Change, Files};
use crate::site::{MEMORY_LIMIT, spied_on, unsquashed};

fn inode(nfs: &Client, object: Fh) -> u64 {
    nfs.getattr(object).unwrap().fileid
}

fn synced_whole(spy: &Spy) -> Vec<u64> {
    let commits = spy.events(Op::Commit).into_iter();
    commits.filter(|it| it.range == Some(ByteRange::ALL)).map(|it| it.id.inode).collect()
}

#[test]
fn a_stable_write_is_stable_in_the_store() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        let file = nfs.create(root, "file").unwrap();
        for &stable in Stable::ALL {
            spy.take_events();
            let claimed = match nfs.write_as(file, 0, b"data", stable).unwrap().committed {
                Stable::Unstable => Stability::Unstable,
                Stable::DataSync => Stability::Data,
                Stable::FileSync => Stability::File,
            };
            let reached = match spy.events(Op::Commit).last().and_then(|commit| commit.range) {
                Some(ByteRange::ALL) => Stability::File,
                Some(_) => Stability::Data,
                None => spy.events(Op::Write)[0].stability.unwrap(),
            };
            assert!(reached >= claimed, "asked {stable:?}, said {claimed:?}, did {reached:?}");
        }
    });
}

#[test]
fn a_wrapper_sees_the_changes_and_syncs_that_its_store_could_make_in_one_step() {
    let dir = tempfile::tempdir().unwrap();
    let spy = Spy::new(LocalStore::open(dir.path()).unwrap());
    let server = TestServer::of(std::sync::Arc::new(spy.clone()));
    let (nfs, root) = server.mounted(Tcp);
    nfs.setattr(nfs.create(root, "file").unwrap(), support::mode(0o600)).unwrap();
    nfs.remove(root, "file").unwrap();
    nfs.mkdir(root, "dir").unwrap();
    nfs.rmdir(root, "dir").unwrap();
    let seen = [Op::Create, Op::SetAttributes, Op::Remove, Op::RemoveDir, Op::Commit];
    assert_eq!(seen.map(|op| spy.count(op)), [2, 1, 1, 1, 7]);
}

#[test]
fn commit_waits_for_the_store() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        let file = nfs.create(root, "file").unwrap();
        let gate = spy.hold(Op::Commit);
        nfs.write(file, 0, "data").unwrap();
        let commit = nfs.start(&CommitArgs { file: file.arg(), offset: 0, count: 0 });
        gate.wait_for(1);
        nfs.getattr(file).unwrap();
        gate.release();
        assert_eq!(nfs.reply_to(&commit).status(), Ok(()));
    });
}

#[test]
fn a_failed_commit_is_reported_and_changes_the_verifier() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        let file = nfs.create(root, "file").unwrap();
        spy.fail(Op::Commit, Error::Io);
        let written = nfs.write(file, 0, "data").unwrap();
        assert_eq!(nfs.commit(file, 0, 0), Err(Status::Io));
        spy.heal();
        assert_ne!(nfs.commit(file, 0, 0).unwrap().verifier, written.verifier);
    });
}

#[test]
fn every_change_but_a_write_is_synced_before_its_reply() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        for change in Change::ALL.into_iter().filter(|change| *change != Change::Write) {
            let files = Files::new(&nfs, root, change);
            spy.take_events();
            let (gate, call) = (spy.hold(Op::Commit), change.call(&nfs, &files));
            nfs.send(&call);
            gate.wait_for(1);
            nfs.null();
            gate.release();
            assert_eq!(nfs.reply_to(&call).status(), Ok(()), "{change:?}");

            let needed = match change {
                Change::SetAttr => vec![files.file],
                Change::Create | Change::MkDir => {
                    vec![files.dir, nfs.lookup(files.dir, "new").unwrap()]
                }
                Change::Rename => vec![files.dir, files.subdir],
                Change::Link => vec![files.dir, files.file],
                _ => vec![files.dir],
            };
            let synced = synced_whole(spy);
            for object in needed {
                assert!(synced.contains(&inode(&nfs, object)), "{change:?} synced {synced:?}");
            }
        }
    });
}

#[test]
fn a_change_whose_sync_fails_is_not_acknowledged() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        for change in Change::ALL.into_iter().filter(|change| *change != Change::Write) {
            let files = Files::new(&nfs, root, change);
            spy.fail(Op::Commit, Error::Io);
            let status = nfs.exchange(&change.call(&nfs, &files)).status();
            assert_eq!(status, Err(Status::Io), "{change:?}");
            spy.heal();
        }
    });
}

#[test]
fn an_async_export_never_waits_for_a_sync() {
    let spy = Spy::new(MemoryStore::new(MEMORY_LIMIT));
    let export = Export::new(EXPORT, spy.clone()).allow(Clients::local(), unsquashed().sync(false));
    let server = TestServer::start(builder().export(export));
    let (nfs, root) = server.mounted(Tcp);
    let _gate = spy.hold(Op::Commit);
    for change in Change::ALL {
        let files = Files::new(&nfs, root, change);
        nfs.write_as(files.file, 0, b"data", Stable::FileSync).unwrap();
        nfs.commit(files.file, 0, 0).unwrap();
        assert_eq!(nfs.exchange(&change.call(&nfs, &files)).status(), Ok(()), "{change:?}");
    }
    assert!(spy.events(Op::Write).iter().all(|it| it.stability == Some(Stability::Unstable)));
}

#[test]
fn a_passing_error_keeps_its_status_and_never_becomes_stale() {
    spied_on(|server, spy, transport| {
        let (nfs, root) = server.mounted(transport);
        let file = nfs.put(root, "file", "data");
        for (error, status) in [
            (Error::Io, Status::Io),
            (Error::TryLater, Status::Jukebox),
            (Error::AccessDenied, Status::Access),
            (Error::QuotaExceeded, Status::DQuot),
            (Error::Unsupported, Status::NotSupp),
            (Error::CrossesVolumes, Status::XDev),
            (Error::TooManyLinks, Status::MLink),
        ] {
            let calls: [(_, &dyn Fn() -> Option<Status>); 6] = [
                (Op::Attributes, &|| nfs.getattr(file).err()),
                (Op::Attributes, &|| nfs.remove(root, "file").err()),
                (Op::Lookup, &|| nfs.lookup(root, "file").err()),
                (Op::Read, &|| nfs.contents(file).err()),
                (Op::Write, &|| nfs.write(file, 0, "lost").err()),
                (Op::ReadDir, &|| nfs.names(root).err()),
            ];
            for (op, call) in calls {
                spy.fail(op, error);
                assert_eq!(call(), Some(status), "{op:?}");
                spy.heal();
            }
        }
        assert_eq!(nfs.contents(file).unwrap(), b"data");
    });
}
