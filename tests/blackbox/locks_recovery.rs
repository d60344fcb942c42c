//! What becomes of locks when a client or the server restarts.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pacenfs::store::{self, Bytes, LocalStore, Store, Wrapper, async_trait};
use pacenfs::{Export, Rule};
use pacenfs_xdr::nlm::Status;
use pacenfs_xdr::nsm::NotifyArgs;
use support::Transport::{Tcp, Udp};
use support::{Account, EXPORT, Process, TestServer, builder, wait_until};
use tempfile::TempDir;

use crate::locks_mock::Machine;
use crate::locks_support::Kind::{Read, Write};
use crate::locks_support::*;

const LONG: Duration = Duration::from_secs(3600);
const SHORT: Duration = Duration::from_millis(1);

/// A directory and its state, which outlive their servers.
struct Disk {
    dir: TempDir,
    machines: [Machine; 2],
    port: u16,
}

impl Disk {
    fn new() -> Self {
        let (dir, (machines, port)) = (tempfile::tempdir().unwrap(), Machine::several());
        fs::create_dir(dir.path().join("files")).unwrap();
        fs::write(dir.path().join("files/file"), "").unwrap();
        Self { dir, machines, port }
    }

    fn list(&self) -> PathBuf {
        self.dir.path().join("state/lock-clients")
    }

    fn export(&self, rule: Rule) -> Export {
        let store = LocalStore::open(self.dir.path().join("files")).unwrap();
        Export::new(EXPORT, store).state_dir(self.dir.path().join("state")).allow(loopback(), rule)
    }

    fn serve(&self, grace: Duration) -> (TestServer, [Locker; 2]) {
        self.serve_export(self.export(open_rule()), grace)
    }

    fn serve_export(&self, export: Export, grace: Duration) -> (TestServer, [Locker; 2]) {
        let mut config = config(self.port);
        config.grace = grace;
        let server = TestServer::start(builder().locks(config).export(export));
        let (nfs, root) = server.mounted(Tcp);
        let file = nfs.lookup(root, "file").unwrap();
        let lockers = self.machines.each_ref().map(|at| Locker::new(at, server.addr(), Tcp, file));
        (server, lockers)
    }
}

/// Acknowledges the notice of a restart, and returns its state number.
#[track_caller]
fn hear_of_restart(machine: &Machine) -> u32 {
    let call = machine.next_call();
    let NotifyArgs { name, state } = call.args();
    assert_eq!((name.0, state % 2), (&b"127.0.0.1"[..], 1));
    call.answer(&());
    state
}

#[test]
fn a_restarted_client_loses_only_what_it_had_before() {
    let Pair { a, b, machines, .. } = &Pair::new(Udp);
    let (mut neighbour, mut reborn) = (a.sibling(1), a.sibling(2));
    (neighbour.name, reborn.state) = ("client2", FIRST_BOOT + 2);
    a.take(Write, 0..1);
    neighbour.take(Write, 1..2);
    reborn.take(Write, 2..3);
    b.take(Write, 3..4);
    a.sibling(3).wait(Write, 3..4);
    b.wait(Write, 0..1);

    a.announce_restart("Client.example.org", reborn.state);
    answer_grant(&machines[1], b.lock_args(Write, 0..1), Status::Granted);
    b.unlock(3..4);
    assert_eq!([1, 2, 3].map(|byte| b.sees(byte..byte + 1).is_some()), [true, true, false]);
}

#[test]
fn where_locking_takes_a_low_port_so_does_freeing() {
    let disk = Disk::new();
    let (server, [a, _]) = disk.serve(LONG);
    let store = Arc::new(LocalStore::open(disk.dir.path().join("files")).unwrap());
    let export = |rule| {
        let export = Export::shared(EXPORT, store.clone()).state_dir(disk.dir.path().join("state"));
        vec![export.allow(loopback(), rule)]
    };
    server.exports().replace(export(open_rule())).unwrap();
    a.take(Write, ALL);
    server.exports().replace(export(open_rule().privileged_port(true))).unwrap();
    a.announce_restart(a.name, FIRST_BOOT + 2);
    assert_eq!(a.status(&a.unlock_args(ALL)), Status::Failed);
    assert_eq!(server.stats().locks.held, 1);
}

