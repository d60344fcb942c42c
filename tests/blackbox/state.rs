//! A state directory that is damaged, removed, or wanted by two servers.

use std::path::{Path, PathBuf};
use std::{fs, io};

use pacenfs::store::{LocalStore, MemoryStore, Store, Wrapper};
use pacenfs::{Clients, Error, Export, Rule, Squash};
use pacenfs_xdr::nfs::{Cookie, Status};
use pacenfs_xdr::{mount, nlm};
use rustix::process::Signal;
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
    let folder = site.state_folder();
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
fn losing_the_state_directory_of_a_stopped_server_costs_a_new_mount_and_no_data() {
    let (site, file, _) = used_site();
    fs::remove_dir_all(site.path("state")).unwrap();
    let server = site.serve(&[]);
    assert!(server.stderr().contains("new handle key"), "{}", server.stderr());
    let client = server.client(Tcp);
    assert_eq!(client.getattr(file), Err(Status::Stale));
    let file = client.lookup(client.mount("/a").unwrap(), "file").unwrap();
    assert_eq!(client.contents(file).unwrap(), b"data");
}

/// Serves `site` to a client machine that can be called back at `port`.
fn serve_locks(site: &Site, port: u16) -> Process {
    site.serve(&[
        "--allow",
        "127.0.0.0/8",
        "--no-root-squash",
        "--callback-port",
        &port.to_string(),
    ])
}

/// At one stroke, since the server may put back a file while others are still being removed.
fn remove(path: impl AsRef<Path>) {
    fs::rename(path, tempfile::tempdir().unwrap().path().join("removed")).unwrap();
}

#[test]
fn what_is_removed_under_a_running_server_comes_back() {
    let ((site, file, key), ([machine], port)) = (used_site(), Machine::several());
    let (server, list) = (serve_locks(&site, port), key.with_file_name("lock-clients"));
    Locker::new(&machine, server.addr(), Tcp, file).take(Kind::Write, ALL);
    for lost in [&key, &list, key.parent().unwrap(), Path::new(&site.path("state"))] {
        remove(lost);
        wait_until("both files are back", || key.exists() && list.exists());
    }
    let server = server.restart();
    assert_eq!(server.client(Tcp).contents(file).unwrap(), b"data");
    let other = Locker::new(&machine, server.addr(), Tcp, file).sibling(2);
    assert_eq!(other.lock(Kind::Write, ALL), nlm::Status::DeniedGracePeriod);
}

#[test]
fn a_lock_or_a_stop_right_after_the_removal_saves_the_key_too() {
    let ((site, file, _), ([machine], port)) = (used_site(), Machine::several());
    let server = serve_locks(&site, port);
    remove(site.path("state"));
    Locker::new(&machine, server.addr(), Tcp, file).take(Kind::Read, ALL);
    let mut server = server.restart();
    remove(site.path("state"));
    server.signal(Signal::TERM);
    assert!(server.wait().success());
    assert_eq!(site.serve(&[]).client(Tcp).contents(file).unwrap(), b"data");
}

/// Keeps a file in the state directory.
struct Stateful(MemoryStore);

impl Wrapper for Stateful {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    fn open_state(&self, dir: &Path) -> io::Result<()> {
        fs::write(dir.join("own"), "")
    }
}

fn stateful(path: &str, state: &Path) -> Export {
    Export::new(path, Stateful(MemoryStore::new(1 << 20))).state_dir(state)
}

#[test]
fn a_store_is_offered_the_directory_again() {
    let top = tempfile::tempdir().unwrap();
    let state = top.path().join("state");
    let _server = TestServer::start(builder().export(stateful("/a", &state)));
    remove(&state);
    wait_until("the store's file is back", || state.join("own").exists());
}

#[test]
fn two_exports_cannot_share_a_state_directory() {
    let state = tempfile::tempdir().unwrap();
    let server = TestServer::start(builder().export(stateful("/a", state.path())));
    let added = server.exports().add(stateful("/b", state.path()));
    assert!(matches!(added, Err(Error::SharedKey { .. })), "{added:?}");
}

#[test]
fn a_lock_on_the_state_directory_stops_a_start_if_a_key_must_be_made() {
    let (site, _, key) = used_site();
    let folder = fs::File::open(key.parent().unwrap()).unwrap();
    folder.lock().unwrap();
    fs::remove_file(&key).unwrap();
    let message = refusal(&site);
    assert!(message.contains("locked") && message.lines().count() == 1, "{message}");
}

