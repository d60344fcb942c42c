//! Locks that do not wait: ranges, resends, rules, bounds and shares.

use pacenfs::store::MemoryStore;
use pacenfs::{Clients, Export};
use pacenfs_xdr::Opaque;
use pacenfs_xdr::nlm::*;
use pacenfs_xdr::rpc::{Header, Outcome};
use support::Transport::{Tcp, Udp};
use support::{Fh, Op, Spy, TestServer, Transport, User, builder, mode};

use crate::locks_mock::Machine;
use crate::locks_support::Kind::{Read, Write};
use crate::locks_support::*;

#[test]
fn readers_share_and_a_writer_excludes() {
    for transport in Transport::BOTH {
        let Pair { a, b, .. } = &Pair::new(transport);
        a.take(Read, 0..10);
        b.take(Read, 5..15);
        assert_eq!(b.lock(Write, 9..10), Status::Denied);
        assert_eq!(a.sibling(2).lock(Write, 0..1), Status::Denied);
        b.take(Write, 10..END);
        assert_eq!(a.lock(Read, 1 << 63..END), Status::Denied);
        b.unlock(ALL);
        a.take(Write, ALL);
    }
}

#[test]
fn test_names_the_holder_of_ranges_as_they_split_and_merge() {
    let Pair { a, b, server, .. } = &Pair::new(Tcp);
    a.take(Write, 0..10);
    a.take(Write, 10..END);
    assert_eq!((b.sees(3..4), a.sees(ALL)), (Some((Write, ALL)), None));
    a.unlock(4..6);
    a.take(Read, 20..30);
    let seen = [0, 5, 6, 25, 30].map(|byte| b.sees(byte..byte + 1));
    let expected = [
        Some((Write, 0..4)),
        None,
        Some((Write, 6..20)),
        Some((Read, 20..30)),
        Some((Write, 30..END)),
    ];
    assert_eq!(seen, expected);
    b.rpc.ask(&b.test_args(Read, 0..1), |results| {
        let holder =
            Holder { exclusive: true, svid: 1, owner: Opaque(b"owner"), offset: 0, length: 4 };
        assert_eq!(results.status, TestStatus::Denied { holder });
    });
    let stats = server.stats().locks;
    assert_eq!((stats.held, stats.clients), (4, 1));
}

#[test]
fn a_resent_call_does_not_undo_a_later_one() {
    for transport in Transport::BOTH {
        let Pair { a, b, .. } = &Pair::new(transport);
        let (lock, unlock) =
            (a.rpc.prepare(&a.lock_args(Write, ALL)), a.rpc.prepare(&a.unlock_args(ALL)));
        let granted = a.rpc.exchange(&lock);
        a.rpc.exchange(&unlock);
        assert_eq!(a.rpc.exchange(&lock), granted);
        assert_eq!(b.sees(ALL), None);

        a.take(Write, ALL);
        a.rpc.exchange(&unlock);
        assert_eq!(b.sees(ALL), Some((Write, ALL)));
    }
}

#[test]
fn an_unlock_does_not_overtake_a_lock_that_waits_for_the_store() {
    let ([machine], spy) = (Machine::several().0, Spy::new(MemoryStore::new(1 << 20)));
    let export = Export::new(support::EXPORT, spy.clone()).allow(loopback(), open_rule());
    let server = TestServer::start(builder().export(export));
    let (nfs, root) = server.mounted(Tcp);
    let a = Locker::new(&machine, server.addr(), Tcp, nfs.create(root, "file").unwrap());

    let gate = spy.hold(Op::Attributes);
    a.rpc.start(&a.lock_args(Write, ALL));
    gate.wait_for(1);
    a.rpc.start(&a.unlock_args(ALL));
    a.rpc.null();
    gate.release();
    [a.rpc.receive(), a.rpc.receive()]
        .iter()
        .for_each(|reply| assert!(reply.header().is_success()));
    assert_eq!(server.stats().locks.held, 0);
}

#[test]
fn no_one_frees_a_lock_by_giving_its_holders_name() {
    let Pair { a, b, .. } = &Pair::new(Udp);
    a.take(Write, 0..1);
    b.unlock(ALL);
    b.take(Write, 1..2);
    b.announce_restart(a.name, FIRST_BOOT + 2);
    b.take(Write, 1..2);
    b.rpc.ask(&FreeAllArgs { name: Opaque(a.name.as_bytes()), state: 0 }, |()| ());
    assert_eq!(b.lock(Read, ALL), Status::Denied);
}

#[test]
fn bounds_hold_for_each_client_and_for_all() {
    let Pair { a, b, server, .. } =
        &Pair::with(Tcp, |config| (config.client_limit, config.limit) = (3, 4));
    [0, 10, 20].into_iter().for_each(|start| a.take(Write, start..start + 5));
    assert_eq!(a.sibling(2).lock(Read, 30..31), Status::DeniedNoLocks);
    assert_eq!(a.status(&a.unlock_args(1..2)), Status::DeniedNoLocks);
    assert_eq!(a.status(&a.share_args(SHARE_READ, 0)), Status::DeniedNoLocks);
    a.take(Write, 25..26);
    b.take(Write, 40..41);
    assert_eq!(b.status(&b.wait_args(Write, 0..1)), Status::DeniedNoLocks);
    assert_eq!(server.stats().locks.refused, 4);
    a.take(Write, 5..10);
    b.take(Write, 50..51);
}