#[test]
fn after_a_restart_only_earlier_holders_get_locks_until_the_grace_period_ends() {
    let disk = Disk::new();
    let (server, [a, _]) = disk.serve(LONG);
    assert_eq!(a.reclaim(Write, ALL), Status::DeniedGracePeriod);
    a.take(Write, 0..10);
    drop(server);

    let (server, [a, b]) = disk.serve(LONG);
    let first_state = hear_of_restart(&disk.machines[0]);
    assert_eq!(server.stats().locks.exports_in_grace, 1);
    let refused = [
        a.lock(Write, 20..30),
        b.lock(Read, 0..1),
        b.reclaim(Read, 0..1),
        b.status(&b.test_args(Read, ALL)),
        b.status(&b.share_args(1, 0)),
    ];
    assert_eq!(refused, [Status::DeniedGracePeriod; 5]);
    server.shutdown();

    let (server, [a, _]) = disk.serve(LONG);
    assert!(hear_of_restart(&disk.machines[0]) > first_state);
    assert_eq!(a.reclaim(Write, 0..10), Status::Granted);
    assert_eq!(a.sibling(2).reclaim(Write, 9..11), Status::Denied);
    drop(server);

    let (server, [a, b]) = disk.serve(SHORT);
    wait_until("the grace period ends", || server.stats().locks.exports_in_grace == 0);
    assert!(!fs::read_to_string(disk.list()).unwrap().contains("127.0.0.2"));
    assert_eq!(a.reclaim(Write, 0..10), Status::DeniedGracePeriod);
    b.take(Write, ALL);
    assert!(!disk.machines[1].has_new_call());
}

#[test]
fn after_a_restart_only_files_that_had_locks_wait() {
    let disk = Disk::new();
    let on = |server: &TestServer, locker: &Locker, name: &str| {
        let (nfs, root) = server.mounted(Tcp);
        locker.on(nfs.lookup(root, name).unwrap())
    };
    let path = |name| disk.dir.path().join("files").join(name);
    for name in ["second", "third"] {
        fs::write(path(name), "").unwrap();
    }
    fs::hard_link(path("file"), path("link")).unwrap();
    let (server, [a, _]) = disk.serve(LONG);
    a.take(Write, ALL);
    drop(server);

    let (server, [_, b]) = disk.serve(LONG);
    assert_eq!(on(&server, &b, "link").lock(Read, ALL), Status::DeniedGracePeriod);
    assert_eq!(on(&server, &b, "second").sees(ALL), None);
    on(&server, &b, "second").take(Write, ALL);
    drop(server);

    // Neither the lock that was never reclaimed nor the one from the grace period is at risk.
    let (server, [a, b]) = disk.serve(LONG);
    let refused = [b.lock(Read, ALL), on(&server, &a, "second").lock(Read, ALL)];
    assert_eq!(refused, [Status::DeniedGracePeriod; 2]);
    let reclaimed = [a.reclaim(Write, ALL), on(&server, &b, "second").reclaim(Write, ALL)];
    assert_eq!(reclaimed, [Status::Granted; 2]);
    drop(server);

    // The first release named no files.
    let list = "pacenfs lock clients, format 1\nstate 5\n127.0.0.2 127.0.0.1\nend\n";
    fs::write(disk.list(), list).unwrap();
    for _ in 0..2 {
        let (server, [a, b]) = disk.serve(LONG);
        assert_eq!(on(&server, &b, "third").lock(Read, ALL), Status::DeniedGracePeriod);
        assert_eq!(a.reclaim(Write, ALL), Status::Granted);
    }
}

#[test]
fn a_file_that_had_locks_waits_through_another_export_too() {
    let disk = Disk::new();
    let inner = disk.dir.path().join("files/inner");
    fs::create_dir(&inner).unwrap();
    fs::hard_link(disk.dir.path().join("files/file"), inner.join("link")).unwrap();
    fs::write(inner.join("other"), "").unwrap();
    let (server, [a, _]) = disk.serve(LONG);
    a.take(Write, ALL);
    drop(server);

    let (server, [a, b]) = disk.serve(LONG);
    let export = Export::new("/inner", LocalStore::open(inner).unwrap());
    server.exports().add(export.allow(loopback(), open_rule())).unwrap();
    let nfs = server.client(Tcp);
    let on = |name: &str| b.on(nfs.lookup(nfs.mount("/inner").unwrap(), name).unwrap());
    assert_eq!(on("link").lock(Read, ALL), Status::DeniedGracePeriod);
    on("other").take(Write, ALL);
    assert_eq!(a.reclaim(Write, ALL), Status::Granted);
}

#[test]
fn there_is_no_grace_period_when_no_one_held_a_lock() {
    let disk = Disk::new();
    let (server, [a, _]) = disk.serve(LONG);
    a.take(Write, ALL);
    a.unlock(ALL);
    server.shutdown();
    let (_server, [_, b]) = disk.serve(LONG);
    b.take(Write, ALL);
}

#[test]
fn a_client_is_told_of_a_restart_until_it_hears() {
    let disk = Disk::new();
    let (server, [a, _]) = disk.serve(LONG);
    a.take(Read, ALL);
    drop(server);
    disk.machines[0].set_registered(false);
    let (server, _) = disk.serve(LONG);
    wait_until("a notice fails", || server.stats().locks.failed_callbacks > 0);
    disk.machines[0].set_registered(true);
    hear_of_restart(&disk.machines[0]);
}