#[test]
fn a_second_server_serves_the_same_handles_and_leaves_the_lock_holders_alone() {
    let ((site, file, key), ([one, other], port)) = (used_site(), Machine::several());
    let list = || fs::read_to_string(key.with_file_name("lock-clients")).unwrap();
    let mut first = serve_locks(&site, port);
    Locker::new(&one, first.addr(), Tcp, file).take(Kind::Write, 0..1);
    let before = list();

    let second = serve_locks(&site, port);
    assert_eq!(second.client(Tcp).contents(file).unwrap(), b"data");
    let [holder, newcomer] = [&one, &other].map(|at| Locker::new(at, second.addr(), Tcp, file));
    assert_eq!(newcomer.lock(Kind::Write, 1..2), nlm::Status::DeniedNoLocks);
    assert!(second.stderr().contains("another server"), "{}", second.stderr());
    assert_eq!(list(), before);

    first.kill();
    assert_eq!(newcomer.lock(Kind::Write, 0..1), nlm::Status::DeniedGracePeriod);
    assert_eq!(holder.reclaim(Kind::Write, 0..1), nlm::Status::Granted);
}

#[test]
fn a_state_directory_inside_an_export_is_out_of_reach() {
    let config = CONFIG.replace("'state'", "'a/local/state'") + "squash = 'none'\n";
    let site = Site::new(Account::current(), &config);
    let server = site.serve(&[]);
    let client = server.client(Tcp);
    let root = client.mount("/a").unwrap();
    let (local, file) = (client.lookup(root, "local").unwrap(), client.put(root, "file", "data"));
    client.symlink(root, "link", "local/state").unwrap();
    // The name alone is nothing special.
    client.mkdir(client.mkdir(root, "other").unwrap(), "state").unwrap();
    let expect_unreachable = || {
        assert_eq!(client.names(local).unwrap(), [""; 0]);
        assert_eq!(client.readdirplus(local, Cookie(0), 8192).unwrap().0.len(), 2);
        let refused = [
            client.lookup(local, "state").map(drop),
            client.mkdir(local, "state").map(drop),
            client.rmdir(local, "state"),
            client.link(file, local, "state"),
            client.rename(local.at("state"), root.at("away")),
            client.rename(root.at("other"), local.at("state")),
            client.rename(root.at("local"), root.at("away")),
        ];
        assert_eq!(refused, [Err(Status::Access); 7]);
        for path in ["/a/local/state", "/a/link"] {
            assert_eq!(client.mount(path), Err(mount::Status::Access));
        }
    };
    expect_unreachable();

    fs::rename(site.path("a/local/state"), site.path("b/old")).unwrap();
    wait_until("it is made again", || fs::exists(site.path("a/local/state")).unwrap());
    expect_unreachable();
}

#[test]
fn handles_from_before_a_directory_held_the_state_go_stale() {
    let config = format!("{CONFIG}squash = 'none'\n");
    let site = Site::new(Account::current(), &config);
    let server = site.serve(&[]);
    let client = server.client(Tcp);
    let root = client.mount("/a").unwrap();
    let dir = client.mkdir(root, "kept").unwrap();
    let file = client.put(dir, "file", "data");
    drop(server);
    let folder = site.state_folder();
    fs::rename(&folder, Path::new(&site.path("a/kept")).join(folder.file_name().unwrap())).unwrap();

    site.write(&config.replace("'state'", "'a/kept'"));
    let server = site.serve(&[]);
    let client = server.client(Tcp);
    assert_eq!(client.names(root).unwrap(), [""; 0]);
    assert_eq!([file, dir].map(|it| client.getattr(it).err()), [Some(Status::Stale); 2]);
    assert_eq!(client.link(file, root, "link"), Err(Status::Stale));
}

/// A server of the library for `dir`, with the state in `dir/local/state`.
fn serve_with_state_inside(dir: &Path) -> TestServer {
    let export = Export::new(EXPORT, LocalStore::open(dir).unwrap());
    let export = export.allow(Clients::local(), Rule::default().squash(Squash::None));
    TestServer::start(builder().export(export.state_dir(dir.join("local/state"))))
}

#[test]
fn an_embedders_state_directory_inside_its_store_is_out_of_reach() {
    let dir = tempfile::tempdir().unwrap();
    let server = serve_with_state_inside(dir.path());
    let (client, root) = server.mounted(Tcp);
    let local = client.lookup(root, "local").unwrap();
    assert_eq!(client.names(local).unwrap(), [""; 0]);
    let refused = [
        client.lookup(local, "state").map(drop),
        client.rename(root.at("local"), root.at("away")),
        client.mkdir(local, "STATE.").map(drop),
    ];
    assert_eq!(refused, [Err(Status::Access); 3]);
}
