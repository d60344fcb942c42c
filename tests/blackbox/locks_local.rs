//! Clients' locks against those of programs on the server.

use std::fs::{self, File};
use std::path::Path;

use pacenfs::Export;
use pacenfs::store::{ByteRange, Caller, LocalStore, LockKind, Name, Store};
use pacenfs_xdr::nlm::Status;
use rustix::fs::{FlockOperation, fcntl_lock};
use support::Transport::Tcp;
use support::{Account, EXPORT, Process, TestServer, builder, wait_until};

use crate::locks_mock::Machine;
use crate::locks_support::Kind::{Read, Write};
use crate::locks_support::*;

fn is_open_in(process: &Process, file: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap();
    descriptors.flatten().any(|entry| fs::read_link(entry.path()).is_ok_and(|to| to == file))
}

/// The server is a process of its own, since `fcntl` locks belong to a process.
#[test]
fn clients_and_local_programs_exclude_each_other() {
    let (account, ([machine], port)) = (Account::current(), Machine::several());
    let (dir, port) = (account.temp_dir(), port.to_string());
    let (top, path) =
        (dir.path().to_str().unwrap(), dir.path().canonicalize().unwrap().join("file"));
    let local = File::options().read(true).write(true).create_new(true).open(&path).unwrap();
    let flags = [top, "--allow", "127.0.0.0/8", "--no-root-squash", "--callback-port", &port];
    let server = Process::serve(account, flags);
    let nfs = server.client(Tcp);
    let file = nfs.lookup(nfs.mount(top).unwrap(), "file").unwrap();
    let client = Locker::new(&machine, server.addr(), Tcp, file);

    client.take(Read, 100..200);
    assert!(fcntl_lock(&local, FlockOperation::NonBlockingLockExclusive).is_err());
    fcntl_lock(&local, FlockOperation::NonBlockingLockShared).unwrap();
    assert_eq!(client.lock(Write, 0..1), Status::Denied);
    assert_eq!(client.sees(0..1), Some((Read, ALL)));

    client.wait(Write, 0..1);
    fcntl_lock(&local, FlockOperation::Unlock).unwrap();
    answer_grant(&machine, client.lock_args(Write, 0..1), Status::Granted);
    assert!(fcntl_lock(&local, FlockOperation::NonBlockingLockShared).is_err());

    client.unlock(ALL);
    fcntl_lock(&local, FlockOperation::NonBlockingLockExclusive).unwrap();
    wait_until("the server closes the file", || !is_open_in(&server, &path));
}

#[test]
fn the_kernel_has_the_strongest_lock_on_each_byte_and_no_more() {
    const BYTES: u64 = 10;
    let (dir, (machines, port)) = (tempfile::tempdir().unwrap(), Machine::several::<2>());
    fs::write(dir.path().join("file"), "").unwrap();
    let export =
        Export::new(EXPORT, LocalStore::open(&dir).unwrap()).allow(loopback(), open_rule());
    let server = TestServer::start(builder().locks(config(port)).export(export));
    let (nfs, root) = server.mounted(Tcp);
    let file = nfs.lookup(root, "file").unwrap();
    let clients = machines.each_ref().map(|at| Locker::new(at, server.addr(), Tcp, file));

    let (runtime, store) =
        (tokio::runtime::Runtime::new().unwrap(), LocalStore::open(&dir).unwrap());
    let name = Name::new(b"file").unwrap();
    let id = runtime.block_on(store.lookup(&Caller::new(0, 0), store.root(), &name)).unwrap().id;
    let onlooker = runtime.block_on(store.open_locks(id, LockKind::Shared)).unwrap().unwrap();

    let (mut random, mut held) = (fastrand::Rng::with_seed(1813), [[None; BYTES as usize]; 2]);
    for step in 0..400 {
        let (who, start) = (random.usize(..2), random.u64(..BYTES));
        let end = random.u64(start + 1..=BYTES);
        let (client, range) = (&clients[who], start..if end == BYTES { END } else { end });
        let kind =
            [None, None, Some(LockKind::Shared), Some(LockKind::Exclusive)][random.usize(..4)];
        let status = match kind {
            None => client.status(&client.unlock_args(range)),
            Some(LockKind::Shared) => client.lock(Read, range),
            Some(LockKind::Exclusive) => client.lock(Write, range),
        };
        let bytes = start as usize..end as usize;
        let excludes =
            |theirs| kind.min(theirs).is_some() && kind.max(theirs) == Some(LockKind::Exclusive);
        let is_free = !held[1 - who][bytes.clone()].iter().copied().any(excludes);
        assert_eq!(status, if is_free { Status::Granted } else { Status::Denied }, "step {step}");
        if is_free {
            held[who][bytes].fill(kind);
        }
        for byte in 0..BYTES {
            let found =
                runtime.block_on(onlooker.blocker(ByteRange::at(byte, 1), LockKind::Exclusive));
            let expected = held[0][byte as usize].max(held[1][byte as usize]);
            assert_eq!(found.unwrap().map(|(_, kind)| kind), expected, "step {step}, byte {byte}");
        }
    }
}