#[test]
fn locks_obey_rules_and_permissions() {
    let ([writer, reader, stranger], port) = Machine::several();
    let only = |machine: &Machine| Clients::network(machine.address.into());
    let export = (memory_export().allow(only(&writer), open_rule()))
        .allow(only(&reader), open_rule().read_only(true));
    let server = TestServer::start(builder().locks(config(port)).export(export));
    let locker = |machine, file| Locker::new(machine, server.addr(), Tcp, file);
    let nfs = locker(&writer, Fh::new(b"")).rpc;
    let root = nfs.mount(support::EXPORT).unwrap();
    let file = nfs.create(root, "file").unwrap();

    assert_eq!(locker(&reader, file).lock(Write, ALL), Status::RoFs);
    locker(&reader, file).take(Read, 0..1);
    let outsider = locker(&stranger, file);
    assert!(!outsider.rpc.call(&outsider.lock_args(Read, ALL)).header().is_success());
    assert!(
        !outsider
            .rpc
            .call(&LockMsgArgs { args: outsider.lock_args(Read, ALL) })
            .header()
            .is_success()
    );

    let mut user = locker(&writer, file);
    user.rpc = user.rpc.acting_as(User::new(500, 500));
    let (yes, no) = (Status::Granted, Status::Failed);
    for (bits, expected) in [(0o606, [yes, yes]), (0o604, [yes, no]), (0o600, [no, no])] {
        nfs.setattr(file, mode(bits)).unwrap();
        assert_eq!([user.lock(Read, 1..2), user.lock(Write, 2..3)], expected, "mode {bits:o}");
    }
    assert_eq!(user.status(&user.test_args(Read, ALL)), Status::Failed);

    nfs.remove(root, "file").unwrap();
    assert_eq!(user.lock(Read, 5..6), Status::StaleFh);
    user.unlock(ALL);
    assert_eq!(server.stats().locks.held, 1);
    assert!(!stranger.has_new_call());
}

#[test]
fn bad_arguments_get_their_errors() {
    let Pair { a, server, .. } = &Pair::new(Udp);
    let mut forged = a.file.bytes().to_vec();
    forged[15] ^= 1;
    assert_eq!(a.on(Fh::new(&forged)).lock(Read, ALL), Status::StaleFh);
    assert_eq!(a.lock(Read, END..END), Status::FBig);
    let reply = a.rpc.call(&LockArgs { cookie: Opaque(&[0; 1024]), ..a.lock_args(Read, ALL) });
    assert_eq!(reply.header(), Header::accepted(reply.xid(), Outcome::GarbageArguments));
    assert_eq!(server.stats().locks.held, 0);

    let past_the_end = Lock { length: u64::MAX, ..a.describe(7..8) };
    assert_eq!(
        a.status(&LockArgs { lock: past_the_end, ..a.lock_args(Read, ALL) }),
        Status::Granted
    );
    assert_eq!(a.sibling(2).sees(ALL), Some((Read, 7..END)));
}

#[test]
fn shares_deny_what_they_say_until_they_end() {
    let Pair { a, b, .. } = &Pair::new(Tcp);
    let share = |locker: &Locker, access, deny| locker.status(&locker.share_args(access, deny));
    assert_eq!(share(a, SHARE_READ, SHARE_WRITE), Status::Granted);
    assert_eq!(share(b, SHARE_WRITE, 0), Status::Denied);
    assert_eq!(share(b, SHARE_READ, SHARE_READ), Status::Denied);
    assert_eq!(share(b, SHARE_READ, 0), Status::Granted);
    assert_eq!(share(a, SHARE_READ | SHARE_WRITE, SHARE_WRITE), Status::Granted);

    let ShareArgs { cookie, share: ended, reclaim } = a.share_args(0, 0);
    a.rpc.ask(&UnshareArgs { cookie, share: ended, reclaim }, |results| {
        assert_eq!(results.status, Status::Granted);
    });
    assert_eq!(share(b, SHARE_WRITE, SHARE_READ), Status::Granted);
}

#[test]
fn a_client_without_a_monitor_never_waits_and_frees_all_by_itself() {
    let Pair { a, b, server, .. } = &Pair::new(Udp);
    let lock = |locker: &Locker| locker.status(&NmLockArgs { args: locker.wait_args(Write, ALL) });
    assert_eq!((lock(a), lock(b)), (Status::Granted, Status::Denied));
    assert_eq!(a.status(&a.share_args(SHARE_READ, SHARE_READ)), Status::Granted);
    a.rpc.ask(&FreeAllArgs { name: Opaque(a.name.as_bytes()), state: 0 }, |()| ());
    assert_eq!(server.stats().locks.held, 0);
    assert_eq!(lock(b), Status::Granted);
}