#[test]
fn no_lock_is_granted_while_the_list_is_damaged_or_cannot_be_written() {
    let disk = Disk::new();
    drop(disk.serve(LONG));
    fs::write(disk.list(), "pacenfs lock clients, format 1\nstate 5\n127.0").unwrap();
    let (_server, [a, _]) = disk.serve(LONG);
    assert_eq!(a.lock(Read, ALL), Status::DeniedNoLocks);
    assert!(fs::read_to_string(disk.list()).unwrap().ends_with("127.0"));
    fs::remove_file(disk.list()).unwrap();

    let in_the_way = disk.list().with_extension("new");
    fs::create_dir(&in_the_way).unwrap();
    assert_eq!(a.lock(Read, ALL), Status::DeniedNoLocks);
    fs::remove_dir(in_the_way).unwrap();
    a.take(Read, ALL);
    assert!(fs::read_to_string(disk.list()).unwrap().contains("\n127.0.0.2 127.0.0.1\n"));
}

#[test]
fn an_export_that_is_taken_away_frees_its_locks_and_recovers_them_when_it_returns() {
    let disk = Disk::new();
    let (server, [a, _]) = disk.serve(LONG);
    a.take(Write, ALL);
    server.exports().replace(Vec::new()).unwrap();
    wait_until("its locks are freed", || server.stats().locks.held == 0);
    server.exports().replace(vec![disk.export(open_rule())]).unwrap();
    hear_of_restart(&disk.machines[0]);
    assert_eq!(a.reclaim(Write, ALL), Status::Granted);
}

#[test]
fn a_killed_server_has_its_clients_reclaim() {
    let (account, ([machine], port)) = (Account::ordinary(), Machine::several());
    let (dir, port) = (account.temp_dir(), port.to_string());
    let path = dir.path().to_str().unwrap();
    let flags = [path, "--allow", "127.0.0.0/8", "--callback-port", &port, "--lock-grace", "600s"];
    let server = Process::serve(account, flags);
    let nfs = server.client(Tcp);
    let file = nfs.create(nfs.mount(path).unwrap(), "file").unwrap();
    Locker::new(&machine, server.addr(), Tcp, file).take(Write, ALL);

    let server = server.restart();
    hear_of_restart(&machine);
    let locker = Locker::new(&machine, server.addr(), Tcp, file);
    assert_eq!(locker.lock(Write, ALL), Status::DeniedGracePeriod);
    assert_eq!(locker.reclaim(Write, ALL), Status::Granted);
}

/// Keeps its lock holders itself, as a bucket does.
struct Keeper(LocalStore, Arc<Mutex<store::Result<Bytes>>>);

#[async_trait]
impl Wrapper for Keeper {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    fn lock_holders(&self, _: u64) -> Option<Bytes> {
        Some(self.1.lock().unwrap().clone().unwrap_or_default())
    }

    async fn keep_lock_holders(&self, _: u64, list: Bytes) -> store::Result<()> {
        self.1.lock().unwrap().as_mut().map(|kept| *kept = list).map_err(|error| *error)
    }
}

#[test]
fn a_lock_is_told_to_try_again_if_the_store_says_so_of_its_list() {
    let (disk, list) = (Disk::new(), Arc::new(Mutex::new(Ok(Bytes::new()))));
    let files = LocalStore::open(disk.dir.path().join("files")).unwrap();
    let export = Export::new(EXPORT, Keeper(files, Arc::clone(&list)));
    let (_server, [a, _]) = disk.serve_export(export.allow(loopback(), open_rule()), LONG);
    for (kept, status) in [
        (Err(store::Error::TryLater), Status::DeniedGracePeriod),
        (Err(store::Error::Io), Status::DeniedNoLocks),
        (Ok(Bytes::new()), Status::Granted),
    ] {
        *list.lock().unwrap() = kept;
        assert_eq!(a.lock(Write, ALL), status);
    }
}

#[test]
fn a_store_that_keeps_its_lock_holders_takes_the_list_over_from_the_state_directory() {
    let (disk, list) = (Disk::new(), Arc::new(Mutex::new(Ok(Bytes::new()))));
    let (server, [a, _]) = disk.serve(LONG);
    a.take(Write, ALL);
    drop(server);
    for _ in 0..2 {
        let files = LocalStore::open(disk.dir.path().join("files")).unwrap();
        let export = Export::new(EXPORT, Keeper(files, Arc::clone(&list)));
        let export = export.state_dir(disk.dir.path().join("state")).allow(loopback(), open_rule());
        let (server, [a, b]) = disk.serve_export(export, LONG);
        assert_eq!(b.lock(Write, ALL), Status::DeniedGracePeriod);
        assert_eq!(a.reclaim(Write, ALL), Status::Granted);
        drop(server);
        fs::remove_file(disk.list()).ok();
    }
}
