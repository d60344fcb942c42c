//! A state directory that is damaged, missing or locked.

use std::fs::{self, File};
use std::path::PathBuf;

use pacenfs_xdr::nfs::Status;
use pacenfs_xdr::nlm;
use support::Transport::Tcp;
use support::*;

use crate::config_support::Site;
use crate::locks_mock::Machine;
use crate::locks_support::{ALL, Kind, Locker};

const CONFIG: &str = "state_dir = 'state'\n[[export]]\npath = 'a'\nmount_as = '/a'\n";

/// A site that has been served once, the handle of its one file, and the path of its key.
fn used_site() -> (Site, Fh, PathBuf) {
    let site = Site::new(Account::current(), CONFIG);
    let server = site.serve(&[]);
    let client = server.client(Tcp);
    let file = client.put(client.mount("/a").unwrap(), "file", "data");
    let folder = fs::read_dir(site.path("state")).unwrap().next().unwrap().unwrap().path();
    (site, file, folder.join("handle-key"))
}

/// What the server says as it refuses to start.
fn refusal(site: &Site) -> String {
    let mut command = Account::current().pacenfs();
    command.args(["serve", "--listen", "127.0.0.1:0", "--config"]).arg(site.file());
    let mut server = Process::spawn(command);
    assert_eq!(server.wait().code(), Some(1));
    server.stderr()
}

#[test]
fn a_damaged_key_stops_the_server_and_its_backup_brings_the_handles_back() {
    let (site, file, key) = used_site();
    let backup = fs::read(&key).unwrap();
    fs::write(&key, &backup[..backup.len() - 5]).unwrap();
    let message = refusal(&site);
    assert!(message.contains(key.to_str().unwrap()) && message.contains("backup"), "{message}");
    assert_eq!(fs::read(&key).unwrap(), backup[..backup.len() - 5]);
    fs::write(&key, backup).unwrap();
    assert_eq!(site.serve(&[]).client(Tcp).contents(file).unwrap(), b"data");
}

#[test]
fn losing_the_state_directory_costs_a_new_mount_after_the_next_start_and_no_data() {
    let (site, file, _) = used_site();
    let mut server = site.serve(&[]);
    assert!(!server.stderr().contains("new handle key"));
    fs::remove_dir_all(site.path("state")).unwrap();
    site.reload(&mut server, CONFIG);
    assert_eq!(server.client(Tcp).contents(file).unwrap(), b"data");

    let server = server.restart();
    assert!(server.stderr().contains("new handle key"), "{}", server.stderr());
    let client = server.client(Tcp);
    assert_eq!(client.getattr(file), Err(Status::Stale));
    let file = client.lookup(client.mount("/a").unwrap(), "file").unwrap();
    assert_eq!(client.contents(file).unwrap(), b"data");
}

#[test]
fn a_lock_on_the_state_directory_stops_a_start_only_if_a_key_must_be_made() {
    let (site, file, key) = used_site();
    let folder = File::open(key.parent().unwrap()).unwrap();
    folder.lock().unwrap();
    assert_eq!(site.serve(&[]).client(Tcp).contents(file).unwrap(), b"data");
    fs::remove_file(&key).unwrap();
    let message = refusal(&site);
    assert!(message.contains("locked") && message.lines().count() == 1, "{message}");
}

#[test]
fn a_lock_on_the_state_directory_refuses_a_new_client_its_lock_for_as_long_as_it_lasts() {
    let ((site, file, key), ([machine], port)) = (used_site(), Machine::several());
    let server = site.serve(&[
        "--allow",
        "127.0.0.0/8",
        "--no-root-squash",
        "--callback-port",
        &port.to_string(),
    ]);
    let locker = Locker::new(&machine, server.addr(), Tcp, file);
    let folder = File::open(key.parent().unwrap()).unwrap();
    folder.lock().unwrap();
    assert_eq!(locker.lock(Kind::Read, ALL), nlm::Status::DeniedNoLocks);
    assert!(server.stderr().contains("keeps its folder locked"), "{}", server.stderr());
    folder.unlock().unwrap();
    locker.take(Kind::Read, ALL);
}
